package buffer

import (
	"fmt"

	"github.com/pulsegate/pulsegate/buffer/internal/batch"
	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/buffer/internal/lane"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// Reader goes through one lane in order. It is for one goroutine at a time.
type Reader struct {
	store    *Store
	lane     Lane
	position uint64 // of the last record that it returned or passed over
	batch    batch.Batch
	place    lane.Place
	// sending is set if its records may be acknowledged, and not merely looked at.
	sending bool
}

// NewReader returns a reader that starts at the first unacknowledged record, for an upstream that has connected.
func (s *Store) NewReader(lane Lane) *Reader {
	m := s.memory.lock()
	defer m.mu.Unlock()
	m.upstream.connected = true
	if lane == Priority {
		m.reportDrops() // the upstream should hear of them first
	}
	return &Reader{store: s, lane: lane, sending: true}
}

// Appended wakes its one receiver when there may be new records, in any lane.
func (s *Store) Appended() <-chan struct{} { return s.memory.appended }

// Ack removes from a lane every record up to a position that a Reader returned.
// Their publishers may then be acknowledged, unless SetAside has the records.
func (s *Store) Ack(lane Lane, position Position) {
	m := s.memory.lock()
	defer m.mu.Unlock()
	l := &m.lanes[lane]
	if uint64(position) > l.Acked {
		m.upstream.prompt[lane] = s.clock.Age(l.Oldest) < MaxWait
	}
	l.Ack(uint64(position))
	m.finishSafe()
	m.endPromotion()
	if m.failure != nil {
		wake.Signal(m.acked)
	}
	changed := m.planCleanup(l)
	if changed || lane == Priority && l.Waiting == 0 {
		m.reschedule()
	}
}

// Next fills dst with the next records, and returns how many. It does not wait
// for new ones, and sees a record before it is on disk. After an error, which
// comes with no records, it may be called again.
func (r *Reader) Next(dst []Record) (n int, err error) {
	for n < len(dst) && err == nil {
		rest := r.batch
		e, ok := rest.Next()
		if !ok {
			r.batch, err = r.fetch()
			if len(r.batch.Data) == 0 {
				break
			}
			continue
		}
		dst[n] = Record{ID: ID{Stream: rest.Stream, N: e.N}, Lane: r.lane, Position: Position(e.Position), Received: rest.Stamp(e), logged: e.Position}
		err = r.store.decodeBody(&dst[n], e.Body)
		if err == nil {
			r.batch, r.position, n = rest, e.Position, n+1
		}
	}
	if n > 0 {
		return n, nil
	}
	return 0, err
}

// fetch returns the next batch, from memory or from the disk.
func (r *Reader) fetch() (b batch.Batch, err error) {
	m := r.store.memory.lock()
	l := &m.lanes[r.lane]
	for len(b.Data) == 0 {
		r.position = max(r.position, l.Acked)
		memoryStart, generation := l.MemoryStart(), m.generation
		if r.position >= memoryStart {
			b = l.Read(r.position, &r.place)
			break
		}
		// Thinning and earlier damage leave gaps. If the count shows none, a gap means that a bad page hides sound rows.
		gapless := l.Waiting == int64(l.Last-l.Acked)
		m.mu.Unlock()
		err = r.store.committer.read(func(source disk.Source) (err error) {
			b, err = disk.RecordsAfter(source, uint8(r.lane), r.position)
			if db, ok := source.(*disk.DB); ok && err == nil && gapless && (len(b.Data) == 0 || b.Base.Position > r.position) {
				return db.Check()
			}
			return err
		})
		if err != nil {
			return batch.Batch{}, fmt.Errorf("read the buffer: %w", err)
		}
		m.lock()
		if generation != m.generation {
			b.Data = nil
		} else if len(b.Data) == 0 || b.Base.Position >= memoryStart {
			b.Data, r.position = nil, memoryStart // what lay between is gone
		}
	}
	if r.sending {
		l.MarkInFlight(b)
	}
	suspect := r.miscounted()
	m.mu.Unlock()
	if suspect {
		r.store.committer.checkCount(r.miscounted)
	}
	return b, nil
}

// miscounted reports whether r is at the lane's end and should have found more. It needs memory.mu.
func (r *Reader) miscounted() bool {
	l := &r.store.memory.lanes[r.lane]
	return r.sending && r.position == l.Last && l.Unsent() != 0
}
