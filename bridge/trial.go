package bridge

import (
	"fmt"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/bridge/backoff"
	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/buffer"
)

// role is why a publish is sent.
type role uint8

const (
	routine role = iota
	suspect      // the first of its lane, alone
	witness      // a later one of the suspect's route, alone
)

// The failures, each with nothing else in flight, that make a dead letter.
const (
	strikesIfNamed = 2 // the broker named a lasting fault
	strikesIfVague = 5 // it closed the connection, or gave no reason
	maxDoubt       = 20
)

// trial finds out whether the first message of a lane is one that the broker
// will never take, or whether the broker takes nothing at all for now. The
// suspect is sent alone, again and again. It is convicted only if it still fails
// after a witness was accepted, so a wrong ACL or a spent quota convicts nothing.
// A trial outlives connections, since a broker may refuse by closing them.
type trial struct {
	open    bool
	suspect buffer.Position
	strikes int
	closing bool // the strikes were closed connections
	pause   backoff.Backoff
	wait    time.Duration // before the next try, counted from the start of the next session if closing
	struck  time.Time

	witnessDue            bool
	witness               entry // accepted; without its content
	lastTried             buffer.Position
	failedTopics          []string
	lackedWitness         bool
	nextScout, topicScout scout

	// doubt is how many more strikes are needed, on a link that has struck the innocent.
	doubt int
}

func (t *trial) reset() {
	t.pause.Reset()
	*t = trial{pause: t.pause, doubt: t.doubt, witness: t.witness}
}

// try takes the next step for a troubled lane. It reports whether the next lane may send.
func (s *session) try(l *lane, now time.Time) (yield bool) {
	t := l.trial
	if s.laneInFlight(l) {
		return false
	}
	if !t.open {
		l.unfold()
	}
	for l.troubled && l.has(l.entries.first) {
		first := l.entries.at(l.entries.first)
		if first.state == unsent && s.encoder.isExpired(first) {
			first.state = expired
		}
		if first.state >= accepted || t.open && first.Position > t.suspect {
			s.closeTrial(l)
			continue
		}
		if !t.open {
			t.open, t.suspect = true, first.Position
			if first.refusal != nil {
				s.strike(l, first.refusal, now)
				continue
			}
		}
		number, role, due := s.nextOnTrial(l, now)
		if !due {
			return true
		}
		if s.window.count > 0 || !s.window.withinLimits(now, s.alarm) {
			return false
		}
		refusal := s.send(l, number, 1, role, now)
		if refusal == nil {
			s.conn.Ping() // its answer tells a broker that ignores the message from a dead link
			return false
		}
		s.judge(flight{lane: l, entry: number, role: role}, refusal, now)
	}
	if l.troubled && l.readErr == nil {
		s.closeTrial(l) // the buffer has thinned the suspect away
	}
	return true
}

func (s *session) laneInFlight(l *lane) bool {
	return slices.ContainsFunc(s.window.flights.items(), func(f flight) bool { return f.lane == l && !f.landed })
}

func (s *session) nextOnTrial(l *lane, now time.Time) (number uint64, r role, due bool) {
	t := l.trial
	if t.witnessDue || t.lackedWitness {
		number, result := s.findWitness(l)
		found := result == witnessFound
		switch {
		case result == stillSearching:
			return 0, witness, s.alarm.reached(now, now.Add(time.Millisecond))
		case found && t.witnessDue:
			return number, witness, true // at once, before the broker can change its mind about both
		case found:
			t.wait = 0 // one has come at last; the suspect keeps its turn
		}
		t.witnessDue, t.lackedWitness = false, !found && len(t.failedTopics) == 0
	}
	wait := t.wait
	if t.closing {
		// A link that breaks by itself will do so during this calm, and that voids the strikes.
		wait += time.Duration(min(t.strikes, strikesIfVague)) * (s.timing.trialStep + 2*s.window.smoothRTT)
	}
	return l.entries.first, suspect, s.alarm.reached(now, later(t.struck, s.started).Add(wait))
}

// judge takes the broker's answer to a publish. A nil refusal is acceptance.
func (s *session) judge(f flight, refusal *link.Refusal, now time.Time) {
	l, t := f.lane, f.lane.trial
	switch {
	case f.role == routine:
		if refusal == nil && t.witness.Position != 0 && t.witness.Position > l.at(f.entry).Position {
			t.witness = entry{} // the trouble is over, and the next needs fresh evidence
		}
	case f.role == suspect && refusal != nil:
		l.mark(f.entry, unsent, refusal)
		s.strike(l, refusal, now)
	case f.role == suspect:
		if t.closing && t.strikes > 0 {
			t.doubt = min(t.doubt+t.strikes+2, maxDoubt)
		} else if !t.closing && !t.struck.IsZero() {
			s.window.backDown(now)
		}
		t.witness = entry{}
		l.rewind()
		s.closeTrial(l)
	case refusal == nil:
		t.witness, t.witnessDue, t.wait = *l.at(f.entry), false, 0
		t.witness.Payload, t.witness.Properties = nil, nil
		t.pause.Reset()
	default:
		e := l.at(f.entry)
		t.lastTried, t.witnessDue = e.Position, refusal.Foreseen
		t.failedTopics = append(t.failedTopics[max(0, len(t.failedTopics)-255):], e.Topic)
	}
}

// strike notes that the suspect failed, and convicts it if that is now beyond doubt.
func (s *session) strike(l *lane, refusal *link.Refusal, now time.Time) {
	witnessed := s.witnessed(l)
	t, first := l.trial, l.entries.at(l.entries.first)
	t.struck = now
	needed, reason := strikesIfVague+t.doubt, refusal.Error()
	if refusal == closedOver {
		reason = "it closes the connection, or does not answer"
	} else if lasting(refusal) {
		needed = strikesIfNamed
	}
	if passing(refusal) {
		t.strikes = 0
	} else {
		t.strikes++
	}
	if witnessed && t.strikes >= needed {
		err := s.deps.Store.DeadLetter(first.Record, "the broker will not take it: "+reason)
		if err == nil {
			s.deps.Log.Warn("the broker will not take a message; it is kept as a dead letter", "id", first.ID, "topic", first.Topic, "reason", reason)
			first.state, t.doubt = dead, t.doubt/2
			s.closeTrial(l)
			s.retry.Reset() // the closes are explained
			s.memory.batches.explained()
			return
		}
		witnessed = false // the lane pauses, and the buffer warns why
	} else if !witnessed {
		t.witnessDue = t.strikes > 0 && (t.strikes%2 == 0 || refusal.Foreseen)
	}
	if t.wait = 0; !witnessed || t.strikes == 0 || !lasting(refusal) && !t.closing {
		t.wait = t.pause.Next()
	}
	if (!witnessed || passing(refusal)) && (!t.closing || t.strikes > 1) {
		s.warnings.raise(refusalWarning(l.id), "%s", refusalAdvice(first, reason, passing(refusal)))
	}
}

// closedOver stands for a connection that ended with one message in flight.
var closedOver = &link.Refusal{Code: link.Unspecified}

func refusalWarning(id buffer.Lane) string {
	if id == buffer.Priority {
		return warnReportsRefused
	}
	return warnRefused
}

func refusalAdvice(e *entry, reason string, passing bool) string {
	advice := "check what this gateway may publish there, and the broker's limits"
	if passing {
		advice = "check the broker's quotas, or set max_rate"
	}
	return fmt.Sprintf("messages wait, because the broker refuses the one on %.100q: %s; %s", e.Topic, reason, advice)
}

func (s *session) closeTrial(l *lane) {
	l.trial.reset()
	s.retire(l)
	l.reassess()
	s.warnings.clear(refusalWarning(l.id))
}
