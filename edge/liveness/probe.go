package liveness

import (
	"time"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// Linux answers at most two keepalive probes a second, and times them in seconds.
	fastestProbe = time.Second
	slowestProbe = time.Minute
	// This many unanswered probes in a row are not loss: at 20% each way, the
	// chance is one in four million.
	probesToConvince = 15
)

// Order asks the caller to change how a connection is probed.
type Order struct {
	Conn *Conn
	// Every is the time between TCP keepalive probes, in whole seconds; zero
	// stops them. While they run, the caller passes Judge.Probed a Sample before
	// each Advance, unless it did so within the last third of this time.
	Every time.Duration
	// Nudge asks only for a few bytes to be sent, and leaves the probes alone.
	Nudge bool
}

// Sample is what the kernel knows about a connection.
type Sample struct {
	Blind     bool          // it tells nothing
	AnswerAge time.Duration // since the peer's host last acknowledged anything
	Unread    bool          // bytes wait that the gateway has not read
}

// probe is what probing a connection has found.
type probe struct {
	every    time.Duration
	started  clock.Instant
	sampled  clock.Instant
	answered clock.Instant
	nudged   clock.Instant
	// The latest stretch of unanswered probes that an answer ended.
	regained clock.Instant
	outage   time.Duration

	blind   bool
	witness bool // it speaks for the LAN, and is not itself in doubt
}

// mute returns how long the host had not answered, when last sampled.
func (p *probe) mute() time.Duration { return p.sampled.Sub(max(p.started, p.answered)) }

// missing reports whether the latest probe went unanswered.
func (p *probe) missing() bool { return p.mute() > p.every*7/5 }

// answering reports whether the host is known to be there.
func (p *probe) answering() bool { return p.answered >= p.started && !p.missing() }

// Probed takes a sample of a connection that is being probed.
func (j *Judge) Probed(c *Conn, s Sample, at clock.Instant) {
	p := c.probe
	if p == nil {
		return
	}
	if s.Unread && !c.held && at.Sub(c.lastHeard()) > catchUp && p.sampled > p.started {
		j.excuse(c.device, stalled, at, 0)
	}
	// The kernel counts in ticks, so one answer seems to move a little between samples.
	const tick = 20 * time.Millisecond
	if answered := at.Add(tick - s.AnswerAge); !s.Blind && answered >= p.started && answered > p.answered.Add(2*tick) {
		if p.missing() || p.answered == never && p.mute() > p.every*2/5 && answered.Sub(p.started) > p.every*4/5 {
			p.regained, p.outage = answered, answered.Sub(max(p.started, p.answered))
		}
		p.answered = answered
	}
	p.sampled, p.blind = at, s.Blind
}

// setProbing probes c at an interval, or with zero not at all.
func (j *Judge) setProbing(c *Conn, every time.Duration, now clock.Instant) {
	switch {
	case c.probe == nil && every == 0, c.probe != nil && c.probe.every == every:
		return
	case every == 0:
		c.probe = nil
	case c.probe == nil:
		c.probe = &probe{every: every, started: now, sampled: now, answered: never, regained: never, nudged: never}
	default:
		if c.probe.answering() {
			c.probe.answered = max(c.probe.answered, now) // the old interval's wait is not a loss
		}
		c.probe.every = every
	}
	j.out.Orders = append(j.out.Orders, Order{Conn: c, Every: every})
}

// probeInterval spreads enough probes over a wait, so that a device with a
// period of an hour is not probed every second for half of it.
func probeInterval(wait time.Duration) time.Duration {
	return min(max(wait/probesToConvince, fastestProbe), slowestProbe).Truncate(time.Second)
}

// nudge sends the device a few bytes, once. Its heartbeat may be stuck behind a
// lost ACK, which data replaces and a probe does not. The bytes are a PINGRESP
// that nobody asked for, so a client that once closed on one gets no more, and
// a program on the gateway itself, where nothing is lost, gets none.
func (j *Judge) nudge(c *Conn, now clock.Instant) {
	if p := c.probe; p.nudged == never && !c.device.strict && c.segment != nil {
		p.nudged = now
		j.out.Orders = append(j.out.Orders, Order{Conn: c, Nudge: true})
	}
}

// provoked reports whether the connection seems to have ended because of a nudge.
func (e *episode) provoked() bool {
	return e.abrupt() && e.probe != nil && e.closed.Sub(e.probe.nudged) < time.Second
}
