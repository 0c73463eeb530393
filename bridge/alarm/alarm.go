// Package alarm is one timer for many deadlines. It rings at the earliest, so its
// owner checks each deadline again; in return a busy loop seldom touches the timer.
package alarm

import (
	"math"
	"time"
)

// Alarm belongs to one goroutine, which calls Rang after it receives from C.
type Alarm struct {
	*time.Timer
	At time.Time // zero when it is not set
}

// New returns an alarm that is not set.
func New() *Alarm { return &Alarm{Timer: time.NewTimer(math.MaxInt64)} }

// Set makes the alarm ring no later than deadline.
func (a *Alarm) Set(deadline time.Time) {
	if a.At.IsZero() || deadline.Before(a.At) {
		a.At = deadline
		a.Reset(time.Until(deadline))
	}
}

// Rang forgets the deadline that has passed.
func (a *Alarm) Rang() { a.At = time.Time{} }
