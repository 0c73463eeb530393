package session

import (
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/edge/journal"
	"github.com/pulsegate/pulsegate/edge/shrink"
)

// orphans are the rows that the queues of ended sessions leave on disk. One queue may
// have 200,000, and all who publish would wait seconds for a commit that deleted them.
// So they go a few at a time. After a crash, Load finds the rest.
type orphans struct {
	rows  []queueRow
	point journal.SyncPoint // covers the last deletions, if more were left
}

// queueRow names a delivery's row, or with no session a message's.
type queueRow struct{ session, number uint64 }

func (r queueRow) key() string {
	if r.session == 0 {
		return messageRow(r.number)
	}
	return deliveryRow(r.session, r.number)
}

func (s *Session) deleteQueueRow(row queueRow) {
	if t := s.table; s.ended {
		t.orphans.rows = append(t.orphans.rows, row)
	} else {
		t.Journal.State.Delete(buffer.Queues, row.key())
	}
}

// Sweep deletes some orphaned rows, once the last are gone from the disk. It is for each round.
func (t *Table) Sweep() {
	o := &t.orphans
	if len(o.rows) > 0 && t.Journal.Synced(o.point) {
		t.deleteOrphans(max(journal.RowsPerCommit, len(o.rows)/128)) // many devices must not outpace it
		o.point = t.Journal.AwaitIf(len(o.rows) > 0)
	}
}

func (t *Table) deleteOrphans(most int) {
	o := &t.orphans
	left := max(len(o.rows)-most, 0)
	for _, row := range o.rows[left:] {
		t.Journal.State.Delete(buffer.Queues, row.key())
	}
	o.rows = shrink.Slice(o.rows[:left])
}
