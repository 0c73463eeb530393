package retained

import (
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/edge/kept"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// A retained QoS 0 value that keeps changing, as a heartbeat does, would cost a
// write each time. So only its first changes are written. After that its row is
// removed, since a crash must not bring back an old value, and the value is written
// once it has settled, or when the gateway stops.
const (
	PromptWrites = 3
	RestingTime  = time.Hour       // unchanged for this long, the count starts again
	writeSpacing = 2 * time.Second // changes closer than this share a write anyway
	// A value has settled after three of its usual intervals, within these bounds.
	// One that changes less often than the longer is always written.
	shortestSettling, longestSettling = 10 * time.Second, 5 * time.Minute
)

// churn counts a topic's recent writes.
type churn struct {
	counted clock.Instant
	seconds uint16 // between its last changes
	writes  uint8
}

func (c churn) afterChange(now clock.Instant) churn {
	switch since := now.Sub(c.counted); {
	case c.writes == 0, since > RestingTime:
		return churn{now, 0, 1}
	case since >= writeSpacing:
		return churn{now, uint16(since / time.Second), min(c.writes, PromptWrites) + 1}
	}
	return c
}

func (c churn) interval() time.Duration { return time.Duration(c.seconds) * time.Second }

func (c churn) defers() bool { return c.writes > PromptWrites && c.interval() < longestSettling }

func (c churn) settled(now clock.Instant) bool {
	return now.Sub(c.counted) > min(max(3*c.interval(), shortestSettling), longestSettling)
}

func (s *Store) writeSettled() {
	const perRound = 1000
	written := 0
	for e := range s.unwritten {
		if written == perRound {
			s.timers.After(&s.settling, 0)
			return
		}
		if e.churn.settled(s.timers.Now) {
			s.write(e)
			written++
		}
	}
	if len(s.unwritten) > 0 {
		s.timers.After(&s.settling, shortestSettling)
	}
}

// WriteAll writes the values that have not settled, for a shutdown.
func (s *Store) WriteAll() {
	for e := range s.unwritten {
		s.write(e)
	}
}

func (s *Store) write(e *entry) {
	delete(s.unwritten, e)
	e.written = s.journal.Open()
	s.journal.State.Put(buffer.Retained, e.Topic, e.receipt.Append(s.rowOf(e.Message, e.account)))
}

// rowOf returns a row up to its receipt. It is valid until the next call.
func (s *Store) rowOf(m *kept.Message, owner *ledger.Account) []byte {
	s.row = owner.Append(m.Append(s.row[:0]))
	return s.row
}
