package buffer

import (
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
	s.saveDrops()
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
	if j.tidy && s.ballast > j.quota.ballast() {
		s.measure()
	}
	// Only a checkpoint gives back what was released.
	if (j.drained || j.tidy && !j.again && s.db.FileSizes()+s.ballast > j.quota.size) && s.db.ShrinkWAL() == nil {
		_ = s.writeLedger(false) // the WAL merely stays large
	}
}
