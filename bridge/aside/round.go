package aside

import (
	"container/heap"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// A round tries this many later messages, or one if that costs the connection.
const laterTries = 8

// Kind is what a step of a round asks for.
type Kind uint8

// The kinds of step, each with the calls that end it.
const (
	// TryOldest sends the queue's first message: Answered or Exhausted.
	TryOldest Kind = iota
	// TryLater sends the first message after Position: Answered, Skipped or Exhausted.
	TryLater
	// Overtake moves the messages before Position to their devices' overtaken queues, and
	// removes the one at Position if Delivered is set: Moved.
	Overtake
	// Release sends the whole queue in order: Stopped or Exhausted.
	Release
)

// Step is what to do next for the present round.
type Step struct {
	Queue     string
	Kind      Kind
	Position  buffer.Position
	Delivered bool
	Refusal   Refusal // of the oldest message. If it closes, a try goes with nothing else in flight
}

type round struct {
	Step
	queue     *queue
	tries     int             // of later messages that are left
	accepted  buffer.Position // a later message, while the oldest is tried once more
	retried   bool            // the oldest was refused
	closed    bool
	restarted bool
}

// Step returns the present step, if a round is under way.
func (p *Policy) Step() (Step, bool) {
	if p.round == nil {
		return Step{}, false
	}
	p.round.Refusal = p.round.queue.refusal
	return p.round.Step, true
}

// Next returns when Start is next worth calling, if there is any queue.
func (p *Policy) Next() (time.Time, bool) {
	if p.round != nil || len(p.due) == 0 {
		return time.Time{}, false
	}
	return p.due[0].due, true
}

// Start begins a round, if one is due and none is under way.
func (p *Policy) Start(now time.Time) {
	for p.round == nil && len(p.due) > 0 && !p.due[0].due.After(now) {
		q := heap.Pop(&p.due).(*queue)
		if q.refusal.Closes && !q.exempt {
			q.retryAt = clock.Later(q.retryAt, clock.Later(q.device.closes.until, p.closes.until))
		}
		early := now.Before(q.retryAt)
		r := &round{Step: Step{Queue: q.name}, queue: q, tries: laterTries}
		switch {
		case early && q.refusal.Content && q.fresh:
			r.Kind, r.Position = TryLater, q.tried // what is wrong with the oldest says nothing about them
		case early && (q.refusal.Content || q.refusal.Closes && !q.exempt):
			p.schedule(q, q.retryAt)
			continue
		}
		p.rounds++
		p.round, q.lastRound, q.fresh = r, p.rounds, false
	}
}

// Answered takes the broker's answer to a try of m. It reports whether to remove m from the queue.
func (p *Policy) Answered(m Message, at buffer.Position, refusal *Refusal, now time.Time) (remove bool) {
	r, q := p.round, p.round.queue
	if refusal != nil {
		r.closed = r.closed || refusal.Closes
		if r.Kind == TryOldest {
			p.oldestRefused(at, p.learn(q.device, m, *refusal), now)
		} else {
			p.laterRefused(at, p.learn(q.device, m, *refusal), now)
		}
		return false
	}
	p.Accepted(m)
	switch {
	case r.Kind == TryOldest:
		p.mended(now)
		return true
	case IsOvertaken(q.name):
		r.Position, q.tried = at, at
		return true
	case q.refusal.Content || q.refusal.Closes:
		r.Kind, r.Position, r.Delivered = Overtake, at, true
	default:
		// The broker may just have been mended. Then this one goes again in its turn.
		r.Kind, r.Position, r.accepted = TryOldest, 0, at
	}
	return false
}

// mended follows the acceptance of a queue's oldest message. What mended that may have mended others.
func (p *Policy) mended(now time.Time) {
	q := p.round.queue
	p.round.Kind, p.round.retried = Release, false
	p.closes.open()
	q.device.closes.open()
	q.retry.Reset()
	if !q.untried && now.Sub(p.woken) > 5*p.timing.Retry {
		p.RetryAll(now)
	}
}

func (p *Policy) oldestRefused(at buffer.Position, refusal Refusal, now time.Time) {
	r, q := p.round, p.round.queue
	guessed := q.untried
	r.retried, q.refusal, q.untried, q.exempt, q.tried = true, refusal, false, false, max(q.tried, at)
	switch {
	case r.accepted != 0:
		r.Kind, r.Position, r.Delivered, r.accepted = Overtake, r.accepted, true, 0
	case guessed && refusal.Closes && !refusal.Content:
		q.eager = false
		p.end(now)
	default:
		r.Kind, r.Position = TryLater, q.tried
	}
}

func (p *Policy) laterRefused(at buffer.Position, refusal Refusal, now time.Time) {
	r, q := p.round, p.round.queue
	r.Position, q.tried = at, at
	if !refusal.Foreseen || IsOvertaken(q.name) {
		r.tries--
	}
	q.eager = q.eager && refusal.Content
	switch {
	case q.refusal.Content && !refusal.Content && !IsOvertaken(q.name):
		// The topic itself may be refused, and from this message on its order counts.
		r.Kind, r.Delivered, r.retried, q.refusal = Overtake, false, true, refusal
	case refusal.Closes || r.tries == 0:
		p.end(now)
	}
}

// Skipped passes over a later message that seems too large.
func (p *Policy) Skipped(at buffer.Position, now time.Time) {
	p.laterRefused(at, Refusal{Content: true, Foreseen: true}, now)
}

// Interrupted follows a close with other publishes in flight beside a try. The next goes alone.
func (p *Policy) Interrupted() { p.round.queue.refusal.Closes = true }

// Restart follows what may have been an outage, in which the broker may have been mended. The oldest
// message is then tried before any later one. It reports false if the round has had its one restart.
func (p *Policy) Restart() bool {
	r := p.round
	if r == nil || r.restarted {
		return false
	}
	r.restarted = true
	if r.Kind == TryLater {
		r.Kind, r.Position = TryOldest, 0
	}
	return true
}

// Moved ends an Overtake step.
func (p *Policy) Moved(now time.Time) {
	if p.round.Delivered {
		p.round.Kind = Release
	} else {
		p.end(now)
	}
}

// Stopped ends a Release step at a message that is refused in its turn.
func (p *Policy) Stopped(m Message, at buffer.Position, refusal Refusal, now time.Time) {
	r, q := p.round, p.round.queue
	r.closed = r.closed || refusal.Closes && !refusal.Foreseen
	r.retried, q.refusal, q.untried, q.tried, q.eager = true, p.learn(q.device, m, refusal), false, at, true
	if q.refusal.Content {
		r.Kind, r.Position = TryLater, at
	} else {
		p.end(now)
	}
}

// Exhausted says that the step has found no more messages.
func (p *Policy) Exhausted(now time.Time) {
	r, q := p.round, p.round.queue
	if r.Kind != TryLater {
		p.endRound(now)
		p.close(q)
		return
	}
	if IsOvertaken(q.name) {
		q.tried = 0
	}
	p.end(now)
}

func (p *Policy) endRound(now time.Time) {
	if p.round.closed {
		p.round.queue.device.closes.shut(now)
		p.closes.shut(now)
	}
	p.round = nil
}

// end ends a round that leaves messages in its queue.
func (p *Policy) end(now time.Time) {
	q := p.round.queue
	if p.round.retried {
		q.retryAt = now.Add(q.retry.Next())
	}
	p.endRound(now)
	p.schedule(q, q.retryAt)
}
