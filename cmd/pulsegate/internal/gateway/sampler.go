package gateway

import (
	"context"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// A look at the gateway is a sign of life, which dates a crash or a stall. It comes this
	// often while devices publish. Otherwise it shares the wake-up of the status line.
	busyInterval = time.Second
	// Devices that have published nothing for this long are idle.
	busyFor = 10 * time.Second
	// A look that comes this late means that the gateway was frozen or suspended.
	shortestStall = 4 * time.Second
	// While the uplink is up, younger messages are traffic in flight or a batch that is filling, and no backlog.
	backlogAge = 2 * time.Minute
)

// sampler writes the history, and adds to it what no report says in time: the uplink, the backlog and stalls.
type sampler struct {
	clock    *clock.Clock
	started  clock.Stamp
	history  *history.History
	store    *buffer.Store
	uplink   func() report.Uplink
	received func() int64 // publishes so far
	verdicts iter.Seq[report.Verdict[clock.Stamp]]
	report   func(report.Event[clock.Stamp])
	changed  <-chan struct{}

	last      sample
	publishes int64
	busyUntil clock.Instant
	restarted atomic.Bool // the history has a gap, so all is to be recorded again
}

// sample is what was last recorded of the uplink and the backlog.
type sample struct {
	at      clock.Stamp
	uplink  report.State
	backlog int64
}

func (s *sampler) run(ctx context.Context) error {
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() { s.history.Run(ctx, s.recordPresent) })
	for began := time.Now(); ; {
		s.record()
		s.history.NoteAlive()
		interval := s.interval()
		wait := interval - time.Since(began)%interval // in step with the status line's wake-up
		select {
		case <-ctx.Done():
			s.history.Stopping()
			return nil
		case <-s.changed:
		case <-time.After(wait):
		}
		s.reportStall(wait)
	}
}

func (s *sampler) recordPresent() {
	for verdict := range s.verdicts {
		s.history.Own().State(verdict)
	}
	s.history.Observing()
	s.restarted.Store(true)
}

func (s *sampler) interval() time.Duration {
	if n := s.received(); n != s.publishes {
		s.publishes, s.busyUntil = n, s.last.at.At.Add(busyFor)
	}
	if s.last.at.At < s.busyUntil {
		return busyInterval
	}
	return statusInterval
}

// reportStall reports one if the wait since the last sample has ended far too late.
// Nothing is known to have worked since it began.
func (s *sampler) reportStall(wait time.Duration) {
	now := s.clock.Stamp()
	if late := now.At.Sub(s.last.at.At) - wait; late >= shortestStall {
		s.report(report.Event[clock.Stamp]{
			Type: report.Stall, Time: now, From: s.last.at, To: now, Cause: string(report.Stall),
			Message: fmt.Sprintf("The gateway was frozen or suspended for at least %s.", words.Age(late)),
		})
	}
}

func (s *sampler) record() {
	last, restarted := s.last, s.restarted.Swap(false)
	if restarted {
		last = sample{}
	}
	uplink, backlog := s.uplink(), s.store.Stats().BufferHealth
	now := sample{at: s.clock.Stamp(), uplink: history.UplinkState(uplink), backlog: backlog.Messages}
	if last.uplink == history.Down && now.uplink == history.Unobserved {
		now.uplink = history.Down // a retry is part of the outage
	}
	if now.uplink != last.uplink {
		age := max(report.WallTime(s.clock, now.at).Sub(uplink.Since.Time), 0)
		since := s.clock.StampAt(max(now.at.At.Add(-age), s.started.At)) // an outage may be older than this run
		s.history.Own().Uplink(since, now.uplink, uplink.Cause)
	}
	if now.uplink == history.Up && backlog.OldestAgeSeconds < int64(backlogAge/time.Second) {
		now.backlog = min(now.backlog, last.backlog) // only what is left of a backlog counts
	}
	if last.at.IsZero() || history.BacklogDiffers(last.backlog, now.backlog) {
		s.history.Own().Backlog(now.at, now.backlog)
	} else {
		now.backlog = last.backlog
	}
	s.last = now
}
