package buffer

import (
	"errors"
	"time"

	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/buffer/internal/drops"
	"github.com/pulsegate/pulsegate/buffer/internal/schedule"
	"github.com/pulsegate/pulsegate/buffer/internal/tables"
)

// Commit is the fate of a group of Changes. Commits finish in order.
type Commit struct {
	done chan struct{} // closed by the committer, once
	err  error
	load schedule.Load // guarded by memory.mu
}

func newCommit() *Commit { return &Commit{done: make(chan struct{})} }

// Done is closed once the group is safe, or has failed. Whoever waits for it
// calls Hurry first.
func (c *Commit) Done() <-chan struct{} { return c.done }

// Err may be called after Done. If it is not nil, nothing in the group may be
// acknowledged; the Store keeps the content, and tries it again.
func (c *Commit) Err() error { return c.err }

func (c *Commit) finish(err error) {
	c.err = err
	close(c.done)
}

// Submit applies c, and returns the Commit that will make it safe. It copies
// what it needs and never waits for the disk. Without Hurry, c is on disk or
// upstream within two seconds. An empty Change is a barrier.
//
// With an error, nothing of c is applied. ErrFull and ErrUnavailable refuse a
// Change that appends at QoS 1 or 2; a QoS 0 message that cannot be kept is
// counted and reported instead. ErrBusy comes with a Commit: submit again when
// that is done. Only a Change that appends, or puts into Queues, is ever busy.
func (s *Store) Submit(c *Change) (*Commit, error) {
	m := s.memory.lock()
	defer m.mu.Unlock()
	dropCause, err := m.admit(c)
	if errors.Is(err, ErrBusy) {
		m.hurry()
		return m.group, err
	} else if err != nil {
		m.health.refused += int64(len(c.appends))
		return nil, err
	}
	required, load := c.Empty(), &m.group.load
	for i := range c.appends {
		op := &c.appends[i]
		received := s.clock.StampAt(op.at)
		if dropCause != "" {
			m.noteDropped(dropCause, op.from.Device, disk.Drops{Count: 1, From: received, To: received})
			continue
		}
		m.add(op.lane, received, c.bytes(op.body))
		if !op.qos0 {
			required, load.Unacked = true, load.Unacked+1
		}
		if !op.qos0 && load.Hurried && load.Unacked == m.schedule.GroupTarget {
			m.wakeCommitter()
		}
	}
	for _, e := range c.edits {
		m.edit(e.op, e.table, e.key, c.bytes(e.value))
	}
	m.noteWrite(required)
	return m.group, nil
}

// admit decides on c. If it gives a cause, c's messages are all QoS 0, and are dropped.
func (m *memory) admit(c *Change) (dropCause string, err error) {
	var need int64
	qos0, retained, bulky := true, true, len(c.appends) > 0
	for i := range c.appends {
		op := &c.appends[i]
		need += int64(op.body.to - op.body.from)
		qos0, retained = qos0 && op.qos0, retained && op.retained
	}
	for i := range c.edits {
		bulky = bulky || c.edits[i].table == Queues && c.edits[i].op != tables.Delete
	}
	used, room := m.logBytes(), m.quota.Room
	if qos0 && retained {
		room += m.quota.Retained
	}
	switch {
	case m.closed || m.readOnly || m.failure != nil && !qos0:
		return "", m.writable()
	case m.failure != nil && m.unwrittenRecords()+need > m.quota.Memory:
		return drops.DiskFailing, nil
	case m.failure != nil || !bulky:
		return "", nil
	case m.unwritten() >= m.quota.Memory:
		return "", ErrBusy
	case need == 0 || used+m.unwrittenRecords()+need <= room:
		return "", nil
	case need <= room && (used+need <= room || !m.exhausted || m.untrimmed()):
		// Compressing, thinning or trimming may yet make room.
		m.wanted = max(m.wanted, need)
		return "", ErrBusy
	}
	m.health.lastFull, m.health.unmet = time.Now(), need
	if m.quota.Room < m.quota.Log {
		m.wakeCommitter() // to look at the filesystem again
	}
	if qos0 {
		return drops.Full, nil
	}
	return "", ErrFull
}

// Hurry says that somebody waits for the latest Commit, so it should start now.
func (s *Store) Hurry() { s.memory.locked(s.memory.hurry) }

// StateRoom returns the bytes of keys and values that the tables may hold, in
// all. Their users keep within it.
func (s *Store) StateRoom() int64 {
	defer s.memory.lock().mu.Unlock()
	return s.memory.quota.State
}
