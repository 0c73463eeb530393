package buffer

import (
	"errors"
	"math"

	"github.com/pulsegate/pulsegate/buffer/internal/batch"
	"github.com/pulsegate/pulsegate/buffer/internal/disk"
)

// Flush commits everything now, lazy writes too, and waits for the result. It
// does not need Run.
func (s *Store) Flush() error {
	if s.options.ReadOnly {
		return ErrUnavailable
	}
	s.writer.Lock()
	defer s.writer.Unlock()
	return s.commit(true)
}

// commit writes the present group. The caller holds writer.
func (s *Store) commit(everything bool) error {
	s.mu.Lock()
	group := s.takeGroup()
	s.mu.Unlock()
	err := s.writeAll(everything)
	if errors.Is(err, disk.ErrDamaged) && s.salvage(err) == nil {
		err = s.writeAll(everything)
	}
	if disk.IsFull(err) {
		s.makeRoom()
	}
	err = s.noteOutcome(err)
	s.expectCompany(group)
	group.finish(err)
	s.limitDamaged()
	return err
}

// writeAll writes all that waits in memory, which may be more than one group.
func (s *Store) writeAll(everything bool) error {
	if s.gone || everything || s.db == nil {
		if err := s.rescue(); err != nil {
			return err
		}
	}
	if err := s.connect(); err != nil {
		return err
	}
	s.mu.Lock()
	j := s.newJob()
	s.takeWrites(j, everything)
	s.mu.Unlock()
	err := s.write(j)
	s.settle(j, err)
	return err
}

// write runs j as one transaction, if it has anything to write.
func (s *Store) write(j *job) (err error) {
	if len(j.pieces)+len(j.edits) == 0 && !j.force && !j.tidy && j.wanted == 0 {
		return nil
	}
	if err := errors.Join(s.db.LimitWAL(j.quota.walSize()), s.db.Begin()); err != nil {
		s.db.Rollback()
		return err
	}
	if err := s.fill(j); err != nil || !j.force && !s.db.Changed() {
		s.db.Rollback()
		return err
	}
	if s.options.BeforeSync != nil {
		err = s.options.BeforeSync()
	}
	if err == nil {
		j.written, err = s.db.Commit(&j.ledger)
	}
	if err != nil {
		s.db.Rollback()
		return err
	}
	s.dir.NoteCommit(j.ledger.Commit)
	return nil
}

// fill frees pages before it takes any, so that the file need not grow.
func (s *Store) fill(j *job) error {
	for i := range j.lanes {
		if err := s.trim(j, Lane(i)); err != nil {
			return err
		}
	}
	for key, e := range j.edits {
		var err error
		if e.deleted {
			err = s.db.Delete(uint8(key.table), key.key)
		} else {
			err = s.db.Put(uint8(key.table), key.key, e.value)
		}
		if err != nil {
			return err
		}
	}
	for _, p := range j.pieces {
		codec := batch.Quick
		if p.sealed {
			codec = batch.Tight
			if _, err := s.remove(j, p.lane, p.replaces, p.end.before.Position, math.MaxInt64); err != nil {
				return err
			}
		}
		if err := s.insert(j, p.lane, p.batch, codec); err != nil {
			return err
		}
	}
	if err := s.thin(j); err != nil || !j.tidy {
		return err
	}
	return s.releaseUnused(j)
}

// trim deletes acknowledged rows: so many at a time that no commit takes long.
func (s *Store) trim(j *job, lane Lane) error {
	if !j.lanes[lane].trim {
		return nil
	}
	const enough = 4 << 20
	totals := &j.ledger.Lanes[lane]
	freed, err := s.remove(j, lane, 0, totals.Acked, enough)
	if freed >= enough {
		j.again = true
	} else {
		j.lanes[lane].trimmed = totals.Acked
	}
	return err
}

func (s *Store) remove(j *job, lane Lane, after, upTo uint64, enough int64) (int64, error) {
	freed, err := s.db.Remove(uint8(lane), after, upTo, enough)
	j.ledger.Lanes[lane].Bytes = max(0, j.ledger.Lanes[lane].Bytes-freed)
	return freed, err
}

func (s *Store) insert(j *job, lane Lane, b batch.Batch, codec batch.Codec) error {
	row := disk.Row{Lane: uint8(lane), First: b.Base.Position + 1}
	for e := range b.All {
		qos0, topic := peek(e.Body)
		if row.Last = e.Position; qos0 {
			row.QoS0++
		}
		if topic != nil {
			s.thinners[lane].learn(topic, e)
		}
	}
	j.thinned.hope = j.thinned.hope || row.QoS0 > 0
	row.Batch = b.Pack(s.scratch[:0], codec)
	if cap(row.Batch) <= 2*segmentSize {
		s.scratch = row.Batch
	}
	j.ledger.Lanes[lane].Bytes += row.Cost()
	return s.db.Insert(row)
}

// writeLedger commits nothing new: only the totals, and housekeeping if asked.
func (s *Store) writeLedger(tidy bool) error {
	s.mu.Lock()
	j := s.newJob()
	j.force, j.tidy = true, tidy
	for i := range j.lanes {
		j.lanes[i].trim = tidy
	}
	s.mu.Unlock()
	err := s.write(j)
	s.settle(j, err)
	return err
}
