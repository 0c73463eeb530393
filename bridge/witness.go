package bridge

import (
	"slices"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/report"
)

// After this many witnesses have failed, their topics are passed over.
const strictWitnesses = 3

// search is the result of looking for a witness.
type search uint8

const (
	noWitness search = iota
	witnessFound
	stillSearching
)

// scout reads on where the lane's memory ends, and holds one entry at a time.
// Without it, a witness behind a long run of others would never be reached.
type scout struct {
	reader *buffer.Reader
	entry  entry
}

// findWitness prefers the very next message, which keeps the order if it is accepted.
func (s *session) findWitness(l *lane) (number uint64, result search) {
	t := l.trial
	if len(t.failedTopics) >= strictWitnesses {
		onNewTopic := func(e *entry) bool { return !slices.Contains(t.failedTopics, e.Topic) }
		if number, result = s.findAmong(l, &t.topicScout, onNewTopic); result != noWitness {
			return number, result
		}
	}
	untried := func(e *entry) bool { return e.Position > t.lastTried }
	if number, result = s.findAmong(l, &t.nextScout, untried); result != noWitness {
		return number, result
	}
	if t.lastTried == 0 {
		l.searched = l.entries.end() // this runs for every new record, until one of the route comes
	} else {
		t.lastTried, t.nextScout = 0, scout{}
	}
	return 0, noWitness
}

func (s *session) findAmong(l *lane, far *scout, wanted func(*entry) bool) (number uint64, result search) {
	suits := func(e *entry) bool {
		return e.state == unsent && s.canVouch(l, e) && wanted(e) && !s.encoder.isExpired(e)
	}
	for number = max(l.entries.first+1, l.searched); l.has(number); number++ {
		if suits(l.at(number)) {
			return number, witnessFound
		}
	}
	if l.bytes < maxLaneBytes {
		return 0, noWitness
	}
	if far.reader == nil {
		far.reader = l.reader.Ahead()
	}
	for range 32 * maxBurst {
		if far.entry.Position > l.lastRead && suits(&far.entry) {
			l.far = far.entry
			return farEntry, witnessFound
		}
		if n, _ := far.reader.Next(l.record[:]); n == 0 { // after an error, the next search reads on
			return 0, noWitness
		}
		far.entry = l.entryOf(l.record[0])
	}
	return 0, stillSearching
}

// canVouch reports whether e's fate says something about the suspect's.
func (s *session) canVouch(l *lane, e *entry) bool {
	first := l.at(l.entries.first)
	if first.refusal != nil && first.refusal.Foreseen {
		return true // a stated limit is no matter of routes and their rights
	}
	if e.route != first.route || e.Own != first.Own {
		return false
	}
	events := report.EventsTopic(s.config.Gateway)
	return (e.Topic == events) == (first.Topic == events)
}

// witnessed reports whether the broker has accepted a message that vouches against the suspect.
func (s *session) witnessed(l *lane) bool {
	w := &l.trial.witness
	if w.Position > l.at(l.entries.first).Position && s.canVouch(l, w) {
		return true
	}
	for i, items := 1, l.entries.items(); i < len(items); i++ {
		if items[i].state == accepted && s.canVouch(l, &items[i]) {
			return true
		}
	}
	return false
}
