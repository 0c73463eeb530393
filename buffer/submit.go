package buffer

import (
	"errors"
	"time"

	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/buffer/internal/drops"
	"github.com/pulsegate/pulsegate/buffer/internal/quota"
	"github.com/pulsegate/pulsegate/buffer/internal/share"
	"github.com/pulsegate/pulsegate/buffer/internal/tables"
)

// Submit applies c, and returns the Commit that will make it safe. It copies
// what it needs and never waits for the disk. Without Await, c is on disk or
// upstream within two seconds. An empty Change is a barrier.
//
// While the disk fails, so does the Commit, and Delivered tells the rest.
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
		return m.hurry(), err
	} else if err != nil {
		m.health.refused += int64(len(c.appends))
		return nil, err
	}
	group, load := m.commits.open, &m.commits.load
	for i := range c.appends {
		op := &c.appends[i]
		received := s.clock.StampAt(op.at)
		if dropCause != "" {
			m.noteDropped(dropCause, op.from.Device, disk.OneDrop(received))
			continue
		}
		lane := m.laneFor(op.topic, op.lane)
		c.receipt = Receipt{m.add(lane, received, c.bytes(op.body)), lane}
		if op.qos0 {
			continue
		}
		m.chargeSender(op.from, int64(op.body.to-op.body.from))
		group.unacked, load.Unacked = group.unacked+1, load.Unacked+1
		if load.Unacked == m.schedule.GroupTarget && load.Hurried {
			m.wakeCommitter()
		}
	}
	for _, e := range c.edits {
		if e.withReceipt {
			from := len(c.data)
			c.data = c.receipt.Append(append(c.data, c.bytes(e.value)...))
			e.value = span{from, len(c.data)}
		}
		m.edit(e.op, e.table, e.key, c.bytes(e.value))
	}
	m.noteWrite(false)
	return group, nil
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
	case m.closed || m.readOnly:
		return "", ErrUnavailable
	case !bulky:
		return "", nil
	case m.failure != nil:
		return m.admitWithoutDisk(c, need, qos0)
	case m.unwritten() >= m.quota.Commit:
		return "", ErrBusy
	case need > 0 && m.fitsBesideDeadLetters(c.appends[0].from, need):
		return "", nil
	}
	if !qos0 {
		if err := m.admitSender(c.appends[0].from, need); err != nil {
			return "", err
		}
	}
	switch {
	case need == 0 || used+m.lanes.unwritten()+need <= max(room, m.catchUp.ceiling):
		return "", nil
	case need <= room && (used+need <= room || !m.exhausted || m.lanes.untrimmed()):
		// Compressing, thinning or trimming may yet make room.
		m.wanted = max(m.wanted, need)
		return "", ErrBusy
	}
	m.health.lastFull, m.health.unmet = time.Now(), need
	if m.quota.DiskIsShort() {
		m.wakeCommitter() // to look at the filesystem again
	}
	if qos0 {
		return drops.Full, nil
	}
	return "", ErrFull
}

// fitsBesideDeadLetters keeps traffic going on a filesystem that others have filled. Dead
// letters then take all the room, and no drain frees it. Those who hold them gain nothing.
func (m *memory) fitsBesideDeadLetters(sender Sender, need int64) bool {
	q, backlog := &m.quota, m.lanes.bytes()+m.lanes.unwritten()
	return q.DiskIsShort() && backlog+need <= quota.LeastRoom && m.aside.bytes < q.Log/10*9 &&
		m.aside.bytes > 0 && m.aside.bySender[sender] <= share.Quiet(q.Room)
}

// admitWithoutDisk takes what memory has room for. At QoS 1 and 2 it takes only
// what the upstream is likely to make safe.
func (m *memory) admitWithoutDisk(c *Change, need int64, qos0 bool) (dropCause string, err error) {
	fits := m.lanes.unwritten()+min(16*need, need+m.quota.Memory/2) <= m.quota.Memory // large messages leave room for small ones
	switch {
	case qos0 && !fits:
		return drops.DiskFailing, nil
	case qos0:
		return "", nil
	}
	op := &c.appends[0]
	addsDeadLetters := m.aside.bySender[op.from] > 0 && m.unwrittenAsideBytes() >= m.quota.Memory/2
	if !fits || addsDeadLetters || !m.upstreamKeepsUp(op.lane) {
		return "", m.failure
	}
	return "", nil
}

// StateRoom returns the bytes of keys and values that the tables may hold, in
// all. Their users keep within it.
func (s *Store) StateRoom() int64 {
	defer s.memory.lock().mu.Unlock()
	return s.memory.quota.State
}
