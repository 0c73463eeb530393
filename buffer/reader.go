package buffer

import (
	"errors"
	"fmt"
	"iter"

	"github.com/pulsegate/pulsegate/buffer/internal/batch"
	"github.com/pulsegate/pulsegate/buffer/internal/disk"
)

// Reader goes through one lane in order. It is for one goroutine at a time.
type Reader struct {
	store    *Store
	lane     Lane
	position uint64 // of the last record that it returned or passed over
	batch    batch.Batch
	memory   memoryRead
	// sending is set if its records may be acknowledged, and not merely looked at.
	sending bool
}

// NewReader returns a reader that starts at the first unacknowledged record.
func (s *Store) NewReader(lane Lane) *Reader {
	s.mu.Lock()
	defer s.mu.Unlock()
	if lane == Priority && !s.options.ReadOnly {
		s.reportDrops() // the upstream is back, and should hear of them first
	}
	return &Reader{store: s, lane: lane, sending: true}
}

// Ahead returns a reader that goes on from where r is. It only looks: its records may not be acknowledged.
func (r *Reader) Ahead() *Reader { return &Reader{store: r.store, lane: r.lane, position: r.position} }

// Appended wakes its one receiver when there may be new records, in any lane.
func (s *Store) Appended() <-chan struct{} { return s.appended }

// Ack removes from a lane every record up to a position that a Reader returned.
func (s *Store) Ack(lane Lane, position Position) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := &s.lanes[lane]
	s.unwritten -= l.ack(uint64(position))
	s.planTidy(l)
	if lane == Priority && l.waiting == 0 {
		s.wakeBy(s.dropsDue())
	}
}

// Next fills dst with the next records, and returns how many. It does not wait
// for new ones, and sees a record before it is on disk. After an error, which
// comes with no records, it may be called again.
func (r *Reader) Next(dst []Record) (n int, err error) {
	for n < len(dst) {
		rest := r.batch
		e, ok := rest.Next()
		if ok {
			err = r.store.decode(&dst[n], r.lane, &rest, e)
		} else if ok, err = r.refill(); ok {
			continue
		}
		if !ok || err != nil {
			break
		}
		r.batch, r.position = rest, e.Position
		n++
	}
	if n > 0 {
		return n, nil
	}
	return 0, err
}

// refill fetches the next batch, from memory or from the disk.
func (r *Reader) refill() (bool, error) {
	s, l := r.store, &r.store.lanes[r.lane]
	for {
		s.mu.Lock()
		r.position = max(r.position, l.acked)
		memoryStart, generation := l.memoryStart(), s.generation
		if r.position >= memoryStart {
			r.take(l.inMemory(r.position, &r.memory))
			missing := r.miscounted()
			s.mu.Unlock()
			if missing {
				r.checkCount()
			}
			return len(r.batch.Data) > 0, nil
		}
		s.mu.Unlock()

		b, ok, err := s.batchAfter(r.lane, r.position)
		if errors.Is(err, errReadAgain) {
			continue
		} else if err != nil {
			return false, fmt.Errorf("read the buffer: %w", err)
		}
		s.mu.Lock()
		current := generation == s.generation
		if current && ok && b.Base.Position < memoryStart {
			r.take(b)
		} else if current {
			r.position = memoryStart // what lay between is gone
		}
		s.mu.Unlock()
		if len(r.batch.Data) > 0 {
			return true, nil
		}
	}
}

// take needs mu.
func (r *Reader) take(b batch.Batch) {
	if r.batch = b; r.sending {
		r.store.lanes[r.lane].hand(b)
	}
}

// batchAfter returns the stored records that come next after position.
func (s *Store) batchAfter(lane Lane, position uint64) (b batch.Batch, ok bool, err error) {
	err = s.read(func(source disk.Source) (err error) {
		b, ok, err = batchAfter(source, lane, position)
		return err
	})
	return b, ok, err
}

func batchAfter(source disk.Source, lane Lane, position uint64) (batch.Batch, bool, error) {
	row, ok, err := source.After(uint8(lane), position)
	if !ok {
		return batch.Batch{}, false, err
	}
	b, err := unpack(row)
	return b.After(position), err == nil, err
}

// unpack fails only on a fault of ours or of the memory, since the checksum was right.
func unpack(row disk.Row) (batch.Batch, error) {
	b, err := batch.Unpack(row.Batch)
	if err != nil {
		return b, fmt.Errorf("row %d of the %v lane: %w", row.Last, Lane(row.Lane), err)
	}
	return b, nil
}

// Backlog yields what waits now, the priority lane first, and disturbs nothing.
// It ends after an error.
func (s *Store) Backlog() iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		s.mu.Lock()
		ends := [laneCount]uint64{s.lanes[Priority].last, s.lanes[Normal].last}
		s.mu.Unlock()
		var record [1]Record
		for lane, end := range ends {
			for r := (Reader{store: s, lane: Lane(lane)}); r.position < end; {
				n, err := r.Next(record[:])
				if err != nil {
					yield(Record{}, err)
					return
				}
				if n == 0 || r.position > end {
					break
				}
				if !yield(record[0], nil) {
					return
				}
			}
		}
	}
}

// findOldest looks up the first waiting record of each lane. Damage that it
// meets is left for a reader to find.
func (s *Store) findOldest() {
	for i := range s.lanes {
		l := &s.lanes[i]
		s.mu.Lock()
		acked := l.acked
		s.mu.Unlock()
		b, _, _ := batchAfter(s.source, Lane(i), acked)
		if e, ok := b.Next(); ok {
			s.mu.Lock()
			if l.acked == acked {
				l.oldest = stampOf(&b, e)
			}
			s.mu.Unlock()
		}
	}
}
