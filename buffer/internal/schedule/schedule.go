// Package schedule is the commit policy. It reads no clock and sets no timer.
// Throughout, a zero time is never.
package schedule

import "time"

const (
	// flushDelay is how long a write waits for others, or for the upstream to
	// make it needless. The rest of the promised two seconds is for the sync.
	flushDelay = 1600 * time.Millisecond

	// After a commit, the next may wait for the devices that it released: for a
	// quarter of its duration, within these bounds.
	minLinger, maxLinger = 2 * time.Millisecond, 10 * time.Millisecond

	// A lazy write joins a commit after lazyJoins, and makes one after lazyAlone.
	lazyJoins, lazyAlone = time.Minute, 5 * time.Minute

	// An unsaved cursor costs only duplicates after a crash, so on its own it is
	// saved seldom: sooner only if much depends on it.
	cleanupDelay, cleanupEvery, cleanupUrgent = 5 * time.Second, time.Minute, time.Second

	// A failing disk is tried again after a pause that doubles between these.
	minRetry, maxRetry = 250 * time.Millisecond, 4 * time.Second
)

// Load is what waits to be written.
type Load struct {
	Hurried  bool      // somebody waits for the commit
	Unacked  int       // messages that wait for their acknowledgement
	Pressure bool      // so much waits that devices will soon be held up
	Opened   time.Time // the first write since the last commit
	Required time.Time // the first of those that the upstream cannot make needless
	Oldest   time.Time // the first record that is neither on disk nor upstream
	Lazy     time.Time // the first lazy write
}

// Schedule is what the policy remembers. It is not safe for concurrent use.
type Schedule struct {
	AckDelay time.Duration
	// GroupTarget is the number of messages for which a hurried commit lingers.
	GroupTarget int

	began, cleaned time.Time // the last commit, and the last cleanup
	linger         time.Time
	cleanup        time.Time     // save the cursors, delete what is acknowledged, give space back
	retry          time.Time     // of a failed commit
	pause          time.Duration // before retry
}

// Next returns when the next commit is due.
func (s *Schedule) Next(load Load, now time.Time) time.Time {
	switch {
	case !s.retry.IsZero():
		return s.retry
	case load.Pressure:
		return now
	case load.Oldest.IsZero():
		load.Oldest = load.Opened // to finish the group, even with nothing to write
	}
	due := Earlier(after(Earlier(load.Oldest, load.Required), flushDelay), Earlier(s.cleanup, after(load.Lazy, lazyAlone)))
	if !load.Hurried {
		return due
	}
	hurried := s.began.Add(s.AckDelay)
	if load.Unacked < s.GroupTarget {
		hurried = Later(hurried, s.linger)
	}
	return Earlier(due, Later(hurried, now))
}

// Begin notes a commit's start, and says what it should do besides the writes that wait.
func (s *Schedule) Begin(now, lazySince time.Time, writes, everything bool) (lazy, cleanup bool) {
	s.began, cleanup = now, everything || Due(s.cleanup, now)
	if cleanup {
		s.cleanup, s.cleaned = time.Time{}, now
	}
	return everything || Due(after(lazySince, lazyAlone), now) || writes && Due(after(lazySince, lazyJoins), now), cleanup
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

// Acked plans the cleanup of acknowledged rows, and reports whether the plan changed.
func (s *Schedule) Acked(now time.Time, urgent bool) bool {
	before := s.cleanup
	if urgent {
		s.CleanBy(now.Add(cleanupUrgent))
	} else if before.IsZero() {
		s.CleanBy(Later(now.Add(cleanupDelay), s.cleaned.Add(cleanupEvery)))
	}
	return !s.cleanup.Equal(before)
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

// Later returns the greater of a and b.
func Later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func after(t time.Time, d time.Duration) time.Time {
	if t.IsZero() {
		return t
	}
	return t.Add(d)
}
