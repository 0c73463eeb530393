package main

import (
	"context"
	"fmt"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/view"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
)

type eventsCommand struct {
	Follow bool `short:"f" help:"Go on printing them as they happen."`
	format
}

func (c eventsCommand) Run(ctx context.Context, gateway control.Client) error {
	var count int
	err := gateway.Events(ctx, c.Follow, showLines(c.format, &count, view.View.Entry))
	if ctx.Err() != nil {
		return nil // interrupting is how following ends
	}
	if err == nil && count == 0 && !c.JSON {
		fmt.Println("Nothing has happened since the gateway started.")
	}
	return err
}
