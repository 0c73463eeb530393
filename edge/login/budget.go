package login

import "time"

// pace is how many guesses may come at once, and how often after that.
type pace struct {
	burst    time.Duration
	interval time.Duration
}

var (
	// For one user from one host. Ten covers a person who mistypes.
	userPace = pace{burst: 10, interval: time.Second}
	// For all users from one host, which may be a router with many devices behind it.
	hostPace = pace{burst: 50, interval: 100 * time.Millisecond}
)

// budget is a token bucket, kept as the time at which it is full again.
type budget struct{ full time.Time }

func (b *budget) hasToken(p pace, now time.Time) bool {
	return !b.full.After(now.Add((p.burst - 1) * p.interval))
}

func (b *budget) isFull(now time.Time) bool { return !b.full.After(now) }

func (b *budget) take(p pace, now time.Time) {
	if b.isFull(now) {
		b.full = now
	}
	b.full = b.full.Add(p.interval)
}

func (b *budget) refund(p pace) { b.full = b.full.Add(-p.interval) }
