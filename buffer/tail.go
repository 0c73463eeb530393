package buffer

import (
	"bytes"
	"errors"
	"time"

	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/buffer/internal/lane"
	"github.com/pulsegate/pulsegate/buffer/internal/tables"
	"github.com/pulsegate/pulsegate/buffer/internal/tail"
)

// needsDatabase reports whether the next commit has work that the tail cannot do.
func (m *memory) needsDatabase() bool {
	const bulk = tail.MaxEntry / 2
	mustThin := m.wanted > 0 || !m.exhausted && m.logBytes() > m.quota.ThinAbove()
	return m.failure != nil || mustThin || m.pressure() || m.lanes.unsynced() > bulk
}

// appendToTail commits what is new to the tail, and reports whether that is
// done. If not, the database must take it, and its outcome is the one that counts.
func (c *committer) appendToTail(lazy bool) bool {
	m := c.memory.lock()
	if c.files.Tail == nil || m.needsDatabase() {
		m.mu.Unlock()
		return false
	}
	m.saveDrops()
	entry := tail.Entry{Ledger: m.newJob(c.ledger).Ledger}
	entry.Edits, _ = m.tables.Take(lazy)
	needed := m.ledgerStale || m.drops.Total != c.ledger.Dropped
	var ends [laneCount][]lane.Place
	for i := range m.lanes {
		entry.Records[i], ends[i] = m.lanes[i].TakeUnsynced()
		needed = needed || len(ends[i]) > 0 || m.lanes[i].UnsavedAcks() > 0
	}
	m.ledgerStale = false
	m.mu.Unlock()
	if !needed && c.alreadyStored(entry.Edits) {
		return true
	}

	c.files.TailUsed = true
	written, err := c.files.Tail.Append(&entry, c.writer.BeforeSync)
	if err != nil && !errors.Is(err, tail.ErrFull) || c.files.Tail.Deleted() {
		c.files.CloseTail()
		return false
	}
	if err != nil || c.files.DB.Deleted() {
		return false
	}
	c.ledger = entry.Ledger
	c.files.NoteCommit(c.ledger.Commit)
	defer m.lock().mu.Unlock()
	for i := range m.lanes {
		m.lanes[i].Synced(ends[i], c.ledger.Lanes[i].Acked)
		m.planCleanup(&m.lanes[i])
	}
	if c.files.Tail.NearlyFull() { // the slow commit comes now, when no acknowledgement has waited long
		m.schedule.CleanBy(time.Now())
	}
	m.noteCommit(written)
	return true
}

// alreadyStored reports whether a few edits change nothing, as when a device resumes its session.
func (c *committer) alreadyStored(edits tables.Edits) bool {
	const few = 8
	for key, e := range edits {
		if e.Replaces || len(edits) > few {
			return false
		}
		value, stored, err := disk.Get(c.files.DB, key.Table, key.Name)
		if err != nil || stored == e.Deleted || stored && !bytes.Equal(value, e.Value) {
			return false
		}
	}
	return true
}

// replay takes back what the tail held, and returns how many of its records are missing.
func (m *memory) replay(lap tail.Lap) (missing int64) {
	for i := range m.lanes {
		l := &m.lanes[i]
		position := l.Last
		for _, entry := range lap {
			for _, b := range entry.Records[i] {
				for e := range b.After(position).All {
					missing, position = missing+int64(e.Position-position-1), e.Position
					l.Add(b.Stream, e.N, b.Stamp(e), e.Body)
				}
			}
		}
		_, ends := l.TakeUnsynced()
		l.Synced(ends, l.Acked)
	}
	for _, entry := range lap {
		for key, e := range entry.Edits {
			m.tables.Apply(e.Op(), key, e.Value)
		}
	}
	return missing
}
