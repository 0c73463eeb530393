package liveness

import (
	"time"

	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness/habit"
	"github.com/pulsegate/pulsegate/edge/liveness/verdict"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// findSilence judges a device by how long it has been quiet, and by its probes.
func (x *examiner) findSilence(d *device, now clock.Instant) finding {
	from := max(d.lastSeen(), d.rejoined)
	f := finding{status: verdict.Silent, bySilence: true, late: d.lateAfter(from), deadline: Forever}
	p := d.lastProbe()
	checkAt := d.checkAt()
	f.check = now >= checkAt
	x.wakeAt(checkAt, now)
	if f.check && p != nil && p.missing() {
		f.late = min(f.late, p.muteSince())
	}
	f.overdue = now >= f.late
	if !f.overdue {
		return f
	}

	f.since = d.onset()
	if f.late == from.Add(d.lateGap()) {
		f.slack = slack(d.habit.Due())
	}
	if d.inGrace() || d.gaveUp() {
		from = max(from, d.grace.until)
	}
	switch c := d.conn; {
	case d.relayed() || c == nil && d.sleeps():
		f.status, f.deadline = d.missedWakeUp(from)
	case c == nil:
		f.status, f.deadline = x.notBack(d, from, now)
	default:
		f.status, f.deadline = d.judgeByProbes(from, now)
	}
	if f.status == verdict.Left {
		f.overdue, f.certain, f.since = false, true, d.seen
		return f
	}

	f.deadline = max(f.deadline, from.Add(d.allowance(f.status)+margin))
	return f
}

// allowance returns how long a silence may last, going by those that ended well
// and by what the operator has said. It puts off every verdict.
func (d *device) allowance(found verdict.Status) time.Duration {
	kind := habit.Blackout
	if found == verdict.Hung {
		kind = habit.Pause
	}
	wait := d.habit.Allowance(kind, d.seen)
	if d.away > 0 || d.conn != nil && !d.hasStoppedRelaying() {
		wait = max(wait, d.habit.Due()+d.away)
	}
	if d.habit.Fixed() && d.paced() {
		wait = max(wait, d.habit.Period()*3/2)
	}
	return wait
}

// lateAfter returns when a device that was last seen at some moment is overdue.
func (d *device) lateAfter(from clock.Instant) clock.Instant {
	late, c := Forever, d.conn
	switch {
	case c == nil && !d.sleeps():
		return max(d.ended.at, from) // it should be connected
	case !d.paced():
	case d.habit.Known():
		late = from.Add(d.lateGap())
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
func (d *device) missedWakeUp(from clock.Instant) (verdict.Status, clock.Instant) {
	deadline := from.Add(d.limit(d.seen) + margin)
	switch e := &d.ended; {
	case d.habit.Known():
	case d.relayed() || e.how == edge.EndedByDisconnect:
		return verdict.Left, deadline // it never showed a period, so nothing was due
	case e.abrupt():
		return verdict.Crashed, deadline
	}
	return verdict.Silent, deadline
}

// notBack is for a device that should be connected, and whose connection did not end by its own act.
func (x *examiner) notBack(d *device, from, now clock.Instant) (verdict.Status, clock.Instant) {
	e, p := &d.ended, d.ended.probe
	found, deadline := verdict.Silent, from.Add(d.limit(d.seen)+margin)
	switch {
	case d.gaveUp(): // its close may have come late in the grace
		found, deadline = verdict.Crashed, max(from.Add(margin), e.at.Add(x.config.ReconnectWithin))
	case !d.paced() && e.at <= d.grace.until:
		deadline = from.Add(withoutPeriod + margin)
	case e.at > d.grace.until:
		// The connection timed out, and there is nothing to wait for but a new one.
		timedOut := e.at.Add(margin)
		if p != nil && p.hostIsUp(d.lossy(now)) {
			found = verdict.Hung
		}
		losing := d.resendWait(now) > 0 || p != nil && p.answered != never && p.missing()
		if losing && (p == nil || p.mute() < (probesToConvince-1)*fastestProbe) {
			return found, e.at.Add(x.config.ReconnectWithin + slowestHandshake + margin)
		}
		if !d.habit.Known() || timedOut < deadline {
			deadline = timedOut
		}
	}
	if d.inGrace() {
		// While others are still coming back, it may be waiting its turn.
		deadline = max(deadline, min(x.lastReturn.Add(slowestHandshake), d.grace.until.Add(longestBackoff)))
	}
	return found, deadline
}

// judgeByProbes is for a device whose connection is open.
func (d *device) judgeByProbes(from, now clock.Instant) (verdict.Status, clock.Instant) {
	c, p, lossy := d.conn, d.conn.probe, d.resendWait(now) > 0
	deadline := Forever
	if limit := d.limit(d.seen); limit != 0 {
		deadline = from.Add(limit + margin)
	}
	switch {
	case p == nil:
		return verdict.Silent, max(deadline, now.Add(quietAfter))
	case p.blind && d.beating && c.lastHeard() > d.seen.Add(d.habit.Due()):
		return verdict.Hung, deadline
	case p.blind || d.sleeper && !p.hostIsUp(lossy):
		return verdict.Silent, deadline
	case p.hostIsUp(lossy) && lossy:
		return verdict.Hung, deadline.Add(d.resendWait(now))
	case p.hostIsUp(lossy):
		return verdict.Hung, max(deadline, p.started.Add(quietAfter))
	}
	// Its host does not answer, so the pauses of its program are beside the point.
	convinced := p.muteSince().Add(max(probesToConvince*fastestProbe, 2*p.every))
	regular := d.beating && d.habit.Known() && !d.habit.Irregular()
	if regular {
		deadline = min(deadline, from.Add(d.habit.Due()*3/2+margin))
	}
	if !lossy && p.answered == never {
		convinced = min(convinced, max(deadline, p.started.Add(quietAfter)))
	}
	if wait := d.waitAfterOutage(); wait > 0 {
		convinced = max(convinced, d.seen.Add(d.lateGap()+wait))
	}
	if !d.hasStoppedRelaying() && (regular || c.keepalive != 0 && now < d.seen.Add(d.habit.Due())) {
		return verdict.Silent, max(deadline, convinced) // or until its keepalive runs out
	}
	return verdict.Silent, max(convinced, from)
}

// onset estimates when a silent device stopped: by the time that it first
// failed to be heard, it had.
func (d *device) onset() clock.Instant {
	if !d.paced() || !d.habit.Known() || d.habit.Irregular() || d.seen < d.grace.ended && d.grace.why == verdict.Restarted {
		return d.lastSeen()
	}
	missed := d.seen.Add(d.habit.Period())
	if d.conn == nil && !d.sleeps() && d.ended.at > d.seen {
		return min(missed, d.ended.at)
	}
	return missed
}
