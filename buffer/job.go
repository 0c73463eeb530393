package buffer

import (
	"math/rand/v2"
	"time"

	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/buffer/internal/drops"
	"github.com/pulsegate/pulsegate/buffer/internal/tables"
	"github.com/pulsegate/pulsegate/buffer/internal/writer"
)

// newJob begins a transaction that writes nothing new.
func (m *memory) newJob(saved disk.Ledger) *writer.Job {
	j := &writer.Job{Quota: m.quota, Ledger: saved, Aside: m.aside.bytes}
	j.Ledger.Commit, j.Ledger.Open = saved.Commit+1, !m.closed
	if m.running {
		j.Ledger.Running, j.Ledger.Seen = !m.closed, m.clock.Stamp()
	}
	j.Ledger.Dropped, j.Ledger.Thinned = m.drops.Total, m.drops.Unreported[drops.Full]
	for i := range m.lanes {
		j.Lanes[i], j.Ledger.Lanes[i] = m.lanes[i].Begin()
	}
	return j
}

// unwrittenAside returns the edits that any commit of the cursors must carry, for
// those may have passed records that were set aside.
func (m *memory) unwrittenAside() tables.Edits {
	edits := m.tables.Table(uint8(asideTable))
	if len(edits) > 0 {
		m.tables.MayBeWritten()
	}
	return edits
}

// saveDrops adds the unreported drops to the commit that is being made, so that a crash cannot hide them.
func (m *memory) saveDrops() {
	if m.drops.Unsaved {
		value := m.drops.Save()
		m.tables.Apply(tables.Edit{Deleted: value == nil}.Op(), tables.Key{Table: uint8(dropsTable)}, value)
	}
}

// takeWrites adds to j all that the database lacks, which ends the tail's lap.
func (m *memory) takeWrites(j *writer.Job, saved disk.Ledger, lazy, cleanup bool) {
	m.saveDrops()
	j.Ledger.Lap = newLap()
	_, j.Edits = m.tables.Take(lazy)
	j.Whole, j.Cleanup, j.Wanted = true, cleanup, m.wanted
	j.Force = m.ledgerStale || m.failure != nil || m.drops.Total != saved.Dropped
	m.wanted, m.ledgerStale = 0, false
	nearlyFull := j.Wanted > 0 || m.logBytes()+m.unwritten() > m.quota.ThinAbove()
	for i := range m.lanes {
		l, w := &m.lanes[i], &j.Lanes[i]
		j.Ledger.Lanes[i] = l.LaneTotals
		w.Trim = l.Untrimmed() && (cleanup || nearlyFull || l.Acked-w.Trimmed >= manyAcks)
		j.Force = j.Force || l.UnsavedAcks() > 0
		l.Take(w, j.Wanted > 0 || m.closed)
	}
}

// finishJob takes the outcome of j, and the ledger that the disk now has.
func (m *memory) finishJob(j *writer.Job, saved disk.Ledger, err error) {
	if j.Again {
		m.schedule.CleanBy(time.Now())
	}
	if err != nil {
		return
	}
	if j.Whole {
		m.tables.Written()
	}
	if j.CaughtUp && j.Quota.Size == m.quota.Size {
		m.catchUp = catchUp{}
	}
	dropped := disk.Drops{From: j.Dropped.From, To: j.Dropped.To}
	for i := range m.lanes {
		dropped.Count += m.lanes[i].Finish(j.Lanes[i], saved.Lanes[i])
		m.planCleanup(&m.lanes[i])
	}
	if j.Dropped.Count > 0 {
		m.generation, m.health.lastFull = m.generation+1, time.Now()
		m.noteThinned(dropped, j.DroppedOf)
	}
	if j.Written > 0 {
		m.noteCommit(j.Written)
	}
}

// noteThinned names the device that lost most, if one did.
func (m *memory) noteThinned(dropped disk.Drops, byDevice map[string]int64) {
	for device, count := range byDevice {
		if count > dropped.Count/2 && dropped.Count > 0 {
			part := disk.Drops{Count: min(count, dropped.Count), From: dropped.From, To: dropped.To}
			dropped.Count -= part.Count
			m.noteDropped(drops.Full, device, part)
			m.noteHeldBack(Sender{Device: device}, "its oldest QoS 0 messages are dropped")
			break
		}
	}
	m.noteDropped(drops.Full, "", dropped)
}

func (m *memory) noteCommit(written int64) {
	m.schedule.Wrote(time.Now())
	m.health.meters.committed(written, m.logBytes(), m.lanes[Normal].Waiting == 0)
}

// newLap is never zero, which means format 1.
func newLap() uint64 { return rand.Uint64() | 1 }
