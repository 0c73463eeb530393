// Package gather decides how long messages are held, so that they can share a
// batch or a packet. It does no I/O: time is an argument.
package gather

import "time"

const (
	// Longest is the longest that a message is held unless a user asks for more.
	// It leaves time to deliver within the minute.
	Longest = 58 * time.Second
	// So many batches of one message are sent before one waits longer for a second.
	loneLimit = 4
)

// Pairing keeps batches from costing more than their messages would alone. A batch
// of one is larger than its message, and a batch of two is much smaller than both.
// So on a site where batches of one are the rule, a message waits for the next.
type Pairing struct {
	lone  int           // batches of one, since a wait for a second last failed
	first time.Duration // when the first of them was received
	wait  time.Duration
}

// Hold returns how long the oldest of count messages is held, given the usual delay.
func (p *Pairing) Hold(count int, usual time.Duration) time.Duration {
	if count > 1 {
		return usual
	}
	return max(usual, p.wait)
}

// Sent notes a batch whose oldest message was received at this reading of any steady clock.
func (p *Pairing) Sent(count int, received time.Duration) {
	switch {
	case count > 1 && p.wait == 0:
		p.lone = 0 // it has paid for them
	case count > 1:
	case p.wait > 0:
		*p = Pairing{}
	case p.lone == 0:
		p.lone, p.first = 1, received
	default:
		p.lone++
		gap := (received - p.first) / time.Duration(p.lone-1)
		if p.lone >= loneLimit && gap < Longest {
			p.wait = min(4*gap, Longest)
		} else if p.lone >= loneLimit {
			p.lone = 0 // no wait would bring a second
		}
	}
}
