package habit

import (
	"cmp"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Kind says what the gateway saw during a long gap. Each kind is remembered
// apart, so that a slow restart does not delay the news of a power cut. The
// values are stored.
type Kind uint8

// The kinds of gap.
const (
	Pause    Kind = iota // no heartbeat came, and nothing else was amiss
	Blackout             // the host did not answer
	Absence              // the device had closed its connection
	kinds
)

const (
	// Two weeks take in what happens every weekend.
	remembered = 15 * day
	// A gap this short is taken for a habit at once. A longer one may have been
	// a real failure, which somebody mended.
	shortGap = 5 * time.Minute
	// A longer one is expected again at the same time on the next two days.
	expectedAgain  = 2*day + 2*time.Hour
	sameTimeWithin = 15 * time.Minute

	mostGaps = 10
)

// longGap is a gap that ended well.
type longGap struct {
	start  clock.Instant
	length seconds
	kind   Kind
	when   expectation
}

// expectation says when a gap may come again with no alarm. The values are stored.
type expectation uint8

const (
	notYet expectation = iota
	daily              // at its time of day
	anyTime
)

// Remember notes a gap that ended well, and that Add does not cover.
func (h *Habit) Remember(kind Kind, length time.Duration, start clock.Instant) {
	if length <= LongestGap {
		h.remember(kind, length, start, false)
	}
}

func (h *Habit) remember(kind Kind, length time.Duration, start clock.Instant, usual bool) {
	fresh := longGap{start: start, length: toSeconds(length), kind: kind, when: daily}
	var sameTime, otherTime bool
	for _, old := range h.gaps {
		if old.kind == kind && old.isFresh(start) && old.resembles(fresh) {
			sameTime, otherTime = sameTime || h.isDaily(old, start), otherTime || !h.isDaily(old, start)
		}
	}
	// Where heartbeats often get lost, gaps of every length turn up in time, so one shows no habit.
	byChance := kind == Pause && h.losses.often() && !h.Irregular()
	switch {
	case usual || !byChance && (length <= shortGap || otherTime):
		fresh.when = anyTime
	case byChance && !sameTime:
		fresh.when = notYet
	}
	// What the new gap covers can go: it will outlast them.
	h.gaps = slices.DeleteFunc(h.gaps, func(old longGap) bool {
		covered := fresh.when == anyTime && old.length <= fresh.length || old.when != anyTime && old.resembles(fresh) && h.isDaily(old, start)
		return !old.isFresh(start) || old.when == notYet && start.Sub(old.start) > expectedAgain || old.kind == kind && covered
	})
	if len(h.gaps) == mostGaps {
		h.dropOne()
	}
	h.gaps = append(h.gaps, fresh)
}

// dropOne makes room at the cost of the least expected, or else the shortest, gap of the commonest kind.
func (h *Habit) dropOne() {
	var counts [kinds]int
	for _, g := range h.gaps {
		counts[g.kind]++
	}
	least := slices.MinFunc(h.gaps, func(a, b longGap) int {
		return cmp.Or(cmp.Compare(counts[b.kind], counts[a.kind]), cmp.Compare(a.when, b.when), cmp.Compare(a.length, b.length))
	})
	i := slices.Index(h.gaps, least)
	h.gaps = slices.Delete(h.gaps, i, i+1)
}

func (g longGap) isFresh(now clock.Instant) bool { return now.Sub(g.start) < remembered }

func (g longGap) resembles(other longGap) bool {
	return max(g.length, other.length) <= 1.25*min(g.length, other.length)
}

// isDaily reports whether a gap that begins at start would be the daily return of g.
func (h *Habit) isDaily(g longGap, start clock.Instant) bool {
	since, within := start.Sub(g.start), sameTimeWithin+min(h.Period(), time.Hour)
	return since > day/2 && since < expectedAgain && (since+within)%day <= 2*within
}

// longest returns the longest remembered gap that one beginning at start may repeat.
func (h *Habit) longest(kind Kind, start clock.Instant) (length seconds) {
	for _, g := range h.gaps {
		if g.kind == kind && g.length > length && g.isFresh(start) && (g.when == anyTime || g.when == daily && h.isDaily(g, start)) {
			length = g.length
		}
	}
	return length
}

func (h *Habit) longestUsual() (length seconds) {
	for _, g := range h.gaps {
		if g.kind == Pause && g.when == anyTime {
			length = max(length, g.length)
		}
	}
	return length
}

// Allowance returns how long a gap of some kind that began at start may last,
// going by those that ended well. It is zero if there have been none.
func (h *Habit) Allowance(kind Kind, start clock.Instant) time.Duration {
	if kind == Absence {
		return toDuration(h.longest(kind, start) * 1.1) // its start is known exactly
	}
	return toDuration(h.stretch(h.longest(kind, start)))
}
