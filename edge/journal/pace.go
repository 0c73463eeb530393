package journal

import (
	"math"
	"time"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// instant is so soon after an answer that a publish has surely been waiting for it.
	instant = 5 * time.Millisecond
	// turnaround is the same for a client that is further away, and is known to wait.
	turnaround = 100 * time.Millisecond
	// stalled is a wait so long that a publish right after it was held up by it.
	stalled = 2 * turnaround
	// trusted is how long such a sign counts if nothing confirms it. A pause of the whole box gives it too.
	trusted = 5 * time.Second
	// smallestWindow is the fewest unanswered publishes at which common clients stop or fail (Paho Java).
	smallestWindow = 10
)

// Pace tells a client that waits for an acknowledgement before it sends more
// from one that sends on its own timer. Only the first is slowed by sharing a
// commit. While answers are quick the two look alike, so one that is some way
// off shows that it waits by being held up once.
type Pace struct {
	publishedAt, answeredAt clock.Instant
	answered                bool          // since the last publish
	wasInstant              bool          // the last publish was
	ownTimer                bool          // the last publish came a while after another that was still unanswered
	waitsUntil              clock.Instant // it was seen to wait, and is taken to until then
	turn                    time.Duration // how long it then took to send more
}

// Answered notes the answer to a CONNECT, a publish or a change of subscriptions.
func (p *Pace) Answered(now clock.Instant) { p.answeredAt, p.answered = now, true }

// observe notes a publish, and returns how long it came after the answers to all before it, if it did.
func (p *Pace) observe(now clock.Instant, unanswered bool) (gap time.Duration) {
	quiet, gap := now.Sub(p.publishedAt), now.Sub(p.answeredAt)
	if unanswered || !p.answered {
		gap = math.MaxInt64
	}
	switch {
	case gap < turnaround && quiet > stalled && gap < quiet/8 && p.publishedAt != 0 && !p.ownTimer:
		p.waitsUntil, p.turn = now.Add(trusted), gap
	case unanswered && quiet > instant, !unanswered && quiet > time.Second:
		p.waitsUntil = 0
	case now < p.waitsUntil && gap < 2*p.turn+instant:
		p.waitsUntil = now.Add(trusted)
	}
	p.publishedAt, p.answered, p.ownTimer = now, false, unanswered && quiet > instant
	return gap
}

// held notes a publish, and reports whether a late acknowledgement would hold the client up.
func (p *Pace) held(now clock.Instant, unanswered int) bool {
	// A client that connects only to publish often has its radio on until it is acknowledged.
	first := p.publishedAt == 0
	gap := p.observe(now, unanswered > 0)
	if gap < instant && p.wasInstant { // no timer does that, so a slow turn now and then changes nothing
		p.waitsUntil, p.turn = now.Add(trusted), instant
	}
	p.wasInstant = gap < instant
	return gap < instant || gap < turnaround && (now < p.waitsUntil || first) || unanswered+1 >= smallestWindow
}

// heldInTurn is held for all clients together. It finds one program that
// publishes through many connections in turn, and waits each time.
func (p *Pace) heldInTurn(now clock.Instant, unanswered bool) bool {
	gap := p.observe(now, unanswered)
	if gap >= turnaround {
		p.waitsUntil = 0
	}
	return now < p.waitsUntil
}
