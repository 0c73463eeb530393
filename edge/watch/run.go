package watch

import (
	"context"
	"time"

	"github.com/pulsegate/pulsegate/edge/liveness"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// However much happens, the roster is swept no more often than this.
const shortestRest = 100 * time.Millisecond

// Run judges until ctx ends. Stop it after the broker and before the store.
func (w *Watcher) Run(ctx context.Context) error {
	links := w.deps.Links.Subscribe()
	timer := time.NewTimer(0)
	defer timer.Stop()
	defer w.pinger.close()
	now := w.deps.Clock.Now()
	alarm, swept := now, now.Add(-shortestRest)
	var suspend clock.SuspendMeter
	suspend.Observe(now, time.Now())
	for {
		linkChanged := false
		select {
		case <-ctx.Done():
			w.checkpoint()
			return nil
		case <-links:
			linkChanged = true
		case <-w.wake:
		case <-timer.C:
		}
		now = w.deps.Clock.Now()
		lost := max(now.Sub(alarm), suspend.Observe(now, time.Now()))
		w.mu.Lock()
		if linkChanged {
			w.planned = min(w.planned, now)
		}
		due := max(w.planned, swept.Add(shortestRest))
		w.mu.Unlock()
		if now >= due || lost >= liveness.ShortestStall {
			due, swept = w.sweep(min(alarm, now.Add(-lost))), now
			due = max(due, now.Add(shortestRest))
		}
		// A stall since now was read makes this alarm late, as it should.
		alarm = due
		timer.Reset(alarm.Sub(w.deps.Clock.Now()))
	}
}

// sweep has the judge look at every device, and returns when it next needs to.
// It should have begun at wanted.
func (w *Watcher) sweep(wanted clock.Instant) clock.Instant {
	samples, answers := w.prober.sample(w.deps.Clock), w.pinger.collect(w.deps.Clock.Now())

	w.mu.Lock()
	// The time is read under the lock, so that no stall can fall between this
	// check and the verdicts.
	now := w.deps.Clock.Now()
	lost := now.Sub(wanted)
	if lost >= liveness.ShortestStall {
		w.judge.Stalled(lost, now)
	}
	for _, s := range samples {
		w.judge.Probed(s.conn, s.Sample, s.at)
	}
	for _, a := range answers {
		w.judge.Pinged(a.to, a.reached, a.at)
	}
	outcome := w.judge.Advance(w.deps.Links, now)
	w.planned = w.judge.Next()
	w.mu.Unlock()

	if lost >= liveness.ShortestStall {
		w.deps.Log.Warn("the gateway was stalled or suspended; devices are given time to show themselves again",
			"at_least", lost.Round(100*time.Millisecond))
	}
	w.carryOut(outcome)
	w.ask(outcome)

	w.mu.Lock()
	defer w.mu.Unlock()
	if w.pinger.isOpen() {
		w.planned = min(w.planned, now.Add(slowestAnswer)) // to close it
	}
	return w.planned
}

// ask puts the judge's questions to the kernel and the network.
func (w *Watcher) ask(outcome liveness.Outcome) {
	for _, order := range outcome.Probes {
		w.prober.obey(order)
	}
	for _, address := range outcome.Pings {
		w.pinger.send(address, w.deps.Clock.Now())
	}
	if len(outcome.Lookups) == 0 {
		return
	}
	routes := w.deps.Links.Locate(outcome.Lookups)
	w.mu.Lock()
	defer w.unlock()
	for i, route := range routes {
		w.judge.Located(outcome.Lookups[i], route, w.deps.Clock.Now())
	}
}

// carryOut reports and stores what the judge has decided.
func (w *Watcher) carryOut(outcome liveness.Outcome) {
	// Reports go first: after a crash between the two, a verdict is repeated
	// rather than lost.
	for _, r := range outcome.Reports {
		w.deps.Store.Report(r)
	}
	w.store(outcome.Records)
	if w.deps.Local != nil {
		for _, r := range outcome.Local {
			w.deps.Local(r)
		}
	}
}
