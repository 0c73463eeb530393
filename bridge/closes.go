package bridge

import (
	"errors"
	"time"

	"github.com/pulsegate/pulsegate/bridge/aside"
	"github.com/pulsegate/pulsegate/bridge/backoff"
	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/link"
)

// request is something that the gateway asks of every new connection: to take
// its status. Many brokers answer a forbidden one by closing, and that must not keep the backlog from draining.
type request struct {
	closes int // in a row
	pause  backoff.Backoff
	until  time.Time
}

// omitted reports whether a session that started then leaves the request out.
func (r *request) omitted(started time.Time) bool { return started.Before(r.until) }

func (r *request) clear() {
	r.closes, r.until = 0, time.Time{}
	r.pause.Reset()
}

// closed counts a close. Two in a row are too many for chance.
func (r *request) closed() {
	r.closes++
	if r.closes >= 2 {
		r.until = time.Now().Add(r.pause.Next())
	}
}

// attributeClose looks at what was in flight when the session failed, and prepares the
// next session to find the cause. It reports whether there is just one candidate.
func (s *session) attributeClose(provoked bool) (isolated bool) {
	sent, asking := s.sender.window.Sent(), s.carried.subscriber.Asking()
	s.carried.subscribeFirst = provoked && (len(sent) > 0 || asking)
	isolated = s.carried.subscriber.Ended(provoked)
	one := provoked && !asking && s.sender.window.Count == 1 && (sent[0].Of.retry || sent[0].Of.lane != nil && sent[0].Of.content == 0)
	if one {
		return s.sender.closedOnOne(sent[0].Of)
	}
	for _, from := range s.sender.memory.backlog {
		if from.head.refusal.Closes {
			from.head.failures = 0 // the link breaks without that message
		}
	}
	switch {
	case !provoked || asking:
	case len(sent) == 0:
		if !s.sender.delivered && s.carried.status.omitted(s.started) {
			s.carried.status.clear() // it closes without one, too
		}
	case sent[0].Of.isStatus() && !s.up:
		s.carried.status.closed()
	default:
		return s.sender.closedOnMany()
	}
	return isolated
}

// closeRefusal is what the end of the connection says about a message that was in flight.
func (s *sender) closeRefusal() *aside.Refusal {
	refusal := &aside.Refusal{Reason: "it closes the connection, or does not answer"}
	if said, ok := errors.AsType[*link.Refusal](s.link.Err()); ok && said.Code > link.ImplementationSpecific {
		refusal = refusalOf(said)
	}
	refusal.Closes = true
	return refusal
}

func (s *sender) closedOnOne(from origin) (isolated bool) {
	now, l := time.Now(), from.lane
	if from.retry {
		s.retrier.answered(s.closeRefusal(), now)
		s.explained = true
		return true
	}
	if position := l.entries.At(from.entry).Position; position != l.head.position {
		l.head = head{position: position}
	}
	l.head.failures++
	l.head.refusal = *s.closeRefusal()
	// One close proves nothing: it may be the start of an outage.
	return l.head.failures > 1
}

// closedOnMany has each lane start with its first message alone, and then a smaller window.
// It reports whether a batch may be the cause, and the next will be half its size.
func (s *sender) closedOnMany() (halved bool) {
	s.window.Closed()
	for _, p := range s.window.Sent() {
		switch l := p.Of.lane; {
		case p.Answered:
		case p.Of.retry:
			s.policy.Interrupted()
		case l != nil && !l.head.refusal.Closes:
			l.head = head{position: l.firstPosition(), refusal: *s.closeRefusal()}
			// A close so soon may have been over the size of a batch.
			if time.Since(s.started) < s.env.timing.stable {
				halved = s.memory.batches.shrink(p, time.Now()) || halved
			}
		}
	}
	return halved
}

var errIgnored = dial.Failed(dial.TimedOut, "the broker answers, but does not acknowledge a message")

// provoked reports whether something that we sent may have ended the session.
func provoked(err error, f *dial.Failure) bool {
	if refusal, ok := errors.AsType[*link.Refusal](err); ok {
		return !passing(refusal)
	}
	return f.Cause == dial.Closed || errors.Is(err, errIgnored)
}
