package buffer

import (
	"cmp"

	"github.com/pulsegate/pulsegate/buffer/internal/aside"
)

// While the disk fails, memory cannot hold a copy of each stored message that the
// upstream refuses. Such a dead letter refers to its record instead, and the log is
// not trimmed from there on. Once the disk works, Run makes the copies.

// reference is d without its payload and properties.
func (d DeadLetter) reference() aside.Entry {
	whole := len(d.entry().Body)
	d.Payload, d.Properties = nil, nil
	e := d.entry()
	e.Ref = aside.Ref{Lane: uint8(d.Lane), Position: d.logged, Size: uint64(whole - len(e.Body))}
	return e
}

// readDeadLetter does not find one whose record the log has lost to damage.
func (s *Store) readDeadLetter(e aside.Entry) (d DeadLetter, found bool, err error) {
	d, err = s.decodeDeadLetter(e)
	if err != nil || e.Ref.Position == 0 {
		return d, err == nil, err
	}
	r, err := s.storedRecord(Lane(e.Ref.Lane), e.Ref.Position)
	d.Payload, d.Properties = r.Payload, r.Properties
	return d, r.ID == d.ID, err
}

func (s *Store) wholeBody(e aside.Entry) ([]byte, error) {
	d, found, err := s.readDeadLetter(e)
	if !found {
		return nil, err
	}
	return d.entry().Body, err
}

// referrer is a chunk that has references.
type referrer struct {
	queue string
	chunk aside.Chunk
}

// noteRefs follows a chunk that has references, as it comes or goes.
func (m *memory) noteRefs(r referrer, comes bool) {
	if comes {
		m.aside.referrers[r] = true
	} else {
		delete(m.aside.referrers, r)
	}
	for i, first := range r.chunk.FirstRef {
		l := &m.lanes[i]
		switch {
		case first == 0:
		case comes:
			l.Needed = min(cmp.Or(l.Needed, first), first)
		case first == l.Needed:
			l.Needed = m.firstReferrer(i).chunk.FirstRef[i]
		}
	}
}

// firstReferrer returns the one that holds back a lane's trimming, or zero.
func (m *memory) firstReferrer(lane int) (first referrer) {
	for r := range m.aside.referrers {
		if at, least := r.chunk.FirstRef[lane], first.chunk.FirstRef[lane]; at != 0 && (least == 0 || at < least) {
			first = r
		}
	}
	return first
}

// copyReferred copies one chunk's messages out of the log, so that the next commit is not late.
// The oldest go first, since the room that they free is needed for the rest.
func (s *Store) copyReferred() {
	m := s.memory.lock()
	var next referrer
	if len(m.aside.referrers) > 0 && m.failure == nil && !m.pressure() {
		next = cmp.Or(m.firstReferrer(int(Priority)), m.firstReferrer(int(Normal)))
	}
	m.mu.Unlock()
	if !next.chunk.HasRefs() {
		return
	}
	if err := s.aside.Complete(next.queue, next.chunk.Last(), s.wholeBody); err == nil { // else at the next wake
		m.wakeCommitter()
	}
}
