// Package bridge carries the buffer to the upstream broker, and commands back.
//
// A Bridge runs one uplink for each configuration, and an uplink runs one
// session for each connection.
package bridge

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pulsegate/pulsegate/bridge/command"
	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/status"
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// Deps are the bridge's neighbours.
type Deps struct {
	Store   *buffer.Store
	Clock   *clock.Clock
	Log     *slog.Logger
	Network dial.Network
	Local   command.Local
	Health  func() report.Health // may call the bridge's methods
	Changed func()               // Uplink has changed; it must not block
	// Retained, if set, returns the verdicts, and the retained messages that came from local clients, but for those that wait in the backlog.
	Retained func() []buffer.Record

	// Private takes each live message on PrivateTopic, if Config.Private is set. It must not
	// block, and must call ack soon: later commands are acknowledged only after it.
	Private func(payload []byte, ack func())
	// Connected, if set, is called on each connection, once PrivateTopic has been asked for. It must not block.
	Connected func(sessionPresent bool)
}

// Stats count since the start.
type Stats struct {
	Forwarded   int64 // messages that the upstream acknowledged
	Commands    int64 // messages that came down
	Connections int64
	InFlight    int64 // publishes, now

	Bytes, BytesPerDay int64 // of IP packets on the uplink, in both directions
}

// environment is what all parts of a bridge share, under every configuration.
type environment struct {
	Deps
	instance string
	timing   timing
	started  time.Time
	lookup   func(ctx context.Context, network, host string) ([]netip.Addr, error) // nil but in tests

	warnings       *status.Warnings
	meter          dial.Meter
	inbox          *command.Inbox
	restorer       restorer
	outbox         atomic.Pointer[outbox] // of the present session
	networkChanged <-chan struct{}
	healthChanged  chan struct{}

	maxCommand                            atomic.Int64 // the config's, which a connection can follow
	forwarded, connections, inFlight, rtt atomic.Int64
}

func (e *environment) maxIncoming() int { return max(int(e.maxCommand.Load()), maxPrivateRequest) }

func (e *environment) newDialer(config Config) *dial.Dialer {
	return dial.New(config.dial(), dial.Deps{Network: e.Network, Clock: e.Clock, Log: e.Log, Meter: &e.meter, Lookup: e.lookup}, e.timing.ofDialer())
}

func (e *environment) newReceiver(config Config) *command.Receiver {
	o := command.Options{Routes: config.Routes, MaxSize: func() int { return int(e.maxCommand.Load()) }, Private: e.Private}
	if config.Private {
		o.PrivateTopic = PrivateTopic(config.Gateway)
	}
	return e.inbox.NewReceiver(o)
}

// remember sets a key of the buffer's Meta table, or with no value deletes it.
func remember(store *buffer.Store, key string, value []byte) {
	var change buffer.Change
	if value == nil {
		change.Delete(buffer.Meta, key)
	} else {
		change.Put(buffer.Meta, key, value)
	}
	_, _ = store.Submit(&change) // the store keeps and retries a change that appends nothing
}

// Bridge is the upstream connection, through all its reconnections. Its methods
// are safe for concurrent use.
type Bridge struct {
	env   *environment
	state *state

	mu      sync.Mutex
	config  Config
	restart context.CancelCauseFunc // ends the present uplink
}

// New returns a bridge that is down until it runs.
func New(config Config, deps Deps) *Bridge {
	b := &Bridge{config: config.withDefaults(), state: newState(deps), restart: func(error) {}}
	b.env = &environment{
		Deps: deps, instance: rand.Text()[:10], timing: realTiming, started: time.Now(),
		warnings: &status.Warnings{Changed: b.HealthChanged}, restorer: restorer{store: deps.Store},
		networkChanged: deps.Network.Subscribe(), healthChanged: make(chan struct{}, 1),
	}
	b.env.inbox = command.NewInbox(command.Deps{Local: deps.Local, Store: deps.Store, Clock: deps.Clock, Warnings: b.env.warnings})
	b.env.maxCommand.Store(int64(b.config.MaxCommand))
	b.state.idle(len(config.URLs) > 0)
	return b
}

// Run keeps the uplink up until ctx ends, then says goodbye to the broker.
func (b *Bridge) Run(ctx context.Context) error {
	if err := errors.Join(b.state.load(), b.env.inbox.Load(), b.env.restorer.load()); err != nil {
		b.env.Log.Warn("cannot read the uplink's records; a retained command may run again", "error", err)
	}
	settled := time.AfterFunc(b.env.timing.stable, func() { b.env.meter.Settle(time.Now()) })
	defer settled.Stop()
	for ctx.Err() == nil {
		current, restart := context.WithCancelCause(ctx)
		b.mu.Lock()
		config := b.config
		b.restart = restart
		b.mu.Unlock()

		b.env.warnings.ClearAll()
		b.state.idle(len(config.URLs) > 0)
		if len(config.URLs) > 0 {
			newUplink(b.env, config, b.state).run(current)
		}
		<-current.Done()
		restart(nil)
	}
	return nil
}

// Reconfigure reconnects if the present connection cannot serve config.
func (b *Bridge) Reconfigure(config Config) {
	config = config.withDefaults()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.env.maxCommand.Store(int64(config.MaxCommand))
	if !b.config.serves(config) {
		b.config = config
		b.restart(errRedial)
	}
	b.HealthChanged()
}

// HealthChanged is a hint that the status topic may be out of date. It never blocks.
func (b *Bridge) HealthChanged() { wake.Signal(b.env.healthChanged) }

// Uplink returns the state of the connection.
func (b *Bridge) Uplink() report.Uplink {
	uplink := b.state.report()
	if uplink.State == report.UplinkUp {
		uplink.RTTMS = float64(time.Duration(b.env.rtt.Load()).Microseconds()) / 1000
	}
	return uplink
}

// Warnings returns the problems that need a person.
func (b *Bridge) Warnings() []report.Warning { return b.env.warnings.List() }

// Stats returns the counters.
func (b *Bridge) Stats() Stats {
	s := Stats{Forwarded: b.env.forwarded.Load(), Commands: b.env.inbox.Count.Load(), Connections: b.env.connections.Load(), InFlight: b.env.inFlight.Load()}
	s.Bytes, s.BytesPerDay = b.env.meter.Read(time.Now())
	return s
}
