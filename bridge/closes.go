package bridge

import (
	"errors"
	"time"

	"github.com/pulsegate/pulsegate/bridge/backoff"
	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/status"
)

// request is something that the gateway asks of every new connection: to take
// its status, or its subscriptions. Many brokers answer a forbidden one by
// closing, and that must not keep the backlog from draining.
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
	sent := s.sender.window.Sent()
	s.carried.subscribeFirst = provoked && (len(sent) > 0 || s.subscribing())
	if provoked && s.sender.window.Count == 1 && s.sender.sendingAlone() && !s.subscribing() {
		return s.sender.closedOnOne(sent[0].Of)
	}
	for _, l := range s.sender.lanes {
		if l.isolation.closing {
			l.isolation.failures = 0 // the link breaks without that message
		}
	}
	switch {
	case !provoked:
	case s.subscribing():
		s.carried.subscribe.closed()
		if s.carried.subscribe.closes >= 2 {
			s.env.warnings.Raise(status.SubscribeRefused, "no commands come down, because the broker closes the connection when asked for %q; allow that subscription, or remove the route", s.config.Routes.Subscriptions())
			return true
		}
	case len(sent) == 0:
		if !s.sender.delivered && s.carried.status.omitted(s.started) {
			s.carried.status.clear() // it closes without one, too
		}
	case sent[0].Of.lane == nil && !s.up:
		s.carried.status.closed()
	default:
		return s.sender.closedOnMany()
	}
	return false
}

func (s *sender) closedOnOne(f origin) (isolated bool) {
	t := f.lane.isolation
	t.closing = true
	refusal := closedOver
	if said, ok := errors.AsType[*link.Refusal](s.link.Err()); ok && lasting(said) {
		refusal = said
	}
	s.noteAnswer(f, refusal, time.Now())
	// One close proves nothing: it may be the start of an outage.
	return !t.open || t.failures > 1
}

// closedOnMany has each lane start with its first message alone, and then a smaller window.
// It reports whether a batch may be the cause, and the next will be half its size.
func (s *sender) closedOnMany() (halved bool) {
	s.window.Closed()
	for _, f := range s.window.Sent() {
		if f.Answered || f.Of.lane == nil {
			continue
		}
		if t := f.Of.lane.isolation; !t.open {
			t.open, t.closing, t.head = true, true, f.Of.lane.entries.Front().Position
			// A close so soon may have been over the size of a batch.
			if time.Since(s.started) < s.env.timing.stable {
				halved = s.memory.batches.shrink(f, time.Now()) || halved
			}
		}
	}
	return halved
}

var errIgnored = dial.Failed(dial.TimedOut, "the broker answers, but does not acknowledge a message")

// passing reports whether a refusal is about the broker's state, and so says
// nothing about the message that met it.
func passing(r *link.Refusal) bool {
	return !lasting(r) && r.Code > link.ImplementationSpecific
}

// lasting reports whether a refusal names a fault that trying again cannot cure.
func lasting(r *link.Refusal) bool {
	switch r.Code {
	case link.NotAuthorized, link.TopicInvalid, link.TooLarge, link.PayloadInvalid, link.RetainUnsupported:
		return true
	}
	return false
}

// provoked reports whether something that we sent may have ended the session.
func provoked(err error, f *dial.Failure) bool {
	if refusal, ok := errors.AsType[*link.Refusal](err); ok {
		return !passing(refusal)
	}
	return f.Cause == dial.Closed || errors.Is(err, errIgnored)
}
