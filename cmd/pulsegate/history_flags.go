package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/monitor"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// The monitor's systemd unit keeps its state here.
const monitorServiceDir = "/var/lib/pulsegate-monitor"

// sourceFlags turn a command from the gateway to a monitor.
type sourceFlags struct {
	Fleet bool   `help:"Ask the monitor on this machine, and not the gateway."`
	State string `type:"path" placeholder:"FILE" help:"Ask the monitor that has this state file."`
}

func (w sourceFlags) isMonitor() bool { return w.Fleet || w.State != "" }

// client returns the way to the monitor, if that is asked for, or else to gateway.
func (w sourceFlags) client(gateway control.Client) (control.Client, error) {
	if !w.isMonitor() {
		return gateway, nil
	}
	if w.State != "" {
		return control.Client{Dir: monitor.Folder(w.State)}, nil
	}
	own, _ := monitorStateDir() // with no home there is still the service's
	var states []string
	for _, dir := range slices.Compact([]string{own, monitorServiceDir}) {
		found, _ := filepath.Glob(filepath.Join(dir, "monitor*.db"))
		states = append(states, found...)
	}
	// A monitor that was once tried by hand must not hide the one that serves.
	stopped := func(state string) bool { return !control.Client{Dir: monitor.Folder(state)}.Running() }
	if running := slices.DeleteFunc(slices.Clone(states), stopped); len(running) > 0 {
		states = running
	}
	switch len(states) {
	case 0:
		return gateway, fmt.Errorf("no monitor's state was found in %s or %s; name its file with --state, or run the command with sudo", own, monitorServiceDir)
	case 1:
		return control.Client{Dir: monitor.Folder(states[0])}, nil
	}
	return gateway, fmt.Errorf("several monitors have run here; give --state with one of:\n  %s", strings.Join(states, "\n  "))
}

// ask gives use the running gateway or monitor.
func (w sourceFlags) ask(gateway control.Client, use func(control.Client) error) error {
	client, err := w.client(gateway)
	if err != nil {
		return err
	}
	err = use(client)
	if w.isMonitor() && errors.Is(err, control.ErrNotRunning) {
		return fmt.Errorf("no monitor is running with its history in %s; start it first", client.Dir)
	}
	return err
}

// read is ask, but turns to the history on disk if its owner is not running.
func (w sourceFlags) read(ctx context.Context, gateway control.Client, use func(control.Client) error) error {
	client, err := w.client(gateway)
	if err != nil {
		return err
	}
	err = use(client)
	if !errors.Is(err, control.ErrNotRunning) {
		return err
	}
	options := history.Options{Dir: client.Dir, ReadOnly: true}
	if !w.isMonitor() {
		options.Clock, err = clock.System()
		if err != nil {
			return err
		}
	}
	stored, err := history.Open(options)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("there is no history in %s yet; it begins when the gateway or monitor first runs", client.Dir)
	} else if err != nil {
		return needsRoot(err)
	}
	defer stored.Close()
	mux := http.NewServeMux()
	control.HandleHistory(mux, stored)
	return outlivingPipe(func() error { return control.StandIn(ctx, mux, use) })
}

// queryFlags choose a part of the history, beside --since.
type queryFlags struct {
	Devices string        `arg:"" optional:"" name:"pattern" help:"Only these devices, as in 'pump-*'."`
	Until   history.Bound `placeholder:"WHEN" help:"The end of the span (default: now)."`
	Site    string        `placeholder:"PATTERN" help:"Only these gateways of a fleet."`
	sourceFlags
}

func (c queryFlags) query(since history.Bound) history.Query {
	return history.Query{Since: since, Until: c.Until, Gateways: c.Site, Devices: c.Devices}
}
