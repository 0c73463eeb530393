package bridge

import (
	"fmt"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/bridge/alarm"
	"github.com/pulsegate/pulsegate/bridge/backoff"
	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/status"
	"github.com/pulsegate/pulsegate/buffer"
)

// role is why a publish is sent.
type role uint8

const (
	routine role = iota
	head         // the first of its lane, alone
	probe        // a later one of the head's route, alone
)

// The failures, each with nothing else in flight, that make a dead letter.
const (
	failuresIfNamed = 2 // the broker named a lasting fault
	failuresIfVague = 5 // it closed the connection, or gave no reason
	maxMargin       = 20
)

// isolation finds out whether the first message of a lane is one that the broker
// will never take, or whether the broker takes nothing at all for now. The
// head is sent alone, again and again. It becomes a dead letter only if it still fails
// after a probe was accepted, so a wrong ACL or a spent quota makes none.
// It outlives connections, since a broker may refuse by closing them.
type isolation struct {
	open     bool
	head     buffer.Position
	failures int
	closing  bool // the failures were closed connections
	pause    backoff.Backoff
	wait     time.Duration // before the next try, counted from the start of the next session if closing
	failed   time.Time

	probeDue                      bool
	probe                         entry // accepted; without its content
	lastTried                     buffer.Position
	failedTopics                  []string
	lackedProbe                   bool
	nextLookahead, topicLookahead lookahead

	// margin is how many more failures are needed, on a link that has been seen to break by itself.
	margin int
}

func (t *isolation) reset() {
	t.pause.Reset()
	*t = isolation{pause: t.pause, margin: t.margin, probe: t.probe}
}

// isolate takes the next step for a isolating lane. It reports whether the next lane may send.
func (s *sender) isolate(l *lane, now time.Time) (yield bool) {
	t := l.isolation
	if s.laneInFlight(l) {
		return false
	}
	if !t.open {
		l.unfold()
	}
	for l.isolating {
		first := l.load(l.entries.First)
		if first == nil {
			break
		}
		if first.state == unsent && s.encoder.isExpired(first) {
			first.state = expired
		}
		if first.state >= accepted || t.open && first.Position > t.head {
			s.endIsolation(l)
			continue
		}
		if !t.open {
			t.open, t.head = true, first.Position
			if first.refusal != nil {
				s.noteFailure(l, first.refusal, now)
				continue
			}
		}
		number, role, due := s.nextAlone(l, now)
		if !due {
			return true
		}
		if s.window.Count > 0 || !s.window.WithinLimits(now) {
			return false
		}
		refusal := s.send(l, number, 1, role, now)
		if refusal == nil {
			s.link.Ping() // its answer tells a broker that ignores the message from a dead link
			return false
		}
		s.noteAnswer(origin{lane: l, entry: number, role: role}, refusal, now)
	}
	if l.isolating && l.readErr == nil {
		s.endIsolation(l) // the buffer has thinned the head away
	}
	return true
}

func (s *sender) laneInFlight(l *lane) bool {
	return slices.ContainsFunc(s.window.Sent(), func(p publish) bool { return p.Of.lane == l && !p.Answered })
}

func (s *sender) nextAlone(l *lane, now time.Time) (number uint64, r role, due bool) {
	t := l.isolation
	if t.probeDue || t.lackedProbe {
		number, result := s.findProbe(l)
		found := result == probeFound
		switch {
		case result == stillSearching:
			s.alarm.Set(now.Add(time.Millisecond))
			return 0, probe, false
		case found && t.probeDue:
			return number, probe, true // at once, before the broker can change its mind about both
		case found:
			t.wait = 0 // one has come at last; the head keeps its turn
		}
		t.probeDue, t.lackedProbe = false, !found && len(t.failedTopics) == 0
	}
	wait := t.wait
	if t.closing {
		// A link that breaks by itself will do so during this pause, and that voids the failures.
		wait += time.Duration(min(t.failures, failuresIfVague)) * (s.env.timing.resendGap + 2*s.window.SmoothRTT)
	}
	at := alarm.Later(t.failed, s.started).Add(wait)
	if now.Before(at) {
		s.alarm.Set(at)
	}
	return l.entries.First, head, !now.Before(at)
}

// noteAnswer takes the broker's answer to a publish. A nil refusal is acceptance.
func (s *sender) noteAnswer(f origin, refusal *link.Refusal, now time.Time) {
	l, t := f.lane, f.lane.isolation
	switch {
	case f.role == routine:
		if refusal == nil && t.probe.Position != 0 && t.probe.Position > l.at(f.entry).Position {
			t.probe = entry{} // the trouble is over, and the next needs fresh evidence
		}
	case f.role == head && refusal != nil:
		l.mark(f.entry, unsent, refusal)
		s.noteFailure(l, refusal, now)
	case f.role == head:
		if t.closing && t.failures > 0 {
			t.margin = min(t.margin+t.failures+2, maxMargin)
		} else if !t.closing && !t.failed.IsZero() {
			s.window.BackDown(now)
		}
		t.probe = entry{}
		l.rewind()
		s.endIsolation(l)
	case refusal == nil:
		t.probe, t.probeDue, t.wait = *l.at(f.entry), false, 0
		t.probe.Payload, t.probe.Properties = nil, nil
		t.pause.Reset()
	default:
		e := l.at(f.entry)
		t.lastTried, t.probeDue = e.Position, refusal.Foreseen
		t.failedTopics = append(t.failedTopics[max(0, len(t.failedTopics)-255):], e.Topic)
	}
}

// noteFailure notes that the head failed, and makes it a dead letter if that is now certain.
func (s *sender) noteFailure(l *lane, refusal *link.Refusal, now time.Time) {
	probeAccepted := s.probeAccepted(l)
	t, first := l.isolation, l.entries.At(l.entries.First)
	t.failed = now
	needed, reason := failuresIfVague+t.margin, refusal.Error()
	if refusal == closedOver {
		reason = "it closes the connection, or does not answer"
	} else if lasting(refusal) {
		needed = failuresIfNamed
	}
	if passing(refusal) {
		t.failures = 0
	} else {
		t.failures++
	}
	if probeAccepted && t.failures >= needed {
		err := s.env.Store.DeadLetter(first.Record, "the broker will not take it: "+reason)
		if err == nil {
			s.env.Log.Warn("the broker will not take a message; it is kept as a dead letter", "id", first.ID, "topic", first.Topic, "reason", reason)
			first.state, t.margin = dead, t.margin/2
			s.endIsolation(l)
			s.deadLettered = true
			s.memory.batches.explained()
			return
		}
		probeAccepted = false // the lane pauses, and the buffer warns why
	} else if !probeAccepted {
		t.probeDue = t.failures > 0 && (t.failures%2 == 0 || refusal.Foreseen)
	}
	t.wait = 0
	if !probeAccepted || t.failures == 0 || !lasting(refusal) && !t.closing {
		t.wait = t.pause.Next()
	}
	if (!probeAccepted || passing(refusal)) && (!t.closing || t.failures > 1) {
		s.env.warnings.Raise(refusalWarning(l.id), "%s", refusalAdvice(first, reason, passing(refusal)))
	}
}

// closedOver stands for a connection that ended with one message in flight.
var closedOver = &link.Refusal{Code: link.Unspecified}

func refusalWarning(id buffer.Lane) string {
	if id == buffer.Priority {
		return status.ReportsRefused
	}
	return status.UpstreamRefuses
}

func refusalAdvice(e *entry, reason string, passing bool) string {
	advice := "check what this gateway may publish there, and the broker's limits"
	if passing {
		advice = "check the broker's quotas, or set max_rate"
	}
	return fmt.Sprintf("messages wait, because the broker refuses the one on %.100q: %s; %s", e.Topic, reason, advice)
}

func (s *sender) endIsolation(l *lane) {
	l.isolation.reset()
	s.retire(l)
	l.reassess()
	s.env.warnings.Clear(refusalWarning(l.id))
}
