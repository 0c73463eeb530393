package liveness

import (
	"time"

	"github.com/pulsegate/pulsegate/edge/liveness/habit"
	"github.com/pulsegate/pulsegate/edge/liveness/rules"
	"github.com/pulsegate/pulsegate/edge/liveness/verdict"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// A connection that is active for longer is no sleeper's wake-up.
	longestWakeUp = time.Minute
	// Nor is one that shows a period and lasts this long.
	shortestStay = 3 * time.Second
	// A device that only announces itself is not taken for a sleeper on a shorter cycle.
	shortestSleep = 30 * time.Second
	// If more gaps in a row than this are laid to its path, a device has slowed down with its neighbours.
	mostExcused = 2
)

// Published notes what a message that came over c says.
func (j *Judge) Published(c *Conn, sign rules.Sign, at clock.Instant) {
	if c.device.dropped { // c was too old to be among its idle connections, and the others have gone
		j.attach(c, j.roster.named(c.device.name), at)
	}
	if !j.roster.takesName(c, sign, at) {
		return
	}
	d, hub := j.subject(c, sign, at)
	if hub != nil {
		j.noteRelayed(c, d, hub, sign.Meaning, at)
		return
	}
	if sign.Parent != "" && (d.parent == nil || d.parent.name != sign.Parent) {
		j.network.setParent(d, j.roster.named(sign.Parent))
	}
	c.goodbye = sign.Meaning >= rules.Offline
	switch {
	case !c.goodbye:
		j.noteOwn(c, sign.Meaning == rules.Heartbeat, at)
	case d.conn == c:
		d.seen = d.lastSeen()
		j.wakeBy(at.Add(soon))
	}
}

// noteOwn notes a heartbeat, or a lesser sign of life, from a connection's own device.
func (j *Judge) noteOwn(c *Conn, heartbeat bool, at clock.Instant) {
	d := c.device
	if d.conn != c {
		j.promote(c, at)
	}
	if !d.enrolled && !j.roster.enrol(d, at) {
		return
	}
	first := c.woke == never
	if first {
		c.woke = at
		d.noteWakeUp(heartbeat, at)
	}
	switch {
	case d.sleeper && first:
		j.countGap(d, true, at)
	case heartbeat && d.sleeper:
		d.noteBeatWhileAwake(c, at)
	case heartbeat:
		j.countBeat(d, c, at)
	case !first && d.status == verdict.Online || d.beating:
		return
	}
	d.beating = d.beating || heartbeat
	j.sighted(d, !first, at)
}

// countBeat learns from a heartbeat of a device that is not known to sleep.
func (j *Judge) countBeat(d *device, c *Conn, at clock.Instant) {
	if c.beats == 0 {
		c.beats, d.counted = 1, at // the gap across a reconnect is no period
		j.wakeBy(at.Add(soon))
		return
	}
	if !j.countGap(d, false, at) {
		return
	}
	c.beats = min(c.beats, 2) + 1
	awake := at.Sub(c.woke)
	showed := d.habit.Known() && c.beats >= 3 && awake >= shortestStay
	if d.habit.Fixed() {
		showed = awake >= d.habit.Period()*4/5
	}
	if !c.stayed && (showed || awake >= longestWakeUp) {
		d.stay(c)
	}
}

// countGap learns from the gap that a heartbeat ends, and reports whether it was
// more than part of a burst.
func (j *Judge) countGap(d *device, betweenConnections bool, at clock.Instant) bool {
	start, gap, p := d.counted, at.Sub(d.counted), d.probe()
	if d.habit.InBurst(gap) {
		return false
	}
	d.counted = at
	switch wasLate := d.finding.overdue || d.status.Gone(); {
	case start == never || !j.teaches(d, at):
	case !betweenConnections && (d.status == verdict.Silent || wasLate && p != nil && p.outage >= quietAfter):
		d.habit.Remember(habit.Blackout, gap, start)
	case d.status == verdict.Late && d.habit.Known() && !betweenConnections && d.lossy(at):
		// It was probably waiting to be resent.
	default:
		usual := d.habit.Period()
		unusual := (gap-usual).Abs() > usual/20 || d.stored == 0
		d.habit.Add(gap, start, betweenConnections)
		if unusual {
			j.reporter.saveIfChanged(d, at)
		}
	}
	if d.habit.Known() {
		j.wakeBy(at.Add(d.lateGap()))
	} else {
		j.wakeBy(at.Add(soon))
	}
	return true
}

// teaches reports whether the gap that is ending is to be learned from, and counts those that are not.
func (j *Judge) teaches(d *device, at clock.Instant) bool {
	switch {
	case j.isOwnGap(d, at):
		d.excused = 0
		return true
	case d.inGrace() && !d.grace.why.Unreachable(): // the gateway's own trouble
		return false
	}
	d.excused = min(d.excused, mostExcused) + 1
	return d.excused > mostExcused
}

// isOwnGap reports whether a silence that is ending was the device's own doing.
func (j *Judge) isOwnGap(d *device, at clock.Instant) bool {
	stalled := at.Sub(j.next) >= ShortestStall // and the judge has yet to be told
	switch {
	case stalled || d.loop.Looping(at) || d.status == verdict.Left && !d.sleeps():
		return false
	case d.sleeps() && !d.habit.Known():
		return true // until it has a period, its sleep itself passes for trouble
	case d.incident != nil || d.source != nil && d.source.notAlone:
		return false
	case d.relayed() && (d.parent.status != verdict.Online || d.source.recovery != nil):
		return false
	}
	// A disk that is always a little slow must not keep a period from being learned.
	g := d.grace
	slight := g.why == verdict.Throttled && !g.refusal && (!d.habit.Known() || g.ended.Sub(g.began) < max(time.Second, d.habit.Period()/10))
	return g.ended < d.seen || slight
}

// sighted notes that the device's program is running.
func (j *Judge) sighted(d *device, sameConnection bool, at clock.Instant) {
	if p := d.probe(); p != nil && !p.witness {
		d.concludeProbe(p, at)
		j.setProbe(d, 0, at)
		j.wakeBy(at.Add(soon))
	}
	d.reported = verdict.Unjudged
	if d.status != verdict.Online {
		if sameConnection && d.status != verdict.Hung && at.Sub(d.seen) >= d.habit.Due()+longTrouble {
			d.resumed, d.resumedAfter = at, at.Sub(d.seen)
		}
		if sameConnection {
			j.network.graceBehind(d, d.seen, at)
		}
		j.bringOnline(d, sameConnection, at)
	}
	d.seen, d.rejoined, d.unsaved, d.finding.overdue = at, never, true, false
}

// bringOnline makes a device online, and says what its absence turned out to be.
func (j *Judge) bringOnline(d *device, sameConnection bool, at clock.Instant) {
	if d.loop.Looping(at) {
		return
	}
	how := d.returnFact(sameConnection, at)
	if !d.status.Gone() && d.grace.ended > d.seen && !sameConnection && !d.sleeps() {
		j.examiner.lastReturn = at
	}
	if d.rejoined != at || d.seen == never {
		d.seen = at
	}
	d.reported, d.finding.overdue = verdict.Unjudged, false
	j.reporter.pronounce(d, verdict.Online, at, at, how)
}
