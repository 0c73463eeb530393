package buffer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/pulsegate/pulsegate/buffer/internal/field"
	"github.com/pulsegate/pulsegate/buffer/internal/tables"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// DeadLetter is a record that the upstream will not take.
type DeadLetter struct {
	Record
	Reason string
	Died   clock.Stamp
}

// deadLetters is the index of their table.
type deadLetters struct {
	commands sync.Mutex // lets one operation on them, or one import, run at a time; guards sizes and bytes
	sizes    map[ID]int64
	bytes    int64

	count atomic.Int64
	full  atomic.Bool // the last one was refused
}

func (d *deadLetters) set(id ID, size int64) {
	d.bytes += size - d.sizes[id]
	d.sizes[id] = size
	if size == 0 {
		delete(d.sizes, id)
	}
	d.count.Store(int64(len(d.sizes)))
	d.full.Store(false)
}

func (d *deadLetters) load(key string, value []byte) error {
	d.set(deadLetterID(key), int64(len(value)))
	return nil
}

func deadLetterKey(id ID) string {
	return string(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, id.Stream), id.N))
}

func deadLetterID(key string) ID {
	r := field.Reader{Rest: []byte(key)}
	return ID{Stream: r.Uint64(), N: r.Uint64()}
}

func (d *DeadLetter) encode() []byte {
	value := []byte{byte(d.Lane)}
	for _, stamp := range []clock.Stamp{d.Received, d.Died} {
		value = binary.AppendVarint(binary.BigEndian.AppendUint64(value, uint64(stamp.Boot)), int64(stamp.At))
	}
	return d.appendBody(field.AppendBytes(value, d.Reason))
}

func (s *Store) decodeDeadLetter(key string, value []byte) (DeadLetter, error) {
	r := field.Reader{Rest: value}
	stamp := func() clock.Stamp { return clock.Stamp{Boot: clock.BootID(r.Uint64()), At: clock.Instant(r.Varint())} }
	d := DeadLetter{Record: Record{ID: deadLetterID(key), Lane: Lane(r.Byte()), Received: stamp()}, Died: stamp(), Reason: string(r.Bytes())}
	err := s.decodeBody(&d.Record, r.Rest)
	return d, err
}

// DeadLetter keeps a copy of r apart, and reports that. When it returns nil the
// copy is on disk, and r may be acknowledged. It fails with ErrFull or ErrUnavailable.
func (s *Store) DeadLetter(r Record, reason string) error {
	s.deadLetters.commands.Lock()
	defer s.deadLetters.commands.Unlock()
	d := DeadLetter{Record: r, Reason: reason, Died: s.clock.Stamp()}
	if err := s.putDeadLetter(&d); err != nil {
		return err
	}
	if err := s.Flush(); err != nil {
		return err
	}
	// If events are what the upstream refuses, each would breed another.
	if !r.Own || r.Topic != report.EventsTopic(s.options.Gateway) {
		s.Report(report.Report{Event: &report.Event[clock.Stamp]{
			Type: report.DeadLetter, Time: d.Died, From: r.Received, Cause: reason, Count: 1, Device: r.Device, Topic: r.Topic,
			Message: fmt.Sprintf("the upstream will not take message %v, which is kept as a dead letter", r.ID),
		}})
	}
	return nil
}

func (s *Store) putDeadLetter(d *DeadLetter) error {
	value, m := d.encode(), s.memory.lock()
	defer m.mu.Unlock()
	if err := m.writable(); err != nil {
		return err
	}
	index, size := &s.deadLetters, int64(len(value))
	if others := index.bytes - index.sizes[d.ID]; others > 0 && others+size > m.quota.DeadLetters {
		index.full.Store(true)
		return ErrFull
	}
	index.set(d.ID, size)
	m.edit(tables.Put, deadLetterTable, deadLetterKey(d.ID), value)
	return nil
}

// DeadLetters yields the dead letters, ordered by id. It ends after an error.
func (s *Store) DeadLetters() iter.Seq2[DeadLetter, error] {
	return func(yield func(DeadLetter, error) bool) {
		errEnough := errors.New("enough")
		err := s.Scan(deadLetterTable, func(key string, value []byte) error {
			d, err := s.decodeDeadLetter(key, value)
			if err == nil && !yield(d, nil) {
				return errEnough
			}
			return err
		})
		if err != nil && !errors.Is(err, errEnough) {
			yield(DeadLetter{}, err)
		}
	}
}

// removeDeadLetters deletes the given dead letters, or all if none is given, oldest
// first. Each is passed to moved within the same atomic change.
func (s *Store) removeDeadLetters(ids []ID, moved func(*DeadLetter)) (int, error) {
	s.deadLetters.commands.Lock()
	defer s.deadLetters.commands.Unlock()
	chosen := map[ID]bool{}
	for _, id := range ids {
		chosen[id] = true
		if s.deadLetters.sizes[id] == 0 {
			return 0, fmt.Errorf("there is no dead letter %v; `pulsegate buffer dead` lists them", id)
		}
	}
	var letters []DeadLetter
	for d, err := range s.DeadLetters() {
		if err != nil {
			return 0, err
		}
		if len(ids) == 0 || chosen[d.ID] {
			letters = append(letters, d)
		}
	}
	slices.SortStableFunc(letters, func(a, b DeadLetter) int { return s.clock.Compare(a.Received, b.Received) })
	m := s.memory.lock()
	if err := m.writable(); err != nil {
		m.mu.Unlock()
		return 0, err
	}
	for _, d := range letters {
		moved(&d)
		s.deadLetters.set(d.ID, 0)
		m.edit(tables.Delete, deadLetterTable, deadLetterKey(d.ID), nil)
	}
	m.mu.Unlock()
	wake.Signal(m.appended) // forwarding may have paused
	return len(letters), s.Flush()
}

// DropDeadLetters deletes the given dead letters, or all if none is given, and returns how many.
func (s *Store) DropDeadLetters(ids ...ID) (int, error) {
	return s.removeDeadLetters(ids, func(*DeadLetter) {})
}

// RetryDeadLetters moves the given dead letters, or all if none is given, to
// the end of their lanes, and returns how many. They keep their receive times.
// They get new ids, since a receiver may take an id that does not rise for a duplicate.
// A verdict is no longer retained, or it could replace a newer one upstream.
func (s *Store) RetryDeadLetters(ids ...ID) (int, error) {
	// They bring their share of the quota with them. Were they refused by a
	// full log that is waiting for room among them, neither could move.
	return s.removeDeadLetters(ids, func(d *DeadLetter) {
		d.Retain = d.Retain && !d.Own
		s.memory.add(d.Lane, d.Received, d.appendBody(nil))
	})
}
