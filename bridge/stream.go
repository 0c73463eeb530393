package bridge

import (
	"cmp"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/bridge/aside"
	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// fate is what becomes of an entry whose turn has come.
type fate uint8

const (
	sendIt fate = iota
	passIt      // it is in flight, or settled
	expireIt
	omitIt
	divertIt
	deferIt // the lane waits at it
)

// stream sends one lane in order. A refusal halts the lane. Its first entry
// then goes by itself, until the broker takes it or it is set aside.
type stream struct {
	env      *environment
	out      *publisher
	encoder  *encoder
	batches  *batcher
	refusals *refusals

	lane    *lane
	admit   func(*entry) fate // if set, it is asked first
	stopped bool              // a released queue has met a message that is still refused
}

// send sends what it can. It reports whether the next stream may send.
func (s *stream) send(now time.Time) (yield bool) {
	if s.lane.halted {
		yield = s.resolve(now)
	}
	if !s.lane.halted {
		yield = s.flow(now)
	}
	s.retire(now)
	if s.lane.readErr != nil {
		s.env.Log.Warn("cannot read the buffer; trying again", "error", s.lane.readErr)
		s.out.alarm.Set(now.Add(time.Second))
	}
	return yield
}

func (s *stream) decide(e *entry) fate {
	if e.state != unsent {
		return passIt
	}
	if s.admit != nil {
		if f := s.admit(e); f != sendIt {
			return f
		}
	}
	if e.isExpired(s.env.Clock) {
		return expireIt
	}
	return s.refusals.admit(s.lane, e)
}

func (s *stream) maySend(e *entry) bool { return s.decide(e) == sendIt }

// settle carries out a fate that sends nothing.
func (s *stream) settle(e *entry, f fate) {
	switch f {
	case expireIt:
		e.state = expired
	case omitIt:
		e.state = needless
	case divertIt:
		s.lane.divert(e, e.refusal)
	}
}

func (s *stream) flow(now time.Time) (yield bool) {
	l := s.lane
	for budget := maxBurst; budget > 0 && !l.halted; budget-- {
		e := l.load(l.next)
		if e == nil {
			if l.bytes >= maxLaneBytes && l.entries.Front().state >= accepted && !l.stuck {
				break // retiring makes room
			}
			return true
		}
		switch f := s.decide(e); {
		case f == deferIt:
			return true
		case f == divertIt && l.released:
			l.halted = true
			continue
		case f != sendIt:
			s.settle(e, f)
			l.next++
			continue
		case s.out.reserved:
			return true
		case !s.hasRoom(e, now):
			return false
		case s.batches.holds(l, now), s.waitsToRetain(now):
			return true
		}
		count := 1
		if l.entries.At(l.next).batched {
			count = s.batches.gather(l, s.maySend, now)
		}
		refusal := s.publish(origin{entry: l.next}, count, now)
		switch e := l.entries.At(l.next); {
		case refusal == nil:
		case l.released || e.folded > 0:
			e.state, e.refusal, l.halted = unsent, refusal, true
		default:
			l.divert(e, refusal)
		}
		l.next, budget = l.next+1, budget-(count-1)
	}
	s.out.alarm.Set(now) // there is more to do at once
	return false
}

// hasRoom reports whether the window takes e, or a batch that begins with it.
func (s *stream) hasRoom(e *entry, now time.Time) bool {
	size := 2 * e.size() // an envelope can double it
	if e.batched {
		size = max(size, maxBatchPacket(&s.out.limits))
	}
	return s.out.window.HasRoom(now) && s.out.window.Fits(size)
}

// waitsToRetain keeps the lane within a broker's ration of retained publishes. A value
// that a later one replaces anyway goes without its flag, so only a topic's last ever waits.
func (s *stream) waitsToRetain(now time.Time) bool {
	l := s.lane
	if !s.out.isRationed(l.entries.At(l.next)) {
		return false
	}
	for n := l.next + 1; l.load(n) != nil; n++ {
		e, later := l.entries.At(l.next), l.entries.At(n)
		if later.Retain && later.Topic == e.Topic && s.maySend(later) {
			e.replaced = true
			return false
		}
	}
	return !s.out.mayRetain(l.entries.At(l.next).upstreamTopic(), now)
}

// publish sends up to count entries, which become one.
func (s *stream) publish(from origin, count int, now time.Time) *aside.Refusal {
	l := s.lane
	m, count := s.encoder.encode(l.run(from.entry, count), l.restoration)
	if count > 1 {
		from.content = l.fold(from.entry, count)
		s.batches.memory.compression = float64(from.content) / float64(s.out.conn.PacketSize(m))
	}
	e := l.entries.At(from.entry)
	from.owner, e.state, e.refusal = s, inFlight, nil
	return refusalOf(s.out.publish(m, &e.Record, from, now))
}

func (s *stream) answered(p publish, refusal *link.Refusal, now time.Time) {
	e, limit := s.lane.entries.At(p.Of.entry), &s.batches.memory.limit
	if refusal == nil {
		e.state = accepted
		limit.accepted(p)
		if e.folded == 0 {
			s.refusals.policy.Accepted(e.summary())
		}
	} else {
		e.state, e.refusal, s.lane.halted = unsent, refusalOf(refusal), true
		if p.Of.content > 0 && passing(refusal) {
			s.out.window.BackDown(now)
		} else if refusal.Code != link.NotAuthorized {
			limit.shrink(p, now)
		}
	}
	if p.Of.head {
		s.headAnswered(e.refusal, now)
	}
}

// retire removes the settled entries at the front of the lane from its source.
func (s *stream) retire(now time.Time) {
	l := s.lane
	before := l.retired
	var delivered, stale int64
	var from, to clock.Stamp
	l.stuck = false
	for l.entries.Len() > 0 && l.entries.Front().state >= accepted {
		switch e := l.entries.Front(); e.state {
		case accepted:
			delivered += int64(max(e.folded, 1))
		case expired:
			stale, from, to = stale+1, cmp.Or(from, e.Received), e.Received
		case diverted:
			err := s.refusals.setAside(e, now)
			l.stuck = err != nil
		}
		if l.stuck {
			s.out.alarm.Set(now.Add(s.env.timing.resendGap))
			break
		}
		l.pop()
	}
	if l.retired != before {
		l.remove(l.retired)
		s.env.forwarded.Add(delivered)
	}
	if stale > 0 {
		s.env.Store.NoteDropped("", "expired", stale, from, to)
	}
}

// resolve takes the next step for a halted lane, once it has nothing in flight.
func (s *stream) resolve(now time.Time) (yield bool) {
	if slices.ContainsFunc(s.out.window.Sent(), func(p publish) bool { return p.Of.owner == s && !p.Answered }) {
		return true
	}
	l, policy := s.lane, s.refusals.policy
	l.survey()
	for first := true; !s.stopped; first = false {
		s.retire(now)
		e := l.load(l.entries.First)
		if l.stuck || l.readErr != nil {
			return true
		}
		if e == nil || e.refusal == nil && (!first || l.head.position != 0 && e.Position != l.head.position) {
			l.resume()
			return true
		}
		if e.Position != l.head.position {
			l.head = head{position: e.Position}
			if e.refusal != nil {
				l.head.failed(e.Position, *e.refusal)
			}
		}
		f := s.decide(e)
		if f == deferIt { // for entries behind it, which cannot move before it does
			f = sendIt
			if policy.Holds(e.Topic) {
				f = divertIt
			}
		}
		switch {
		case f == sendIt && l.head.failures < policy.Tries(e.summary(), l.head.refusal):
			return s.sendHead(now)
		case f == sendIt, f == divertIt && l.released:
			s.giveUp(e, now)
		default:
			s.settle(e, f)
		}
		l.head = head{}
	}
	return true
}

func (s *stream) sendHead(now time.Time) (yield bool) {
	l := s.lane
	if now.Before(l.head.retryAt) {
		s.out.alarm.Set(l.head.retryAt)
		return true
	}
	alone := l.head.refusal.Closes
	if !s.out.mayTry(l.entries.Front(), alone, now) {
		return false
	}
	refusal := s.publish(origin{entry: l.entries.First, head: true, alone: alone}, 1, now)
	if refusal != nil {
		s.headAnswered(refusal, now)
		s.out.alarm.Set(now)
	}
	return !alone
}

// headAnswered takes the answer to a first entry that went by itself. A nil refusal is acceptance.
func (s *stream) headAnswered(refusal *aside.Refusal, now time.Time) {
	l := s.lane
	if refusal == nil {
		if l.head.failures > 0 && !l.head.refusal.Closes {
			s.out.window.BackDown(now)
		}
		l.rewind()
		return
	}
	e := l.entries.Front()
	e.state, e.refusal = unsent, refusal
	l.head.failed(e.Position, *refusal)
	if refusal.Passing {
		l.head.retryAt = now.Add(s.env.timing.resendGap << l.head.failures / 8)
	}
}

// giveUp sets the first entry aside, or leaves it where it is if it has been already.
func (s *stream) giveUp(e *entry, now time.Time) {
	l, policy := s.lane, s.refusals.policy
	refusal := l.head.refusal
	if l.head.failures == 0 {
		refusal = aside.Refusal{Reason: policy.Explain(aside.Message{Device: e.Device, Size: e.size()}), Closes: true, Content: true, Foreseen: true}
	}
	s.refusals.explained = s.refusals.explained || refusal.Closes && !refusal.Foreseen
	s.batches.memory.limit.explained()
	if l.released && !e.overtaken {
		policy.Stopped(e.summary(), e.Position, refusal, now)
		s.stopped = true
		s.out.alarm.Set(now)
		return
	}
	l.divert(e, &refusal)
}
