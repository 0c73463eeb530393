package buffer

import (
	"fmt"
	"hash/fnv"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Restorable takes retained values, each with the ID and Lane of its Receipt, or
// else with the Lane of its route. It leaves out those that the backlog will bring,
// so the rest are older than all that waits on their topics. One that was never
// in the log gets an id that is the same each time.
func (s *Store) Restorable(values []Record) []Record {
	unsure := [laneCount]map[string]bool{{}, {}} // topics for which only the backlog can tell
	m := s.memory.lock()
	values = slices.DeleteFunc(values, func(r Record) bool {
		l := &m.lanes[r.Lane]
		if r.ID == (ID{}) && l.Waiting > 0 && s.clock.Compare(r.Received, l.Oldest) >= 0 {
			unsure[r.Lane][r.Topic] = true
		}
		return r.ID.N > l.Acked && r.ID.N <= l.Last
	})
	m.mu.Unlock()

	waiting := map[string]bool{}
	for lane, topics := range unsure {
		if len(topics) == 0 {
			continue
		}
		for r := range s.records(Lane(lane)) { // after an error, a value may be sent twice
			if r.Retain && topics[r.Topic] {
				waiting[r.Topic] = true
			}
		}
	}
	values = slices.DeleteFunc(values, func(r Record) bool { return waiting[r.Topic] })
	for i := range values {
		r := &values[i]
		r.Received.At -= r.Received.At % clock.Instant(time.Microsecond) // as in the log, or its time could round otherwise
		if r.ID == (ID{}) {
			hash := fnv.New64a()
			fmt.Fprint(hash, r.Received, r.Topic)
			r.ID = ID{Stream: hash.Sum64(), N: 1}
		}
	}
	return values
}
