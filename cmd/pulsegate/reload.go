package main

import (
	"context"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/view"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
)

type reloadCommand struct{ format }

func (c reloadCommand) Run(ctx context.Context, gateway control.Client) error {
	reloaded, err := gateway.Reload(ctx)
	if err != nil {
		return err
	}
	return show(c.format, reloaded, view.View.Reloaded)
}
