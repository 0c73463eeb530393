// Package throttle shares a rate of bytes fairly among connections. It only
// says who may move how much, and when: nothing is dropped.
package throttle

import (
	"math"
	"time"

	"golang.org/x/time/rate"

	"github.com/pulsegate/pulsegate/buffer/fifo"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// Saving up a quarter of a second keeps any ten seconds within 2.5%.
	burstsPerSecond = 4
	// Those who wait share out this much time in one pass, which bounds how
	// long a heartbeat waits behind floods.
	passesPerSecond = 50
	// A turn moves at least a usual heartbeat, however many wait.
	smallestTurn = 256
)

// Line is a rate, and those who wait for it in turn. The zero Line is unlimited.
type Line[T any] struct {
	bucket  *rate.Limiter
	waiting fifo.Queue[T]
}

// SetRate sets the bytes a second. Zero is unlimited.
func (l *Line[T]) SetRate(bytes int64, now clock.Instant) {
	burst := int(min(max(bytes/burstsPerSecond, 1), math.MaxInt32))
	switch {
	case bytes <= 0:
		l.bucket = nil
	case l.bucket == nil:
		l.bucket = rate.NewLimiter(rate.Limit(bytes), burst)
	default:
		l.bucket.SetLimitAt(asTime(now), rate.Limit(bytes))
		l.bucket.SetBurstAt(asTime(now), burst)
	}
}

// Limited reports whether there is a rate.
func (l *Line[T]) Limited() bool { return l.bucket != nil }

// Allowance returns how much a newcomer may move now. It is zero while others
// wait, and then the newcomer must Join them.
func (l *Line[T]) Allowance(now clock.Instant) int {
	if l.bucket == nil {
		return math.MaxInt
	}
	if l.waiting.Len() > 0 {
		return 0
	}
	return l.affordableTurn(now)
}

// Spend notes that n bytes were moved. What is past the allowance is a debt.
func (l *Line[T]) Spend(n int, now clock.Instant) {
	for ; l.bucket != nil && n > 0; n -= l.bucket.Burst() {
		l.bucket.ReserveN(asTime(now), min(n, l.bucket.Burst()))
	}
}

// Rested reports whether the Line is as a new one: nobody waits, and all that
// can be saved up has been.
func (l *Line[T]) Rested(now clock.Instant) bool {
	return l.waiting.Len() == 0 && (l.bucket == nil || l.bucket.TokensAt(asTime(now)) >= float64(l.bucket.Burst()))
}

// Join puts who at the end of the line.
func (l *Line[T]) Join(who T) { l.waiting.Push(who) }

// Serve gives a turn to each who waits, while the rate allows. move must Spend
// what it uses, and may Join again.
func (l *Line[T]) Serve(now clock.Instant, move func(who T, allowance int)) {
	for range l.waiting.Len() {
		allowance := l.affordableTurn(now)
		if allowance == 0 {
			return
		}
		move(l.waiting.Pop(), allowance)
	}
}

// NextTurn returns when Serve has work, if anyone waits.
func (l *Line[T]) NextTurn(now clock.Instant) (clock.Instant, bool) {
	if l.bucket == nil || l.waiting.Len() == 0 {
		return now, l.waiting.Len() > 0
	}
	missing := max(float64(l.turn())-l.bucket.TokensAt(asTime(now)), 0)
	wait := time.Duration(missing / float64(l.bucket.Limit()) * float64(time.Second))
	return now.Add(wait + time.Millisecond), true
}

func (l *Line[T]) affordableTurn(now clock.Instant) int {
	if l.bucket == nil {
		return math.MaxInt
	}
	if turn := l.turn(); l.bucket.TokensAt(asTime(now)) >= float64(turn) {
		return turn
	}
	return 0
}

// turn leaves the bucket room to fill while its user is late in coming back.
func (l *Line[T]) turn() int {
	share := float64(l.bucket.Limit()) / passesPerSecond / float64(max(l.waiting.Len(), 1))
	return int(min(max(share, smallestTurn), max(float64(l.bucket.Burst()/2), 1)))
}

func asTime(at clock.Instant) time.Time { return time.Unix(0, int64(at)) }
