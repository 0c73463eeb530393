package bridge

import (
	"cmp"
	"context"
	"time"

	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/buffer"
)

const (
	// A batch's content, before compression. Beyond this, gzip gains little.
	maxBatchBytes = 256 << 10
	// What a message adds to a batch's header, roughly.
	batchOverhead = 16
	// A turn of the loop sends no more than this, so that its clock stays true and acknowledgements are read.
	maxBurst = 2048
)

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
	if s.deps.Clock.Known() || now.Sub(s.started) >= s.timing.clockGrace {
		s.waitedForClock = true
		return false
	}
	return !s.alarm.reached(now, now.Add(s.timing.trialStep))
}

// stream sends a lane in order, and reports whether it has nothing more to send now.
func (s *session) stream(l *lane, now time.Time) (drained bool) {
	for range maxBurst {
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
		count, refusal := s.send(l, l.next, count, routine, now)
		if refusal != nil {
			l.mark(l.next, 1, unsent, refusal)
			l.troubled = true
			break
		}
		l.next += uint64(count)
	}
	s.alarm.reached(now, now.Add(1)) // there is more to do at once
	return false
}

// gather returns how many entries make the next batch, or zero if they should wait for company.
func (s *session) gather(l *lane, now time.Time) (count int) {
	room := min(cmp.Or(s.memory.batchBytes, maxBatchBytes), max(s.window.maxBytes, firstWindow))
	for ; l.has(l.next + uint64(count)); count++ {
		e := l.entries.at(l.next + uint64(count))
		room -= e.size() - entryOverhead + batchOverhead
		if count > 0 && (room < 0 || !s.encoder.batches(e) || e.state != unsent || s.encoder.isExpired(e)) {
			return count
		}
	}
	if l.bytes >= maxLaneBytes && l.next > l.entries.first {
		return 0 // an acknowledgement will make room for a whole one
	}
	wait := s.config.BatchDelay - s.deps.Clock.Age(l.entries.at(l.next).Received)
	if l.id == buffer.Priority || l.bytes >= maxLaneBytes || s.alarm.reached(now, now.Add(wait)) {
		return count
	}
	if s.reporter.caughtUp {
		s.restUntil = now.Add(min(wait, 20*time.Millisecond)) // no need to count again for each newcomer
	}
	return 0
}

// send publishes up to count entries as one, and returns how many it took. It
// returns a refusal, and sends nothing, if the broker's stated limits rule out the first.
func (s *session) send(l *lane, first uint64, count int, r role, now time.Time) (int, *link.Refusal) {
	m, count := s.encoder.encode(l.entries.items()[first-l.entries.first:][:count])
	size := s.conn.PacketSize(m)
	if refusal := s.encoder.overLimit(m, size); refusal != nil {
		return 0, refusal
	}
	// After an error the link is down, and the session is about to find out.
	if id, err := s.conn.Publish(m); err == nil {
		s.window.launch(id, flight{lane: l, first: first, count: count, role: r, size: size, sent: now})
	}
	l.mark(first, count, flying, nil)
	return count, nil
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
			f.lane.mark(f.first, f.count, unsent, ack.Refusal)
			f.lane.troubled = true
			s.shrinkBatches(f, ack.Refusal.Code == link.TooLarge)
			s.judge(f, ack.Refusal, now)
		default:
			f.lane.mark(f.first, f.count, accepted, nil)
			// An outage's own event is no sign that the link does any good.
			s.delivered = s.delivered || !f.lane.entries.at(f.first).Own
			s.memory.stretches = 0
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

// shrinkBatches allows for a size limit that the broker did not state.
func (s *session) shrinkBatches(f flight, tooLarge bool) {
	if f.count < 2 || !tooLarge {
		return
	}
	var content int
	for _, e := range f.lane.entries.items()[f.first-f.lane.entries.first:][:f.count] {
		content += e.size() - entryOverhead + batchOverhead
	}
	s.memory.batchBytes = min(cmp.Or(s.memory.batchBytes, maxBatchBytes), content/2)
}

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
