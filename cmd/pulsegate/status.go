package main

import (
	"context"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/view"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
)

type statusCommand struct{ format }

func (c statusCommand) Run(ctx context.Context, gateway control.Client) error {
	status, err := gateway.Status(ctx)
	if err != nil {
		return err
	}
	return show(c.format, status, view.View.Status)
}
