// Package writer turns what memory holds into one transaction, which also
// deletes what is acknowledged and thins a full log.
package writer

import (
	"errors"
	"math"

	"github.com/pulsegate/pulsegate/buffer/internal/batch"
	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/buffer/internal/lane"
	"github.com/pulsegate/pulsegate/buffer/internal/quota"
	"github.com/pulsegate/pulsegate/buffer/internal/tables"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Job is one transaction: what memory held when it began, and what came of it.
type Job struct {
	Ledger  disk.Ledger
	Quota   quota.Quota
	Lanes   [disk.Lanes]lane.Write
	Edits   tables.Edits
	Aside   int64 // what dead letters take of the log's room
	Wanted  int64 // room that a Change waits for
	Whole   bool  // it has all that waits in memory
	Cleanup bool
	Force   bool // write the ledger even if no row changes

	Written   int64 // bytes; zero if there was nothing to write
	Again     bool  // cleanup is left over
	CaughtUp  bool  // no trimming, counting or thinning is
	Released  bool  // the last unused pages went back to the filesystem
	Dropped   disk.Drops
	DroppedOf map[string]int64 // by device

	db   *disk.DB
	rows disk.Scanner
}

func (j *Job) used() int64 { return j.Ledger.Lanes[0].Bytes + j.Ledger.Lanes[1].Bytes + j.Aside }

// needed is used, and the room that a Change waits for.
func (j *Job) needed() int64 { return j.used() + j.Wanted }

// Writer is for one goroutine at a time.
type Writer struct {
	Clock      *clock.Clock
	BeforeSync func() error
	Exhausted  bool // thinning has found nothing more that may go

	thinners [disk.Lanes]thinner
	census   *census // nil while there is much room
	scratch  []byte
}

// Write runs j, if it has anything to write.
func (w *Writer) Write(db *disk.DB, j *Job) error {
	if len(j.Lanes[0].Pieces)+len(j.Lanes[1].Pieces)+len(j.Edits) == 0 && !j.Force && !j.Cleanup && j.Wanted == 0 {
		return nil
	}
	j.db, j.rows = db, disk.Scanner{DB: db}
	if j.Cleanup {
		j.compact()
	}
	err := errors.Join(db.LimitWAL(j.Quota.WAL), db.Begin())
	if err == nil {
		err = w.fill(j)
	}
	changed := j.Force || db.Changed()
	if err == nil && changed && w.BeforeSync != nil {
		err = w.BeforeSync()
	}
	if err == nil && changed {
		j.Written, err = db.Commit(&j.Ledger)
	}
	if err != nil || !changed {
		db.Rollback()
	}
	if err != nil {
		w.Rescan()
	}
	return err
}

// fill frees pages before it takes any, so that the file need not grow.
func (w *Writer) fill(j *Job) error {
	for i := range j.Lanes {
		if err := w.trim(j, i); err != nil {
			return err
		}
	}
	if err := Apply(j.db, j.Edits); err != nil {
		return err
	}
	for i := range j.Lanes {
		for _, p := range j.Lanes[i].Pieces {
			if err := w.insert(j, i, p); err != nil {
				return err
			}
		}
	}
	if err := w.count(j); err != nil {
		return err
	}
	if err := w.thin(j); err != nil {
		return err
	}
	j.CaughtUp = !j.Again
	if !j.Cleanup || j.Again {
		return nil
	}
	return j.releaseUnused()
}

// bytesPerTrim bounds the rows that one commit deletes.
const bytesPerTrim = 2 << 20

// trim deletes acknowledged rows: so many at a time that no commit takes long.
func (w *Writer) trim(j *Job, i int) error {
	if !j.Lanes[i].Trim {
		return nil
	}
	acked, enough := j.Lanes[i].Trimmable, int64(bytesPerTrim)
	if w.census != nil {
		enough = math.MaxInt64 // uncount sets the bound
	}
	upTo, err := w.uncount(j, i, 0, acked, bytesPerTrim)
	if err != nil {
		return err
	}
	freed, err := j.remove(i, 0, upTo, enough)
	if freed >= enough || upTo < acked {
		j.Again = true
	} else {
		j.Lanes[i].Trimmed = acked
	}
	return err
}

func (j *Job) remove(i int, after, upTo uint64, enough int64) (int64, error) {
	freed, err := j.db.Remove(uint8(i), after, upTo, enough)
	j.Ledger.Lanes[i].Bytes = max(0, j.Ledger.Lanes[i].Bytes-freed)
	return freed, err
}

func (w *Writer) insert(j *Job, i int, p lane.Piece) error {
	codec := batch.Quick
	if p.Sealed {
		codec = batch.Tight
		_, err := w.uncount(j, i, p.Replaces, p.Last, math.MaxInt)
		if err == nil {
			_, err = j.remove(i, p.Replaces, p.Last, math.MaxInt64)
		}
		if err != nil || len(p.Data) == 0 {
			return err
		}
	}
	row := disk.Row{Lane: uint8(i), First: p.Base.Position + 1, Batch: p.Pack(w.scratch[:0], codec)}
	for e := range p.All {
		qos0, topic := batch.Peek(e.Body)
		row.Last = e.Position
		if qos0 {
			row.QoS0, w.Exhausted = row.QoS0+1, false
		}
		w.thinners[i].learn(topic, e)
	}
	if cap(row.Batch) <= 2*lane.SegmentSize {
		w.scratch = row.Batch
	}
	j.Ledger.Lanes[i].Bytes += row.Cost()
	if w.census != nil && row.Last <= w.census.upTo[i] {
		w.census.Charge(i, p.Batch, row.Cost())
	}
	return j.db.Insert(row)
}

// Apply makes edits in the open transaction.
func Apply(db *disk.DB, edits tables.Edits) error {
	for key, e := range edits {
		var err error
		if e.Deleted {
			err = db.Delete(key.Table, key.Name)
		} else {
			err = db.Put(key.Table, key.Name, e.Value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
