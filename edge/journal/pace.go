package journal

import (
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// turnaround is how soon after an answer a publish may have been waiting for it.
	turnaround = 50 * time.Millisecond
	// instant is so soon that, several times in a row, it is no coincidence.
	instant = 2 * time.Millisecond
	// stalled is a wait so long that a publish right after it was held up by it.
	stalled = 200 * time.Millisecond
	// smallestWindow is the fewest unanswered publishes at which common clients stop or fail (Paho Java).
	smallestWindow = 10
	// probeEvery is how often an answer is held a little, to see whether the client really waits.
	probeEvery = 64
)

// Pace tells a client that waits for each acknowledgement before it sends
// more from one that sends on its own timer. Only the first is slowed by sharing
// a commit. The zero Pace presumes that the client waits.
type Pace struct {
	publishedAt, answeredAt clock.Instant
	answered                bool  // since the last publish
	ownTimer                bool  // it was seen to send without waiting
	hurried, instants       uint8 // how many of the last publishes were, up to probeEvery
}

// Answered notes a CONNACK, or the acknowledgement of a publish. A client that
// connects only to publish often has its radio on until it is acknowledged.
func (p *Pace) Answered(now clock.Instant) { p.answeredAt, p.answered = now, true }

// note returns the time since the last publish, and since an answer after it.
func (p *Pace) note(now clock.Instant) (quiet, gap time.Duration, prompt bool) {
	quiet, gap = now.Sub(p.publishedAt), now.Sub(p.answeredAt)
	prompt = p.answered && gap < turnaround
	p.publishedAt, p.answered = now, false
	return quiet, gap, prompt
}

// published returns how long this publish's acknowledgement can wait.
func (p *Pace) published(now clock.Instant, unanswered int) time.Duration {
	answered := p.answered
	quiet, gap, prompt := p.note(now)
	p.instants = min(p.instants+1, probeEvery)
	if !prompt || gap >= instant || unanswered > 0 {
		p.instants = 0
	}
	switch {
	case quiet > time.Second || prompt && quiet > stalled && gap < quiet/8 || p.instants >= 3:
		p.ownTimer = false
	case unanswered > 0 && !answered && quiet > instant, !prompt && answered && p.hurried == 1:
		p.ownTimer = true
	}
	switch {
	case unanswered+1 >= smallestWindow:
		return 0
	case !prompt || p.ownTimer:
		p.hurried = 0
		return buffer.MaxWait
	case p.hurried == probeEvery && gap >= instant:
		p.hurried = 2
		return 2*gap + instant
	}
	p.hurried = min(p.hurried+1, probeEvery)
	return 0
}

// turns finds one program that publishes through many connections in turn, and waits each time.
type turns struct {
	Pace
	serial bool
}

func (t *turns) published(now clock.Instant, unanswered bool) (serial bool) {
	quiet, gap, prompt := t.note(now)
	t.serial = prompt && !unanswered && (t.serial || quiet > stalled && gap < quiet/8)
	return t.serial
}
