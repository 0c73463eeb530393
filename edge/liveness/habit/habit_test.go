package habit

import (
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const second = time.Second

// learner feeds a habit gaps, and counts those that would have been an alarm.
type learner struct {
	Habit
	now    clock.Instant
	lossy  bool
	alarms int
}

func (l *learner) add(times int, gap func() time.Duration) {
	for range times {
		g := gap()
		if l.Known() && g > l.Limit(l.now) {
			l.alarms++
		}
		l.Add(g, l.now, l.lossy)
		l.now = l.now.Add(g)
	}
}

func every(d time.Duration) func() time.Duration { return func() time.Duration { return d } }

func TestTwoGapsThatAgreeAreAPeriod(t *testing.T) {
	var l learner
	l.add(1, every(3*second))
	l.add(1, every(10*second))
	if l.Known() {
		t.Fatalf("a period of %v from two gaps that differ", l.Period())
	}
	l.add(1, every(10*second))
	if l.Period() != 10*second || l.Limit(l.now) != 15*second || l.Irregular() {
		t.Fatalf("the period is %v and the limit %v", l.Period(), l.Limit(l.now))
	}
}

func TestNewPeriodIsFollowed(t *testing.T) {
	for _, lossy := range []bool{false, true} {
		for _, period := range []time.Duration{20 * second, 2 * time.Minute, 17 * time.Minute} {
			l := learner{lossy: lossy}
			l.add(100, every(time.Minute))
			l.add(12, every(period))
			if l.Period() != period || l.alarms > 2 {
				t.Errorf("lossy %v: the period is %v after %d alarms, want %v", lossy, l.Period(), l.alarms, period)
			}
		}
	}
}

func TestFixedPeriodIsNeverUndercut(t *testing.T) {
	var l learner
	l.Fix(time.Minute)
	l.add(100, every(20*second))
	if l.Due() != time.Minute || l.Limit(l.now) < 90*second {
		t.Fatalf("it is due after %v, with a limit of %v", l.Due(), l.Limit(l.now))
	}
}

func TestLossesAreWaitedForAsTheyAreLikely(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for loss, periods := range map[float64]time.Duration{0: 1, 0.003: 2, 0.1: 5} {
		l := learner{lossy: true}
		l.add(3000, func() (gap time.Duration) {
			for gap = 10 * time.Minute; random.Float64() < loss; {
				gap += 10 * time.Minute
			}
			return gap
		})
		if got := l.Limit(l.now) / l.Period(); got > periods || got < periods-1 || l.alarms > 3 {
			t.Errorf("a loss of %v: a limit of %d periods and %d alarms", loss, got, l.alarms)
		}
	}
}

func TestLongGapIsExpectedAtItsTimeOfDayUntilItComesAtAnother(t *testing.T) {
	var h Habit
	at := func(d time.Duration) clock.Instant { return clock.Instant(d) }
	allows := func(kind Kind, start time.Duration) bool { return h.Allowance(kind, at(start)) > time.Hour }
	h.Remember(Blackout, time.Hour, 0)
	if !allows(Blackout, day+10*time.Minute) || allows(Blackout, day+time.Hour) || allows(Blackout, 3*day) || allows(Absence, day) {
		t.Fatalf("after one gap: %+v", h.gaps)
	}
	h.Remember(Blackout, time.Hour, at(7*day+5*time.Hour))
	if !allows(Blackout, 20*day) || allows(Blackout, 23*day) {
		t.Fatalf("after two: %+v", h.gaps)
	}
}

func TestStoredHabitIsTheSame(t *testing.T) {
	l := learner{lossy: true}
	l.add(50, every(time.Minute))
	l.add(1, every(3*time.Minute))
	for i := range 30 {
		l.Remember(Kind(i)%kinds, time.Duration(100-i)*second, l.now)
	}
	got, err := Decode(l.Append(nil, l.now), l.now)
	if err != nil || !reflect.DeepEqual(got, l.Habit) || len(got.gaps) != mostGaps {
		t.Fatalf("got %+v and %v, want %+v", got, err, l.Habit)
	}
}
