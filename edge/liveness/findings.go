package liveness

import (
	"time"

	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness/habit"
	"github.com/pulsegate/pulsegate/edge/liveness/verdict"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// margin is added to every limit. It gives the shortest periods time for a
	// few probes, and a verdict a second to be delivered within five.
	margin = 4 * time.Second
	// Under 20% loss each way, a reconnect takes up to this long.
	slowestHandshake = 19 * time.Second
	// And its TCP connection opens within this.
	slowestConnect = 15500 * time.Millisecond
	// Behind a lost ACK, a heartbeat can wait as long as TCP's timer can run.
	slowestResend = 2 * time.Minute
	// With no period to go by, a device is given this long.
	withoutPeriod = 90 * time.Second
	// If its host answers and it has no keepalive, it is late from then on, but may send one heartbeat a day.
	withoutKeepalive = 25 * time.Hour
	// A connection that nothing else would show to be dead is probed once in a while.
	firstCheck, slowestCheck = 30 * time.Second, 10 * time.Minute
	// A keepalive that is longer than this is no help.
	longestKeepalive = 2 * time.Minute
)

// slack returns how far past its time a heartbeat may be before it is late.
func slack(due time.Duration) time.Duration { return max(time.Second, due/20) }

// lateGap returns how long after one heartbeat the device is late for the next.
func (d *device) lateGap() time.Duration {
	due := d.habit.Due()
	return due + slack(due)
}

// finding is what a device's own record shows, before its path is looked at.
type finding struct {
	status    verdict.Status // what it comes to, unless it is heard again
	overdue   bool           // it should have been heard by now, whatever its excuse
	certain   bool           // nothing on the path could explain it
	bySilence bool           // nothing that the device or the broker did says so
	check     bool           // its connection is to be probed until it answers
	late      clock.Instant  // when it is, or was, overdue
	slack     time.Duration  // how long after its heartbeat's time that is; zero if something else made it late
	deadline  clock.Instant  // when the evidence is enough
	since     clock.Instant
}

// examiner looks at each device by itself.
type examiner struct {
	*agenda
	config *Config
	// lastReturn is when a device last reconnected after trouble that was not its fault.
	lastReturn clock.Instant
}

// examine takes the first row that fits. docs/verdicts.md has the same table.
func (x *examiner) examine(d *device, now clock.Instant) finding {
	const quickReturn = time.Second
	switch c, e := d.conn, &d.ended; {
	case !d.enrolled:
		return finding{late: Forever, deadline: Forever}
	case d.reported != verdict.Unjudged: // by the broker, or by a hub
		return certainly(d.reported, now, now)
	case d.loop.Looping(now):
		x.wakeBy(d.loop.Until)
		return certainly(d.loop.Status, d.loop.Since, now)
	case d.status == verdict.NeverSeen && d.told != verdict.NeverSeen:
		return certainly(verdict.NeverSeen, d.grace.ended, d.grace.until)
	case d.status.Gone():
		return certainly(d.status, d.seen, Forever)
	case c == nil && e.how == edge.EndedByDisconnect && !d.sleeps():
		return certainly(verdict.Left, e.at, e.at.Add(quickReturn))
	case c != nil && c.goodbye && !d.sleeps() && !d.mayBeAsleep():
		return certainly(verdict.Left, d.seen, d.seen.Add(quickReturn))
	case c == nil && e.abrupt() && !d.sleeps() && !d.gaveUp():
		return x.findCrash(d, now)
	case d.blocked():
		return x.findBlocked(d, now)
	}
	return x.findSilence(d, now)
}

func certainly(s verdict.Status, since, deadline clock.Instant) finding {
	return finding{status: s, certain: true, late: Forever, since: since, deadline: deadline}
}

// findCrash is for a connection that the device's side ended without DISCONNECT.
func (x *examiner) findCrash(d *device, now clock.Instant) finding {
	e := &d.ended
	wait := max(margin, d.habit.Allowance(habit.Absence, e.at)+time.Second)
	if d.away > 0 {
		wait = max(wait, d.away+margin)
	}
	if d.lossy(now) {
		wait = max(wait, slowestConnect)
	}
	if e.probe != nil && (e.probe.lossy || e.probe.missing()) || d.waitAfterOutage() > 0 {
		wait = max(wait, x.config.ReconnectWithin+slowestHandshake) // it gave up on a bad link, or rebooted
	}
	f := finding{status: verdict.Crashed, overdue: true, late: e.at, since: e.at, deadline: e.at.Add(wait)}
	switch h := d.source.host; {
	case h.handshake >= e.at:
		f.deadline = max(f.deadline, e.at.Add(slowestHandshake))
	case d.byTopic && h.unnamed != nil && h.unnamed.isNameless() && h.unnamed.opened >= e.at.Add(-margin):
		// It may be back under a new client id, which only a heartbeat will show.
		f.deadline = max(f.deadline, h.unnamed.opened.Add(max(d.limit(d.seen), firstCheck)+margin))
	}
	if d.inGrace() {
		f.deadline = max(f.deadline, d.grace.until.Add(margin))
	}
	return f
}

// findBlocked is for a device that the gateway is not reading, or owes a reply.
func (x *examiner) findBlocked(d *device, now clock.Instant) finding {
	f := x.findSilence(d, now)
	if f.overdue {
		f.status, f.certain, f.check = verdict.Throttled, true, false
		f.deadline = max(f.late, d.lastSeen().Add(d.limit(d.seen))).Add(margin)
		x.wakeBy(now.Add(time.Second)) // a short hold ends without a word
	}
	return f
}
