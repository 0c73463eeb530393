package bridge

import (
	"fmt"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/bridge/aside"
	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/status"
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// head is how a source's first message has fared. It outlives connections, since a broker may refuse by closing them.
type head struct {
	position buffer.Position // zero unless it is in doubt
	failures int             // in a row
	refusal  aside.Refusal
	retryAt  time.Time
}

// refusalOf sorts a reason code.
func refusalOf(r *link.Refusal) *aside.Refusal {
	if r == nil {
		return nil
	}
	content := r.Code == link.TooLarge || r.Code == link.PayloadInvalid || r.Code == link.RetainUnsupported
	return &aside.Refusal{Reason: r.Error(), Foreseen: r.Foreseen, Content: content, Passing: passing(r)}
}

// passing reports whether a refusal is about the broker's state, and so says
// nothing about the message that met it.
func passing(r *link.Refusal) bool {
	switch r.Code {
	case link.NotAuthorized, link.TopicInvalid, link.TooLarge, link.PayloadInvalid, link.RetainUnsupported:
		return false
	}
	return r.Code > link.ImplementationSpecific
}

// resolve takes the next step for a halted lane: it sends the first entry by itself
// until the broker takes it, or it is set aside. It reports whether the next lane may send.
func (s *sender) resolve(l *lane, now time.Time) (yield bool) {
	if slices.ContainsFunc(s.window.Sent(), func(p publish) bool { return p.Of.lane == l && !p.Answered }) {
		return true
	}
	if !l.surveyed {
		l.survey()
		l.surveyed = true
	}
	for first := true; ; first = false {
		s.retire(l, now)
		e := l.load(l.entries.First)
		if l.stuck || l.readErr != nil {
			return true
		}
		if e == nil || !first && e.refusal == nil || l.head.position != 0 && e.refusal == nil && e.Position != l.head.position {
			l.resume()
			return true
		}
		if e.Position != l.head.position {
			l.head = head{position: e.Position}
			if e.refusal != nil {
				l.head.failures, l.head.refusal = 1, *e.refusal
			}
		}
		next := s.decide(l, e)
		if next == waitForQueue { // for entries behind it, which cannot move before it does
			next = sendIt
			if s.policy.Holds(e.Topic) {
				next = divertIt
			}
		}
		switch {
		case next != sendIt && (l.kind != released || next != divertIt):
			s.settle(l, e, next)
		case l.head.failures < s.policy.Tries(e.summary(), l.head.refusal) && next == sendIt:
			return s.sendHead(l, now)
		default:
			s.giveUp(l, e, now)
			if l != s.retrier.lane && l.kind == released {
				return true
			}
		}
		l.head = head{}
	}
}

func (s *sender) sendHead(l *lane, now time.Time) (yield bool) {
	if now.Before(l.head.retryAt) {
		s.alarm.Set(l.head.retryAt)
		return true
	}
	alone := l.head.refusal.Closes
	if !s.mayTry(l.entries.Front(), alone, now) {
		return false
	}
	refusal := s.send(origin{lane: l, entry: l.entries.First, single: true, alone: alone}, 1, now)
	if refusal != nil {
		s.headAnswered(l, refusal, now)
		s.alarm.Set(now)
	}
	return !alone
}

// mayTry reports whether there is room for a try. One that may cost the connection waits until nothing else is in flight.
func (s *sender) mayTry(e *entry, alone bool, now time.Time) bool {
	if alone && s.window.Count > 0 {
		s.reserving = true
		return false
	}
	return s.window.WithinLimits(now) && s.window.Fits(2*e.size()) && (!s.isRationed(e) || s.mayRetain(e.upstreamTopic(), now))
}

// headAnswered takes the answer to a first entry that went by itself. A nil refusal is acceptance.
func (s *sender) headAnswered(l *lane, refusal *aside.Refusal, now time.Time) {
	if refusal == nil {
		if l.head.failures > 0 && !l.head.refusal.Closes {
			s.window.BackDown(now)
		}
		l.rewind()
		return
	}
	l.entries.Front().state, l.entries.Front().refusal = unsent, refusal
	l.head.failures++
	l.head.refusal = *refusal
	if refusal.Passing {
		l.head.retryAt = now.Add(s.env.timing.resendGap << l.head.failures / 8)
	}
}

// giveUp sets a lane's first entry aside, or leaves it where it is if it has been already.
func (s *sender) giveUp(l *lane, e *entry, now time.Time) {
	refusal := l.head.refusal
	if l.head.failures == 0 {
		refusal = aside.Refusal{Reason: s.policy.Explain(aside.Message{Device: e.Device, Size: e.size()}), Closes: true, Content: true, Foreseen: true}
	}
	s.explained = s.explained || refusal.Closes && !refusal.Foreseen
	s.memory.batches.explained()
	if l.kind == released && !e.overtaken {
		s.policy.Stopped(e.summary(), e.Position, refusal, now)
		s.retrier.endRelease()
		s.alarm.Set(now)
		return
	}
	l.divert(e, &refusal)
}

// setAside moves an entry to its queue. The buffer may have no room for that now.
func (s *sender) setAside(e *entry, now time.Time) error {
	m, record := e.summary(), e.Record
	queue := s.policy.QueueFor(m, e.overtaken)
	record.Retain = record.Retain && !aside.IsOvertaken(queue)
	var reason string
	if e.refusal != nil {
		reason = e.refusal.Reason
	} else {
		reason = s.policy.Explain(m)
	}
	if err := s.env.Store.SetAside(queue, record, "the broker will not take it: "+reason); err != nil {
		return err
	}
	s.policy.Added(queue, m, e.refusal, now)
	s.alarm.Set(now) // a round may be due
	return nil
}

// reportRefusal tells of a message that was set aside. Those that join it later are only counted.
func (s *sender) reportRefusal(e *entry, now time.Time) {
	// If events are what the broker refuses, each would breed another.
	isEvent := e.Own && e.Topic == report.EventsTopic(s.config.Gateway)
	allowed := s.memory.refusalReports.AllowN(now, 1)
	if allowed {
		s.env.Log.Warn("the broker will not take a message; it is set aside, and will be tried again", "id", e.ID, "topic", e.Topic, "reason", e.refusal.Reason)
	}
	if allowed && !isEvent {
		s.env.Store.Report(report.Report{Event: &report.Event[clock.Stamp]{
			Type: report.DeadLetter, Time: s.env.Clock.Stamp(), From: e.Received, Count: 1, Device: e.Device, Topic: e.Topic,
			Cause:   "the broker will not take it: " + e.refusal.Reason,
			Message: fmt.Sprintf("the upstream will not take message %v, which is set aside and will be tried again", e.ID),
		}})
	}
	s.warnRefused(e, *e.refusal)
}

func refusalWarning(own bool) string {
	if own {
		return status.ReportsRefused
	}
	return status.UpstreamRefuses
}

func (s *sender) warnRefused(e *entry, refusal aside.Refusal) {
	if !s.policy.Holds(e.Topic) {
		return
	}
	advice := "check what this gateway may publish there, and the broker's limits"
	if refusal.Passing {
		advice = "check the broker's quotas, or set max_rate"
	}
	s.env.warnings.Raise(refusalWarning(e.Own), "messages on %.100q are set aside and tried again from time to time, because the broker refuses them: %s; %s", e.Topic, refusal.Reason, advice)
}
