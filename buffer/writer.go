package buffer

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/buffer/internal/batch"
	"github.com/pulsegate/pulsegate/buffer/internal/disk"
)

// job is one transaction: what memory held when it began, and what came of it.
type job struct {
	ledger disk.Ledger
	quota  quota
	pieces []piece
	edits  map[stateKey]edit
	lanes  [laneCount]laneJob
	wanted int64 // room that a Change waits for
	tidy   bool
	force  bool // write the ledger even if no row changes

	written int64 // bytes; zero if there was nothing to write
	again   bool  // housekeeping is left over
	drained bool  // the last unused pages went back to the filesystem
	thinned thinning
}

type laneJob struct {
	trim     bool
	trimmed  uint64
	thinUpTo uint64 // later records are in memory too
}

// piece is a part of a segment that becomes a row.
type piece struct {
	lane    Lane
	segment *segment
	batch   batch.Batch
	end     cursor
	sealed  bool
	// replaces is the position after which it takes the place of earlier rows, if it is sealed.
	replaces uint64
}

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
	err := s.connect()
	s.mu.Lock()
	group := s.takeGroup()
	j := s.newJob()
	s.takeWrites(j, everything)
	s.mu.Unlock()

	if err == nil {
		err = s.write(j)
	}
	s.settle(j, err)
	switch {
	case errors.Is(err, disk.ErrDamaged) && s.salvage(err) == nil && s.connect() == nil:
		s.mu.Lock()
		j = s.newJob()
		s.takeWrites(j, everything)
		s.mu.Unlock()
		err = s.write(j)
		s.settle(j, err)
	case disk.IsFull(err):
		s.makeRoom()
	}
	err = s.noteOutcome(err)
	s.expectCompany(group)
	group.finish(err)
	s.limitDamaged()
	return err
}

// newJob begins a job that writes nothing new. The caller holds mu.
func (s *Store) newJob() *job {
	j := &job{quota: s.quota, ledger: s.ledger}
	j.ledger.Commit++
	j.ledger.Open = !s.closed
	if s.running {
		j.ledger.Running, j.ledger.Seen = !s.closed, s.clock.Stamp()
	}
	j.ledger.Dropped, j.ledger.Thinned = s.drops.total, s.drops.unreported[causeFull]
	for i := range s.lanes {
		l := &s.lanes[i]
		j.ledger.Lanes[i] = disk.LaneTotals{Last: l.last, Acked: l.acked, Waiting: l.waitingOnDisk(), Bytes: l.bytes}
		j.lanes[i] = laneJob{trimmed: l.trimmed, thinUpTo: l.memoryStart()}
	}
	return j
}

// takeWrites adds to j all that waits in memory. The caller holds mu.
func (s *Store) takeWrites(j *job, everything bool) {
	now, plan := time.Now(), &s.schedule
	if age := now.Sub(s.edits.lazySince); everything || age >= lazyAlone || age >= lazyJoins && s.unwritten > 0 {
		s.growEdits(s.edits.promote())
	}
	j.edits, s.edits.pending = s.edits.pending, nil
	j.wanted, s.wanted = s.wanted, 0
	j.force = plan.ledgerStale || s.failure != nil
	if j.tidy = everything || !plan.tidy.IsZero() && !plan.tidy.After(now); j.tidy {
		plan.tidy, plan.tidied = time.Time{}, now
	}
	plan.ledgerStale, plan.commit, plan.committed = false, time.Time{}, now
	pressed := j.wanted > 0 || s.logBytes()+int64(s.unwritten) > s.quota.thinAbove()
	for i := range s.lanes {
		l := &s.lanes[i]
		j.ledger.Lanes[i].Waiting = l.waiting
		j.lanes[i].trim = l.untrimmed() && (j.tidy || pressed || l.acked-l.trimmed >= manyAcks)
		j.force = j.force || j.lanes[i].trim && l.saved < min(l.acked, l.stored)
		if g := l.open(); g != nil {
			size := len(g.whole.Data)
			if size-g.live.offset >= mergeSize || size-g.fresh.offset >= bulkSize || j.wanted > 0 || s.closed {
				l.seal()
			}
		}
		j.lanes[i].thinUpTo = l.last
		for _, g := range l.segments {
			p := piece{lane: Lane(i), segment: g, batch: g.from(g.live), end: g.tip(), sealed: g.sealed, replaces: g.whole.Base.Position}
			if !g.sealed {
				p.batch, j.lanes[i].thinUpTo = g.from(g.fresh), g.whole.Base.Position
			}
			if len(p.batch.Data) > 0 {
				j.pieces = append(j.pieces, p)
			}
		}
	}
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

// settle brings memory into line with what became of j.
func (s *Store) settle(j *job, err error) {
	s.mu.Lock()
	if err != nil {
		s.growEdits(-s.edits.restore(j.edits))
		s.undoThinning(j)
		if j.tidy {
			s.tidyBy(time.Now())
		}
		s.mu.Unlock()
		return
	}
	for key, e := range j.edits {
		s.growEdits(-e.weight(key))
	}
	for _, p := range j.pieces {
		l := &s.lanes[p.lane]
		s.unwritten -= p.segment.pass(p.end)
		l.stored = max(l.stored, p.end.before.Position)
		if p.sealed {
			l.segments = slices.DeleteFunc(l.segments, func(g *segment) bool { return g == p.segment })
		}
	}
	for i := range s.lanes {
		l := &s.lanes[i]
		l.bytes, l.trimmed = j.ledger.Lanes[i].Bytes, j.lanes[i].trimmed
		if j.written > 0 {
			l.saved = j.ledger.Lanes[i].Acked
		}
		s.planTidy(l)
	}
	s.settleThinning(j)
	if j.again {
		s.tidyBy(time.Now())
	}
	if j.written > 0 {
		s.ledger = j.ledger
		s.meters.note(j.written, s.logBytes(), s.lanes[Normal].waiting == 0)
	}
	s.mu.Unlock()

	if j.thinned.drops.Count > 0 {
		s.findOldest()
	}
	if j.drained && s.db.ShrinkWAL() == nil {
		_ = s.writeLedger(false) // the WAL merely stays large
	}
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

// makeRoom deletes what is acknowledged from a database whose disk is full.
func (s *Store) makeRoom() {
	s.mu.Lock()
	worthwhile := s.lanes[Priority].untrimmed() || s.lanes[Normal].untrimmed()
	s.mu.Unlock()
	s.damagedBytes = s.dir.LimitDamaged(0)
	if worthwhile || s.db == nil {
		s.dir.DropBallast()
		s.ballast = 0
	}
	if s.db == nil {
		return
	}
	if worthwhile {
		// Each step that works makes the next likelier to; the retry will tell.
		_ = s.db.Checkpoint()
		_ = s.writeLedger(true)
	}
	_ = s.db.Checkpoint()
}

// noteOutcome enters or leaves the failing state, and returns the group's error.
func (s *Store) noteOutcome(cause error) error {
	var failure error
	if cause != nil {
		failure = fmt.Errorf("%w: %w", ErrUnavailable, s.explain(cause))
	}
	s.mu.Lock()
	before, plan := s.failure, &s.schedule
	s.failure = failure
	if failure == nil {
		plan.pause = 0
	} else {
		plan.pause = min(max(firstRetry, 2*plan.pause), lastRetry)
		plan.retry = time.Now().Add(plan.pause)
		s.wakeBy(plan.retry)
	}
	s.mu.Unlock()
	if before == nil && failure != nil {
		s.log.Error("the buffer cannot write; QoS 1 and 2 are refused until it can", "dir", s.dir.Path, "error", failure)
	} else if before != nil && failure == nil {
		s.log.Info("the buffer can write again", "dir", s.dir.Path)
	}
	return failure
}
