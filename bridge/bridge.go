// Package bridge carries the buffer to the upstream broker, and commands back.
package bridge

import (
	"context"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/clock"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/report"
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
}

// Stats count since the start.
type Stats struct {
	Forwarded   int64 // messages that the upstream acknowledged
	Commands    int64 // messages that came down
	Connections int64
	InFlight    int64 // publishes, now
}

// Bridge is the upstream connection, through all its reconnections.
type Bridge struct {
	mu sync.Mutex
	n  atomic.Int64
}

func New(Config, Deps) *Bridge                  { return &Bridge{} }
func (b *Bridge) Run(ctx context.Context) error { <-ctx.Done(); return nil }
func (b *Bridge) Reconfigure(Config)            {}
func (b *Bridge) Uplink() report.Uplink         { return report.Uplink{State: report.UplinkDown} }
func (b *Bridge) Stats() Stats                  { return Stats{} }
func (b *Bridge) Warnings() []report.Warning    { return nil }
func (b *Bridge) HealthChanged()                {}

// Step is one stage of Check.
type Step struct {
	URL, Name, Detail string
	Err               error
}

func Check(ctx context.Context, c Config, step func(Step)) error { return nil }
