package liveness

import (
	"time"

	"github.com/pulsegate/pulsegate/edge/liveness/evidence"
	"github.com/pulsegate/pulsegate/edge/liveness/verdict"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// decide acts on a device's finding.
func (j *Judge) decide(d *device, now clock.Instant) {
	f := &d.finding
	switch {
	case !d.enrolled:
		j.admit(d, now)
	case f.status == verdict.Unjudged: // it was admitted in this sweep
	case f.certain && now >= f.deadline && (!d.isCutOff() || !f.bySilence):
		j.conclude(d, f.status, now)
	case d.status.Gone():
		j.reviewGone(d, now)
	case j.followPath(d, now):
	case !f.overdue:
		j.clear(d, now)
	case now < f.deadline || !j.blame(d, now):
		j.suspect(d, now)
	}
	j.wakeAt(f.late, now)
	j.wakeAt(f.deadline, now)
	// A stall is noticed by a timer that fires late. One must be running before
	// a client could give up on the gateway.
	if c := d.conn; c != nil && c.keepalive != 0 && d.enrolled {
		j.wakeBy(now.Add(max(c.keepaliveTime()/2, time.Second)))
	}
	j.expire(d, now)
}

// conclude lays a finding to the device itself.
func (j *Judge) conclude(d *device, s verdict.Status, now clock.Instant) {
	d.reported = verdict.Unjudged
	if s.Gone() {
		d.finding.deadline = Forever
	}
	if s == d.told {
		d.status = s
		return
	}
	d.seen = d.lastSeen()
	facts := d.explain(s, now)
	d.status = s
	if d.hub != nil && d.hub.names > 0 && d.isGone() {
		j.incidents.hubIncident(d, evidence.HubGone, d.finding.since, now) // first, so that this verdict has its id
	}
	j.reporter.pronounce(d, s, d.finding.since, now, facts...)
}

// reviewGone looks for the return of a device that sends no heartbeats, and for
// a shared cause that was not yet plain when a silent one was blamed.
func (j *Judge) reviewGone(d *device, now clock.Instant) {
	switch c := d.conn; {
	case c != nil && (d.status == verdict.Left || d.status == verdict.Revoked):
		j.admit(d, now)
	case c != nil && !d.paced() && c.lastHeard() > d.seen:
		j.sighted(d, true, c.lastHeard())
	case c != nil && !d.paced() && d.status == verdict.Silent && c.probe != nil && c.probe.answering() && !d.source.mayBeProxy():
		j.sighted(d, true, now)
	case c != nil && !d.paced():
		j.wakeBy(now.Add(recheck))
	}
	if d.status != verdict.Silent || d.source == nil || len(j.incidents.open) == 0 {
		return
	}
	s := d.source
	inc := j.incidents.accountingFor(s, false)
	if s.incident != nil && s.incident.holds && d.seen.Add(d.habit.Due()) > s.programs.heard && d.seen >= j.started {
		inc = s.incident
	}
	if inc != nil {
		j.join(d, inc, now)
	}
}

// clear makes a device online again once its trouble is over and nothing is overdue.
func (j *Judge) clear(d *device, now clock.Instant) {
	if !d.inGrace() {
		d.recoveries = 0
	}
	var why evidence.Phrase
	switch c, p := d.conn, d.probe(); {
	case d.status == verdict.Late:
		d.status = verdict.Online
		return
	case d.status == verdict.Online || d.finding.certain:
		return
	case !d.paced() && c != nil && c.lastHeard() > max(d.grace.began, d.seen) && !d.status.Looping():
		j.sighted(d, true, c.lastHeard())
		return
	case (c == nil || d.sleeper) && d.incident != nil && !d.incident.isOver(): // nothing has yet shown that its path works
		return
	case c == nil || d.sleeper || p != nil && p.blind:
		why = evidence.LinkBack
	case p != nil && p.answering():
		why = evidence.Reachable
	default:
		return
	}
	if d.status.Looping() {
		why = evidence.LoopOver
	}
	j.reporter.pronounce(d, verdict.Online, now, now, why.Plain())
}

// suspect shows a device as late or, where the gateway is why it cannot tell, as unknown.
func (j *Judge) suspect(d *device, now clock.Instant) {
	if d.status == verdict.Online {
		d.status = verdict.Late
	}
	g := &d.grace
	excused := (d.inGrace() || d.gaveUp()) && g.long() && d.finding.late <= g.until
	explained := d.status.Unreachable() || d.status.Looping() || d.relayed() && d.status != verdict.Restarted // a hub speaks for its devices
	if !excused || explained {
		return
	}
	var at clock.Instant
	switch {
	case g.why == verdict.Restarted:
		at = g.ended.Add(j.config.ReconnectWithin + margin/2) // most are back by now, and the upstream is spared their news
	case g.refusal:
		at = g.began.Add(j.config.ReconnectWithin + margin/2)
	case g.why == verdict.Stalled || g.why == verdict.Throttled:
		at = g.ended.Add(catchUp)
	default:
		return
	}
	j.wakeAt(at, now)
	if now >= at {
		d.finding.since = max(min(d.finding.late, g.ended), d.seen)
		j.conclude(d, g.why, now)
	}
}

// followPath reports whether something on the device's path is already known to
// be at fault, and makes the device a member of that incident.
func (j *Judge) followPath(d *device, now clock.Instant) bool {
	s := d.source
	if s == nil {
		return false
	}
	if d.relayed() && j.followHub(d, now) {
		return true
	}
	down := j.linkDown(d, now)
	switch inc := d.incident; {
	case d.isCutOff() && inc.status == verdict.GroupSilent && !d.relayed() && s.contact > inc.confirmed:
		j.network.release(d, j.config.graceAfter(verdict.GroupSilent, inc.began, now), now)
		return true
	case down != nil && (!d.isCutOff() || inc.on == &down.element):
		j.wakeAt(down.cutFrom(), now)
		if now >= down.cutFrom() {
			j.join(d, j.incidents.linkIncident(down, now), now)
		}
		return true
	case d.isCutOff():
		j.join(d, inc, now) // it may have been revised
		return true
	case len(j.incidents.open) == 0:
		return false
	}
	inc := j.incidents.accountingFor(s, true)
	if own := s.incident; own != nil && own.holds && (d.finding.overdue || own.certain) {
		inc = own
	}
	if inc != nil {
		j.join(d, inc, now)
	}
	return inc != nil
}

// linkDown returns the highest element on a device's path that the kernel says is down.
func (j *Judge) linkDown(d *device, now clock.Instant) *hop {
	for _, e := range d.source.path {
		if !e.down {
			continue
		}
		// Linux takes packets for any of its addresses on any interface.
		if d.lastHeard() <= e.cutFrom() || d.finding.overdue {
			return e
		}
		if h := d.source.host; h.located < d.lastHeard() && now.Sub(h.located) > routeLasts {
			j.network.locate(h, now)
		}
	}
	return nil
}

// blame finds whose fault an overdue device's silence is. It reports false if
// evidence that is worth waiting for is still to come.
func (j *Judge) blame(d *device, now clock.Instant) bool {
	s, f := d.source, &d.finding
	if s == nil {
		j.conclude(d, f.status, now)
		return true
	}
	j.wakeBy(now.Add(soon))
	for _, suspect := range suspects {
		inc, wait := suspect(&j.incidents, d, now)
		if inc != nil {
			j.join(d, inc, now)
		}
		if inc != nil || wait {
			return inc != nil
		}
	}
	if f.status == verdict.Hung && s.mayBeProxy() && (d.conn == nil || d.conn.lastHeard() <= f.late) {
		f.status = verdict.Silent // the probes may have reached only the proxy
	}
	j.conclude(d, f.status, now)
	return true
}

// join makes a device a member of an incident, and reports it if that is news.
func (j *Judge) join(d *device, inc *incident, now clock.Instant) {
	if inc.status == verdict.GroupSilent && len(inc.path) > 0 && !d.relayed() {
		j.incidents.placeGroup(inc, sharedPath(inc.path, d.source.path)) // it may be wider than it seemed
	}
	known := d.incident == inc && d.told == inc.status && d.via == inc.via
	if d.incident != inc {
		d.leaveIncident(false)
		d.incident, inc.names[d.name] = inc, true
		inc.members++
	}
	if d.released && d.source != nil {
		d.source.doubt.cutOff = true
	}
	d.released, d.status, d.via = false, inc.status, inc.via
	if known {
		return
	}
	since, facts := inc.began, inc.facts
	if d.finding.overdue && inc.status != verdict.LANDown && inc.status != verdict.HubDown {
		since, facts = d.finding.since, append(d.silenceFacts(now), facts...)
	}
	j.reporter.tell(d, j.reporter.entry(d, inc.status, since, now, facts), now)
}
