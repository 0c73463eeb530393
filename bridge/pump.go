package bridge

import (
	"context"
	"time"

	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/buffer"
)

// A turn of the loop takes about this many records at most, so that its clock
// stays true and acknowledgements are read.
const maxBurst = 2048

// pump sends what the window allows. It reports whether new records would be welcome.
func (s *session) pump(ctx context.Context, now time.Time) (hungry bool) {
	if !s.up && !s.status.shunned(s.started) {
		return false // the first status proves the link, and lets the outage's event go before the backlog
	}
	if s.up && s.subscribed == nil {
		s.startSubscribing(ctx)
	}
	if s.wary && s.subscribing() || s.awaitsClock(now) || !s.alarm.reached(now, s.restUntil) {
		return false
	}
	before := s.window.flights.end()
	hungry = true
	for _, l := range s.lanes {
		if s.window.count > 0 && s.window.flights.items()[0].role != routine {
			return false // a message on trial flies alone
		}
		var drained bool
		if l.troubled {
			drained = s.try(l, now)
		}
		if !l.troubled {
			drained = s.stream(l, now)
		}
		s.retire(l)
		if l.readErr != nil {
			s.deps.Log.Warn("cannot read the buffer; trying again", "error", l.readErr)
			s.alarm.reached(now, now.Add(time.Second))
		}
		if !drained {
			hungry = false
			break
		}
	}
	if s.window.flights.end() != before {
		s.lastBurst = now
	}
	s.noteLimits(now, hungry)
	if !s.reporter.caughtUp && s.lanes[buffer.Priority].caughtUp() && s.lanes[buffer.Normal].caughtUp() {
		s.reporter.caughtUp = true
		s.publishStatus(now)
	}
	return hungry
}

// awaitsClock holds the backlog for a moment on a box that does not know the
// time. A link that has just come up usually brings it, and with it the true times.
func (s *session) awaitsClock(now time.Time) bool {
	if s.waitedForClock {
		return false
	}
	if s.clockDeadline.IsZero() {
		s.clockDeadline = now.Add(s.timing.clockGrace)
	}
	if s.deps.Clock.Known() || !now.Before(s.clockDeadline) {
		s.waitedForClock = true
		return false
	}
	return !s.alarm.reached(now, now.Add(s.timing.trialStep))
}

// stream sends a lane in order, and reports whether it has nothing more to send now.
func (s *session) stream(l *lane, now time.Time) (drained bool) {
	for budget := maxBurst; budget > 0; budget-- {
		if !l.has(l.next) {
			if l.bytes >= maxLaneBytes && s.window.count == 0 {
				break // all of it expired
			}
			return l.bytes < maxLaneBytes
		}
		e := l.entries.at(l.next)
		if e.state == unsent && s.encoder.isExpired(e) {
			e.state = expired
		}
		if e.state != unsent {
			l.next++
			continue
		}
		if !s.window.hasRoom(now, s.alarm) {
			return false
		}
		count := 1
		if s.encoder.batches(e) {
			if count = s.gather(l, now); count == 0 {
				return true
			}
		}
		if refusal := s.send(l, l.next, count, routine, now); refusal != nil {
			l.mark(l.next, unsent, refusal)
			l.troubled = true
			break
		}
		l.next, budget = l.next+1, budget-(count-1)
	}
	s.alarm.reached(now, now.Add(1)) // there is more to do at once
	return false
}

// send publishes up to count entries, which become one. It returns a refusal,
// and sends nothing, if the broker's stated limits rule out the first.
func (s *session) send(l *lane, first uint64, count int, r role, now time.Time) *link.Refusal {
	m, count := s.encoder.encode(l.run(first, count))
	size := s.conn.PacketSize(m)
	if refusal := s.encoder.overLimit(m, size); refusal != nil {
		return refusal
	}
	f := flight{lane: l, entry: first, role: r, size: size, sent: now}
	if count > 1 {
		f.content = l.fold(first, count)
		s.memory.compression = float64(f.content) / float64(size)
	}
	// After an error the link is down, and the session is about to find out.
	if id, err := s.conn.Publish(m); err == nil {
		s.window.launch(id, f)
	}
	l.mark(first, flying, nil)
	return nil
}

func (s *session) takeAcks(now time.Time) {
	if s.acks = s.conn.Acks(s.acks); len(s.acks) == 0 {
		return
	}
	for _, ack := range s.acks {
		f, ok := s.window.land(ack.ID, now)
		switch {
		case !ok:
		case f.lane == nil:
			s.statusAnswered(ack.Refusal)
		case ack.Refusal != nil:
			f.lane.mark(f.entry, unsent, ack.Refusal)
			f.lane.troubled = true
			if f.content > 0 && passing(ack.Refusal) {
				s.window.backDown(now)
			} else if ack.Refusal.Code != link.NotAuthorized {
				s.memory.batches.shrink(f, now)
			}
			s.judge(f, ack.Refusal, now)
		default:
			f.lane.mark(f.entry, accepted, nil)
			s.memory.batches.accepted(f)
			// An outage's own event is no sign that the link does any good.
			s.delivered = s.delivered || !f.lane.at(f.entry).Own
			s.markUp()
			s.judge(f, nil, now)
		}
	}
	s.state.rtt.Store(int64(s.window.smoothRTT))
	for _, l := range s.lanes {
		s.retire(l)
	}
}

func (s *session) retire(l *lane) { s.forwarded.Add(l.retire()) }

// noteLimits warns when a limit of the broker's, and not the link, has been setting the pace.
func (s *session) noteLimits(now time.Time, drained bool) {
	windowFull := s.window.count >= s.limits.InFlight && s.limits.InFlight < maxInFlight
	switch {
	case drained:
		if !s.limitedAt.IsZero() {
			s.warnings.clear(warnWindow, warnRate)
		}
		s.limitedAt = time.Time{}
	case !windowFull && !now.Before(s.window.nextSend):
	case s.limitedAt.IsZero():
		s.limitedAt = now
	case now.Sub(s.limitedAt) < s.timing.limitedAfter:
	case windowFull:
		s.limitedAt = now
		s.warnings.raise(warnWindow, `the backlog drains at about %.0f publishes a second, because only %d may be in flight; raise the broker's Receive Maximum (Mosquitto: max_inflight_messages), or set format = "batch"`,
			float64(s.limits.InFlight)/s.window.smoothRTT.Seconds(), s.limits.InFlight)
	default:
		s.limitedAt = now
		s.warnings.raise(warnRate, `the backlog drains at the limit of %g publishes a second; format = "batch" carries many messages in each`, s.limits.Rate)
	}
}
