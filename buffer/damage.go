package buffer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/buffer/internal/drops"
	"github.com/pulsegate/pulsegate/buffer/internal/lane"
	"github.com/pulsegate/pulsegate/buffer/internal/recovery"
	"github.com/pulsegate/pulsegate/buffer/internal/tables"
	"github.com/pulsegate/pulsegate/buffer/internal/writer"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// The causes in a buffer_damaged event.
const causeDamaged, causeDeleted = "damaged", "deleted"

// resume starts memory from what was found on disk.
func (c *committer) resume(found recovery.Found) error {
	m := c.memory
	c.ledger, m.health.previous = found.Ledger, PreviousRun{Clean: !found.Running, LastSeen: found.Seen}
	for i, totals := range found.Lanes {
		m.lanes[i] = lane.New(totals)
	}
	c.ledger.Lap = cmp.Or(c.ledger.Lap, newLap())
	lost := m.replay(found.Lap)
	m.locked(func() { m.noteDropped(drops.Full, "", found.Thinned) })
	m.drops.Total = found.Dropped
	if found.Damage == nil {
		return nil
	}
	return c.recount(c.files.Source(), found.Damage, lost, found.Uncounted)
}

// connect makes the database writable, if it is not.
func (c *committer) connect() error {
	if c.files.DB != nil {
		return nil
	}
	m := c.memory.lock()
	j, event, letters := m.newJob(c.ledger), m.health.damage, m.unwrittenAside()
	m.mu.Unlock()
	ledger, trimmed := j.Ledger, [laneCount]uint64{j.Lanes[Priority].Trimmable, j.Lanes[Normal].Trimmable}
	ledger.Open = false
	// The event waits in a table until a commit puts it in the log. Otherwise a
	// crash between the two would hide the loss.
	rebuilt, err := c.files.Rebuild(&ledger, trimmed, func(db *disk.DB) error {
		if err := writer.Apply(db, letters); err != nil || event == nil {
			return err
		}
		fields, _ := json.Marshal(event) // cannot fail on this type
		return db.Put(uint8(damageTable), "", fields)
	})
	if rebuilt {
		aside := c.files.Aside()
		m.lock()
		c.ledger, m.epoch.Boot, m.drops.Unsaved, m.health.aside = ledger, 0, true, aside
		for i, totals := range ledger.Lanes {
			m.lanes[i].Finish(lane.Write{Trimmed: trimmed[i]}, totals)
		}
		m.storeEpoch()
		m.edit(tables.Delete, damageTable, "", nil)
		m.mu.Unlock()
	}
	if err == nil {
		err = c.files.Connect()
	}
	if err == nil {
		err = c.writeLedger(false)
	}
	if err == nil {
		// A sync that failed before may have left pages in the kernel's cache that
		// never reached the disk. The checkpoint writes them again.
		err = c.files.DB.Checkpoint()
	}
	if err != nil {
		c.files.DB = nil
	}
	return err
}

func (m *memory) loadDamage(_ string, fields []byte) error {
	var event report.Event[clock.Stamp]
	if err := json.Unmarshal(fields, &event); err != nil {
		return fmt.Errorf("read the unreported damage: %w", err)
	}
	if m.health.damage == nil {
		m.health.damage, m.health.damaged = &event, time.Now()
	}
	m.addEvent(&event)
	m.edit(tables.Delete, damageTable, "", nil)
	return nil
}

// read runs f on the database, and again on what was salvaged if it meets damage. It needs no lock.
func (c *committer) read(f func(disk.Source) error) error {
	for {
		source, err := c.files.Read(f)
		if !errors.Is(err, disk.ErrDamaged) {
			return err
		}
		c.mu.Lock()
		if c.files.Source() != source { // another reader was first
			err = nil
		} else {
			err = c.recover(err)
		}
		c.mu.Unlock()
		if err != nil {
			return err
		}
	}
}

func (c *committer) recover(cause error) error {
	c.files.BallastBytes = 0 // it may be gone too
	return c.files.Recover(func(salvaged disk.Source) error { return c.recount(salvaged, cause, 0, false) })
}

// checkCount runs when a reader is at a lane's end and should have found more.
// It salvages only if SQLite agrees that the file is damaged. It takes mu itself.
func (c *committer) checkCount(miscounted func() bool) {
	c.mu.Lock() // thinning may have been halfway
	defer c.mu.Unlock()
	var missing bool
	c.memory.locked(func() { missing = miscounted() })
	if !missing || c.files.DB == nil {
		return
	}
	err := c.files.DB.Check()
	if errors.Is(err, disk.ErrDamaged) {
		_ = c.recover(err) // the next read tries again
	} else if err == nil {
		_ = c.recount(c.files.DB, errors.New("the totals do not match the log"), 0, false)
	}
}

// recount corrects the totals to what source holds, and reports the difference
// together with what is already known to be lost.
func (c *committer) recount(source disk.Source, cause error, lost int64, uncounted bool) (err error) {
	var missing [laneCount]disk.Drops
	m := c.memory
	for i := range missing {
		m.lock().generation++
		after, upTo, expected := m.lanes[i].OnDiskAlone()
		m.mu.Unlock()
		missing[i], err = recovery.Missing(source, uint8(i), after, upTo, expected, c.answerPing)
		if err != nil {
			return err
		}
	}
	c.writer.Rescan()
	defer m.lock().mu.Unlock()
	event := &report.Event[clock.Stamp]{Type: report.BufferDamaged, Time: m.clock.Stamp(), Cause: causeDamaged, Count: lost}
	if errors.Is(cause, disk.ErrDeleted) {
		event.Cause = causeDeleted
	}
	for i, gap := range missing {
		m.lanes[i].Lose(gap.Count)
		if gap.Count > 0 {
			event.Count, event.From, event.To = event.Count+gap.Count, gap.From, gap.To
		}
	}
	kept := m.lanes.waiting()
	event.Message = fmt.Sprintf("the buffer was %s; messages saved: %d; known to be lost: %d", event.Cause, kept, event.Count)
	if uncounted {
		event.Message += "; the totals were " + event.Cause + " too, so there may be more"
	}
	m.tables.MayBeWritten()
	m.drops.Total += event.Count
	m.health.damage, m.health.damaged, m.exhausted = event, time.Now(), false
	m.addEvent(event)
	m.hurry()
	c.files.Log.Error("the buffer was "+event.Cause+"; keeping what can be read", "dir", c.files.Path, "saved", kept, "lost", event.Count, "error", cause)
	return nil
}
