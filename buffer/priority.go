package buffer

import (
	"hash/maphash"

	"github.com/pulsegate/pulsegate/buffer/internal/batch"
	"github.com/pulsegate/pulsegate/buffer/internal/tables"
	"github.com/pulsegate/pulsegate/buffer/message"
)

// priorityKey holds, in Meta, the version of the routes by which the normal lane has no message with priority.
const priorityKey = "buffer/priority"

// SetPriority keeps each topic's order when it gains priority: its messages go
// on joining the normal lane for as long as that holds earlier ones.
//
// version differs whenever hasPriority does, and is empty if nothing has priority.
// apply makes the publishers follow hasPriority. After a change, the backlog is read once.
func (s *Store) SetPriority(version string, hasPriority func(topic string) bool, apply func()) error {
	m := &s.memory
	stored, readErr := s.Get(Meta, priorityKey)
	m.lock()
	unchanged := readErr == nil && version == string(stored) && m.promoted == nil || m.promoted != nil && version == m.promoted.version
	m.mu.Unlock()
	if unchanged {
		apply()
		return nil
	}
	p := &promoted{version: version, hasPriority: hasPriority, last: map[uint64]uint64{}}
	m.locked(func() {
		if earlier := m.promoted; earlier != nil { // publishers follow its routes until apply
			p.last, p.end = earlier.last, earlier.end
		}
		m.promoted = p
		m.edit(tables.Put, Meta, priorityKey, []byte("?")) // no version, so that a restart looks again
	})
	var err error
	if version != "" {
		err = s.findPromoted(p, hasPriority)
	}
	apply()
	m.locked(func() {
		p.hasPriority = nil
		m.endPromotion()
	})
	return err
}

func (s *Store) findPromoted(p *promoted, hasPriority func(topic string) bool) error {
	for r, err := range s.walk(Normal) {
		if err != nil {
			return err
		}
		_, _, _, stored := batch.Split(r.body)
		if topic := string(message.Peek(stored).Topic); hasPriority(topic) {
			s.memory.locked(func() { p.note(topic, r.position) })
		}
	}
	return nil
}

// promoted lists the topics that have priority, and still have messages in the normal lane.
type promoted struct {
	version     string
	hasPriority func(topic string) bool // set while publishers may follow the old routes
	last        map[uint64]uint64       // position, by slot
	end         uint64                  // the highest of those
}

var slotSeed = maphash.MakeSeed()

// slot bounds memory. Two topics that share one only wait for each other.
func slot(topic string) uint64 { return maphash.String(slotSeed, topic) % (1 << 17) }

func (p *promoted) note(topic string, position uint64) {
	p.last[slot(topic)], p.end = max(p.last[slot(topic)], position), max(p.end, position)
}

// laneFor returns the lane for a message that is about to be appended, and whose route names wanted.
func (m *memory) laneFor(topic string, wanted Lane) Lane {
	p, normal := m.promoted, &m.lanes[Normal]
	if p == nil {
		return wanted
	}
	wouldOvertake := wanted == Priority && p.last[slot(topic)] > normal.Acked
	aboutToGain := wanted == Normal && p.hasPriority != nil && p.hasPriority(topic)
	if wouldOvertake || aboutToGain {
		p.note(topic, normal.Last+1)
		return Normal
	}
	return wanted
}

// endPromotion runs when the normal lane's cursor has moved.
func (m *memory) endPromotion() {
	if p := m.promoted; p != nil && p.hasPriority == nil && p.end <= m.lanes[Normal].Acked {
		m.promoted = nil
		m.edit(tables.Put, Meta, priorityKey, []byte(p.version))
	}
}
