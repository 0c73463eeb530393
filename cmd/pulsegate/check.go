package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/pulsegate/pulsegate/bridge"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/view"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/netwatch"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

type checkCommand struct {
	Upstream bool `help:"Also try DNS, TCP, TLS and CONNECT, and send a test message on each route."`
	format
}

func (c checkCommand) Run(ctx context.Context, path configPath) error {
	loaded, err := config.Load(string(path))
	if err != nil {
		return needsRoot(err)
	}
	checked := view.Checked{Config: loaded.Path, Hash: loaded.Hash(), Notes: append([]string{}, loaded.Notes()...)}
	if !c.JSON {
		if err := show(c.format, checked, view.View.Checked); err != nil {
			return err
		}
	}
	if c.Upstream {
		err = c.tryUpstream(ctx, loaded.Bridge, &checked)
	}
	if c.JSON {
		return errors.Join(err, show(c.format, checked, nil))
	}
	return err
}

// tryUpstream shows each step as it ends, since the next one may hang.
func (c checkCommand) tryUpstream(ctx context.Context, upstream bridge.Config, checked *view.Checked) error {
	if len(upstream.URLs) == 0 {
		return fmt.Errorf("there is no upstream to try; set urls under [upstream] in %s", checked.Config)
	}
	network, err := netwatch.New(slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	systemClock, err := clock.System()
	if err != nil {
		return err
	}
	return bridge.Check(ctx, upstream, network, systemClock, func(s bridge.Step) {
		step := view.Step{URL: s.URL, Step: s.Name, OK: s.Err == nil, Detail: s.Detail, Topic: s.Topic}
		if s.Topic != "" {
			step.Confirmed = &s.Confirmed
		}
		if s.Err != nil {
			step.Error = s.Err.Error()
		}
		checked.Upstream = append(checked.Upstream, step)
		if !c.JSON {
			_ = show(c.format, checked.Upstream, view.View.LastStep) // the verdict is in the exit code
		}
	})
}
