package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
	"github.com/pulsegate/pulsegate/netwatch/clock"
	"github.com/pulsegate/pulsegate/netwatch/clock/clocktest"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// box is a gateway's folder, through any number of runs.
type box struct {
	*Gateway
	control.Client
	t    *testing.T
	stop func()
}

func newBox(t *testing.T) *box {
	// Longer than a socket's address can be.
	b := &box{t: t, Client: control.Client{Dir: filepath.Join(t.TempDir(), strings.Repeat("long", 30))}}
	rig.Check(t, os.Mkdir(b.Dir, 0o700))
	rig.WriteFile(t, filepath.Join(b.Dir, "keys"), rig.KeyFile("plc"))
	b.configure("")
	return b
}

func (b *box) path() string { return filepath.Join(b.Dir, "gw.toml") }

func (b *box) configure(more string) {
	rig.WriteFile(b.t, b.path(), "id = 'gw'\nstate_dir = '.'\n[[listener]]\naddress = '127.0.0.1:0'\n"+more)
}

func (b *box) open(source clock.Source) (*Gateway, error) {
	c, err := config.Load(b.path())
	rig.Check(b.t, err)
	return Open(c, options(source))
}

func options(source clock.Source) Options {
	return Options{Log: slog.New(slog.DiscardHandler), Level: new(slog.LevelVar), Clock: clock.New(source)}
}

func (b *box) start(source clock.Source) {
	g, err := b.open(source)
	rig.Check(b.t, err)
	b.run(g)
}

func (b *box) run(g *Gateway) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- g.Run(ctx) }()
	b.Gateway, b.stop = g, sync.OnceFunc(func() { cancel(); rig.Check(b.t, <-done) })
	b.t.Cleanup(b.stop)
}

func (b *box) connect() *mqtt.Client {
	return rig.Endpoint{Address: b.Gateway.Status().Listeners[0].Address, Identity: "plc"}.Connect(b.t, mqtt.Options{ClientID: "plc"})
}

func (b *box) warns(code string) bool {
	status, err := b.Client.Status(b.t.Context())
	rig.Check(b.t, err)
	return slices.ContainsFunc(status.Warnings, func(w report.Warning) bool { return w.Code == code })
}

func collect[T any](into *[]T) func([]byte) error {
	return func(line []byte) error {
		*into = append(*into, *new(T))
		return json.Unmarshal(line, &(*into)[len(*into)-1])
	}
}

func (b *box) event(kind report.EventType) *control.Event {
	var entries []control.Entry
	rig.Check(b.t, b.Events(b.t.Context(), history.Query{}, false, collect(&entries)))
	for _, entry := range entries {
		if entry.Event != nil && entry.Event.Type == kind {
			return entry.Event
		}
	}
	b.t.Fatalf("no %s among %d entries", kind, len(entries))
	return nil
}

var noon = time.Date(2027, time.March, 1, 12, 0, 0, 0, time.UTC)

func TestBootIn1970ServesDevicesAndCorrectsTheirTimes(t *testing.T) {
	b, source := newBox(t), clocktest.Boot(1, time.Unix(0, 0))
	b.start(source)
	device := b.connect()
	rig.Check(t, device.Publish(mqtt.Message{Topic: "gate/plc/data", Payload: []byte{0xff}, QoS: 1}))
	exported := func(c control.Client) control.Message {
		var all []control.Message
		rig.Check(t, c.Export(t.Context(), collect(&all)))
		return all[slices.IndexFunc(all, func(m control.Message) bool { return m.Device == "plc" })]
	}
	if m := exported(b.Client); !m.TimeUncertain || !b.warns("clock_not_set") {
		t.Errorf("1970 was believed: %+v", m)
	}

	source.Step(noon.Sub(time.Unix(0, 0)))
	b.reporter.checkClock()
	if step := b.event(report.ClockStep); step.StepMS != noon.UnixMilli() || b.warns("clock_not_set") {
		t.Errorf("after the step: %+v", step)
	}
	rig.Check(t, device.Ping())
	b.stop()

	file, err := config.Locate(b.path())
	rig.Check(t, err)
	rig.Check(t, WithStoppedBuffer(t.Context(), file, ReadOnly, func(c control.Client) error {
		if m := exported(c); m.TimeUncertain || m.Time.Sub(noon).Abs() > time.Minute || string(m.PayloadBase64) != "\xff" {
			t.Errorf("stored as %+v", m)
		}
		return nil
	}))
	if _, err := b.Client.Status(t.Context()); !errors.Is(err, control.ErrNotRunning) {
		t.Errorf("a stopped gateway answers %v", err)
	}

	b.start(clocktest.Boot(2, noon.Add(time.Hour)))
	if restart := b.event(report.Restart); restart.Cause != "reboot" || restart.To.Sub(restart.From.Time).Round(time.Hour) != time.Hour {
		t.Errorf("got %+v", restart)
	}
}

func TestReloadIsAllOrNothing(t *testing.T) {
	b := newBox(t)
	b.start(clocktest.Boot(1, noon))
	device := b.connect()
	for bad, want := range map[string]string{
		"[limits]\nmax_connections = 7\nmax_mesage = 1":                  "gw.toml:7: unknown key",
		"[limits]\nmax_connections = 7\n[http]\naddress = 'localhost:0'": "changing http.address needs a restart",
	} {
		b.configure(bad)
		if _, err := b.Reload(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
		if limit := b.broker.Stats().MaxConnections; limit == 7 || !b.warns("reload_refused") {
			t.Errorf("a refused reload left the limit at %d, or no warning", limit)
		}
	}
	b.configure("[limits]\nmax_connections = 7")
	reloaded, err := b.Reload(t.Context())
	if got := fmt.Sprint(reloaded.Changes, err); got != "[limits.max_connections: 10000 -> 7] <nil>" || b.warns("reload_refused") {
		t.Error(got)
	}
	rig.Eventually(t, "the new limit", func() bool { return b.broker.Stats().MaxConnections == 7 })
	rig.Check(t, device.Ping())
}

func TestKeyIsRevokedWhileTheConfigIsBroken(t *testing.T) {
	b := newBox(t)
	b.start(clocktest.Boot(1, noon))
	device := b.connect()
	b.configure("[limits]\nnonsense = 1")
	rig.Check(t, b.ApplyCredentials(t.Context(), rig.WriteFile(t, filepath.Join(b.Dir, "keys"), "")))
	if err := device.Ping(); err == nil || !b.warns("no_keys") {
		t.Error("the revoked device is still served")
	}
	if err := b.ApplyCredentials(t.Context(), b.path()); err == nil {
		t.Error("a change to some other file was taken for a change of keys")
	}
}

func TestFailedStartHoldsNothing(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Check(t, err)
	defer taken.Close()
	b := newBox(t)
	b.configure(fmt.Sprintf("[[listener]]\naddress = %q", taken.Addr()))
	if _, err := b.open(clocktest.Boot(1, noon)); err == nil || !strings.Contains(err.Error(), taken.Addr().String()) {
		t.Errorf("got %v", err)
	}
	b.configure("")
	b.start(clocktest.Boot(1, noon))
	if _, err := b.open(clocktest.Boot(1, noon)); err == nil || b.warns("no_keys") {
		t.Errorf("a second gateway got %v", err)
	}
}

func TestPartsStopInReverseWhenOneFails(t *testing.T) {
	var stopped []int
	waits := func(n int) part {
		return func(ctx context.Context) error { <-ctx.Done(); stopped = append(stopped, n); return nil }
	}
	broken := errors.New("broken")
	err := runInOrder(t.Context(), []part{waits(1), func(context.Context) error { return broken }, waits(2), waits(3)})
	if !errors.Is(err, broken) || !slices.Equal(stopped, []int{3, 2, 1}) {
		t.Errorf("stopped %v with %v", stopped, err)
	}
}
