package bridge

import (
	"errors"
	"time"

	"github.com/pulsegate/pulsegate/bridge/backoff"
	"github.com/pulsegate/pulsegate/bridge/link"
)

// request is something that the gateway asks of every new connection: to take
// its status, or its subscriptions. Many brokers answer a forbidden one by
// closing, and that must not keep the backlog from draining.
type request struct {
	closes int // in a row
	shun   backoff.Backoff
	until  time.Time
}

// shunned reports whether a session that started then leaves the request out.
func (r *request) shunned(started time.Time) bool { return started.Before(r.until) }

func (r *request) clear() {
	r.closes, r.until = 0, time.Time{}
	r.shun.Reset()
}

// closed counts a close, and reports whether it is too many for chance.
func (r *request) closed() bool {
	if r.closes++; r.closes >= 2 {
		r.until = time.Now().Add(r.shun.Next())
	}
	return r.closes >= 2
}

// blame looks at what was in flight when the session failed, and prepares the
// next session to find the culprit. It reports whether there is just one suspect.
func (s *session) blame(provoked bool) (isolated bool) {
	var oldest *flight
	if s.window.count > 0 {
		oldest = &s.window.flights.items()[0]
	}
	s.wary = provoked && (oldest != nil || s.subscribing())
	if provoked && s.window.count == 1 && oldest.role != routine && !s.subscribing() {
		return s.blameTried(*oldest)
	}
	for _, l := range s.lanes {
		if l.trial.closing {
			l.trial.strikes = 0 // the link breaks without the suspect's help
		}
	}
	switch {
	case !provoked:
	case s.subscribing():
		if s.subscribe.closed() {
			s.warnings.raise(warnSubscribe, "no commands come down, because the broker closes the connection when asked for %q; allow that subscription, or remove the route", s.config.Routes.subscriptions())
			return true
		}
	case oldest == nil:
		if !s.delivered && s.status.shunned(s.started) {
			s.status.clear() // it closes without one, too
		}
	case oldest.lane == nil && !s.up:
		s.status.closed()
	default:
		return s.blameWindow()
	}
	return false
}

func (s *session) blameTried(f flight) (isolated bool) {
	t := f.lane.trial
	t.closing = true
	refusal := closedOver
	if said, ok := errors.AsType[*link.Refusal](s.conn.Err()); ok && lasting(said) {
		refusal = said
	}
	s.judge(f, refusal, time.Now())
	// One close proves nothing: it may be the start of an outage.
	return !t.open || t.strikes > 1
}

// blameWindow has each lane start with its first message alone, and then a smaller window.
// It reports whether a batch is the suspect, and the next will be half its size.
func (s *session) blameWindow() (halved bool) {
	s.memory.resumeWith = max(1, s.window.count/4)
	for _, f := range s.window.flights.items() {
		if f.landed || f.lane == nil {
			continue
		}
		if t := f.lane.trial; !t.open {
			t.open, t.closing, t.suspect = true, true, f.lane.entries.items()[0].Position
			// A close so soon may have been over the size of a batch.
			if time.Since(s.started) < s.timing.stable {
				halved = s.memory.batches.shrink(f, time.Now()) || halved
			}
		}
	}
	return halved
}
