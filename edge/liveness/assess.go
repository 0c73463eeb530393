package liveness

import (
	"time"

	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// margin is added to every limit. It gives the shortest periods time for a
	// few probes, and a verdict a second to be delivered within five.
	margin = 4 * time.Second
	// Under 20% loss each way, a reconnect takes up to this long.
	slowestHandshake = 19 * time.Second
	// And its TCP connection opens within this. The rest of a lossy link's 20 s
	// is for the close, which may itself have been resent.
	slowestKnock = 15500 * time.Millisecond
	// With no period to go by, a device is given this long.
	withoutPeriod = 90 * time.Second
	// A client with no heartbeats is watched once it has stayed this long.
	probation = 5 * time.Second
	// A stranger that only listens is more likely a person with a tool.
	listenersProbation = 10 * time.Minute
	// A host that is thought unreachable is probed this seldom.
	recheck = 2 * time.Second
)

// slack returns how far past its time a heartbeat may be before it is late.
func slack(due time.Duration) time.Duration { return max(time.Second, due/20) }

// assess judges one device, and sets how its connection is probed.
func (j *Judge) assess(d *device, now clock.Instant) {
	if d.segment != nil {
		d.segment.used = true
	}
	var every time.Duration
	switch {
	case !d.enrolled || d.status.settled():
		j.assessAbsent(d, now)
	case j.cutOff(d, now):
	case d.held() && d.missed(now):
		if d.suspect(); j.reached(d.scheduleFrom(d.lastSeen()).deadline, now) {
			j.doubt(d, throttled, now)
		}
		j.wakeBy(now.Add(time.Second)) // a relay's release wakes nobody else
	case d.conn == nil && !d.betweenVisits() && j.assessClosed(d, now):
	default:
		every = j.assessSilence(d, now)
	}
	if !d.status.well() && d.conn == nil {
		j.expire(d, now)
	}
	c := d.conn
	if c == nil {
		return
	}
	witness := every == 0 && d.enrolled && !d.status.settled() && d.callWitness(now)
	if witness {
		every = fastestProbe
	}
	if j.setProbing(c, every, now); every != 0 {
		c.probe.witness = witness
		j.wakeBy(max(c.probe.sampled.Add(every/2), now.Add(every/3)))
	}
	for ; c != nil; c = c.next {
		if c.segment != nil {
			c.segment.used = true
		}
	}
	// A stall is noticed by a timer that fires late. One must be running before
	// a client could give up on the gateway.
	if keepalive := d.conn.keepaliveTime(); keepalive != 0 && d.enrolled {
		j.wakeBy(now.Add(max(keepalive/2, time.Second)))
	}
}

// assessAbsent looks for the return of a device that sends no heartbeats, and
// for reasons to revise a verdict.
func (j *Judge) assessAbsent(d *device, now clock.Instant) {
	c, e := d.conn, d.story()
	switch {
	case c != nil && (!d.enrolled || d.status == left):
		if c.anonymous || d.ignored {
			return
		}
		wait := probation
		if c.keepalive != 0 {
			wait = min(wait, c.keepaliveTime())
		}
		if !d.enrolled && c.onlyListens() && now.Sub(c.opened) < listenersProbation {
			j.wakeBy(now.Add(probation)) // it may yet publish
		} else if j.reached(c.opened.Add(wait), now) && (d.enrolled || j.enrol(d, now)) {
			d.beating, d.segment = false, c.segment
			j.sighted(d, false, c.opened)
		}
	case c != nil && !d.beating && c.lastHeard() > d.seen:
		j.sighted(d, true, c.lastHeard())
	case c != nil && !d.beating:
		j.wakeBy(now.Add(recheck))
	case d.status == neverSeen && d.told != neverSeen:
		if j.reached(e.recovered(), now) {
			j.pronounce(d, neverSeen, e.excused, now, sayNeverSeen.plain())
		}
	case e.unverified && d.segment != nil && d.segment.condemned:
		e.unverified = false
		j.pronounce(d, segmentSilent, d.seen, now, sayQuiet.lasting(now.Sub(d.seen)), d.segment.neighbours(dark))
	}
}

// cutOff reports whether the link toward the device is down, and says so.
func (j *Judge) cutOff(d *device, now clock.Instant) bool {
	s := d.segment
	if s == nil || !s.down {
		return false
	}
	// Linux takes packets for any of its addresses on any interface.
	if d.lastSeen() > s.cutFrom().Add(catchUp) && !d.missed(now) {
		return false
	}
	if j.reached(s.cutFrom(), now) && d.status != lanDown {
		why := sayLinkDown.about(s.label())
		if s.lost {
			why = sayAddressGone.about(s.address.String())
		}
		j.pronounce(d, lanDown, s.changed, now, why)
	}
	return true
}

// assessClosed judges a device by how its connection ended. It reports false
// if that says too little, and the device is to be judged by its silence.
func (j *Judge) assessClosed(d *device, now clock.Instant) bool {
	e := d.story()
	switch e.ending {
	case edge.EndedByDisconnect:
		if j.reached(e.closed.Add(time.Second), now) {
			j.pronounce(d, left, e.closed, now, sayDisconnected.lasting(e.lasted))
		}
	case edge.EndedByGateway:
		// A full buffer closes a device's connection again and again.
		if j.reached(e.closed.Add(j.config.ReconnectWithin+margin), now) {
			j.pronounce(d, throttled, e.closed, now, sayGatewayClosed.plain())
		} else {
			d.suspect()
		}
	case edge.EndedByEOF, edge.EndedByReset:
		if e.gaveUp() {
			return false
		}
		if d.suspect(); j.reached(j.reconnectDeadline(d, now), now) {
			j.pronounce(d, crashed, e.closed, now, e.closing(), sayNotBack.lasting(now.Sub(e.closed)), sayAddress.about(e.remote.String()))
		}
	default:
		return false
	}
	return true
}

// reconnectDeadline returns when a device whose connection ended has had its
// chance to come back.
func (j *Judge) reconnectDeadline(d *device, now clock.Instant) clock.Instant {
	e := d.story()
	usual := d.reconnect.duration()
	wait := max(margin, usual+min(usual/8, 500*time.Millisecond)+250*time.Millisecond)
	if e.provoked() {
		wait = max(wait, j.config.ReconnectWithin+margin)
	} else if now < d.shaky || e.probe != nil && e.probe.regained != never {
		wait = max(wait, slowestKnock)
	}
	if k := j.knocks[e.remote]; k != nil && k.pending > 0 && k.last >= e.closed && now.Sub(e.closed) < slowestHandshake {
		return max(e.closed.Add(wait), now.Add(soon)) // it may be in the middle of a handshake
	}
	return max(e.closed.Add(wait), e.recovered().Add(margin))
}

func (d *device) suspect() {
	if d.status == online {
		d.status = late
	}
}

// doubt says that the gateway, through its own fault, cannot tell.
func (j *Judge) doubt(d *device, why status, now clock.Instant) {
	if d.told == why {
		d.status = why
		return
	}
	reason := sayStalled
	switch why {
	case throttled:
		reason = sayHeld
	case restarted:
		reason = sayRestarted
	}
	j.pronounce(d, why, max(min(d.schedule().due, d.story().excused), d.seen), now, reason.plain())
}

func (e *episode) closing() fact {
	switch e.ending {
	case edge.EndedByEOF:
		return sayClosed.plain()
	case edge.EndedByReset:
		if e.provoked() {
			return sayResetOnNudge.plain()
		}
		return sayReset.plain()
	case edge.EndedByKeepalive:
		return sayKeepalive.plain()
	case edge.EndedByGateway:
		return sayGatewayClosed.plain()
	}
	return sayTimedOut.plain()
}

// abrupt reports whether the device's side ended the connection without DISCONNECT.
func (e *episode) abrupt() bool { return e.ending == edge.EndedByEOF || e.ending == edge.EndedByReset }

// gaveUp reports whether such an end came with trouble that was long enough for
// a healthy client to give up on its connection.
func (e *episode) gaveUp() bool {
	return e.abrupt() && e.closed <= e.recovered() && e.grace >= longTrouble
}
