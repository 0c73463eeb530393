package writer

import (
	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/buffer/internal/quota"
	"github.com/pulsegate/pulsegate/buffer/internal/share"
)

// Who takes the room matters only when it runs short, so the rows are counted
// by sender only while the log is about half full or more. Then each row that
// is written or deleted is also read, and those from before are read once.

// census is the count of the rows by sender.
type census struct {
	share.Ledger
	upTo [disk.Lanes]uint64 // rows that end here or before are counted; disk.End once all are
}

// count starts, continues or ends the census.
func (w *Writer) count(j *Job) error {
	switch used := j.needed(); {
	case used < j.Quota.Room*2/5:
		w.census = nil
	case used > j.Quota.Room/2 && w.census == nil:
		w.census = &census{}
	}
	for i, read := disk.Lanes-1, 0; w.census != nil && i >= 0; {
		if int64(read) >= 2*j.Quota.Commit { // twice what a commit adds, so the count catches up with a flood
			j.Again = true
			break
		}
		row, records, ok, err := j.rows.Next(uint8(i), w.census.upTo[i], disk.End, 0)
		if err != nil {
			return err
		}
		if !ok {
			w.census.upTo[i], i = disk.End, i-1
			continue
		}
		w.census.upTo[i] = row.Last
		w.census.Charge(i, records, row.Cost())
		read += len(records.Data)
	}
	return nil
}

// uncount takes rows that end in (after, upTo] out of the census, until it has read enough. It returns how far it got.
func (w *Writer) uncount(j *Job, i int, after, upTo uint64, enough int) (uint64, error) {
	for read := 0; w.census != nil; {
		row, records, ok, err := j.rows.Next(uint8(i), after, min(upTo, w.census.upTo[i]), 0)
		if !ok {
			return upTo, err
		}
		w.census.Charge(i, records, -row.Cost())
		after, read = row.Last, read+len(records.Data)
		if read >= enough {
			return after, nil
		}
	}
	return upTo, nil
}

// Limits returns what the heavy senders may add, given the log's quota and size, and what they have set aside.
func (w *Writer) Limits(q quota.Quota, used int64, aside map[share.Sender]int64) share.Limits {
	if w.census == nil {
		return nil
	}
	return w.census.Limits(aside, q.Room, q.ThinTo()-used)
}
