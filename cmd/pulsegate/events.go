package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/view"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
)

type eventsCommand struct {
	Follow bool          `short:"f" help:"Go on printing them as they happen."`
	Since  history.Bound `placeholder:"WHEN" help:"Start at an age or a date, as in 7d or 2027-01-31 (default: the last 200)."`
	queryFlags
	format
}

func (c eventsCommand) Run(ctx context.Context, gateway control.Client) error {
	var count int
	text := view.View.Entry
	if c.isMonitor() {
		text = view.View.FleetEntry
	}
	events := func(source control.Client) error {
		return source.Events(ctx, c.query(c.Since), c.Follow, showLines(c.format, &count, text))
	}
	var err error
	switch {
	case !c.Follow:
		err = c.read(ctx, gateway, events)
	case c.Until.IsZero():
		err = c.ask(gateway, events)
	default:
		return errors.New("--follow goes on for ever, so it takes no --until")
	}
	if ctx.Err() != nil {
		return nil // interrupting is how following ends
	}
	if err == nil && count == 0 && !c.JSON {
		fmt.Println("Nothing has happened in that time.")
	}
	return err
}
