package bridge

import (
	"errors"
	"time"

	"github.com/pulsegate/pulsegate/bridge/aside"
	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/link"
)

// ending is how a session failed, as far as that bears on what was in flight.
type ending uint8

const (
	broken   ending = iota // the path went, or the broker gave a reason of its own
	provoked               // the broker closed, or ignored a publish: something that we sent may be why
	silent                 // nothing more came: the link is dead, or something on it stops at a message
)

func endingOf(err error, f *dial.Failure) ending {
	refusal, refused := errors.AsType[*link.Refusal](err)
	switch {
	case refused && passing(refusal):
		return broken
	case refused, f.Cause == dial.Closed, errors.Is(err, errIgnored):
		return provoked
	case f.Cause == dial.TimedOut:
		return silent
	}
	return broken
}

// blame looks at what was in flight when a session failed, and prepares the next
// session to find the cause. It reports whether there is just one candidate.
func blame(s *session, how ending) (isolated bool) {
	carried, w := s.carried, s.out.window
	asking := carried.subscriber.Asking()
	carried.subscribeFirst = how == provoked && (w.Count > 0 || asking)
	isolated = carried.subscriber.Ended(how == provoked)
	var oldest publish
	if w.Count > 0 {
		oldest = w.Sent()[0]
	}
	refusal := closeRefusal(s.conn.Err())
	// A close may lose acknowledgements, so any publish may have caused it. A silence points to the oldest.
	pointed := how == provoked && !asking && w.Count == 1 || how == silent
	// On an old connection, a silence is most likely an outage, and the next should start at full speed.
	suspect := how == provoked && !asking || how == silent && oldest.Sent.Sub(s.started) < s.env.timing.stable
	if suspect && w.Count > 1 {
		w.Closed()
	}
	switch owner := oldest.Of.owner.(type) {
	case *retrier:
		restarted := how == silent && !suspect && owner.policy.Restart()
		if pointed && w.Count == 1 {
			if !restarted {
				owner.tryAnswered(&refusal, time.Now())
			}
			s.sender.refusals.explained, owner.endedConnection = true, true
			return true
		}
	case *stream:
		if l := owner.lane; pointed && oldest.Of.content == 0 {
			l.head.failed(l.entries.At(oldest.Of.entry).Position, refusal)
			return l.head.failures > 1 // one proves nothing: it may be the start of an outage
		}
	}
	atFirstStatus := oldest.Of.owner == s.reporter && !s.up
	if atFirstStatus && how == provoked && suspect {
		isolated = carried.statusPause.Retrying()
		carried.statusPause.Closed(s.commands != nil)
	}
	for _, from := range carried.sender.backlog {
		if from.head.refusal.Closes && !isolated {
			from.head.failures = 0 // the link breaks without that message
		}
	}
	switch {
	case how == silent && oldest.Of.owner == s.sender.retrier:
		s.sender.refusals.policy.Interrupted()
	case !suspect, how == silent && oldest.Of.content == 0, atFirstStatus:
	case w.Count == 0:
		if !s.out.delivered && s.omitsStatus() {
			carried.statusPause.Clear() // it closes without one, too
		}
	default:
		return suspectAll(s, refusal)
	}
	return isolated
}

// closeRefusal is what the end of a connection says about a message that was in flight.
func closeRefusal(err error) aside.Refusal {
	refusal := aside.Refusal{Reason: "it closes the connection, or does not answer"}
	if said, ok := errors.AsType[*link.Refusal](err); ok && said.Code > link.ImplementationSpecific {
		refusal = *refusalOf(said)
	}
	refusal.Closes = true
	return refusal
}

// suspectAll has each lane that had something in flight start with its first message alone.
// It reports whether a batch may be the cause, and the next will be half its size.
func suspectAll(s *session, refusal aside.Refusal) (halved bool) {
	for _, p := range s.out.window.Sent() {
		stream, ofLane := p.Of.owner.(*stream)
		switch {
		case p.Answered:
		case p.Of.owner == s.sender.retrier:
			s.sender.refusals.policy.Interrupted()
		case ofLane && !stream.lane.head.refusal.Closes:
			stream.lane.head = head{position: stream.lane.firstPosition(), refusal: refusal}
			// A failure so soon may have been over the size of a batch.
			if p.Sent.Sub(s.started) < s.env.timing.stable {
				halved = s.carried.sender.batches.limit.shrink(p, time.Now()) || halved
			}
		}
	}
	return halved
}
