package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/view"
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
	format
	Force bool `short:"f" help:"Succeed for names that are not on the roster, as after the box was replaced."`
}

func (c forgetDeviceCommand) Run(ctx context.Context, gateway control.Client) error {
	forgotten, err := gateway.Forget(ctx, c.Names)
	if err != nil {
		return err
	}
	err = show(c.format, forgotten, view.View.Forgotten)
	if len(forgotten.Absent) > 0 && !c.Force {
		return fmt.Errorf("%w %s here; `pulsegate devices` lists them. Any verdict that an earlier box left upstream under that name is cleared", errNoSuchDevice, strings.Trim(fmt.Sprintf("%q", forgotten.Absent), "[]"))
	}
	return err
}

var errNoSuchDevice = errors.New("no device is named")
