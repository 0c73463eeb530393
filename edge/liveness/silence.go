package liveness

import (
	"time"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// assessSilence judges a device by how long it has been silent, and returns how
// often its connection is to be probed.
func (j *Judge) assessSilence(d *device, now clock.Instant) (every time.Duration) {
	c, e, plan := d.conn, d.story(), d.schedule()
	found := e.probe
	if c != nil {
		found = c.probe
	}
	if !d.status.well() || e.excuse != unjudged {
		every = j.assessRecovery(d, found, now)
	}
	if c == nil && !d.betweenVisits() && e.ending != 0 {
		// The connection timed out. Unless the device is merely slow, there is
		// nothing more to wait for than a reconnect.
		d.suspect()
		if e.closed > e.recovered() && (!d.beating || d.rhythm.every() == 0 || found != nil && found.answered == never && now >= d.shaky) {
			back := j.reconnectDeadline(d, now)
			if back < plan.deadline || !d.beating {
				plan = schedule{min(plan.due, e.closed), e.closed, back, back}
			}
		}
	}
	if c != nil && !d.visitor() && j.reached(c.keepaliveProbing(), now) {
		d.suspect()
		if every = fastestProbe; found != nil && found.regained != never {
			j.nudge(c, now)
		}
	} else if d.status == late && c != nil && now < plan.late && !d.missed(now) {
		d.status = online
	}
	if !j.reached(plan.late, now) {
		return every
	}
	d.suspect()
	if every != fastestProbe {
		every = probeInterval(plan.deadline.Sub(plan.late))
	}
	if d.status == segmentSilent && d.segment != nil && d.segment.condemned {
		return max(every, recheck)
	}
	if c == nil || found != nil {
		j.weigh(d, plan, found, now)
	}
	if d.status.settled() {
		return 0
	}
	return every
}

// assessRecovery follows a device through the time after trouble that was not
// its fault, and returns how often its connection is to be probed.
func (j *Judge) assessRecovery(d *device, found *probe, now clock.Instant) time.Duration {
	e := d.story()
	if d.lastSeen() > e.excused && !d.beating && d.conn != nil && !d.status.well() && d.lastSeen() > d.seen && !d.missed(now) {
		j.sighted(d, true, d.lastSeen())
		return 0
	}
	if d.missed(now) {
		switch {
		case d.status == restarted:
			// Most devices are back by now, and the upstream is spared their news.
			if j.reached(e.excused.Add(j.config.ReconnectWithin+margin/2), now) {
				j.doubt(d, restarted, now)
			}
		case d.status.well() && (d.lastSeen() < e.excused || e.gaveUp()) && (e.excuse == stalled || e.excuse == throttled):
			if d.suspect(); j.reached(e.excused.Add(catchUp), now) && e.grace >= longTrouble {
				j.doubt(d, e.excuse, now)
			}
		default:
			d.suspect()
		}
		return 0
	}
	j.wakeBy(d.scheduleFrom(max(d.lastSeen(), e.rejoined)).late)
	switch {
	case d.status.well():
	case d.conn == nil:
		j.pronounce(d, online, now, now, sayLinkBack.plain())
	case found != nil && found.answering():
		j.pronounce(d, online, now, now, sayReachable.plain())
	default:
		return recheck
	}
	return 0
}
