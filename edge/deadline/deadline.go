// Package deadline keeps many timers on the boot clock for one goroutine.
package deadline

import (
	"container/heap"
	"time"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Timer is one deadline. It must not be copied while it is set.
type Timer struct {
	Fire func()

	at    clock.Instant
	place int // in the heap, from 1; 0 when not set
}

// IsSet reports whether t is yet to fire.
func (t *Timer) IsSet() bool { return t.place != 0 }

// Slow timers fire together, so that a large idle fleet wakes the loop seldom.
const grain = clock.Instant(100 * time.Millisecond)

const batch = 256

// Schedule holds the timers that are set, and its goroutine's view of the time.
type Schedule struct {
	Clock  *clock.Clock
	Now    clock.Instant // its owner reads the clock once a round
	timers timerHeap
}

// Stamp returns Now in the form that is stored.
func (s *Schedule) Stamp() clock.Stamp { return s.Clock.StampAt(s.Now) }

// Age is Clock.Age, without reading the clock again where it can.
func (s *Schedule) Age(stamp clock.Stamp) time.Duration {
	if stamp.Boot == s.Clock.Boot() {
		return s.Now.Sub(stamp.At)
	}
	return s.Clock.Age(stamp)
}

// Tick returns the first tick of the slow timers that is more than d away.
func (s *Schedule) Tick(d time.Duration) clock.Instant { return (s.Now.Add(d)/grain + 1) * grain }

// After sets t for Tick(d).
func (s *Schedule) After(t *Timer, d time.Duration) { s.Set(t, s.Tick(d)) }

// Ensure is After, unless t is set already.
func (s *Schedule) Ensure(t *Timer, d time.Duration) {
	if !t.IsSet() {
		s.After(t, d)
	}
}

// Set makes t fire at the given time, instead of any other.
func (s *Schedule) Set(t *Timer, at clock.Instant) {
	t.at = at
	if t.IsSet() {
		heap.Fix(&s.timers, t.place-1)
	} else {
		heap.Push(&s.timers, t)
	}
}

// Stop keeps t from firing.
func (s *Schedule) Stop(t *Timer) {
	if t.IsSet() {
		heap.Remove(&s.timers, t.place-1)
	}
}

// Next returns the earliest deadline, if there is one.
func (s *Schedule) Next() (clock.Instant, bool) {
	if len(s.timers) == 0 {
		return 0, false
	}
	return s.timers[0].at, true
}

// FireDue fires the timers that are due, earliest first. After a batch it returns,
// so that its caller can do other work.
func (s *Schedule) FireDue(now clock.Instant) {
	for fired := 0; fired < batch && len(s.timers) > 0 && s.timers[0].at <= now; fired++ {
		t := s.timers[0]
		s.Stop(t)
		t.Fire()
	}
}

type timerHeap []*Timer

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return h[i].at < h[j].at }

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].place, h[j].place = i+1, j+1
}

func (h *timerHeap) Push(item any) {
	t := item.(*Timer)
	*h = append(*h, t)
	t.place = len(*h)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h, t.place = nil, (*h)[:last], 0
	return t
}
