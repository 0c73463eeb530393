package bridge

import (
	"slices"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/report"
)

// After this many probes have failed, their topics are passed over.
const strictProbes = 3

// search is the result of looking for a probe.
type search uint8

const (
	noProbe search = iota
	probeFound
	stillSearching
)

// lookahead reads on where the lane's memory ends, and holds one entry at a time.
// Without it, a probe behind a long run of others would never be reached.
type lookahead struct {
	reader *buffer.Reader
	entry  entry
}

// findProbe prefers the very next message, which keeps the order if it is accepted.
func (s *sender) findProbe(l *lane) (number uint64, result search) {
	t := l.isolation
	if len(t.failedTopics) >= strictProbes {
		onNewTopic := func(e *entry) bool { return !slices.Contains(t.failedTopics, e.Topic) }
		if number, result = s.findAmong(l, &t.topicLookahead, onNewTopic); result != noProbe {
			return number, result
		}
	}
	untried := func(e *entry) bool { return e.Position > t.lastTried }
	if number, result = s.findAmong(l, &t.nextLookahead, untried); result != noProbe {
		return number, result
	}
	if t.lastTried == 0 {
		l.searched = l.entries.End() // this runs for every new record, until one of the route comes
	} else {
		t.lastTried, t.nextLookahead = 0, lookahead{}
	}
	return 0, noProbe
}

func (s *sender) findAmong(l *lane, far *lookahead, wanted func(*entry) bool) (number uint64, result search) {
	suits := func(e *entry) bool {
		return e.state == unsent && s.isComparable(l, e) && wanted(e) && !s.encoder.isExpired(e)
	}
	for number = max(l.entries.First+1, l.searched); l.load(number) != nil; number++ {
		if suits(l.at(number)) {
			return number, probeFound
		}
	}
	if l.bytes < maxLaneBytes {
		return 0, noProbe
	}
	if far.reader == nil {
		far.reader = l.reader.Ahead()
	}
	for range 32 * maxBurst {
		if far.entry.Position > l.lastRead && suits(&far.entry) {
			l.far = far.entry
			return farEntry, probeFound
		}
		if n, _ := far.reader.Next(l.record[:]); n == 0 { // after an error, the next search reads on
			return 0, noProbe
		}
		far.entry = l.entryOf(l.record[0])
	}
	return 0, stillSearching
}

// isComparable reports whether the answer to e says something about the head's.
func (s *sender) isComparable(l *lane, e *entry) bool {
	first := l.at(l.entries.First)
	if first.refusal != nil && first.refusal.Foreseen {
		return true // a stated limit is no matter of routes and their rights
	}
	if e.route != first.route || e.Own != first.Own {
		return false
	}
	events := report.EventsTopic(s.config.Gateway)
	return (e.Topic == events) == (first.Topic == events)
}

// probeAccepted reports whether the broker has accepted a message that shows that the fault is the head's own.
func (s *sender) probeAccepted(l *lane) bool {
	w := &l.isolation.probe
	if w.Position > l.at(l.entries.First).Position && s.isComparable(l, w) {
		return true
	}
	for i, items := 1, l.entries.Items(); i < len(items); i++ {
		if items[i].state == accepted && s.isComparable(l, &items[i]) {
			return true
		}
	}
	return false
}
