package buffer

import (
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/buffer/internal/drops"
	"github.com/pulsegate/pulsegate/buffer/internal/lane"
	"github.com/pulsegate/pulsegate/buffer/internal/quota"
	"github.com/pulsegate/pulsegate/buffer/internal/schedule"
	"github.com/pulsegate/pulsegate/buffer/internal/share"
	"github.com/pulsegate/pulsegate/buffer/internal/tables"
	"github.com/pulsegate/pulsegate/netwatch/clock"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// memory is what the next commit will write. Its parts share one lock, which
// makes a Change atomic. Its methods need that lock, and do no I/O.
type memory struct {
	clock                 *clock.Clock
	readOnly              bool
	wake, appended, acked chan struct{} // never closed

	mu       sync.Mutex
	lanes    lanes
	tables   tables.Pending
	aside    asideTotals
	drops    drops.Counter
	quota    quota.Quota
	limits   share.Limits
	catchUp  catchUp
	schedule schedule.Schedule
	health   health
	commits  commits
	upstream upstream
	promoted *promoted // nil if there are none
	timer    *time.Timer
	alarm    time.Time // when it fires

	generation      uint64 // rises when rows lose records
	wanted          int64  // room that a Change waits for
	prunedTo        int64  // the edits' size when they were last pruned
	exhausted       bool   // thinning can make no more room
	ledgerStale     bool   // commit even if no row changes
	failure         error  // why the last commit failed
	running, closed bool
	epoch           clock.Epoch // the present boot's, as stored
	announcements   []announcement
}

func (m *memory) lock() *memory {
	m.mu.Lock()
	return m
}

func (m *memory) locked(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}

func (m *memory) wakeCommitter() { wake.Signal(m.wake) }

// lanes are the log. Their methods are Lane's, for both together.
type lanes [laneCount]lane.Lane

func (ls *lanes) waiting() int64   { return ls[Priority].Waiting + ls[Normal].Waiting }
func (ls *lanes) bytes() int64     { return ls[Priority].Bytes + ls[Normal].Bytes }
func (ls *lanes) unwritten() int64 { return ls[Priority].Unwritten + ls[Normal].Unwritten }
func (ls *lanes) unsynced() int    { return ls[Priority].Unsynced() + ls[Normal].Unsynced() }
func (ls *lanes) untrimmed() bool  { return ls[Priority].Untrimmed() || ls[Normal].Untrimmed() }

func (m *memory) logBytes() int64            { return m.lanes.bytes() + m.aside.bytes }
func (m *memory) unwritten() int64           { return m.lanes.unwritten() + m.tables.Unwritten }
func (m *memory) unwrittenAsideBytes() int64 { return m.tables.UnwrittenIn[asideTable] }

// pressure reports whether so much waits that a commit should not. While the disk
// fails, records have a bound of their own, and edits are pruned after each attempt.
func (m *memory) pressure() bool {
	if m.failure != nil {
		return m.tables.Unwritten >= m.prunedTo+m.quota.Memory/2
	}
	return m.unwritten() >= min(m.quota.Memory/2, m.quota.Commit)
}

func (m *memory) writable() error {
	if m.closed || m.readOnly {
		return ErrUnavailable
	}
	return m.failure
}

// add appends a record under a new id, and returns that.
func (m *memory) add(to Lane, received clock.Stamp, body []byte) ID {
	l := &m.lanes[to]
	l.Add(l.Stream, l.Last+1, received, body)
	m.commits.open.upTo[to] = l.Last
	wake.Signal(m.appended)
	m.noteWrite(false)
	return ID{Stream: l.Stream, N: l.Last}
}

func (m *memory) edit(op tables.Op, table Table, key string, value []byte) {
	firstLazy := op == tables.PutLazy && m.tables.LazySince.IsZero()
	m.tables.Apply(op, tables.Key{Table: uint8(table), Name: key}, value)
	if op != tables.PutLazy {
		m.noteWrite(true)
	} else if firstLazy {
		m.reschedule()
	}
}

// noteWrite starts the group's deadlines. A write is required if the upstream cannot make it needless.
func (m *memory) noteWrite(required bool) {
	load := &m.commits.load
	m.commits.open.needsDisk = m.commits.open.needsDisk || required
	if required && load.Required.IsZero() {
		load.Required = time.Now()
	}
	if load.Opened.IsZero() {
		load.Opened = time.Now()
		m.reschedule()
	} else if m.pressure() {
		m.wakeCommitter()
	}
}

// nextCommit asks the policy.
func (m *memory) nextCommit(now time.Time) time.Time {
	load := m.commits.load
	load.Pressure, load.Lazy = m.pressure(), m.tables.LazySince
	for i := range m.lanes {
		if b := m.lanes[i].FirstUnsynced(); len(b.Data) > 0 {
			load.Oldest = schedule.Earlier(load.Oldest, now.Add(-m.clock.Age(b.FirstStamp()).Abs()))
		}
	}
	return m.schedule.Next(load, now)
}

// reschedule sets the timer, if the committer now has work before it fires.
func (m *memory) reschedule() {
	now := time.Now()
	due := schedule.Earlier(m.nextCommit(now), m.dropsDue())
	if schedule.Due(due, now) {
		m.wakeCommitter()
	} else if !due.IsZero() && (!m.alarm.After(now) || due.Before(m.alarm)) {
		m.alarm = due
		m.timer.Reset(due.Sub(now))
	}
}

// manyAcks is how many acknowledged records make a cleanup urgent.
const manyAcks = 1024

// planCleanup runs after the cursor or the rows of l have moved, and reports whether the plan changed.
func (m *memory) planCleanup(l *lane.Lane) bool {
	const muchSpace = 256 << 10
	return (l.Untrimmed() || l.UnsavedAcks() > 0) && m.schedule.Acked(time.Now(), l.Untrimmed(),
		l.UnsavedAcks() >= manyAcks || l.Waiting == 0 && l.Bytes >= muchSpace)
}

// dropsUnsaved is how long a count of drops waits for a commit to join.
const dropsUnsaved = time.Minute

// noteDropped counts d. If those messages were one device's, it is named.
func (m *memory) noteDropped(cause, device string, d disk.Drops) {
	if d.Count <= 0 {
		return
	}
	first := !m.drops.Unsaved || len(m.drops.Unreported) == 0
	m.drops.Add(cause, device, d)
	if first {
		m.schedule.SaveBy(time.Now().Add(dropsUnsaved))
		m.reschedule()
	}
}

func (m *memory) dropsDue() time.Time {
	if m.reportsFull() { // they gather until the upstream is back
		return time.Time{}
	}
	return m.drops.Due(m.lanes[Priority].Waiting == 0)
}
