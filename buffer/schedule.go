package buffer

import (
	"context"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/netwatch/wake"
)

const (
	// patience is how long a write waits for company, or for the upstream to
	// make it needless. The rest of the promised two seconds is for the sync.
	patience = 1600 * time.Millisecond

	// leastLinger is how long after a commit the next may wait for the devices
	// that it released. On a slow disk it is a quarter of a commit's time.
	leastLinger = 2 * time.Millisecond
	mostLinger  = 10 * time.Millisecond

	// A lazy write joins a commit after lazyJoins, and makes one after lazyAlone.
	lazyJoins = time.Minute
	lazyAlone = 5 * time.Minute

	// An unsaved cursor costs only duplicates after a crash, so on its own it is
	// saved seldom: sooner only if many records depend on it.
	tidyDelay  = 5 * time.Second
	tidyEvery  = time.Minute
	tidyUrgent = time.Second
	manyAcks   = 1024

	// A failing disk is tried again after a pause that doubles between these.
	firstRetry = 250 * time.Millisecond
	lastRetry  = 4 * time.Second
)

// schedule says when the writer has work. A zero time is never. Store.mu guards it.
type schedule struct {
	hurried     bool
	ledgerStale bool      // commit even if no row changes
	commit      time.Time // a Change waits that the upstream cannot make needless
	sweep       time.Time // look for records that have waited long enough
	tidy        time.Time // save the cursors, delete what is acknowledged, give space back
	retry       time.Time
	pause       time.Duration // before retry

	committed, tidied time.Time // when those last began

	// A hurried commit waits until linger for this many messages.
	company int
	linger  time.Time

	timer *time.Timer
	alarm time.Time // when it fires
}

func (s *Store) poke() { wake.Signal(s.wake) }

// wakeBy makes the writer look at its schedule by t. Like the rest of this
// file's helpers, it needs mu.
func (s *Store) wakeBy(t time.Time) {
	if !t.IsZero() && (s.schedule.alarm.IsZero() || t.Before(s.schedule.alarm)) {
		s.schedule.alarm = t
		s.schedule.timer.Reset(time.Until(t))
	}
}

func (s *Store) commitSoon() {
	if s.schedule.commit.IsZero() {
		s.schedule.commit = time.Now().Add(patience)
		s.wakeBy(s.schedule.commit)
	}
}

func (s *Store) sweepSoon() {
	s.schedule.sweep = time.Now().Add(patience)
	s.wakeBy(s.schedule.sweep)
}

func (s *Store) tidyBy(t time.Time) {
	if s.schedule.tidy.IsZero() || t.Before(s.schedule.tidy) {
		s.schedule.tidy = t
		s.wakeBy(t)
	}
}

// crowded reports whether so much waits that devices will soon be held up.
func (s *Store) crowded() bool {
	return s.failure == nil && int64(s.unwritten) >= s.quota.memory()/2
}

// untrimmed reports whether the disk may hold rows that are acknowledged.
func (l *lane) untrimmed() bool { return l.trimmed < min(l.acked, l.stored) }

// planTidy runs after the cursor or the rows of l have moved.
func (s *Store) planTidy(l *lane) {
	if !l.untrimmed() {
		return
	}
	const muchSpace = 256 << 10
	unsaved := int64(min(l.acked, l.stored) - l.saved)
	if unsaved >= manyAcks || l.waiting == 0 && l.bytes >= muchSpace {
		s.tidyBy(time.Now().Add(tidyUrgent))
	} else if s.schedule.tidy.IsZero() {
		s.tidyBy(later(time.Now().Add(tidyDelay), s.schedule.tidied.Add(tidyEvery)))
	}
}

// sweep reports whether a record has waited long enough, and else plans the next look.
func (s *Store) sweep(now time.Time) (due bool) {
	s.schedule.sweep = time.Time{}
	for i := range s.lanes {
		fresh, ok := s.lanes[i].firstFresh()
		if !ok {
			continue
		}
		e, _ := fresh.Next()
		age := s.clock.Age(stampOf(&fresh, e))
		if age < 0 || age >= patience {
			return true
		}
		s.schedule.sweep = sooner(s.schedule.sweep, now.Add(patience-age))
	}
	return s.schedule.sweep.IsZero() && s.group.joined // to finish it, with nothing to write
}

// due reports whether to commit now, and sets the timer for what is not due yet.
func (s *Store) due() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, plan := time.Now(), &s.schedule
	reached := func(t time.Time) bool {
		if !t.IsZero() && !t.After(now) {
			return true
		}
		s.wakeBy(t)
		return false
	}
	if !plan.alarm.After(now) {
		plan.alarm = time.Time{}
	}
	if reached(s.dropsDue()) {
		s.reportDrops()
	}
	if s.failure != nil {
		if plan.hurried {
			s.takeGroup().finish(s.failure)
		}
		return reached(plan.retry)
	}
	return plan.hurried && reached(plan.committed.Add(s.ackDelay)) && (s.group.owed >= plan.company || reached(plan.linger)) ||
		s.crowded() || reached(plan.commit) || reached(plan.tidy) ||
		len(s.edits.lazy) > 0 && reached(s.edits.lazySince.Add(lazyAlone)) ||
		reached(plan.sweep) && (s.sweep(now) || reached(plan.sweep))
}

// expectCompany runs before a group is released. Under load its devices will
// send again at once, and a commit that starts without them splits the fleet
// into small groups that each pay for a sync. A lone device never waits.
func (s *Store) expectCompany(released *Commit) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, plan := time.Now(), &s.schedule
	plan.company = (released.owed + s.group.owed) * 7 / 8
	plan.linger = now.Add(min(max(leastLinger, now.Sub(plan.committed)/4), mostLinger))
	if plan.company < 2 {
		plan.company = 0
	}
}

// takeGroup closes the present group to newcomers.
func (s *Store) takeGroup() *Commit {
	group := s.group
	s.group, s.schedule.hurried = newCommit(), false
	return group
}

// Run writes whatever falls due until ctx ends, and then all that is left. A
// failing disk does not end it.
func (s *Store) Run(ctx context.Context) error {
	s.mu.Lock()
	s.running, s.schedule.ledgerStale = true, true
	s.hurry()
	s.tidyBy(time.Now()) // max_size may have been lowered
	s.mu.Unlock()
	var pruner sync.WaitGroup
	defer pruner.Wait()
	pruner.Go(func() {
		if err := s.pruneEpochs(ctx); err != nil && ctx.Err() == nil {
			s.log.Warn("cannot forget old boots", "error", err)
		}
	})
	for {
		s.writer.Lock()
		if time.Since(s.measured) >= measureEvery {
			s.measure()
		}
		committed := s.due()
		if committed {
			_ = s.commit(false) // its group, the log and the warnings are told
		}
		s.writer.Unlock()
		s.announce()
		if committed {
			s.poke() // to set the timer
		}
		select {
		case <-s.wake:
		case <-s.ping:
		case <-s.clock.Changed():
			s.storeEpoch()
		case <-ctx.Done():
			_ = s.Flush() // Close tries again, and returns the error
			return nil
		}
	}
}

// Ping returns nil if Run is alive, even if the disk fails. It waits while the disk hangs.
func (s *Store) Ping(ctx context.Context) error {
	select {
	case s.ping <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// progress answers Ping in the middle of long work.
func (s *Store) progress() {
	select {
	case <-s.ping:
	default:
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// sooner takes the zero time for never.
func sooner(a, b time.Time) time.Time {
	if a.IsZero() || b.Before(a) {
		return b
	}
	return a
}
