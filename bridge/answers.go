package bridge

import (
	"cmp"
	"time"

	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

func (s *sender) takeAcks(now time.Time) {
	s.acks = s.link.Acks(s.acks)
	if len(s.acks) == 0 {
		return
	}
	for _, ack := range s.acks {
		p, ok := s.window.Remove(ack.ID, now)
		switch {
		case !ok:
		case p.Of.lane != nil:
			s.entryAnswered(p, ack, now)
		case p.Of.retry:
			s.noteAnswer(p.Of, &s.retrier.tried, ack)
			s.retrier.answered(refusalOf(ack.Refusal), now)
		case p.Of.direct != nil:
			p.Of.direct.answered(ack.Refusal)
		default:
			s.statusAnswered(ack.Refusal)
		}
	}
	s.env.rtt.Store(int64(s.window.SmoothRTT))
	for _, l := range [...]*lane{s.lanes[0], s.lanes[1], s.retrier.lane, s.restoring[0], s.restoring[1]} {
		if l != nil {
			s.retire(l, now)
		}
	}
}

func (s *sender) noteAnswer(from origin, e *entry, ack link.Ack) {
	if from.outgoing != nil {
		s.commands.Answered(from.outgoing, ack, &e.Record)
	}
	if ack.Refusal == nil {
		// An outage's own event is no sign that the link does any good.
		s.delivered = s.delivered || !e.Own
		s.accepted()
	}
}

func (s *sender) entryAnswered(p publish, ack link.Ack, now time.Time) {
	l, refusal := p.Of.lane, ack.Refusal
	e := l.entries.At(p.Of.entry)
	s.noteAnswer(p.Of, e, ack)
	if refusal == nil {
		e.state = accepted
		s.memory.batches.accepted(p)
		if e.folded == 0 {
			s.policy.Accepted(e.summary())
		}
	} else {
		e.state, e.refusal, l.halted = unsent, refusalOf(refusal), true
		if p.Of.content > 0 && passing(refusal) {
			s.window.BackDown(now)
		} else if refusal.Code != link.NotAuthorized {
			s.memory.batches.shrink(p, now)
		}
	}
	if p.Of.single {
		s.headAnswered(l, e.refusal, now)
	}
}

// retire removes the settled entries at the front of a lane from its source.
func (s *sender) retire(l *lane, now time.Time) {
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
			news := e.refusal != nil && (e.overtaken || !s.policy.Holds(e.Topic))
			l.stuck = s.setAside(e, now) != nil
			if news && !l.stuck {
				s.reportRefusal(e, now)
			}
		}
		if l.stuck {
			s.alarm.Set(now.Add(s.env.timing.resendGap))
			break
		}
		l.pop()
	}
	if l.retired != before {
		l.remove(l.retired)
		s.env.forwarded.Add(delivered)
	}
	if stale > 0 {
		s.env.Store.NoteDropped("expired", stale, from, to)
	}
}
