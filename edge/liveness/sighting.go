package liveness

import (
	"time"

	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness/habit"
	"github.com/pulsegate/pulsegate/edge/liveness/rules"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// A connection that is active for longer is no sleeper's wake-up.
	longestWakeUp = time.Minute
	// Nor is one that shows a period and lasts this long.
	shortestStay = 3 * time.Second
	// A device that only announces itself is not taken for a sleeper on a shorter cycle.
	shortestSleep = 30 * time.Second
	// Hubs behind hubs go no deeper.
	deepestChain = 4
)

// Published notes what a message that came over c says.
func (j *Judge) Published(c *Conn, sign rules.Sign, at clock.Instant) {
	d, hub := j.subject(c, sign, at)
	if hub != nil {
		j.relayed(c, d, hub, sign.Meaning, at)
		return
	}
	if sign.Parent != "" && (d.parent == nil || d.parent.name != sign.Parent) {
		j.setParent(d, j.deviceNamed(sign.Parent))
	}
	c.goodbye = sign.Meaning >= rules.Offline
	switch {
	case !c.goodbye:
		j.own(c, sign.Meaning == rules.Heartbeat, at)
	case d.conn == c:
		d.seen = d.lastSeen()
		j.wakeBy(at.Add(soon))
	}
}

// own notes a heartbeat, or a lesser sign of life, from a connection's own device.
func (j *Judge) own(c *Conn, heartbeat bool, at clock.Instant) {
	d := c.device
	if d.conn != c {
		j.promote(c, at)
	}
	if !d.enrolled && !j.enrol(d, at) {
		return
	}
	first := c.woke == never
	if first {
		c.woke = at
		j.noteWakeUp(d, heartbeat, at)
	}
	switch {
	case d.sleeper && first:
		j.countGap(d, true, at)
	case heartbeat && d.sleeper:
		d.noteBeatWhileAwake(c, at)
	case heartbeat:
		j.countBeat(d, c, at)
	case !first && d.status == online || d.beating:
		return
	}
	d.beating = d.beating || heartbeat
	j.sighted(d, !first, at)
}

// noteWakeUp decides, at the first sign of life on a connection, whether the
// one before was a sleeper's.
func (j *Judge) noteWakeUp(d *device, heartbeat bool, at clock.Instant) {
	e, cycle := &d.ended, at.Sub(d.woke)
	slept, proof := e.brief && (!e.abrupt() || !e.idled || e.lasted*5 < cycle), uint8(1)
	switch {
	case d.habit.Fixed() && !d.resident:
		slept = e.brief
	case d.resident:
		// It is more likely that it keeps dying.
		slept, proof = slept && (e.how == edge.EndedByDisconnect || cycle > longestWakeUp), 3
	case !heartbeat && !d.beating && d.hub == nil:
		slept = slept && cycle >= shortestSleep
	}
	d.wakeUps++
	if !slept || d.woke == never || d.looping(at) {
		d.wakeUps = 0
	}
	if d.wakeUps >= proof && !d.sleeper {
		d.sleeper, d.resident, d.counted = true, false, d.woke
		d.habit.Reset()
	}
	d.woke, d.wakeUps = at, min(d.wakeUps, proof)
}

// noteBeatWhileAwake notices a sleeper that has taken to staying connected.
func (d *device) noteBeatWhileAwake(c *Conn, at clock.Instant) {
	if at.Sub(d.seen) >= habit.ShortestGap {
		c.beats = min(c.beats, 2) + 1
	}
	awake := at.Sub(c.woke)
	if awake > longestWakeUp || c.beats >= 2 && awake > max(shortestStay, d.habit.Period()*4/5) {
		d.stay(c)
		d.counted = at
	}
}

// stay notes that a device holds its connection.
func (d *device) stay(c *Conn) {
	if d.sleeper {
		d.habit.Reset()
		d.counted = never
	}
	c.stayed, d.resident, d.sleeper, d.wakeUps = true, true, false, 0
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
	switch wasLate := d.finding.overdue || d.status.gone(); {
	case start == never || !j.isOwnGap(d, at):
	case !betweenConnections && (d.status == silent || wasLate && p != nil && p.outage >= quietAfter):
		d.habit.Remember(habit.Blackout, gap, start)
	case d.status == late && d.habit.Known() && (!betweenConnections && d.lossy(at) || d.relayed() && d.parent.lossy(at) && gap < d.habit.Due()+slowestResend && d.source.shared):
		// It was probably waiting to be resent.
	default:
		d.habit.Add(gap, start, betweenConnections)
		j.saveIfChanged(d, at)
	}
	if due := d.habit.Due(); due != 0 {
		j.wakeBy(at.Add(due + slack(due)))
	} else {
		j.wakeBy(at.Add(soon))
	}
	return true
}

// isOwnGap reports whether a silence that is ending was the device's own doing.
func (j *Judge) isOwnGap(d *device, at clock.Instant) bool {
	stalled := at.Sub(j.next) >= ShortestStall // and the judge has yet to be told
	if stalled || d.incident != nil || d.status == left && !d.sleeps() || d.looping(at) || d.source != nil && d.source.shared {
		return false
	}
	if d.relayed() && d.parent != nil && (d.parent.status != online || d.source.recovery != nil) {
		return false
	}
	// A disk that is always a little slow must not keep a period from being learned.
	g := d.grace
	slight := g.why == throttled && !g.refusal && (!d.habit.Known() || g.ended.Sub(g.began) < max(time.Second, d.habit.Period()/10))
	return g.ended < d.seen || slight
}

// relayed notes what a hub says of a device behind it.
func (j *Judge) relayed(c *Conn, d, hub *device, meaning rules.Meaning, at clock.Instant) {
	if d.conn != nil && (d.conn.woke != never || meaning != rules.Heartbeat) || d == hub {
		if meaning == rules.Heartbeat {
			j.sighted(d, false, at) // its own connection knows more
		}
		return
	}
	gone := meaning >= rules.Offline
	if gone && hub == c.device && c.naming != settled {
		hub = nil // a tool that reports on others is not on their path
	}
	if hub != nil {
		j.putBehind(d, hub, c, at)
	}
	if !d.enrolled && (hub == nil || !j.enrol(d, at)) {
		return
	}
	switch {
	case meaning == rules.Offline:
		d.reported = reportedOffline
	case meaning == rules.Leaving:
		d.reported = left
	case meaning == rules.Data && (d.reported != unjudged || d.status == reportedOffline):
	case meaning == rules.Heartbeat:
		j.countGap(d, true, at)
		d.beating = true
		fallthrough
	default:
		d.announced = d.announced || meaning == rules.Online
		j.sighted(d, false, at)
		return
	}
	j.wakeBy(at.Add(soon))
}

// putBehind puts a hub on a device's path, and notes that the hub is running.
func (j *Judge) putBehind(d, hub *device, c *Conn, at clock.Instant) {
	if d.parent != hub || !d.relayed() {
		old := d.parent
		if !j.setParent(d, hub) {
			return
		}
		if d.conn != nil {
			d.idle = append(d.idle, d.conn)
			j.detach(d.conn, at)
		}
		d.source, d.sleeper, d.resident = hub.hub, false, false
		if old != nil && old != hub && old.conn == nil && !old.beating && !old.expected && old.source != nil && old.source == hub.source {
			old.hub.successor = hub
			j.wakeBy(at)
		}
		if d.told != unjudged {
			j.save(d, true)
		}
	}
	if hub == c.device && (c.woke == never || hub.conn == c && !hub.beating && hub.status != online) {
		c.anonymous = false
		j.own(c, false, at)
	}
}

// setParent reports whether it could: a device cannot be behind itself.
func (j *Judge) setParent(d, parent *device) bool {
	depth := 0
	for above := parent; above != nil; above = above.parent {
		depth++
		if above == d || depth > deepestChain {
			return false
		}
	}
	j.makeHub(parent)
	d.parent = parent
	return true
}

func (j *Judge) makeHub(d *device) {
	if d.hub == nil {
		d.hub = j.network.addSource(newSource(hubElement, d.name))
		d.hub.owner = d
	}
}

// sighted notes that the device's program is running.
func (j *Judge) sighted(d *device, sameConnection bool, at clock.Instant) {
	if p := d.probe(); p != nil && !p.witness {
		j.concludeProbe(d, p, at)
		j.setProbe(d, 0, at)
		j.wakeBy(at.Add(soon))
	}
	d.reported = unjudged
	if d.status != online {
		if sameConnection && d.status != hung && at.Sub(d.seen) >= d.habit.Due()+longTrouble {
			d.resumed = at
		}
		if sameConnection {
			j.graceBehind(d, d.seen, at)
		}
		j.welcome(d, sameConnection, at)
	}
	d.seen, d.rejoined, d.recoveries, d.unsaved, d.finding.overdue = at, never, 0, true, false
}

// welcome makes a device online, and says what its absence turned out to be.
func (j *Judge) welcome(d *device, sameConnection bool, at clock.Instant) {
	if d.looping(at) {
		return
	}
	how := j.returnFact(d, sameConnection, at)
	if !d.status.gone() && d.grace.ended > d.seen && !sameConnection && !d.sleeps() {
		j.lastReturn = at
	}
	if d.rejoined != at || d.seen == never {
		d.seen = at
	}
	d.reported, d.finding.overdue = unjudged, false
	j.pronounce(d, online, at, at, how)
}
