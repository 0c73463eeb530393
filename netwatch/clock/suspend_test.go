package clock

import (
	"testing"
	"time"
)

func TestSuspendIsTheTimeThatOnlyTheBootClockCounted(t *testing.T) {
	var meter SuspendMeter
	start := time.Now()
	for _, step := range []struct{ boot, running, want time.Duration }{
		{time.Hour, 0, 0},
		{time.Hour + time.Minute, time.Minute, 0},
		{2 * time.Hour, 2 * time.Minute, 58 * time.Minute},
		{2*time.Hour + time.Second, 2*time.Minute + time.Second, 0},
	} {
		if got := meter.Observe(Instant(step.boot), start.Add(step.running)); got != step.want {
			t.Errorf("%+v: got %v", step, got)
		}
	}
}
