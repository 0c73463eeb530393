package buffer

import (
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/buffer/field"
)

// Receipt names a message that Submit has put in the log. Its position is the N
// of its id. The zero Receipt names none.
type Receipt struct {
	ID   ID
	Lane Lane
}

// Append appends the stored form of r to dst.
func (r Receipt) Append(dst []byte) []byte {
	if r == (Receipt{}) {
		return dst
	}
	return field.AppendUvarints(append(dst, byte(r.Lane)), r.ID.Stream, r.ID.N)
}

// ReadReceipt undoes Append.
func ReadReceipt(stored []byte) Receipt {
	r := field.Reader{Rest: stored}
	return Receipt{Lane: Lane(r.Byte() % laneCount), ID: ID{Stream: r.Uvarint(), N: r.Uvarint()}}
}

// Failing reports whether the last commit failed. Only the upstream can then make
// a message safe, so none should be held back from it.
func (s *Store) Failing() bool {
	defer s.memory.lock().mu.Unlock()
	return s.memory.failure != nil
}

// Delivered reports whether a message is safe although its Commit has failed,
// because the upstream has taken it. Without an error, that may yet happen.
func (s *Store) Delivered(r Receipt) (bool, error) {
	m := s.memory.lock()
	defer m.mu.Unlock()
	_, refused := slices.BinarySearch(m.upstream.refused[r.Lane], r.ID.N)
	delivered := r.ID.N <= m.lanes[r.Lane].Acked
	if refused || !delivered && !m.upstreamKeepsUp(r.Lane) {
		return false, ErrUnavailable
	}
	return delivered, nil
}

// Acked wakes its one receiver when Delivered may have a new answer.
func (s *Store) Acked() <-chan struct{} { return s.memory.acked }

// upstream is what the readers' calls show of it.
type upstream struct {
	connected bool
	prompt    [laneCount]bool // it took the last records within MaxWait
	// refused holds the positions of the records that were set aside while only memory had them, until a commit succeeds.
	refused [laneCount][]uint64
}

// maxLag is how far behind the upstream may be for a publisher to wait for it. It allows for a satellite link.
const maxLag = 30 * time.Second

func (m *memory) upstreamKeepsUp(lane Lane) bool {
	l := &m.lanes[lane]
	return m.upstream.connected && (l.Waiting == 0 || m.clock.Age(l.Oldest) < maxLag)
}

// Disconnected says that the upstream is away until the next NewReader, so that nobody waits for it to take a message.
func (s *Store) Disconnected() {
	m := s.memory.lock()
	defer m.mu.Unlock()
	m.upstream.connected, m.upstream.prompt = false, [laneCount]bool{}
}
