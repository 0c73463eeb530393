package buffer

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"

	"github.com/pulsegate/pulsegate/buffer/internal/batch"
	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/buffer/internal/drops"
	"github.com/pulsegate/pulsegate/buffer/internal/tail"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Close writes what is left, notes a clean end, and unlocks the directory. Run
// must have returned.
func (s *Store) Close() error {
	m := s.memory.lock()
	if m.closed {
		m.mu.Unlock()
		return nil
	}
	m.storeEpoch()
	if !m.reportsFull() {
		m.reportDrops()
	}
	m.closed, m.ledgerStale = true, true
	m.mu.Unlock()
	s.announce()
	if s.options.ReadOnly {
		return s.committer.release()
	}
	err := s.Flush()
	if err != nil {
		err = fmt.Errorf("%w; QoS 0 messages and reports lost from memory: %d", err, s.committer.abandon())
	}
	return errors.Join(err, s.committer.release())
}

// abandon counts what a last commit that failed has left in memory, and returns
// that number. A full disk may still take the count. It takes mu itself.
func (c *committer) abandon() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	m := c.memory.lock()
	lost := m.dropUnsynced()
	m.saveDrops()
	j := m.newJob(c.ledger)
	j.Force, j.Edits = true, m.unwrittenAside()
	maps.Copy(j.Edits, m.tables.Table(uint8(dropsTable)))
	m.mu.Unlock()

	// The caller has the disk's error already, so these are dropped.
	if c.files.Tail != nil { // it needs no new room
		c.files.TailUsed = true
		_, err := c.files.Tail.Append(&tail.Entry{Ledger: j.Ledger, Edits: j.Edits}, nil)
		if err == nil {
			return lost
		}
	}
	if c.files.DB != nil {
		c.files.DropBallast()
		_ = c.write(j)
	}
	return lost
}

// dropUnsynced counts the records that only memory has, and that no publisher will send again.
func (m *memory) dropUnsynced() (count int64) {
	for i := range m.lanes {
		unsynced, _ := m.lanes[i].TakeUnsynced()
		for _, b := range unsynced {
			for e := range b.All {
				kind, device, _, rest := batch.Split(e.Body)
				qos0, _ := batch.Peek(e.Body)
				if event := droppedEvent(kind, rest); event != nil { // its count waits for another
					m.drops.Add(event.Cause, "", disk.Drops{Count: event.Count, From: event.From, To: event.To})
					m.drops.Total -= event.Count
				} else if qos0 || kind != batch.KindMessage {
					m.drops.Add(drops.DiskFailing, string(device), disk.OneDrop(b.Stamp(e)))
					count++
				}
			}
		}
	}
	return count
}

// droppedEvent returns nil if a body is anything else.
func droppedEvent(kind byte, fields []byte) *report.Event[clock.Stamp] {
	var r report.Report
	if kind != batch.KindReport || json.Unmarshal(fields, &r) != nil || r.Event == nil || r.Event.Type != report.Dropped {
		return nil
	}
	return r.Event
}
