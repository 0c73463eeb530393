package main

import (
	"context"
	"errors"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/view"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/textfile"
)

type settingsCommand struct {
	Show  showSettingsCommand  `cmd:"" default:"withargs" help:"Show the settings that can be changed, and mark those that differ from the file."`
	Set   setSettingsCommand   `cmd:"" help:"Override settings at once, and keep them across restarts."`
	Unset unsetSettingsCommand `cmd:"" help:"Return settings to the file's values."`
}

type showSettingsCommand struct{ format }

func (c showSettingsCommand) Run(ctx context.Context, gateway control.Client) error {
	settings, err := gateway.Settings(ctx)
	if err != nil {
		return err
	}
	return show(c.format, settings, view.View.Settings)
}

type setSettingsCommand struct {
	Assignments []string `arg:"" optional:"" name:"key=value" help:"Such as limits.device_rate=10KB."`
	From        string   `placeholder:"FILE" help:"Take the settings from a TOML file."`
	format

	overrides config.Overrides // kept, since `remote` runs the command for each gateway
}

func (c *setSettingsCommand) read() (_ config.Overrides, err error) {
	if (c.From == "") == (len(c.Assignments) == 0) {
		return nil, errors.New("give either KEY=VALUE or --from FILE")
	}
	var text string
	if c.From != "" {
		text, err = textfile.Read(c.From)
		if err != nil {
			return nil, err
		}
	}
	for _, typed := range c.Assignments {
		line, err := config.Assignment(typed)
		if err != nil {
			return nil, err
		}
		text += line
	}
	return config.ParseOverrides(c.From, text)
}

func (c *setSettingsCommand) Run(ctx context.Context, gateway control.Client) (err error) {
	if c.overrides == nil {
		c.overrides, err = interruptible(ctx, c.read)
		if err != nil {
			return err
		}
	}
	// Only the settings are sent: no comment, and no table that may hold a secret.
	changed, err := gateway.Override(ctx, c.overrides.String())
	if err != nil {
		return err
	}
	return show(c.format, changed, view.View.Changed)
}

type unsetSettingsCommand struct {
	Keys []string `arg:"" optional:"" name:"key" help:"Keys or whole tables, such as limits.device_rate or route."`
	All  bool     `help:"Every override."`
	format
}

func (c unsetSettingsCommand) Run(ctx context.Context, gateway control.Client) error {
	if c.All == (len(c.Keys) > 0) {
		return errors.New("give either keys from `config show`, or --all")
	}
	changed, err := gateway.ClearOverrides(ctx, c.Keys)
	if err != nil {
		return err
	}
	return show(c.format, changed, view.View.Changed)
}
