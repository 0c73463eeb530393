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
	return show(c.format, reloaded, func(v view.View, r control.Reloaded) {
		if len(r.Changes) == 0 {
			v.Say("Reloaded; nothing had changed.")
			return
		}
		v.Say("Reloaded:")
		for _, change := range r.Changes {
			v.Item(change)
		}
	})
}
