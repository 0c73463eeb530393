package main

import (
	"context"
	"errors"
	"time"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/view"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
)

type silenceCommand struct {
	Add  addSilenceCommand   `cmd:"" default:"withargs" help:"Silence some devices, or the whole site. With no pattern, list the silences."`
	List listSilencesCommand `cmd:"" help:"List the silences in force."`
	End  endSilenceCommand   `cmd:"" help:"End a silence early."`
}

func (*silenceCommand) Help() string {
	return "Devices are judged as ever, but raise no alert, and their lost time counts as maintenance. " +
		"Whatever is still down at the end alerts then.\n\n" +
		"    pulsegate silence 'pump-*' --for 2h --reason 'new seals'\n" +
		"    pulsegate silence '*' --for 30m        # the whole site"
}

type addSilenceCommand struct {
	Pattern string          `arg:"" optional:"" help:"Devices, as in 'pump-*'. '*' is the whole site, with its gateway and uplink."`
	For     config.Duration `placeholder:"DURATION" help:"How long, as in 2h."`
	Reason  string          `help:"Why, for whoever looks later."`
	Site    string          `placeholder:"PATTERN" help:"At a monitor: the gateways that it is for."`
	sourceFlags
	format
}

func (c addSilenceCommand) Run(ctx context.Context, gateway control.Client) error {
	request := history.SilenceRequest{Gateways: c.Site, Pattern: c.Pattern, For: time.Duration(c.For), Reason: c.Reason}
	if request == (history.SilenceRequest{}) {
		return listSilencesCommand{c.sourceFlags, c.format}.Run(ctx, gateway)
	}
	return c.ask(gateway, func(owner control.Client) error {
		silence, err := owner.Silence(ctx, request)
		if err != nil {
			return err
		}
		return show(c.format, silence, view.View.SilenceBegun)
	})
}

type listSilencesCommand struct {
	sourceFlags
	format
}

func (c listSilencesCommand) Run(ctx context.Context, gateway control.Client) error {
	return c.read(ctx, gateway, func(owner control.Client) error {
		silences, err := owner.Silences(ctx)
		if err != nil {
			return err
		}
		return show(c.format, silences, view.View.Silences)
	})
}

type endSilenceCommand struct {
	Which string `arg:"" optional:"" name:"id" help:"Its id, or its pattern."`
	All   bool   `help:"Every silence."`
	sourceFlags
	format
}

func (c endSilenceCommand) Run(ctx context.Context, gateway control.Client) error {
	if c.All == (c.Which != "") {
		return errors.New("give either an id or a pattern from `pulsegate silence list`, or --all")
	}
	return c.ask(gateway, func(owner control.Client) error {
		ended, err := owner.EndSilences(ctx, c.Which)
		if err != nil {
			return err
		}
		return show(c.format, ended, view.View.SilencesEnded)
	})
}
