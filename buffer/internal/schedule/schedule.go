// Package schedule is the commit policy. It reads no clock and sets no timer.
// Throughout, a zero time is never.
package schedule

import (
	"time"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// flushDelay is how long a write waits for others, or for the upstream to
	// make it needless. The rest of the promised two seconds is for the sync.
	flushDelay = 1600 * time.Millisecond

	// MaxWait is the longest that an acknowledgement waits, its commit included.
	// Some embedded clients give up after a second, which includes the network.
	MaxWait = 850 * time.Millisecond
	// The budget is one commit in each MaxWait, and this many more after a quiet time.
	burst = 16

	// After a commit, the next may wait for the devices that it released: for a
	// quarter of its duration, within these bounds.
	minLinger, maxLinger = 2 * time.Millisecond, 10 * time.Millisecond

	// A lazy write joins a commit after lazyJoins, and makes one after lazyAlone.
	lazyJoins, lazyAlone = time.Minute, 5 * time.Minute

	// An unsaved cursor costs only duplicates after a crash, so on its own it is
	// saved seldom: sooner only if much depends on it.
	saveDelay, saveEvery, cleanupUrgent = 5 * time.Second, time.Minute, time.Second

	// A failing disk is tried again after a pause that doubles between these.
	minRetry, maxRetry = 250 * time.Millisecond, 4 * time.Second
)

// Load is what waits to be written.
type Load struct {
	Opened   time.Time // the first write since the last commit
	Required time.Time // the first of those that the upstream cannot make needless
	Oldest   time.Time // the first record that is neither on disk nor upstream
	Lazy     time.Time // the first lazy write
	Pressure bool      // so much waits that devices will soon be held up

	Awaited  time.Time // since when an acknowledgement has waited
	Budgeted bool      // one waits that the upstream is not about to release
	Hurried  bool      // one waits whose sender is held up meanwhile
	Unacked  int       // messages that wait for their acknowledgement
}

// Schedule is what the policy remembers. It is not safe for concurrent use.
type Schedule struct {
	AckDelay time.Duration
	// GroupTarget is the number of messages for which a hurried commit lingers.
	GroupTarget int

	began   time.Time     // the last commit
	slowest time.Duration // of the recent commits
	refill  time.Time     // when the budget will be whole again
	linger  time.Time
	save    time.Time     // the cursors
	saved   time.Time     // when they last were, on their own
	cleanup time.Time     // delete what is acknowledged, and give space back
	retry   time.Time     // of a failed commit
	pause   time.Duration // before retry
}

// Next returns when the next commit is due.
func (s *Schedule) Next(load Load, now time.Time) time.Time {
	switch {
	case load.Pressure:
		return now
	case !s.retry.IsZero():
		return s.retry
	case load.Oldest.IsZero():
		load.Oldest = load.Opened // to finish the group, even with nothing to write
	}
	unawaited := Earlier(after(Earlier(load.Oldest, load.Required), flushDelay), after(load.Lazy, lazyAlone))
	return Earlier(Earlier(unawaited, s.acknowledge(load, now)), Earlier(s.save, s.cleanup))
}

// acknowledge returns when the acknowledgements that wait need their commit.
func (s *Schedule) acknowledge(load Load, now time.Time) time.Time {
	if load.Awaited.IsZero() {
		return time.Time{}
	}
	due := load.Awaited.Add(MaxWait - s.slowest)
	if load.Budgeted {
		due = Earlier(due, clock.Later(now, s.refill.Add(-burst*MaxWait)))
	}
	if load.Hurried && load.Unacked < s.GroupTarget {
		due = Earlier(due, clock.Later(now, s.linger))
	} else if load.Hurried {
		due = now
	}
	return clock.Later(due, s.began.Add(s.AckDelay))
}

// Begin notes a commit's start, and says what it should do besides the writes that wait.
func (s *Schedule) Begin(now, lazySince time.Time, writes, everything bool) (lazy, cleanup bool) {
	s.began, cleanup = now, everything || Due(s.cleanup, now)
	if cleanup || Due(s.save, now) {
		s.saved = now
	}
	if cleanup {
		s.cleanup = time.Time{}
	}
	s.save = time.Time{}
	return everything || Due(after(lazySince, lazyAlone), now) || writes && Due(after(lazySince, lazyJoins), now), cleanup
}

// Wrote charges the commit that has begun to the budget. Those that could not
// wait for it leave no debt.
func (s *Schedule) Wrote(now time.Time) {
	s.refill = Earlier(clock.Later(s.refill, s.began).Add(MaxWait), s.began.Add((burst+1)*MaxWait))
	// The memory is long, for the slow commits are the few that fill the database.
	s.slowest = min(max(now.Sub(s.began), s.slowest-s.slowest/256), MaxWait*3/4)
}

// End notes a commit's end. Under load the senders of its messages and of those
// that came meanwhile send again at once, and a commit that starts without them
// splits the fleet into small groups that each pay for a sync. A lone device never waits.
func (s *Schedule) End(now time.Time, messages int, failed bool) {
	s.GroupTarget = messages * 7 / 8
	if s.GroupTarget < 2 {
		s.GroupTarget = 0
	}
	s.linger = now.Add(min(max(minLinger, now.Sub(s.began)/4), maxLinger))
	s.pause = min(max(minRetry, 2*s.pause), maxRetry)
	s.retry = now.Add(s.pause)
	if !failed {
		s.pause, s.retry = 0, time.Time{}
	}
}

// CleanBy asks for a cleanup no later than t.
func (s *Schedule) CleanBy(t time.Time) { s.cleanup = Earlier(s.cleanup, t) }

// SaveBy asks for some commit no later than t.
func (s *Schedule) SaveBy(t time.Time) { s.save = Earlier(s.save, t) }

// Acked plans for stored records that the upstream has taken, and reports
// whether the plan changed. rows says that the database holds some of them.
func (s *Schedule) Acked(now time.Time, rows, urgent bool) bool {
	plan := &s.save
	if rows {
		plan = &s.cleanup
	}
	before := *plan
	if urgent {
		*plan = Earlier(before, now.Add(cleanupUrgent))
	} else if before.IsZero() {
		*plan = clock.Later(now.Add(saveDelay), s.saved.Add(saveEvery))
	}
	return !plan.Equal(before)
}

// Due reports whether t has come.
func Due(t, now time.Time) bool { return !t.IsZero() && !t.After(now) }

// Earlier returns the one of a and b that comes first.
func Earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func after(t time.Time, d time.Duration) time.Time {
	if t.IsZero() {
		return t
	}
	return t.Add(d)
}
