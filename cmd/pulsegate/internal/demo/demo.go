// Package demo takes a real gateway through an outage in which a device dies,
// and then through the death of a hub.
// Everything runs on loopback, in a temporary folder.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/view"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/gateway"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/keys"
	"github.com/pulsegate/pulsegate/netwatch/clock"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

const (
	failing = "pump"
	hub     = "modbus"
	guest   = "you"
	period  = time.Second
	// No step of the demo takes this long unless something is wrong.
	stepTimeout = 30 * time.Second
)

var (
	deviceNames = []string{"boiler", "door", failing, hub}
	childNames  = []string{"valve-1", "valve-2", "valve-3"}
)

const configText = `id = "demo"
state_dir = "."

[[listener]]
address = "127.0.0.1:0"

[[access]]
devices = ["modbus"]
publish = ["gate/+/heartbeat"]

[upstream]
urls = ["mqtt://%s"]
max_backoff = "2s"
`

// scenario is one run of the demo.
type scenario struct {
	out      io.Writer
	paint    words.Painter
	printing sync.Mutex

	configPath string
	keys       keys.Set
	cloud      *cloud
	gateway    *gateway.Gateway
	devices    []*device
	settled    time.Time // when every device had been heard
}

// Run plays the demo on out, and fails if the gateway does not live up to it.
func Run(ctx context.Context, out io.Writer, version string, stay bool) error {
	dir, err := os.MkdirTemp("", "pulsegate-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	s := &scenario{out: out, paint: words.PainterFor(out), configPath: filepath.Join(dir, "pulsegate.toml")}
	s.cloud, err = startCloud(s)
	if err != nil {
		return err
	}
	defer s.cloud.close()
	if err := s.openGateway(dir, version); err != nil {
		return err
	}

	running, stop := context.WithCancel(ctx)
	group, running := errgroup.WithContext(running)
	group.Go(func() error { return s.gateway.Run(running) })
	group.Go(func() error {
		defer stop()
		return s.tell(running, group, stay)
	})
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return nil // the reader has seen enough
}

func (s *scenario) openGateway(dir, version string) error {
	err := keys.Edit(filepath.Join(dir, "keys"), dir, func(set keys.Set) error {
		for _, name := range append([]string{guest}, deviceNames...) {
			set[name] = keys.Generate()
		}
		s.keys = set
		return os.WriteFile(s.configPath, fmt.Appendf(nil, configText, s.cloud.address), 0o600)
	})
	if err != nil {
		return err
	}
	c, err := config.Load(s.configPath)
	if err != nil {
		return err
	}
	options := gateway.Options{Version: version, Log: slog.New(slog.DiscardHandler), Level: new(slog.LevelVar)}
	options.Clock, err = clock.System()
	if err != nil {
		return err
	}
	s.gateway, err = gateway.Open(c, options)
	return err
}

func (s *scenario) tell(ctx context.Context, group *errgroup.Group, stay bool) error {
	address := s.gateway.Status().Listeners[0].Address
	fmt.Fprintf(s.out, "A real gateway, a cloud broker, and %d devices that send a heartbeat each second\nover TLS-PSK. The valves send theirs through a hub, modbus.\nJoin in from another terminal:\n\n",
		len(deviceNames)+len(childNames))
	key := view.NewKey{Identity: guest, Key: fmt.Sprintf("%x", s.keys[guest])}
	fmt.Fprintf(s.out, "  %s\n  %s status --config %s\n\n", view.TryLine(address, key, guest, "gate/{device}/heartbeat"), os.Args[0], s.configPath)
	for _, name := range deviceNames {
		d, err := connectDevice(ctx, address, name, s.keys[name])
		if err != nil {
			return err
		}
		s.devices = append(s.devices, d)
	}
	for _, name := range childNames {
		s.devices = append(s.devices, s.devices[slices.Index(deviceNames, hub)].child(name))
	}
	for _, d := range s.devices {
		group.Go(func() error { return d.beat(ctx) })
	}
	for _, scene := range []func(context.Context) error{s.steady, s.outage, s.recovery, s.incident} {
		if err := scene(ctx); err != nil {
			return err
		}
	}
	if err := s.summarize(ctx); err != nil || !stay {
		return err
	}
	fmt.Fprintln(s.out, "\nThe gateway is still running. Ctrl-C stops it.")
	<-ctx.Done()
	return nil
}

func (s *scenario) steady(ctx context.Context) error {
	defer s.showGateway()
	err := pause(ctx, 6*period)
	s.settled = time.Now()
	return err
}

func (s *scenario) outage(ctx context.Context) error {
	s.say("demo", "The uplink is cut.")
	s.cloud.cut()
	if err := pause(ctx, 2*period+period/2); err != nil {
		return err
	}
	s.showGateway()
	s.say("demo", "The "+failing+" is killed. The cloud cannot know.")
	kill(s.devices[slices.Index(deviceNames, failing)])
	err := await(ctx, "the gateway to notice the "+failing, func() bool { return s.gateway.Status().Devices[report.Failed] > 0 })
	if err != nil {
		return err
	}
	s.showGateway()
	return pause(ctx, 2*period)
}

func (s *scenario) recovery(ctx context.Context) error {
	s.showGateway()
	s.say("demo", "The uplink is restored.")
	if err := s.cloud.restore(); err != nil {
		return err
	}
	err := await(ctx, "the backlog to drain", func() bool {
		status := s.gateway.Status()
		return status.Uplink.State == report.UplinkUp && status.Buffer.Messages == 0
	})
	if err != nil {
		return err
	}
	defer s.showGateway()
	return pause(ctx, period)
}

func (s *scenario) incident(ctx context.Context) error {
	s.say("demo", "The hub is killed. Its valves are fine, but cannot say so.")
	behind := s.devices[slices.Index(deviceNames, hub):]
	kill(behind...)
	defer s.showGateway()
	return await(ctx, "the cloud to hear of the hub", func() bool {
		return !slices.ContainsFunc(behind, func(d *device) bool { return s.cloud.account(d).state == report.Online })
	})
}

func (s *scenario) showGateway() { s.say("gateway", view.Line(s.gateway.Status(), time.Now())) }

func (s *scenario) say(who, text string) {
	s.printing.Lock()
	defer s.printing.Unlock()
	fmt.Fprintln(s.out, words.Hang(fmt.Sprintf("%s  %-8s ", time.Now().Format(time.TimeOnly), who), text))
}

func pause(ctx context.Context, d time.Duration) error {
	wake.After(ctx, d)
	return ctx.Err()
}

func await(ctx context.Context, what string, done func() bool) error {
	for deadline := time.Now().Add(stepTimeout); !done(); {
		if time.Now().After(deadline) {
			return errors.New("the demo waited in vain for " + what)
		}
		if err := pause(ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}
