package buffer

import (
	"time"

	"github.com/pulsegate/pulsegate/buffer/internal/disk"
)

// quota shares out the size limit. docs/buffer.md has the table.
type quota struct {
	size int64
	// allowed is what the filesystem lets the log take, if that is less than its share.
	allowed int64
}

func (q quota) walSize() int64     { return min(q.size/32, 1<<20) }
func (q quota) memory() int64      { return min(q.size/16, 4<<20) } // unwritten bytes, and so one transaction
func (q quota) ballast() int64     { return min(q.size/64, 256<<10) }
func (q quota) reports() int64     { return q.size / 32 }
func (q quota) retained() int64    { return q.size / 64 }
func (q quota) deadLetters() int64 { return q.size / 64 }
func (q quota) stateRoom() int64   { return q.size / 8 }
func (q quota) damaged() int64     { return q.size / 4 } // borrowed from the log, while that has it to spare

// boots is how many of the latest boots keep their dates, whatever refers to them.
func (q quota) boots() int { return int(min(q.size>>12, 4096)) }

// logShare is what is left for the backlog. A key costs its index and its gap
// in a page too, so the tables get more than they are told.
func (q quota) logShare() int64 {
	wal := q.walSize() + 2*q.memory()
	return q.size - wal - q.ballast() - q.reports() - q.retained() - (q.deadLetters()+q.stateRoom())*3/2
}

func (q quota) room() int64 {
	if q.allowed > 0 {
		return q.allowed
	}
	return q.logShare()
}

// Thinning starts before the log is full, so that devices need not wait for it.
func (q quota) thinAbove() int64 { return q.room() / 100 * 96 }
func (q quota) thinTo() int64    { return q.room() / 100 * 94 }

const (
	// leastRoom lets messages flow on a filesystem that others have filled past nine tenths.
	leastRoom    = 1 << 20
	measureEvery = time.Second
)

// logBytes is the cost of the log's rows. The caller holds mu.
func (s *Store) logBytes() int64 { return s.lanes[Priority].bytes + s.lanes[Normal].bytes }

// measure fits the quota to the filesystem. A filesystem that fills up stops
// the log from growing, and never makes it give up what it holds.
func (s *Store) measure() {
	s.measured = time.Now()
	if s.db != nil {
		if s.gone = s.db.Gone(); s.gone {
			s.Hurry()
		} else {
			_ = s.dir.Lock() // in case only that was deleted; tried again at the next look
		}
	}
	space, err := s.dir.Space()
	if err != nil {
		return
	}
	var unused int64
	if s.db != nil {
		_, unused, _ = s.db.Size() // a commit will meet the same error
	}
	s.mu.Lock()
	q, used := &s.quota, s.logBytes()
	allowed := max(leastRoom, used+unused+max(0, space.Available-space.Total/10-q.walSize()))
	if q.allowed = allowed; allowed >= q.logShare() {
		q.allowed = 0
	}
	s.inRAM = space.InRAM
	ballast := q.ballast()
	s.mu.Unlock()
	if s.db != nil && s.ballast != ballast && space.Available > ballast {
		s.dir.HoldBallast(ballast)
		s.ballast = ballast
	}
}

// limitDamaged keeps the damaged file within what the log does not need yet.
func (s *Store) limitDamaged() {
	s.mu.Lock()
	limit := max(0, min(s.quota.damaged(), s.quota.thinTo()-s.logBytes()-s.quota.memory()))
	s.mu.Unlock()
	if s.damagedBytes > limit {
		s.damagedBytes = s.dir.LimitDamaged(limit)
	}
}

// releaseUnused gives pages back to the filesystem once most of the log has
// gone. Sooner, it would have to move the pages that are still in use.
func (s *Store) releaseUnused(j *job) error {
	size, unused, err := s.db.Size()
	if err != nil {
		return err
	}
	const worthwhile = 64 * disk.PageSize
	used := j.ledger.Lanes[Priority].Bytes + j.ledger.Lanes[Normal].Bytes
	overQuota := size > j.quota.size-j.quota.walSize()-j.quota.memory()
	if unused < worthwhile || unused < 8*used && !overQuota {
		return nil
	}
	step := j.quota.memory()
	if unused < step+worthwhile {
		step, j.drained = unused, !j.again
	} else {
		j.again = true
	}
	return s.db.Release(step)
}
