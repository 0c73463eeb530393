package main

import (
	"context"
	"os"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/demo"
)

type demoCommand struct {
	Stay bool `help:"Keep the gateway running afterwards, until interrupted."`
}

func (c demoCommand) Run(ctx context.Context) error { return demo.Run(ctx, os.Stdout, version, c.Stay) }
