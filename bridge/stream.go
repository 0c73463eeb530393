package bridge

import (
	"time"

	"github.com/pulsegate/pulsegate/bridge/aside"
	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/buffer/message"
)

// fate is what becomes of an entry whose turn has come.
type fate uint8

const (
	sendIt fate = iota
	passIt      // it is in flight, or settled
	expireIt
	omitIt
	divertIt
	waitForQueue
)

func (s *sender) decide(l *lane, e *entry) fate {
	switch {
	case e.state != unsent:
		return passIt
	case l.kind == restored && s.isReplaced(e):
		return omitIt
	case s.encoder.isExpired(e):
		return expireIt
	case l.kind == released && s.policy.SeemsTooLarge(e.summary()):
		return divertIt
	case l.kind == released:
		return sendIt
	}
	switch action := s.policy.Admit(e.summary()); {
	case action == aside.Divert, action == aside.Wait && s.retrier.lane != nil && !s.retrier.lane.atEnd:
		return divertIt
	case action == aside.Wait, len(l.diverting) > 0 && l.diverting[e.Topic] > 0:
		return waitForQueue
	}
	return sendIt
}

// settle carries out a fate that sends nothing.
func (s *sender) settle(l *lane, e *entry, v fate) {
	switch v {
	case expireIt:
		e.state = expired
	case omitIt:
		e.state = needless
	case divertIt:
		s.env.restorer.noteSent(e)
		l.divert(e, e.refusal)
	}
}

// stream sends a lane in order. It reports whether the next lane may send.
func (s *sender) stream(l *lane, now time.Time) (yield bool) {
	for budget := maxBurst; budget > 0 && !l.halted; budget-- {
		e := l.load(l.next)
		if e == nil {
			if l.bytes >= maxLaneBytes && l.entries.Front().state >= accepted && !l.stuck {
				break // retiring makes room
			}
			return true
		}
		switch v := s.decide(l, e); {
		case v == waitForQueue:
			return true
		case v == divertIt && l.kind == released:
			l.halted = true
			continue
		case v != sendIt:
			s.settle(l, e, v)
			l.next++
			continue
		case s.reserved:
			return true
		case !s.hasRoom(e, now):
			return false
		case s.holds(l, now), s.waitsToRetain(l, now):
			return true
		}
		count := 1
		if s.encoder.batches(l.entries.At(l.next)) {
			count = s.gather(l, now)
			s.noteBatch(l, l.entries.At(l.next), count)
		}
		refusal := s.send(origin{lane: l, entry: l.next}, count, now)
		switch e := l.entries.At(l.next); {
		case refusal == nil:
		case l.kind == released || e.folded > 0:
			e.state, e.refusal, l.halted = unsent, refusal, true
		default:
			l.divert(e, refusal)
		}
		l.next, budget = l.next+1, budget-(count-1)
	}
	s.alarm.Set(now) // there is more to do at once
	return false
}

// send publishes up to count entries of a lane, which become one.
func (s *sender) send(from origin, count int, now time.Time) *aside.Refusal {
	l := from.lane
	m, count := s.encoder.encode(l.run(from.entry, count))
	if l.kind != restored {
		for i, entries := 0, l.run(from.entry, count); i < count; i++ {
			s.env.restorer.noteSent(&entries[i])
		}
	}
	if count > 1 {
		from.content = l.fold(from.entry, count)
		s.memory.compression = float64(from.content) / float64(s.link.PacketSize(m))
	}
	e := l.entries.At(from.entry)
	e.state, e.refusal = inFlight, nil
	return refusalOf(s.publish(m, from, now))
}

// publish is the one way up. It returns a refusal, and sends nothing, if the broker is sure to refuse m.
func (s *sender) publish(m *message.Message, from origin, now time.Time) *link.Refusal {
	changed := mend(m)
	if changed && !s.mended {
		s.mended = true
		s.env.Log.Warn("changed a message's properties, since a broker may close the connection on them", "topic", m.Topic)
	}
	size := s.link.PacketSize(m)
	if refusal := vet(m, size, &s.limits); refusal != nil {
		return refusal
	}
	if s.commands != nil {
		from.outgoing = s.commands.Sending(m)
	}
	if m.Retain {
		s.memory.retained.Retained(m.Topic, now)
	}
	id, err := s.link.Publish(m)
	if err == nil { // otherwise the link is down, and the session is about to find out
		s.window.Add(id, from, size, now)
	}
	if from.alone {
		s.link.Ping() // its answer tells a broker that ignores the message from a dead link
	}
	return nil
}
