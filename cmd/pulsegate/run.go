package main

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sync/errgroup"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/gateway"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/logging"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

type runCommand struct {
	Syslog bool `help:"Log to syslog in place of standard error."`
}

func (r runCommand) Run(ctx context.Context, path configPath) error {
	// A message passes between a few goroutines in turn. Waking another core for each
	// costs half as much CPU again, and is no faster.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	hangup := make(chan os.Signal, 1)
	signal.Notify(hangup, syscall.SIGHUP)
	signal.Ignore(syscall.SIGPIPE) // the gateway outlives whatever reads its log

	c, err := config.Load(string(path))
	if err != nil {
		return err
	}
	options := gateway.Options{Version: version, Level: new(slog.LevelVar)}
	sink := logging.Stderr()
	if r.Syslog {
		sink = logging.Syslog()
	}
	options.RecentLog = new(logging.Recent)
	options.Log = logging.New(sink, options.Level, options.RecentLog)
	options.Clock, err = clock.System()
	if err != nil {
		return err
	}
	g, err := gateway.Open(c, options)
	if err != nil {
		return needsRoot(err)
	}
	options.Log.Info("pulsegate started", "version", version, "gateway", c.File.Name(), "config", c.Path, "keys", len(c.Edge.Keys))
	for _, listener := range g.Status().Listeners {
		options.Log.Info("listening", "address", listener.Address, "security", listener.Security)
	}
	gateway.Notify(daemon.SdNotifyReady)

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return g.Run(ctx) })
	for {
		select {
		case <-hangup:
			gateway.Notify(daemon.SdNotifyReloading + "\n" + daemon.SdNotifyMonotonicUsec())
			_, _ = g.Reload() // it logs the outcome
			gateway.Notify(daemon.SdNotifyReady)
		case <-ctx.Done():
			gateway.Notify(daemon.SdNotifyStopping)
			defer options.Log.Info("pulsegate stopped")
			return group.Wait()
		}
	}
}
