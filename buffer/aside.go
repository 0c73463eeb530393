package buffer

import (
	"cmp"
	"errors"
	"iter"
	"slices"
	"sync/atomic"

	"github.com/pulsegate/pulsegate/buffer/internal/aside"
	"github.com/pulsegate/pulsegate/buffer/internal/batch"
	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/buffer/internal/drops"
	"github.com/pulsegate/pulsegate/buffer/internal/tables"
)

// deadLetters is the Store's queues of records that are set aside.
type deadLetters struct {
	memory    *memory
	committer *committer
	tables    tableReader
	decoder   *decoder

	queues        aside.Queues
	retryRequests atomic.Uint64
}

// AsideQueue is a queue of dead letters.
type AsideQueue struct{ Name, Device string }

// SetAside adds r to the end of a queue, where it keeps its share of the
// backlog's room. It reaches the disk no later than an Ack that is called after
// this, and such an Ack does not count as the upstream's taking r. It never waits
// for a sync. ErrBusy and ErrUnavailable mean that too much waits for the disk.
func (l *deadLetters) SetAside(queue string, r Record, reason string) error {
	admitted, err := l.memory.admitAside(&r)
	switch d := (DeadLetter{Record: r, Reason: reason, Died: l.memory.clock.Stamp()}); admitted {
	case dropped:
		return err
	case copied:
		l.queues.Append(queue, r.sender(), d.entry())
	case referred:
		l.queues.Append(queue, r.sender(), d.reference())
	}
	for thinned := true; thinned; {
		thinned = l.thin(r.sender())
	}
	return nil
}

// thin drops a few of a sender's oldest dead letters, if they must give way. It reports whether it did.
func (l *deadLetters) thin(sender Sender) bool {
	var cause string
	l.memory.locked(func() { cause = l.memory.asideExcess(sender) })
	if cause == "" {
		return false
	}
	var thinned disk.Drops
	found, err := l.queues.Thin(sender, func(e aside.Entry) {
		d, _ := l.decoder.deadLetter(e)
		thinned = thinned.Plus(l.memory.clock, disk.OneDrop(d.Received))
	})
	l.memory.locked(func() { l.memory.noteDropped(cause, sender.Device, thinned) })
	return found && err == nil // after an error, the next call tries again
}

// thinDeadLetters makes dead letters give way to a backlog that grows, as in an outage.
func (l *deadLetters) thinDeadLetters() {
	const atOnce = 16 // rows, so that the next commit is not late
	var senders []Sender
	l.memory.locked(func() { senders = l.memory.sendersInExcess(atOnce) })
	for rows := 0; len(senders) > 0; {
		if l.thin(senders[0]) {
			rows++
			l.memory.wakeCommitter() // there may be more
		} else {
			senders = senders[1:]
		}
		if rows == atOnce {
			return
		}
	}
}

// loadDeadLetters reads the queues' keys, and takes in the dead letters of format 1.
func (l *deadLetters) loadDeadLetters() error {
	err := l.tables.scan(asideTable, false, func(key string, _ []byte) error {
		queue, chunk := l.queues.Load(key)
		l.memory.locked(func() { l.memory.chargeAside(queue, chunk, 1) })
		return nil
	})
	var letters []DeadLetter
	err = errors.Join(err, l.tables.Scan(oldDeadLetterTable, func(key string, value []byte) error {
		d, err := l.decoder.deadLetter(aside.Entry{Body: append([]byte(key), value...)})
		letters = append(letters, d)
		l.memory.locked(func() { l.memory.edit(tables.Delete, oldDeadLetterTable, key, nil) })
		return err
	}))
	slices.SortStableFunc(letters, func(a, b DeadLetter) int { return l.memory.clock.Compare(a.Received, b.Received) })
	for _, d := range letters {
		l.putOvertaken(d)
	}
	return err
}

// putOvertaken sets aside a message that later ones on its topic may have passed.
// It holds none of them up, and must not replace their retained value.
func (l *deadLetters) putOvertaken(d DeadLetter) {
	d.Retain = false
	l.queues.Append("\x00"+d.Device, d.sender(), d.entry())
}

// AsideQueues lists the queues that are not empty.
func (l *deadLetters) AsideQueues() (queues []AsideQueue) {
	names, senders := l.queues.Names()
	for i, name := range names {
		queues = append(queues, AsideQueue{name, senders[i].Device})
	}
	return queues
}

// inQueue yields those of one queue that follow a position. It ends after an error.
func (l *deadLetters) inQueue(queue string, after Position) iter.Seq2[DeadLetter, error] {
	return func(yield func(DeadLetter, error) bool) {
		for {
			entries, err := l.queues.Read(queue, uint64(after))
			if err != nil {
				yield(DeadLetter{}, err)
			}
			if err != nil || len(entries) == 0 {
				return
			}
			for _, e := range entries {
				d, found, err := l.read(e)
				if !found && err == nil {
					err = l.queues.Complete(queue, e.Position, l.wholeBody) // which counts the loss
				}
				if err != nil {
					yield(d, err)
				}
				if err != nil || found && !yield(d, nil) {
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
func (l *deadLetters) ReadAside(queue string, after Position, dst []Record) (n int, err error) {
	size := 0
	for d, err := range l.inQueue(queue, after) {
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
func (l *deadLetters) RemoveAside(queue string, after, through Position) {
	_ = l.queues.Remove(queue, uint64(after), uint64(through), func(aside.Entry) bool { return true })
}

// asideRows is the queues' view of their table.
type asideRows struct{ *deadLetters }

func (a asideRows) Get(key string) ([]byte, error) { return a.tables.Get(asideTable, key) }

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
	now := a.memory.clock.Stamp()
	a.memory.locked(func() { a.memory.noteDropped(drops.Damaged, "", disk.Drops{Count: count, From: now, To: now}) })
}

// While the disk fails, memory cannot hold a copy of each stored message that the
// upstream refuses. Such a dead letter refers to its record instead, and the log is
// not trimmed from there on. Once the disk works, Run makes the copies.

// read does not find one whose record the log has lost to damage.
func (l *deadLetters) read(e aside.Entry) (d DeadLetter, found bool, err error) {
	d, err = l.decoder.deadLetter(e)
	if err != nil || e.Ref.Position == 0 {
		return d, err == nil, err
	}
	r, err := l.storedRecord(Lane(e.Ref.Lane), e.Ref.Position)
	d.Payload, d.Properties = r.Payload, r.Properties
	return d, r.ID == d.ID, err
}

func (l *deadLetters) wholeBody(e aside.Entry) ([]byte, error) {
	d, found, err := l.read(e)
	if !found {
		return nil, err
	}
	return d.entry().Body, err
}

// copyReferred copies one chunk's messages out of the log, so that the next commit is not late.
// The oldest go first, since the room that they free is needed for the rest.
func (l *deadLetters) copyReferred() {
	m := l.memory.lock()
	var next referrer
	if len(m.aside.referrers) > 0 && m.failure == nil && !m.pressure() {
		next = cmp.Or(m.aside.firstReferrer(int(Priority)), m.aside.firstReferrer(int(Normal)))
	}
	m.mu.Unlock()
	if !next.chunk.HasRefs() {
		return
	}
	if err := l.queues.Complete(next.queue, next.chunk.Last(), l.wholeBody); err == nil { // else at the next wake
		m.wakeCommitter()
	}
}

// storedRecord returns a record of the database, acknowledged or not. It is zero if that is gone.
func (l *deadLetters) storedRecord(lane Lane, position uint64) (r Record, err error) {
	var b batch.Batch
	err = l.committer.read(func(source disk.Source) (err error) {
		b, err = disk.RecordsAfter(source, uint8(lane), position-1)
		return err
	})
	if e, ok := b.Next(); ok && e.Position == position {
		r.ID = ID{Stream: b.Stream, N: e.N}
		err = l.decoder.decodeBody(&r, e.Body)
	}
	return r, err
}
