// Package window decides how much may be in flight, and when silence means a
// dead link. It does no I/O: time is an argument.
package window

import (
	"cmp"
	"time"

	"github.com/pulsegate/pulsegate/bridge/cloud"
	"github.com/pulsegate/pulsegate/buffer/fifo"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// MaxCount is 40,000 messages a second at 200 ms. Each one in flight costs memory.
	MaxCount = 8192
	// FirstBytes is 4 s of a 64 kbit/s link.
	FirstBytes                = 32 << 10
	leastBytes, greatestBytes = 4 << 10, 2 << 20
	// Until a link has shown that it is faster, it is taken for 32 kbit/s.
	slowestRate = 4000
	// After a refusal, the window grows by one publish a round trip for this long.
	cautionTime = 30 * time.Second
)

// Options are the broker's limits, and the bounds of a wait for its answer.
type Options struct {
	cloud.Limits
	FirstTimeout time.Duration // while nothing is known of the link
	LeastTimeout time.Duration
}

// Memory is what one connection's window tells the next.
type Memory struct {
	resumeWith int // publishes in flight, after a close that they may have caused
	timeouts   int // of large publishes, since one was last answered in the usual time
}

// ForgetTimeouts follows an outage, which explains them.
func (m *Memory) ForgetTimeouts() { m.timeouts = 0 }

// Publish awaits its acknowledgement.
type Publish[T any] struct {
	Of       T
	Size     int
	Sent     time.Time
	Answered bool
	ahead    int // the bytes in flight once it was sent
}

// Window grows while round trips stay near their least and shrinks when they show
// a queue, so a long link is filled, and a verdict never waits long behind a backlog.
// Its exported fields are for reading.
type Window[T any] struct {
	Count             int
	MaxBytes          int
	NextSend          time.Time // by the broker's rate limit
	MinRTT, SmoothRTT time.Duration

	options        Options
	memory         *Memory
	pacer          cloud.Pacer
	sent           fifo.Numbered[Publish[T]]
	numbers        map[uint16]uint64 // by packet identifier
	bytes          int
	maxCount       float64
	cautious       time.Time // until then
	full           bool      // the last publish reached MaxBytes
	bytesPerSecond float64   // the best seen
	advanced       time.Time // when the oldest publish last changed
}

// New returns the window of a new connection.
func New[T any](o Options, memory *Memory) *Window[T] {
	w := &Window[T]{
		options: o, pacer: cloud.Pacer{Limits: o.Limits}, memory: memory, numbers: map[uint16]uint64{},
		MaxBytes: FirstBytes, maxCount: float64(cmp.Or(memory.resumeWith, MaxCount)), bytesPerSecond: slowestRate,
	}
	memory.resumeWith = 0
	return w
}

// Sent returns the publishes from the oldest that has no answer.
func (w *Window[T]) Sent() []Publish[T] { return w.sent.Items() }

// HasRoom reports whether a publish from the buffer may go now.
func (w *Window[T]) HasRoom(now time.Time) bool {
	return w.bytes < w.MaxBytes && w.Count < int(w.maxCount) && w.WithinLimits(now)
}

// WithinLimits reports whether the broker allows another publish now.
func (w *Window[T]) WithinLimits(now time.Time) bool {
	return w.Count < w.options.InFlight && !now.Before(w.NextSend) && w.Fits(0)
}

// Fits reports whether the broker allows so many more bytes in flight. One publish always fits.
func (w *Window[T]) Fits(size int) bool {
	return w.options.InFlightBytes == 0 || w.Count == 0 || w.bytes+size <= w.options.InFlightBytes
}

// Add notes a publish that was sent now.
func (w *Window[T]) Add(id uint16, of T, size int, now time.Time) {
	w.Count, w.bytes = w.Count+1, w.bytes+size
	w.full = w.bytes >= w.MaxBytes
	w.numbers[id] = w.sent.End()
	w.sent.Push(Publish[T]{Of: of, Size: size, Sent: now, ahead: w.bytes})
	w.pacer.Sent(size, now)
	w.NextSend = w.pacer.Next()
}

// Remove takes out the publish that was answered now, if it is in flight.
func (w *Window[T]) Remove(id uint16, now time.Time) (Publish[T], bool) {
	number, ok := w.numbers[id]
	if !ok {
		return Publish[T]{}, false
	}
	delete(w.numbers, id)
	w.sent.At(number).Answered = true
	p := *w.sent.At(number)
	w.Count, w.bytes = w.Count-1, w.bytes-p.Size
	for w.sent.Len() > 0 && w.sent.Front().Answered {
		w.sent.Pop()
		w.advanced = now
	}
	if p.Size > leastBytes && now.Sub(p.Sent) < w.timeoutAt(p.Size, w.bytesPerSecond) {
		w.memory.ForgetTimeouts()
	}
	w.adapt(p, now)
	return p, true
}

func (w *Window[T]) adapt(p Publish[T], now time.Time) {
	rtt := max(now.Sub(p.Sent), time.Microsecond)
	if w.MinRTT == 0 {
		w.MinRTT, w.SmoothRTT = rtt, rtt
	}
	w.MinRTT, w.SmoothRTT = min(w.MinRTT, rtt), w.SmoothRTT+(rtt-w.SmoothRTT)/8
	w.bytesPerSecond = max(w.bytesPerSecond, float64(p.ahead)/rtt.Seconds())
	switch {
	case rtt > 2*w.MinRTT+200*time.Millisecond:
		w.MaxBytes = max(w.MaxBytes-p.Size/2, leastBytes)
	case w.full && rtt < w.MinRTT*5/4+25*time.Millisecond:
		w.MaxBytes = min(w.MaxBytes+3*p.Size, greatestBytes) // fourfold in a round trip
	case w.full && rtt < w.MinRTT*3/2+50*time.Millisecond:
		w.MaxBytes = min(w.MaxBytes+p.Size/2, greatestBytes)
	}
	if now.Before(w.cautious) {
		w.maxCount += 1 / w.maxCount
	} else {
		w.maxCount = min(w.maxCount+1, MaxCount)
	}
}

// BackDown follows a refusal that passed: the broker was asked for too much.
func (w *Window[T]) BackDown(now time.Time) { w.maxCount, w.cautious = 1, now.Add(cautionTime) }

// Closed starts the next window smaller, since this one may be why the broker closed.
func (w *Window[T]) Closed() { w.memory.resumeWith = max(1, w.Count/4) }

// Timeout is how long the broker may take to answer a publish of this size.
func (w *Window[T]) Timeout(size int) time.Duration {
	if w.MinRTT == 0 {
		return w.options.FirstTimeout
	}
	if size <= leastBytes || w.memory.timeouts == 0 {
		return w.timeoutAt(size, w.bytesPerSecond)
	}
	// The measured rate has misled. A proxy that takes a large publish at once and passes it on slowly needs a
	// long wait. A peer that has stopped at it looks the same, and then all else waits too. So long waits are
	// rare: further tries get 4, 1, 16, 1, 4, 1, 64... times LeastTimeout, and the one that succeeds is kept.
	try := w.memory.timeouts + 1
	factor := time.Duration(min(try&-try, 1024))
	return min(factor*factor*w.options.LeastTimeout+4*w.SmoothRTT, w.timeoutAt(size, slowestRate/4))
}

func (w *Window[T]) timeoutAt(size int, bytesPerSecond float64) time.Duration {
	return w.options.LeastTimeout + 4*w.SmoothRTT + time.Duration(2*float64(size)/bytesPerSecond*float64(time.Second))
}

// TimedOut follows a connection that has timed out. It reports whether that was over a large publish.
func (w *Window[T]) TimedOut() (large bool) {
	large = w.Count > 0 && w.sent.Front().Size > leastBytes
	if large {
		w.memory.timeouts++
	}
	return large
}

// NoteStall does not count against the broker the time for which this process overslept.
func (w *Window[T]) NoteStall(now, due time.Time) {
	if !due.IsZero() && now.Sub(due) > w.options.LeastTimeout/3 {
		w.advanced = now
	}
}

// Deadline returns when the oldest publish is overdue. The link is not at fault, and
// the broker has ignored it, if later publishes were answered or the ping sent with it was.
func (w *Window[T]) Deadline(heard time.Time, pingAnswered bool) (deadline time.Time, ignored bool) {
	oldest := w.sent.Front()
	timeout, since := w.Timeout(oldest.Size), clock.Later(oldest.Sent, w.advanced)
	ignored = w.sent.Len() > w.Count || pingAnswered
	if !ignored && heard.Sub(since) < 20*timeout {
		since = clock.Later(since, heard) // the answer may be behind a long command
	}
	return since.Add(timeout), ignored
}
