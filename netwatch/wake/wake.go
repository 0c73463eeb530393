// Package wake holds the two ways in which the gateway's goroutines are woken.
package wake

import (
	"context"
	"time"
)

// Signal wakes whoever waits on c, and never blocks. With room for one, c merges
// the signals that come before the next wait.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// After waits for d, and reports whether ctx is still live.
func After(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(d):
		}
	}
	return ctx.Err() == nil
}
