package bridge

import (
	"cmp"
	"time"

	"github.com/pulsegate/pulsegate/bridge/link"
)

const (
	// 40,000 messages a second at 200 ms. Each one in flight costs memory.
	maxInFlight = 8192
	// The first window is 4 s of a 64 kbit/s link.
	firstWindow, leastWindow, greatestWindow = 32 << 10, 4 << 10, 2 << 20
	// Until a link has shown that it is faster, it is taken for 32 kbit/s.
	slowestRate = 4000
	// After a refusal, the window grows by one publish a round trip for this long.
	cautionTime = 30 * time.Second
)

// flight is one publish that awaits its acknowledgement.
type flight struct {
	lane    *lane // nil for a status
	entry   uint64
	content int // of a batch, before compression
	size    int
	ahead   int // the bytes in flight once it was sent
	sent    time.Time
	role    role
	landed  bool
}

// linkMemory is what one connection's window tells the next.
type linkMemory struct {
	resumeWith  int // publishes in flight, after a close that they may have caused
	batches     batchLimit
	compression float64 // of the last batch
	overrated   bool    // the link has been slower than it seemed
}

// window decides how much may be in flight, and when silence means a dead link.
// It grows while round trips stay near their least and shrinks when they show a
// queue, so a long link is filled, and a verdict never waits long behind a backlog.
type window struct {
	limits Limits
	memory *linkMemory
	timing timing

	flights      numbered[flight]
	numbers      map[uint16]uint64 // by packet identifier
	count, bytes int
	maxBytes     int
	maxCount     float64
	cautious     time.Time // until then
	full         bool      // maxBytes has held something back
	nextSend     time.Time

	minRTT, smoothRTT time.Duration
	bytesPerSecond    float64   // the best seen
	advanced          time.Time // when the oldest flight last changed
}

func newWindow(limits Limits, memory *linkMemory, t timing) window {
	w := window{
		limits: limits, memory: memory, timing: t, numbers: map[uint16]uint64{},
		maxBytes: firstWindow, maxCount: float64(cmp.Or(memory.resumeWith, maxInFlight)), bytesPerSecond: slowestRate,
	}
	memory.resumeWith = 0
	return w
}

// hasRoom reports whether a publish from the buffer may go now.
func (w *window) hasRoom(now time.Time, a *alarm) bool {
	w.full = w.bytes >= w.maxBytes
	return !w.full && w.count < int(w.maxCount) && w.withinLimits(now, a)
}

// withinLimits reports whether the broker allows another publish now.
func (w *window) withinLimits(now time.Time, a *alarm) bool {
	return w.count < w.limits.InFlight && a.reached(now, w.nextSend)
}

func (w *window) launch(id uint16, f flight) {
	w.count, w.bytes = w.count+1, w.bytes+f.size
	f.ahead = w.bytes
	w.numbers[id] = w.flights.end()
	w.flights.push(f)

	if w.limits.Rate > 0 {
		// A late timer may be made up for by this much, and the pace allows for that.
		const slack = 10 * time.Millisecond
		seconds := 1 / w.limits.Rate
		if w.limits.bytesPerSecond > 0 {
			seconds = max(seconds, float64(f.size)/float64(w.limits.bytesPerSecond))
		}
		w.nextSend = later(w.nextSend, f.sent.Add(-slack)).Add(time.Duration(seconds * float64(time.Second+2*slack)))
	}
}

func (w *window) land(id uint16, now time.Time) (flight, bool) {
	number, ok := w.numbers[id]
	if !ok {
		return flight{}, false
	}
	delete(w.numbers, id)
	w.flights.at(number).landed = true
	f := *w.flights.at(number)
	w.count, w.bytes = w.count-1, w.bytes-f.size
	for w.flights.len() > 0 && w.flights.items()[0].landed {
		w.flights.pop()
		w.advanced = now
	}
	if f.size > leastWindow && now.Sub(f.sent) < w.timing.silence {
		w.memory.overrated = false
	}
	w.adapt(f, now)
	return f, true
}

func (w *window) adapt(f flight, now time.Time) {
	rtt := max(now.Sub(f.sent), time.Microsecond)
	if w.minRTT == 0 {
		w.minRTT, w.smoothRTT = rtt, rtt
	}
	w.minRTT, w.smoothRTT = min(w.minRTT, rtt), w.smoothRTT+(rtt-w.smoothRTT)/8
	w.bytesPerSecond = max(w.bytesPerSecond, float64(f.ahead)/rtt.Seconds())
	switch {
	case rtt > 2*w.minRTT+200*time.Millisecond:
		w.maxBytes = max(w.maxBytes-f.size/2, leastWindow)
	case w.full && rtt < w.minRTT*5/4+25*time.Millisecond:
		w.maxBytes = min(w.maxBytes+3*f.size, greatestWindow) // fourfold in a round trip
	case w.full && rtt < w.minRTT*3/2+50*time.Millisecond:
		w.maxBytes = min(w.maxBytes+f.size/2, greatestWindow)
	}
	if now.Before(w.cautious) {
		w.maxCount += 1 / w.maxCount
	} else {
		w.maxCount = min(w.maxCount+1, maxInFlight)
	}
}

// backDown follows a refusal that passed: the broker was asked for too much.
func (w *window) backDown(now time.Time) { w.maxCount, w.cautious = 1, now.Add(cautionTime) }

// patience is how long the broker may take to answer a publish of this size.
func (w *window) patience(size int) time.Duration {
	if w.minRTT == 0 {
		return w.timing.dial // nothing is known of the link yet
	}
	bytesPerSecond := w.bytesPerSecond
	if w.memory.overrated && size > leastWindow {
		bytesPerSecond = slowestRate / 4
	}
	return w.timing.silence + 4*w.smoothRTT + time.Duration(2*float64(size)/bytesPerSecond*float64(time.Second))
}

// timedOut gives a large publish far longer on the next connection. A link that
// lets a burst through and then throttles would otherwise never carry it.
func (w *window) timedOut() {
	w.memory.overrated = w.memory.overrated || w.count > 0 && w.flights.items()[0].size > leastWindow
}

// noteStall forgives the broker the time for which this process did not run.
func (w *window) noteStall(now, due time.Time) {
	if !due.IsZero() && now.Sub(due) > w.timing.silence/3 {
		w.advanced = now
	}
}

// checkSilence returns an error once the oldest flight is overdue.
func (w *window) checkSilence(now time.Time, l *link.Link, a *alarm) error {
	if w.count == 0 {
		l.SetPatience(3 * w.patience(0)) // a modem that sleeps is slow to wake
		return nil
	}
	oldest := &w.flights.items()[0]
	patience, since, heard := w.patience(oldest.size), later(oldest.sent, w.advanced), l.Heard()
	l.SetPatience(3 * patience)
	// It is not for want of a link if later publishes have been answered, or the ping sent with this one.
	ignored := w.flights.len() > w.count || oldest.role != routine && heard.After(oldest.sent)
	if !ignored && heard.Sub(since) < 20*patience {
		since = later(since, heard) // the answer may be behind a long command
	}
	switch {
	case !a.reached(now, since.Add(patience)):
		return nil
	case ignored:
		return errIgnored
	}
	return link.ErrSilent
}
