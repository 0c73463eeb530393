package buffer

import "time"

// meters follow the commits. They need no timer.
type meters struct {
	commits, written int64
	wearWrites       int64     // since wear began
	journaled        time.Time // when the filesystem's journal was last charged for
	wear             trend     // of written
	growth           trend     // of the log's size
}

// Any write changes a file's time, which ext4 commits to its journal within five
// seconds. That takes three blocks, and now and then the inodes' own and the lock's.
const journalEvery, journalBytes = 5 * time.Second, 14 << 10

func (m *meters) start(logBytes int64) {
	m.wear, m.growth = newTrend(time.Now().Add(startUp), day, m.written), newTrend(time.Now(), 10*time.Minute, logBytes)
}

func (m *meters) wrote(bytes int64) {
	m.sampleWear()
	m.written += bytes
	if time.Since(m.journaled) > journalEvery {
		m.written, m.journaled = m.written+journalBytes, time.Now()
	}
	if time.Now().Before(m.wear.began) {
		m.wear = newTrend(m.wear.began, day, m.written)
	} else {
		m.wearWrites++
	}
}

func (m *meters) committed(written, logBytes int64, empty bool) {
	m.commits++
	m.wrote(written)
	if empty {
		m.growth = newTrend(time.Now(), m.growth.window, logBytes) // the next outage starts afresh
	} else {
		m.growth.note(logBytes)
	}
}

// The estimate of wear leaves out start-up, when every device is stored, and rests on at least as long again.
const startUp = 15 * time.Second

// sampleWear widens the window as the process ages, so that its first changes soon drop out.
func (m *meters) sampleWear() {
	m.wear.window = min(day, max(startUp, time.Since(m.wear.began)/3))
	m.wear.note(m.written)
}

// bytesPerDay is zero until it means something: two writes in a few seconds would make hundreds of MB.
func (m *meters) bytesPerDay() int64 {
	const enoughWrites, enoughTime = 10, time.Hour
	if age := time.Since(m.wear.began); age < startUp || m.wearWrites < enoughWrites && age < enoughTime {
		return 0
	}
	m.sampleWear()
	return int64(m.wear.rate(m.written, startUp) * day.Seconds())
}

// trend gives the rate of change over the last one to two windows.
type trend struct {
	window     time.Duration
	began      time.Time
	old, young sample
}

type sample struct {
	at    time.Time
	value int64
}

func newTrend(began time.Time, window time.Duration, value int64) trend {
	return trend{window: window, began: began, old: sample{began, value}, young: sample{began, value}}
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
