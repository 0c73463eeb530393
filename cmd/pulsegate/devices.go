package main

import (
	"context"
	"fmt"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/view"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
)

type devicesCommand struct {
	Show   showDevicesCommand  `cmd:"" default:"withargs" help:"List every device, or give the evidence and history of one."`
	Forget forgetDeviceCommand `cmd:"" help:"Take devices off the roster, and clear their retained verdicts."`
}

type showDevicesCommand struct {
	Name string `arg:"" optional:"" help:"One device."`
	format
}

func (c showDevicesCommand) Run(ctx context.Context, gateway control.Client) error {
	if c.Name != "" {
		device, err := gateway.Device(ctx, c.Name)
		if err != nil {
			return err
		}
		return show(c.format, device, view.View.Device)
	}
	verdicts, err := gateway.Verdicts(ctx)
	if err != nil {
		return err
	}
	return show(c.format, verdicts, view.View.Devices)
}

type forgetDeviceCommand struct {
	Names []string `arg:"" name:"name" help:"The devices."`
}

func (c forgetDeviceCommand) Run(ctx context.Context, gateway control.Client) error {
	for _, name := range c.Names {
		if err := gateway.Forget(ctx, name); err != nil {
			return err
		}
		fmt.Printf("Forgot %s. It returns to the roster if it is heard again.\n", words.Safe(name))
	}
	return nil
}
