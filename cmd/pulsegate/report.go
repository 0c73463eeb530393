package main

import (
	"context"
	"time"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/view"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
)

type reportCommand struct {
	Since history.Bound `placeholder:"WHEN" help:"Start at an age or a date, as in 7d or 2027-01-01 (default: 30 days before the end)."`
	queryFlags
	BySite bool `help:"Give a row for each site, and none for devices."`
	All    bool `help:"As text, list every device, and not only the worst."`
	JSON   bool `xor:"format" help:"Print JSON."`
	CSV    bool `xor:"format" help:"Print CSV."`
}

func (*reportCommand) Help() string {
	return "It says whose each second was: online, or lost to the device, the network, the gateway or maintenance.\n\n" +
		"    pulsegate report pump-3 --since 2027-01 --until 2027-02\n" +
		"    pulsegate report --fleet --since 1y --csv"
}

func (c *reportCommand) Run(ctx context.Context, gateway control.Client) error {
	if c.Since.IsZero() {
		c.Since = c.Until.Earlier(30 * 24 * time.Hour)
	}
	return c.read(ctx, gateway, func(source control.Client) error {
		r, err := source.Report(ctx, c.query(c.Since))
		switch {
		case err != nil:
			return err
		case c.CSV:
			return r.WriteCSV(stdout, c.BySite)
		case c.JSON && c.BySite:
			return show(format{JSON: true}, r.Sites, nil)
		case c.JSON:
			return show(format{JSON: true}, r.Devices, nil)
		}
		return show(format{}, r, func(v view.View, r history.Report) { v.Report(r, c.BySite, c.All) })
	})
}
