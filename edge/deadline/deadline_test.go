package deadline

import (
	"slices"
	"testing"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

func TestTimersFireInOrderOnceUnlessStopped(t *testing.T) {
	var s Schedule
	var fired []int
	timers := make([]Timer, 5)
	for i := range timers {
		timers[i].Fire = func() { fired = append(fired, i) }
		s.Set(&timers[i], clock.Instant(10*(5-i)))
	}
	s.Set(&timers[0], 1)
	s.Set(&timers[4], 99)
	s.Stop(&timers[2])
	s.Stop(&timers[2])
	s.FireDue(40)
	s.FireDue(40)
	if next, ok := s.Next(); !slices.Equal(fired, []int{0, 3, 1}) || !ok || next != 99 || timers[0].IsSet() {
		t.Fatalf("fired %v; next at %d, %v", fired, next, ok)
	}
}
