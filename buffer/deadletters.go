package buffer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/pulsegate/pulsegate/buffer/internal/field"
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

// deadLetters is the index of their table. Store.mu guards it.
type deadLetters struct {
	sizes map[ID]int64
	bytes int64
	full  bool // the last one was refused
}

func (d *deadLetters) set(id ID, size int64) {
	d.bytes += size - d.sizes[id]
	if d.sizes[id] = size; size == 0 {
		delete(d.sizes, id)
	}
	d.full = false
}

func deadLetterKey(id ID) stateKey {
	return stateKey{deadLetterTable, string(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, id.Stream), id.N))}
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
	return appendRecordBody(field.AppendBytes(value, d.Reason), &d.Record)
}

func (s *Store) decodeDeadLetter(key string, value []byte) (DeadLetter, error) {
	r := field.Reader{Rest: value}
	stamp := func() clock.Stamp { return clock.Stamp{Boot: clock.BootID(r.Uint64()), At: clock.Instant(r.Varint())} }
	d := DeadLetter{Record: Record{ID: deadLetterID(key), Lane: Lane(r.Byte()), Received: stamp()}, Died: stamp(), Reason: string(r.Bytes())}
	err := s.decodeBody(&d.Record, r.Rest)
	return d, err
}

func (s *Store) loadDeadLetters() error {
	s.deadLetters.sizes = map[ID]int64{}
	return s.Scan(deadLetterTable, func(key string, value []byte) error {
		s.deadLetters.set(deadLetterID(key), int64(len(value)))
		return nil
	})
}

// DeadLetter keeps a copy of r apart, and reports that. When it returns nil the
// copy is on disk, and r may be acknowledged. It fails with ErrFull or ErrUnavailable.
func (s *Store) DeadLetter(r Record, reason string) error {
	s.commands.Lock()
	defer s.commands.Unlock()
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
	value := d.encode()
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.writable(); err != nil {
		return err
	}
	index, size := &s.deadLetters, int64(len(value))
	if others := index.bytes - index.sizes[d.ID]; others > 0 && others+size > s.quota.deadLetters() {
		index.full = true
		return ErrFull
	}
	index.set(d.ID, size)
	s.edit(editPut, deadLetterKey(d.ID), value)
	return nil
}

// writable needs mu.
func (s *Store) writable() error {
	if s.closed || s.options.ReadOnly {
		return ErrUnavailable
	}
	return s.failure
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

// choose returns the given dead letters, or all if none is given.
func (s *Store) choose(ids []ID) (map[ID]bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(ids) == 0 {
		ids = slices.Collect(maps.Keys(s.deadLetters.sizes))
	}
	chosen := map[ID]bool{}
	for _, id := range ids {
		if chosen[id] = true; s.deadLetters.sizes[id] == 0 {
			return nil, fmt.Errorf("there is no dead letter %v; `pulsegate buffer dead` lists them", id)
		}
	}
	return chosen, s.writable()
}

// deleteDeadLetter needs mu.
func (s *Store) deleteDeadLetter(id ID) {
	s.deadLetters.set(id, 0)
	s.edit(editDelete, deadLetterKey(id), nil)
}

// DropDeadLetters deletes the given dead letters, or all if none is given, and returns how many.
func (s *Store) DropDeadLetters(ids ...ID) (int, error) {
	s.commands.Lock()
	defer s.commands.Unlock()
	chosen, err := s.choose(ids)
	if err != nil {
		return 0, err
	}
	s.mu.Lock()
	for id := range chosen {
		s.deleteDeadLetter(id)
	}
	s.mu.Unlock()
	wake.Signal(s.appended) // forwarding may have paused
	return len(chosen), s.Flush()
}

// RetryDeadLetters moves the given dead letters, or all if none is given, to
// the end of their lanes, and returns how many. They keep their receive times.
// They get new ids, since a receiver may take an id that does not rise for a duplicate.
// A verdict is no longer retained, or it could replace a newer one upstream.
func (s *Store) RetryDeadLetters(ids ...ID) (int, error) {
	s.commands.Lock()
	defer s.commands.Unlock()
	chosen, err := s.choose(ids)
	if err != nil {
		return 0, err
	}
	var letters []DeadLetter
	for d, err := range s.DeadLetters() {
		if err != nil {
			return 0, err
		}
		if chosen[d.ID] {
			letters = append(letters, d)
		}
	}
	slices.SortStableFunc(letters, func(a, b DeadLetter) int { return s.compare(a.Received, b.Received) })
	for _, d := range letters {
		d.Retain = d.Retain && !d.Own
		// They bring their share of the quota with them. Were they refused by a
		// full log that is waiting for room among them, neither could move.
		s.mu.Lock()
		l := &s.lanes[d.Lane]
		s.unwritten += l.add(l.nextID(), d.Received, appendRecordBody(nil, &d.Record))
		s.deleteDeadLetter(d.ID)
		s.noteAppend()
		s.mu.Unlock()
	}
	return len(letters), s.Flush()
}
