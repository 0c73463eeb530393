package liveness

import (
	"time"

	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness/habit"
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

// finding is what a device's own record shows, before its path is looked at.
type finding struct {
	status   status        // what it comes to, unless it is heard again
	overdue  bool          // it should have been heard by now, whatever its excuse
	certain  bool          // nothing on the path could explain it
	check    bool          // its connection is to be probed until it answers
	late     clock.Instant // when it is, or was, overdue
	deadline clock.Instant // when the evidence is enough
	since    clock.Instant
}

// findings are tried in order, and the first that applies counts. docs/verdicts.md has them as a table.
var findings = [...]func(*Judge, *device, clock.Instant) (finding, bool){
	(*Judge).findReported,
	(*Judge).findLoop,
	(*Judge).findGone,
	(*Judge).findDeparture,
	(*Judge).findCrash,
	(*Judge).findBlocked,
}

func (j *Judge) examine(d *device, now clock.Instant) finding {
	if !d.enrolled {
		return finding{late: Forever, deadline: Forever}
	}
	for _, find := range findings {
		if f, ok := find(j, d, now); ok {
			return f
		}
	}
	return j.findSilence(d, now)
}

func certainly(s status, since, deadline clock.Instant) (finding, bool) {
	return finding{status: s, certain: true, late: Forever, since: since, deadline: deadline}, true
}

// findReported takes the broker's word that a key is revoked, and a hub's that a device is gone.
func (j *Judge) findReported(d *device, now clock.Instant) (finding, bool) {
	if d.reported == unjudged {
		return finding{}, false
	}
	return certainly(d.reported, now, now)
}

func (j *Judge) findLoop(d *device, now clock.Instant) (finding, bool) {
	if !d.looping(now) {
		return finding{}, false
	}
	j.wakeBy(d.loop.until)
	return certainly(d.loop.status, d.loop.since, now)
}

func (j *Judge) findGone(d *device, _ clock.Instant) (finding, bool) {
	switch {
	case d.status == neverSeen && d.told != neverSeen:
		return certainly(neverSeen, d.grace.ended, d.grace.until)
	case d.status.gone():
		return certainly(d.status, d.seen, Forever)
	}
	return finding{}, false
}

// findDeparture is for a device that said goodbye, and is not just going to sleep.
func (j *Judge) findDeparture(d *device, _ clock.Instant) (finding, bool) {
	const quickReturn = time.Second
	switch c := d.conn; {
	case d.sleeps():
	case c == nil && d.ended.how == edge.EndedByDisconnect:
		return certainly(left, d.ended.at, d.ended.at.Add(quickReturn))
	case c != nil && c.goodbye && !d.mayBeAsleep():
		return certainly(left, d.seen, d.seen.Add(quickReturn))
	}
	return finding{}, false
}

// findCrash is for a connection that the device's side ended without DISCONNECT.
func (j *Judge) findCrash(d *device, now clock.Instant) (finding, bool) {
	e := &d.ended
	if d.conn != nil || !e.abrupt() || d.sleeps() || d.gaveUp() {
		return finding{}, false
	}
	wait := max(margin, d.habit.Allowance(habit.Absence, e.at)+time.Second)
	if d.away > 0 {
		wait = max(wait, d.away+margin)
	}
	if d.lossy(now) {
		wait = max(wait, slowestConnect)
	}
	if e.probe != nil && (e.probe.lossy || e.probe.missing()) || e.at.Sub(d.resumed) < backlogArrives {
		wait = max(wait, j.config.ReconnectWithin+slowestHandshake) // it gave up on a bad link, or rebooted
	}
	f := finding{status: crashed, overdue: true, late: e.at, since: e.at, deadline: e.at.Add(wait)}
	switch h := d.source.host(); {
	case h.handshake >= e.at:
		f.deadline = max(f.deadline, e.at.Add(slowestHandshake))
	case d.byTopic && h.stranger >= e.at.Add(-margin):
		// It may be back under a new client id, which only a heartbeat will show.
		f.deadline = max(f.deadline, h.stranger.Add(max(d.limit(d.seen), firstCheck)+margin))
	}
	if d.inGrace() {
		f.deadline = max(f.deadline, d.grace.until.Add(margin))
	}
	return f, true
}

// findBlocked is for a device that is overdue while the gateway is not reading
// it, or owes it a reply.
func (j *Judge) findBlocked(d *device, now clock.Instant) (finding, bool) {
	if !d.blocked() {
		return finding{}, false
	}
	f := j.findSilence(d, now)
	if f.overdue {
		f.status, f.certain, f.check = throttled, true, false
		f.deadline = max(f.late, d.lastSeen().Add(d.limit(d.seen))).Add(margin)
		j.wakeBy(now.Add(time.Second)) // a short hold ends without a word
	}
	return f, true
}

// findSilence judges a device by how long it has been quiet, and by its probes.
func (j *Judge) findSilence(d *device, now clock.Instant) finding {
	from := max(d.lastSeen(), d.rejoined)
	f := finding{status: silent, late: d.lateAfter(from), deadline: Forever}
	p := d.lastProbe()
	checkAt := d.checkAt()
	f.check = now >= checkAt
	j.wakeAt(checkAt, now)
	if f.check && p != nil && p.missing() {
		f.late = min(f.late, p.muteSince())
	}
	f.overdue = now >= f.late
	if !f.overdue {
		return f
	}

	f.since = d.onset()
	if d.inGrace() || d.gaveUp() {
		from = max(from, d.grace.until)
	}
	switch c := d.conn; {
	case d.relayed() || c == nil && d.sleeps():
		f.status, f.deadline = d.missedWakeUp(from)
	case c == nil:
		f.status, f.deadline = j.notBack(d, from, now)
	default:
		f.status, f.deadline = d.probed(from, now)
	}
	if f.status == left {
		f.overdue, f.certain, f.since = false, true, d.seen
		return f
	}

	// What ended well before, and what the operator has said, put off every verdict.
	kind := habit.Blackout
	if f.status == hung {
		kind = habit.Pause
	}
	wait := max(d.habit.Allowance(kind, d.seen), d.habit.Due()+d.away)
	if d.habit.Fixed() && d.paced() {
		wait = max(wait, d.habit.Period()*3/2)
	} else if d.conn == nil && d.away == 0 {
		wait = d.habit.Allowance(kind, d.seen)
	}
	f.deadline = max(f.deadline, from.Add(wait+margin))
	return f
}

// lateAfter returns when a device that was last seen at some moment is overdue.
func (d *device) lateAfter(from clock.Instant) clock.Instant {
	late, c := Forever, d.conn
	switch due := d.habit.Due(); {
	case c == nil && !d.sleeps():
		return max(d.ended.at, from) // it should be connected
	case !d.paced():
	case due != 0:
		late = from.Add(due + slack(due))
	case c != nil && d.limit(from) == withoutKeepalive:
		late = from.Add(withoutPeriod)
	case d.limit(from) != 0:
		late = from.Add(d.limit(from) * 2 / 3)
	}
	if c == nil || c.keepalive == 0 || d.mayBeAsleep() {
		return late
	}
	// Once its keepalive has run out, the connection is closed and nothing more can be learned.
	keepalive := c.keepaliveTime()
	return min(late, c.lastHeard().Add(max(keepalive+min(time.Second, keepalive/8), keepalive*3/2-probesToConvince*fastestProbe)))
}

// limit returns how long the heartbeats may stay away. It is zero if only the connection can tell.
func (d *device) limit(start clock.Instant) time.Duration {
	switch widest := d.habit.Widest(); {
	case !d.paced():
		return 0
	case d.habit.Known():
		return d.habit.Limit(start)
	case d.relayed() && widest == 0 && d.parent.conn != nil && !d.parent.sleeper:
		return withoutKeepalive
	case d.conn == nil || d.sleeper:
		return max(withoutPeriod, 3*widest)
	case widest != 0:
		return max(withoutPeriod*3/2, 9*widest) // the first gap may be any part of a period
	case d.conn.keepalive == 0:
		return withoutKeepalive
	}
	return 0
}

// checkAt returns when to probe a connection that neither a period nor a keepalive watches.
func (d *device) checkAt() clock.Instant {
	c := d.conn
	// A hub is asked once when a device behind it is late. While several are, loss may be why.
	if hub := d.hub; c != nil && hub != nil && !d.sleeper {
		missed := hub.programs.missed
		if missed > c.lastContact() || missed > c.lastHeard() && hub.programs.dark && hub.incident == nil {
			return missed
		}
	}
	if c == nil || d.sleeper || d.beating && d.habit.Known() || c.keepalive != 0 && c.keepaliveTime() <= longestKeepalive {
		return Forever
	}
	contact := max(c.lastContact(), d.grace.ended)
	if !d.beating {
		return contact.Add(slowestCheck)
	}
	return contact.Add(min(max(contact.Sub(d.seen), firstCheck, 2*d.habit.Widest()), slowestCheck))
}

// missedWakeUp is for a device that holds no connection, so cannot be probed.
func (d *device) missedWakeUp(from clock.Instant) (status, clock.Instant) {
	deadline := from.Add(d.limit(d.seen) + margin)
	switch e := &d.ended; {
	case d.habit.Known():
	case d.relayed() || e.how == edge.EndedByDisconnect:
		return left, deadline // it never showed a period, so nothing was due
	case e.abrupt():
		return crashed, deadline
	}
	return silent, deadline
}

// notBack is for a device that should be connected, and whose connection did not end by its own act.
func (j *Judge) notBack(d *device, from, now clock.Instant) (status, clock.Instant) {
	e, p := &d.ended, d.ended.probe
	found, deadline := silent, from.Add(max(d.limit(d.seen), 0)+margin)
	switch {
	case d.gaveUp():
		found, deadline = crashed, from.Add(margin)
	case !d.paced() && e.at <= d.grace.until:
		deadline = from.Add(withoutPeriod + margin)
	case e.at > d.grace.until:
		// The connection timed out, and there is nothing to wait for but a new one.
		timedOut := e.at.Add(margin)
		if p != nil && p.there(d.lossy(now)) {
			found = hung
		}
		if d.lossy(now) && (p == nil || p.mute() < (probesToConvince-1)*fastestProbe) {
			return found, e.at.Add(j.config.ReconnectWithin + slowestHandshake + margin)
		}
		if !d.habit.Known() || timedOut < deadline {
			deadline = timedOut
		}
	}
	if d.inGrace() {
		// While others are still coming back, it may be waiting its turn.
		deadline = max(deadline, min(j.lastReturn.Add(slowestHandshake), d.grace.until.Add(longestBackoff)))
	}
	return found, deadline
}

// probed is for a device whose connection is open.
func (d *device) probed(from, now clock.Instant) (status, clock.Instant) {
	c, p, lossy := d.conn, d.conn.probe, d.lossy(now)
	deadline := Forever
	if limit := d.limit(d.seen); limit != 0 {
		deadline = from.Add(limit + margin)
	}
	switch {
	case p == nil:
		return silent, max(deadline, now.Add(quietAfter))
	case p.blind && d.beating && c.lastHeard() > d.seen.Add(d.habit.Due()):
		return hung, deadline
	case p.blind || d.sleeper && !p.there(lossy):
		return silent, deadline
	case p.there(lossy) && lossy:
		return hung, deadline.Add(slowestResend)
	case p.there(lossy):
		return hung, max(deadline, p.started.Add(quietAfter))
	}
	// Its host does not answer, so the pauses of its program are beside the point.
	convinced := p.muteSince().Add(max(probesToConvince*fastestProbe, 2*p.every))
	regular := d.beating && d.habit.Known() && !d.habit.Irregular()
	switch {
	case regular && !lossy && p.answered == never:
		return silent, max(min(deadline, from.Add(d.habit.Due()*3/2+margin)), p.started.Add(quietAfter))
	case regular:
		return silent, max(min(deadline, from.Add(d.habit.Due()*3/2+margin)), convinced)
	case c.keepalive != 0 && now < d.seen.Add(d.habit.Due()):
		return silent, deadline // its keepalive is running out
	}
	if !lossy && p.answered == never {
		convinced = min(convinced, max(deadline, p.started.Add(quietAfter)))
	}
	return silent, max(convinced, from)
}

// onset estimates when a silent device stopped: by the time that it first
// failed to be heard, it had.
func (d *device) onset() clock.Instant {
	if !d.paced() || !d.habit.Known() || d.habit.Irregular() || d.seen < d.grace.ended && d.grace.why == restarted {
		return d.lastSeen()
	}
	missed := d.seen.Add(d.habit.Period())
	if d.conn == nil && !d.sleeps() && d.ended.at > d.seen {
		return min(missed, d.ended.at)
	}
	return missed
}
