package clock

import "time"

// SuspendMeter notices that the box has slept, by comparing the boot clock with
// Go's, which stops in a suspend. The zero value is ready for use.
type SuspendMeter struct {
	boot    Instant
	running time.Time
}

// Observe takes a reading of each clock, and returns how long the box has slept
// since the readings before.
func (m *SuspendMeter) Observe(boot Instant, running time.Time) time.Duration {
	last := *m
	*m = SuspendMeter{boot, running}
	if last.running.IsZero() {
		return 0
	}
	return boot.Sub(last.boot) - running.Sub(last.running)
}
