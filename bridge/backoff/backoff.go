// Package backoff spaces out retries, so that a fleet that fails together does
// not come back together.
package backoff

import (
	"math/rand/v2"
	"time"
)

// With this growth, the wait after an outage is at most about half its length.
const growth = 1.5

// Backoff yields waits that grow from First to Max.
type Backoff struct {
	First, Max time.Duration

	ceiling time.Duration
}

// Next returns a wait in the upper half of a ceiling that rises with each call.
// It is never above Max.
func (b *Backoff) Next() time.Duration {
	b.ceiling = min(max(b.First, time.Duration(float64(b.ceiling)*growth)), b.Max)
	return b.ceiling/2 + rand.N(b.ceiling/2+1)
}

// Ease keeps the waits moderate, after an attempt that failed soon but did some good.
func (b *Backoff) Ease() { b.ceiling = min(b.ceiling, 5*b.First) }

// Reset starts again from First.
func (b *Backoff) Reset() { b.ceiling = 0 }
