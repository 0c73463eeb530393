package throttle

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// flood runs greedy users for ten seconds, each wake-up late by lag, and returns
// what each moved and the longest that any waited.
func flood(l *Line[int], start clock.Instant, users int, lag time.Duration) (moved []int, longest time.Duration) {
	now, last := start, slices.Repeat([]clock.Instant{start}, users)
	moved = make([]int, users)
	for who := l.waiting.Len(); who < users; who++ {
		l.Join(who)
	}
	for now.Sub(start) < 10*time.Second {
		l.Serve(now, func(who, allowance int) {
			l.Spend(allowance, now)
			moved[who] += allowance
			longest, last[who] = max(longest, now.Sub(last[who])), now
			l.Join(who)
		})
		next, _ := l.NextTurn(now)
		now = next.Add(lag)
	}
	return moved, longest
}

func TestRateHoldsAndIsShared(t *testing.T) {
	for _, rate := range []int64{100, 10_000, 100_000, 10_000_000} {
		for _, users := range []int{1, 7, 100} {
			for _, lag := range []time.Duration{0, 10 * time.Millisecond} {
				var l Line[int]
				l.SetRate(3*rate, 0)
				flood(&l, 0, users, lag)
				idled := clock.Instant(time.Hour)
				l.SetRate(rate, idled)
				moved, longest := flood(&l, idled, users, lag)
				total := 0
				for _, n := range moved {
					total += n
				}
				if off := math.Abs(float64(total)/float64(10*rate) - 1); off > 0.04 {
					t.Errorf("%d B/s, %d users, lag %v: moved %d bytes in 10 s", rate, users, lag, total)
				}
				if slices.Max(moved)-slices.Min(moved) > max(smallestTurn, total/users/100) {
					t.Errorf("%d B/s, %d users: from %d to %d bytes each", rate, users, slices.Min(moved), slices.Max(moved))
				}
				if pass := time.Duration(users*smallestTurn) * time.Second / time.Duration(rate); longest > pass+50*time.Millisecond {
					t.Errorf("%d B/s, %d users: one waited %v", rate, users, longest)
				}
			}
		}
	}
}

func TestNewcomerDoesNotJumpTheLine(t *testing.T) {
	var l Line[int]
	if l.Allowance(0) != math.MaxInt {
		t.Fatal("the zero Line has a limit")
	}
	l.SetRate(1000, 0)
	if l.Allowance(0) == 0 {
		t.Fatal("nothing is allowed at first")
	}
	l.Join(1)
	if l.Allowance(0) != 0 {
		t.Fatal("allowed while another waits")
	}
}
