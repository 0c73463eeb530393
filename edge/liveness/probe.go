package liveness

import (
	"net/netip"
	"time"

	"github.com/pulsegate/pulsegate/edge/liveness/verdict"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// Linux answers at most two keepalive probes a second, and times them in seconds.
	fastestProbe = time.Second
	// A host that is thought unreachable is probed this seldom.
	recheck = 2 * time.Second
	// And so is one whose verdict is far off, or that has long been unreachable.
	slowProbe = 15 * time.Second

	// A host that has missed three probes is quiet.
	quietAfter = 2200 * time.Millisecond
	// Under 20% loss each way, one host in 3,500 misses eight in a row.
	quietAfterLoss = 7200 * time.Millisecond
	// And one in four million misses this many.
	probesToConvince = 15

	// How long a link counts as lossy after it has shown loss.
	lossRemembered = 10 * time.Minute
)

// Probe asks the caller to change how a connection is probed.
type Probe struct {
	Conn *Conn
	// Every is the time between TCP keepalive probes, in whole seconds; zero
	// stops them. While they run, the caller passes Judge.Probed a Sample before
	// each Advance, unless it did so within the last third of this time.
	Every time.Duration
}

// Sample is what the kernel knows about a connection.
type Sample struct {
	Blind     bool          // it tells nothing
	AnswerAge time.Duration // since the peer's host last acknowledged anything
	Unread    bool          // bytes wait that the gateway has not read
}

// Ping asks the caller to send one datagram that an address will answer, and to
// pass any answer to Judge.Pinged.
type Ping = netip.Addr

// probe is what probing a connection has found.
type probe struct {
	every    time.Duration
	started  clock.Instant
	paced    clock.Instant // since when it has had this interval, if it was answering then
	sampled  clock.Instant
	answered clock.Instant
	outage   time.Duration // the longest stretch of unanswered probes that an answer ended

	lossy   bool // there has been such a stretch
	blind   bool
	witness bool // it speaks for its path, and is not itself in doubt
}

// muteSince returns the last answer, or the first probe if there has been none.
func (p *probe) muteSince() clock.Instant { return max(p.paced, p.answered) }

// mute returns how long the host had not answered, when last sampled.
func (p *probe) mute() time.Duration { return p.sampled.Sub(p.muteSince()) }

// missing reports whether the latest probe went unanswered.
func (p *probe) missing() bool {
	if p.answered == never && p.every == fastestProbe {
		return !p.blind && p.mute() > p.every*2/5
	}
	return !p.blind && p.mute() > p.every*7/5
}

func (p *probe) answering() bool { return p.answered != never && !p.missing() }

// hostIsUp reports whether the host is up, as far as can be told.
func (p *probe) hostIsUp(lossy bool) bool {
	return p.answering() || lossy && p.answered != never && p.mute() < probesToConvince*fastestProbe
}

// firstMissed returns when the first of the probes that are unanswered was sent.
func (p *probe) firstMissed() clock.Instant {
	if p.answered < p.paced {
		return p.paced
	}
	return p.answered.Add(p.every)
}

// Probed takes a sample of a connection that is being probed.
func (j *Judge) Probed(c *Conn, s Sample, at clock.Instant) {
	p := c.probe
	if p == nil {
		return
	}
	if s.Unread && c.blockedSince() == Forever && at.Sub(c.lastHeard()) > catchUp && p.sampled > p.started {
		j.network.giveGrace(c.device, grace{why: verdict.Stalled, began: at, ended: at, until: at}, at)
		return
	}
	// The kernel counts in ticks, so one answer seems to move a little between samples.
	const tick = 20 * time.Millisecond
	answered := min(max(at.Add(tick-s.AnswerAge), c.lastHeard()), at)
	if !s.Blind && answered >= p.started && answered > p.answered.Add(2*tick) {
		// The first probe waits until the connection has been idle for one interval.
		first := max(p.firstMissed(), c.lastContact().Add(p.every))
		if p.sampled > first.Add(p.every/5) && answered > first.Add(p.every*3/5) {
			p.lossy, p.outage = true, max(p.outage, answered.Sub(first))
		}
		p.answered, c.answered = answered, answered
	}
	p.sampled, p.blind, c.blind = at, s.Blind, s.Blind
}

// concludeProbe learns from the probes of a device that has turned out to be alive.
func (d *device) concludeProbe(p *probe, at clock.Instant) {
	lost := p.lossy || p.missing()
	if p.blind || !lost && p.answered == never || !d.status.Well() || d.inGrace() || d.source.notAlone || d.mayBeAsleep() {
		return
	}
	news := !lost || at >= d.lossyUntil // one bad link must not make its neighbours' seem bad
	if lost {
		d.lossyUntil = at.Add(lossRemembered)
	}
	if path := d.source.path; news && len(path) > 0 && p.outage < quietAfterLoss && p.mute() < quietAfterLoss {
		path[len(path)-1].noteLoss(lost, at)
	}
}

// unsettled reports whether it is still open if the host is there.
func (p *probe) unsettled() bool {
	return p == nil || !p.answering() && p.mute() < probesToConvince*fastestProbe
}

// setProbe probes a device's connection at an interval, or with zero not at all.
func (a *agenda) setProbe(d *device, every time.Duration, now clock.Instant) {
	c := d.conn
	if c == nil || c.probe == nil && every == 0 {
		return
	}
	p := c.probe
	switch {
	case every == 0:
		if p.witness && p.answered != never {
			d.concludeProbe(p, now)
		}
		c.probe = nil
	case p == nil:
		c.probe = &probe{started: now, paced: now, sampled: now, answered: never}
	case p.every != every && p.answering():
		p.paced = now // the old interval's wait is not a loss
	}
	if p == nil || p.every != every {
		a.out.Probes = append(a.out.Probes, Probe{Conn: c, Every: every})
	}
	if p := c.probe; p != nil {
		p.every, p.witness = every, d.status == verdict.Online && !d.finding.overdue
		a.wakeBy(max(p.sampled.Add(every/2), now.Add(every/3)))
	}
}
