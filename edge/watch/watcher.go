// Package watch runs a liveness judge against the real world: the broker's
// observations, the kernel's sockets and links, the clock and the store.
package watch

import (
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness"
	"github.com/pulsegate/pulsegate/edge/liveness/rules"
	"github.com/pulsegate/pulsegate/netwatch/clock"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

type (
	// Config says which devices are watched and what is expected of them.
	Config = liveness.Config
	// Period is the heartbeat interval of some devices.
	Period = liveness.Period
)

// Links says whether the gateway's interfaces work, and where hosts are.
type Links interface {
	liveness.Links
	Locate([]liveness.Endpoints) []liveness.Route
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
	rules atomic.Pointer[rules.Set]
	wake  chan struct{} // never closed

	mu      sync.Mutex
	judge   *liveness.Judge
	planned clock.Instant // when Run will next look, unless woken

	// Run's alone:
	prober prober
	pinger pinger
}

// New returns a watcher with the roster that the store holds.
func New(config Config, deps Deps) (*Watcher, error) {
	now := deps.Clock.Now()
	w := &Watcher{deps: deps, wake: make(chan struct{}, 1), judge: liveness.New(deps.Clock.Boot(), now), planned: now, pinger: new(udpPinger)}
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
	set, _ := rules.New(config.Rules, config.HeartbeatTopics) // Check has done the same
	w.rules.Store(set)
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

// Verdicts yields the present verdict on every device, in order of name.
func (w *Watcher) Verdicts(yield func(report.Verdict[clock.Stamp]) bool) {
	w.mu.Lock()
	names := w.judge.Names()
	w.mu.Unlock()
	slices.Sort(names)
	var verdicts []report.Verdict[clock.Stamp]
	// A few at a time, because the broker waits for the same lock.
	for some := range slices.Chunk(names, 64) {
		verdicts = verdicts[:0]
		w.mu.Lock()
		now := w.deps.Clock.Now()
		for _, name := range some {
			if verdict, ok := w.judge.Verdict(name, now); ok {
				verdicts = append(verdicts, verdict)
			}
		}
		w.mu.Unlock()
		for _, verdict := range verdicts {
			if !yield(verdict) {
				return
			}
		}
	}
}

// History returns a device's last verdicts, oldest first, and whether it is in
// the roster. The last is the present one.
func (w *Watcher) History(device string) ([]report.Verdict[clock.Stamp], bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.judge.History(device, w.deps.Clock.Now())
}

// Incidents returns those that are open, oldest first.
func (w *Watcher) Incidents() []report.Event[clock.Stamp] {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.judge.Incidents()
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

// RefusedCertificate implements edge.Observer.
func (w *Watcher) RefusedCertificate(certificate edge.Fingerprint, at clock.Instant) {
	w.mu.Lock()
	defer w.unlock()
	w.judge.RefusedCertificate(certificate, at)
}

// Connected implements edge.Observer.
func (w *Watcher) Connected(peer edge.Peer, at clock.Instant) edge.Presence {
	p := &presence{watcher: w}
	w.mu.Lock()
	defer w.unlock()
	w.judge.Connected(&p.Conn, peer, w.rules.Load(), at)
	return p
}

// presence implements edge.Presence; Heard and Subscribed are the Conn's own.
type presence struct {
	liveness.Conn
	watcher *Watcher
}

func (p *presence) Published(topic string, payload []byte, at clock.Instant) {
	w := p.watcher
	p.Spoke()
	if sign, ok := w.rules.Load().Read(p.Will(), topic, payload); ok {
		w.mu.Lock()
		w.judge.Published(&p.Conn, sign, at)
		w.unlock()
	}
}

func (p *presence) Held(held bool, at clock.Instant) { p.released(p.Hold(held, at), at) }

func (p *presence) Waiting(waiting bool, at clock.Instant) { p.released(p.Wait(waiting, at), at) }

func (p *presence) released(after time.Duration, at clock.Instant) {
	if after > 0 {
		p.watcher.mu.Lock()
		defer p.watcher.unlock()
		p.watcher.judge.Released(&p.Conn, after, at)
	}
}

func (p *presence) Closed(how edge.Ending, at clock.Instant) {
	p.watcher.mu.Lock()
	defer p.watcher.unlock()
	p.watcher.judge.Closed(&p.Conn, how, at)
}
