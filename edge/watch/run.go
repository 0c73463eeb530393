package watch

import (
	"context"
	"time"

	"github.com/pulsegate/pulsegate/edge/liveness"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// However much happens, the roster is swept no more often than this.
	shortestRest = 100 * time.Millisecond
	// A timer that fires this late means that the gateway was not running.
	shortestStall = 1500 * time.Millisecond
)

// Run judges until ctx ends. Stop it after the broker and before the store.
func (w *Watcher) Run(ctx context.Context) error {
	links := w.deps.Links.Subscribe()
	timer := time.NewTimer(0)
	defer timer.Stop()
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
		if now >= due || lost >= shortestStall {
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
	samples := w.prober.sample(w.deps.Clock)

	w.mu.Lock()
	// The time is read under the lock, so that no stall can fall between this
	// check and the verdicts.
	now := w.deps.Clock.Now()
	lost := now.Sub(wanted)
	if lost >= shortestStall {
		w.judge.Stalled(lost, now)
	}
	for _, s := range samples {
		w.judge.Probed(s.conn, s.Sample, s.at)
	}
	outcome := w.judge.Advance(w.deps.Links, now)
	next := w.judge.Next()
	w.planned = next
	w.mu.Unlock()

	if lost >= shortestStall {
		w.deps.Log.Warn("the gateway was stalled or suspended; devices are given time to show themselves again",
			"at_least", lost.Round(100*time.Millisecond))
	}
	w.carryOut(outcome)
	return next
}

func (w *Watcher) carryOut(outcome liveness.Outcome) {
	for _, order := range outcome.Orders {
		w.prober.obey(order)
	}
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
