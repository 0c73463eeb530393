package buffer

import "time"

// meters follow the commits. They need no timer.
type meters struct {
	commits, written int64
	wear             trend // of written
	growth           trend // of the log's size
}

func (m *meters) start(logBytes int64) {
	m.wear, m.growth = newTrend(day, m.written), newTrend(10*time.Minute, logBytes)
}

func (m *meters) note(written, logBytes int64, empty bool) {
	m.commits++
	m.written += written
	m.wear.note(m.written)
	if empty {
		m.growth = newTrend(m.growth.window, logBytes) // the next outage starts afresh
	} else {
		m.growth.note(logBytes)
	}
}

// trend gives the rate of change over the last one to two windows.
type trend struct {
	window     time.Duration
	old, young sample
}

type sample struct {
	at    time.Time
	value int64
}

func newTrend(window time.Duration, value int64) trend {
	now := sample{time.Now(), value}
	return trend{window: window, old: now, young: now}
}

func (t *trend) note(value int64) {
	if now := time.Now(); now.Sub(t.young.at) >= t.window {
		t.old, t.young = t.young, sample{now, value}
	}
}

// rate is per second. It spreads a change over no less than least.
func (t *trend) rate(value int64, least time.Duration) float64 {
	return float64(value-t.old.value) / max(least, time.Since(t.old.at)).Seconds()
}
