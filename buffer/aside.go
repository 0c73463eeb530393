package buffer

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"

	"github.com/pulsegate/pulsegate/buffer/internal/aside"
	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/buffer/internal/drops"
	"github.com/pulsegate/pulsegate/buffer/internal/field"
	"github.com/pulsegate/pulsegate/buffer/internal/tables"
	"github.com/pulsegate/pulsegate/netwatch/clock"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// DeadLetter is a record that is set aside, because the upstream will not take it for now.
type DeadLetter struct {
	Record
	Reason string
	Died   clock.Stamp
}

// AsideQueue is a queue of dead letters.
type AsideQueue struct{ Name, Device string }

// SetAside adds r to the end of a queue, where it keeps its share of the
// backlog's room. It reaches the disk no later than an Ack that is called after
// this, and such an Ack does not count as the upstream's taking r. It never waits
// for a sync. ErrBusy and ErrUnavailable mean that too much waits for the disk.
func (s *Store) SetAside(queue string, r Record, reason string) error {
	admitted, err := s.memory.admitAside(&r)
	switch d := (DeadLetter{Record: r, Reason: reason, Died: s.clock.Stamp()}); admitted {
	case dropped:
		return err
	case copied:
		s.aside.Append(queue, r.sender(), d.entry())
	case referred:
		s.aside.Append(queue, r.sender(), d.reference())
	}
	for thinned := true; thinned; {
		thinned = s.thinAside(r.sender())
	}
	return nil
}

// admission is how a dead letter is kept.
type admission uint8

const (
	dropped admission = iota // or refused, with an error
	copied
	referred // its content stays in the log for now
)

// admitAside takes the lock itself. So that a failing disk does not stop the lane once
// memory runs short, what nobody was promised is dropped, and what the log has is not copied.
func (m *memory) admitAside(r *Record) (admission, error) {
	defer m.lock().mu.Unlock()
	l, waiting, how := &m.lanes[r.Lane], m.unwrittenAsideBytes(), copied
	switch {
	case m.closed || m.readOnly:
		return dropped, ErrUnavailable
	case waiting < m.quota.Memory:
	case m.failure != nil && r.thinnable():
		m.noteDropped(drops.DiskFailing, r.Device, disk.Drops{Count: 1, From: r.Received, To: r.Received})
		return dropped, nil
	case m.failure == nil || waiting >= 3*m.quota.Memory:
		m.hurry()
		return dropped, cmp.Or(m.failure, ErrBusy)
	case r.logged > l.Acked && r.logged <= l.MemoryStart():
		how = referred
	}
	if r.logged > l.Acked {
		m.keepOnDisk(r.Lane, r.logged)
	}
	return how, nil
}

// thinAside drops a few of a sender's oldest dead letters, if they must give way. It reports whether it did.
func (s *Store) thinAside(sender Sender) bool {
	var cause string
	s.memory.locked(func() { cause = s.memory.asideExcess(sender) })
	if cause == "" {
		return false
	}
	var thinned disk.Drops
	found, err := s.aside.Thin(sender, func(e aside.Entry) {
		d, _ := s.decodeDeadLetter(e)
		thinned = thinned.Plus(s.clock, disk.Drops{Count: 1, From: d.Received, To: d.Received})
	})
	s.memory.locked(func() { s.memory.noteDropped(cause, sender.Device, thinned) })
	return found && err == nil // after an error, the next call tries again
}

// thinAllAside makes dead letters give way to a backlog that grows, as in an outage.
func (s *Store) thinAllAside() {
	const atOnce = 16 // rows, so that the next commit is not late
	var senders []Sender
	s.memory.locked(func() { senders = s.memory.sendersInExcess(atOnce) })
	for rows := 0; len(senders) > 0; {
		if s.thinAside(senders[0]) {
			rows++
			s.memory.wakeCommitter() // there may be more
		} else {
			senders = senders[1:]
		}
		if rows == atOnce {
			return
		}
	}
}

func (d DeadLetter) entry() aside.Entry {
	body := append(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, d.ID.Stream), d.ID.N), byte(d.Lane))
	for _, stamp := range []clock.Stamp{d.Received, d.Died} {
		body = binary.AppendVarint(binary.BigEndian.AppendUint64(body, uint64(stamp.Boot)), int64(stamp.At))
	}
	return aside.Entry{Thinnable: d.thinnable(), Body: d.appendBody(field.AppendBytes(body, d.Reason))}
}

func (s *Store) decodeDeadLetter(e aside.Entry) (DeadLetter, error) {
	r := field.Reader{Rest: e.Body}
	stamp := func() clock.Stamp { return clock.Stamp{Boot: clock.BootID(r.Uint64()), At: clock.Instant(r.Varint())} }
	d := DeadLetter{
		Record: Record{ID: ID{Stream: r.Uint64(), N: r.Uint64()}, Position: Position(e.Position), Lane: Lane(r.Byte()), Received: stamp()},
		Died:   stamp(), Reason: string(r.Bytes()),
	}
	err := s.decodeBody(&d.Record, r.Rest)
	return d, err
}

// loadAside reads the queues' keys, and takes in the dead letters of format 1.
func (s *Store) loadAside() error {
	err := s.scan(asideTable, false, func(key string, _ []byte) error {
		queue, chunk := s.aside.Load(key)
		s.memory.locked(func() { s.memory.chargeAside(queue, chunk, 1) })
		return nil
	})
	var letters []DeadLetter
	err = errors.Join(err, s.Scan(oldDeadLetterTable, func(key string, value []byte) error {
		d, err := s.decodeDeadLetter(aside.Entry{Body: append([]byte(key), value...)})
		letters = append(letters, d)
		s.memory.locked(func() { s.memory.edit(tables.Delete, oldDeadLetterTable, key, nil) })
		return err
	}))
	slices.SortStableFunc(letters, func(a, b DeadLetter) int { return s.clock.Compare(a.Received, b.Received) })
	for _, d := range letters {
		s.putOvertaken(d)
	}
	return err
}

// putOvertaken sets aside a message that later ones on its topic may have passed.
// It holds none of them up, and must not replace their retained value.
func (s *Store) putOvertaken(d DeadLetter) {
	d.Retain = false
	s.aside.Append("\x00"+d.Device, d.sender(), d.entry())
}

// AsideQueues lists the queues that are not empty.
func (s *Store) AsideQueues() (queues []AsideQueue) {
	names, senders := s.aside.Names()
	for i, name := range names {
		queues = append(queues, AsideQueue{name, senders[i].Device})
	}
	return queues
}

// deadLetters yields those of one queue that follow a position. It ends after an error.
func (s *Store) deadLetters(queue string, after Position) iter.Seq2[DeadLetter, error] {
	return func(yield func(DeadLetter, error) bool) {
		for {
			entries, err := s.aside.Read(queue, uint64(after))
			if err != nil {
				yield(DeadLetter{}, err)
			}
			if err != nil || len(entries) == 0 {
				return
			}
			for _, e := range entries {
				d, found, err := s.readDeadLetter(e)
				if !found && err == nil {
					err = s.aside.Complete(queue, e.Position, s.wholeBody) // which counts the loss
				}
				if (found || err != nil) && !yield(d, err) || err != nil {
					return
				}
				after = Position(e.Position)
			}
		}
	}
}

// asideReadBytes is the payload after which ReadAside stops, so that large messages do not fill memory.
const asideReadBytes = 1 << 20

// ReadAside puts in dst some of the records of a queue that follow a position, and
// returns how many. Their positions are places in that queue. dst must not be empty.
func (s *Store) ReadAside(queue string, after Position, dst []Record) (n int, err error) {
	size := 0
	for d, err := range s.deadLetters(queue, after) {
		if err != nil {
			return n, err
		}
		dst[n], n, size = d.Record, n+1, size+len(d.Payload)
		if n == len(dst) || size >= asideReadBytes {
			break
		}
	}
	return n, nil
}

// RemoveAside deletes the records of a queue in (after, through]. If their row
// cannot be read, they stay, and are sent again.
func (s *Store) RemoveAside(queue string, after, through Position) {
	_ = s.aside.Remove(queue, uint64(after), uint64(through), func(aside.Entry) bool { return true })
}

// RetryRequests rises, and Appended is signalled, when an operator has retried, dropped or imported dead letters.
func (s *Store) RetryRequests() uint64 { return s.retryRequests.Load() }

// DeadLetters yields all that is set aside, queue by queue. It ends after an error.
func (s *Store) DeadLetters() iter.Seq2[DeadLetter, error] {
	return func(yield func(DeadLetter, error) bool) {
		names, _ := s.aside.Names()
		for _, queue := range names {
			for d, err := range s.deadLetters(queue, 0) {
				if !yield(d, err) || err != nil {
					return
				}
			}
		}
	}
}

// choose checks that ids name dead letters, and returns how many they are. No id means all.
func (s *Store) choose(ids []ID) (chosen map[ID]bool, count int, err error) {
	s.memory.locked(func() { count, err = int(s.memory.aside.count), s.memory.writable() })
	if err != nil || len(ids) == 0 {
		return nil, count, err
	}
	chosen = map[ID]bool{}
	for _, id := range ids {
		chosen[id] = false
	}
	for d, err := range s.DeadLetters() {
		if err != nil {
			return nil, 0, err
		}
		if _, ok := chosen[d.ID]; ok {
			chosen[d.ID] = true
		}
	}
	for _, id := range ids {
		if !chosen[id] {
			return nil, 0, fmt.Errorf("there is no dead letter %v; `pulsegate buffer dead` lists them", id)
		}
	}
	return chosen, len(chosen), nil
}

// RetryDeadLetters has the uplink try every queue now, so that each keeps its
// order. It returns how many ids were given, or with none how many letters there are.
func (s *Store) RetryDeadLetters(ids ...ID) (int, error) {
	_, count, err := s.choose(ids)
	if err == nil {
		s.requestRetry()
	}
	return count, err
}

// DropDeadLetters deletes the given dead letters, or all if none is given, and returns how many.
func (s *Store) DropDeadLetters(ids ...ID) (count int, err error) {
	chosen, _, err := s.choose(ids)
	if err != nil {
		return 0, err
	}
	defer s.requestRetry()
	names, _ := s.aside.Names()
	for _, queue := range names {
		err = errors.Join(err, s.aside.Remove(queue, 0, math.MaxUint64, func(e aside.Entry) bool {
			r := field.Reader{Rest: e.Body}
			drop := chosen == nil || chosen[ID{Stream: r.Uint64(), N: r.Uint64()}]
			if drop {
				count++
			}
			return drop
		}))
	}
	return count, errors.Join(err, s.Flush())
}

func (s *Store) requestRetry() {
	s.retryRequests.Add(1)
	wake.Signal(s.memory.appended)
}

// asideRows is the queues' view of their table.
type asideRows struct{ *Store }

func (a asideRows) Get(key string) ([]byte, error) { return a.Store.Get(asideTable, key) }

func (a asideRows) Replace(queue string, old []aside.Chunk, added aside.Chunk, value []byte) {
	m := a.memory.lock()
	defer m.mu.Unlock()
	for _, chunk := range old {
		m.edit(tables.Delete, asideTable, chunk.Key(queue), nil)
		m.chargeAside(queue, chunk, -1)
	}
	if value != nil {
		m.edit(tables.PutNew, asideTable, added.Key(queue), value)
		m.chargeAside(queue, added, 1)
	}
}

func (a asideRows) Lost(count int64) {
	now := a.clock.Stamp()
	a.memory.locked(func() { a.memory.noteDropped(drops.Damaged, "", disk.Drops{Count: count, From: now, To: now}) })
}
