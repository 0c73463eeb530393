// Package watch runs a liveness judge against the real world: the broker's
// observations, the kernel's sockets and links, the clock and the store.
package watch

import (
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness"
	"github.com/pulsegate/pulsegate/netwatch/clock"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

type (
	// Config says which devices are watched and what is expected of them.
	Config = liveness.Config
	// Period is the heartbeat interval of some devices.
	Period = liveness.Period
)

// Links says whether the gateway's interfaces work.
type Links interface {
	liveness.Links
	// Subscribe returns a channel that is signalled after a change.
	Subscribe() <-chan struct{}
}

// Deps is what a Watcher works with.
type Deps struct {
	Store *buffer.Store
	Clock *clock.Clock
	Log   *slog.Logger
	Links Links
	// Local, if set, is given the changes that are not reported to the store: a
	// device's return from a restart that the upstream never saw it miss.
	Local func(report.Report)
}

// Watcher judges the devices that a broker tells it about.
type Watcher struct {
	deps  Deps
	topic atomic.Pointer[liveness.Topic]
	wake  chan struct{} // never closed

	mu      sync.Mutex
	judge   *liveness.Judge
	planned clock.Instant // when Run will next look, unless woken

	prober prober // Run's alone
}

// New returns a watcher with the roster that the store holds.
func New(config Config, deps Deps) (*Watcher, error) {
	now := deps.Clock.Now()
	w := &Watcher{deps: deps, wake: make(chan struct{}, 1), judge: liveness.New(deps.Clock.Boot(), now), planned: now}
	if err := w.Reconfigure(config); err != nil {
		return nil, err
	}
	if err := w.restore(); err != nil {
		return nil, err
	}
	w.judge.Configure(config, now)
	return w, nil
}

// Reconfigure applies new settings, or none if they are wrong.
func (w *Watcher) Reconfigure(config Config) error {
	if err := config.Check(); err != nil {
		return err
	}
	topic, _ := liveness.ParseTopic(config.HeartbeatTopic) // Check has parsed it
	w.topic.Store(topic)
	w.mu.Lock()
	defer w.unlock()
	w.judge.Configure(config, w.deps.Clock.Now())
	return nil
}

// unlock releases the judge, and wakes Run if the judge now needs it sooner.
func (w *Watcher) unlock() {
	if next := w.judge.Next(); next < w.planned {
		w.planned = next
		wake.Signal(w.wake)
	}
	w.mu.Unlock()
}

// Verdicts returns the present verdict on every device, in order of name.
func (w *Watcher) Verdicts() []report.Verdict[clock.Stamp] {
	w.mu.Lock()
	names := w.judge.Names()
	w.mu.Unlock()
	slices.Sort(names)
	verdicts := make([]report.Verdict[clock.Stamp], 0, len(names))
	// A few at a time, because the broker waits for the same lock.
	for some := range slices.Chunk(names, 64) {
		w.mu.Lock()
		now := w.deps.Clock.Now()
		for _, name := range some {
			if verdict, ok := w.judge.Verdict(name, now); ok {
				verdicts = append(verdicts, verdict)
			}
		}
		w.mu.Unlock()
	}
	return verdicts
}

// History returns a device's last verdicts, oldest first, and whether it is in
// the roster. The last is the present one.
func (w *Watcher) History(device string) ([]report.Verdict[clock.Stamp], bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.judge.History(device, w.deps.Clock.Now())
}

// Counts returns how many devices are in each state.
func (w *Watcher) Counts() map[report.State]int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.judge.Counts()
}

// Forget takes a device out of the roster and clears its retained verdict. It
// reports whether there was such a device.
func (w *Watcher) Forget(device string) bool {
	w.mu.Lock()
	defer w.unlock()
	return w.judge.Forget(device, w.deps.Clock.Now())
}

// Warnings returns the problems that need a person.
func (w *Watcher) Warnings() []report.Warning {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.judge.Warnings(w.deps.Clock.Now())
}

// Accepted implements edge.Observer.
func (w *Watcher) Accepted(remote netip.Addr, at clock.Instant) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.judge.Accepted(remote, at)
}

// Refused implements edge.Observer.
func (w *Watcher) Refused(device string, at clock.Instant) {
	w.mu.Lock()
	defer w.unlock()
	w.judge.Refused(device, at)
}

// Revoked implements edge.Observer.
func (w *Watcher) Revoked(identity string, at clock.Instant) {
	w.mu.Lock()
	defer w.unlock()
	w.judge.Revoked(identity, at)
}

// Connected implements edge.Observer.
func (w *Watcher) Connected(peer edge.Peer, at clock.Instant) edge.Presence {
	p := &presence{watcher: w}
	w.mu.Lock()
	defer w.unlock()
	w.judge.Connected(&p.Conn, peer, at)
	return p
}

// presence implements edge.Presence; Heard and Subscribed are the Conn's own.
type presence struct {
	liveness.Conn
	watcher *Watcher
}

func (p *presence) Published(topic string, _ []byte, at clock.Instant) {
	w := p.watcher
	p.Spoke()
	if device, ok := w.topic.Load().Match(topic); ok {
		w.mu.Lock()
		w.judge.Heartbeat(&p.Conn, device, at)
		w.unlock()
	}
}

func (p *presence) Held(held bool, at clock.Instant) {
	p.watcher.mu.Lock()
	defer p.watcher.unlock()
	p.watcher.judge.Held(&p.Conn, held, at)
}

func (p *presence) Waiting(bool, clock.Instant) {}

func (p *presence) Closed(how edge.Ending, at clock.Instant) {
	if how == edge.EndedByRevocation {
		how = edge.EndedByGateway
	}
	p.watcher.mu.Lock()
	defer p.watcher.unlock()
	p.watcher.judge.Closed(&p.Conn, how, at)
}
