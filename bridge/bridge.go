// Package bridge carries the buffer to the upstream broker, and commands back.
//
// A Bridge runs one uplink for each configuration, and an uplink runs one
// session for each connection. A session reads the lanes afresh from their first
// unacknowledged record, so nothing that is only in its memory matters.
package bridge

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// Path is one way to a destination.
type Path = struct {
	Interface string
	Source    netip.Addr
	Carrier   bool
}

// Network is what the kernel says about interfaces and routes.
type Network interface {
	Subscribe() <-chan struct{}
	InterfaceWith(local netip.Addr) (name string, carrier, ok bool)
	Paths(dst netip.Addr) []Path
}

// Local is the broker that commands come down to.
type Local interface {
	Inject(m message.Message, done func(receivers int, err error))
}

// Deps are the bridge's neighbours. All are required.
type Deps struct {
	Store   *buffer.Store
	Clock   *clock.Clock
	Log     *slog.Logger
	Network Network
	Local   Local
	Health  func() report.Health // may call the bridge's methods
	Changed func()               // Uplink has changed; it must not block
}

// Stats count since the start.
type Stats struct {
	Forwarded   int64 // messages that the upstream acknowledged
	Commands    int64 // messages that came down
	Connections int64
	InFlight    int64 // publishes, now
}

// Bridge is the upstream connection, through all its reconnections. Its methods
// are safe for concurrent use.
type Bridge struct {
	deps     Deps
	instance string
	timing   timing
	lookup   lookupFunc // nil but in tests

	state    *state
	warnings *warnings
	history  *history
	changes  <-chan struct{} // of the network
	hint     chan struct{}

	maxCommand atomic.Int64 // the config's, which a connection can follow

	forwarded, injected, connections, inFlight atomic.Int64

	mu      sync.Mutex
	config  Config
	restart context.CancelCauseFunc // ends the present uplink
}

// New returns a bridge that is down until it runs.
func New(config Config, deps Deps) *Bridge {
	b := &Bridge{
		deps: deps, instance: rand.Text()[:10], timing: realTiming, config: config.withDefaults(),
		state: newState(deps), history: &history{store: deps.Store},
		changes: deps.Network.Subscribe(), hint: make(chan struct{}, 1), restart: func(error) {},
	}
	b.maxCommand.Store(int64(b.config.MaxCommand))
	b.warnings = &warnings{log: deps.Log, changed: b.HealthChanged}
	b.state.idle(len(config.URLs) > 0)
	return b
}

// Run keeps the uplink up until ctx ends, then says goodbye to the broker.
func (b *Bridge) Run(ctx context.Context) error {
	if err := errors.Join(b.state.load(), b.history.load()); err != nil {
		b.deps.Log.Warn("cannot read the uplink's records; a retained command may run again", "error", err)
	}
	for ctx.Err() == nil {
		current, restart := context.WithCancelCause(ctx)
		b.mu.Lock()
		config := b.config
		b.restart = restart
		b.mu.Unlock()

		b.warnings.clearAll()
		b.state.idle(len(config.URLs) > 0)
		if len(config.URLs) > 0 {
			newUplink(b, config).run(current)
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
	b.maxCommand.Store(int64(config.MaxCommand))
	if !b.config.serves(config) {
		b.config = config
		b.restart(errRedial)
	}
	b.HealthChanged()
}

// HealthChanged is a hint that the status topic may be out of date. It never blocks.
func (b *Bridge) HealthChanged() {
	wake.Signal(b.hint)
}

// Uplink returns the state of the connection.
func (b *Bridge) Uplink() report.Uplink { return b.state.report() }

// Warnings returns the problems that need a person.
func (b *Bridge) Warnings() []report.Warning { return b.warnings.list() }

// Stats returns the counters.
func (b *Bridge) Stats() Stats {
	return Stats{Forwarded: b.forwarded.Load(), Commands: b.injected.Load(), Connections: b.connections.Load(), InFlight: b.inFlight.Load()}
}
