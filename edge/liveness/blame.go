package liveness

import (
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// A verdict waits this long for probes of other hosts to be answered.
const surveyWait = 10 * time.Second

// decide acts on a device's finding.
func (j *Judge) decide(d *device, now clock.Instant) {
	f := &d.finding
	switch {
	case !d.enrolled:
		j.admit(d, now)
	case f.status == unjudged: // it was admitted in this sweep
	case f.certain && now >= f.deadline && (f.status != throttled || !d.isCutOff()):
		j.conclude(d, f.status, now)
	case d.status.gone():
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
func (j *Judge) conclude(d *device, s status, now clock.Instant) {
	d.reported = unjudged
	if s.gone() {
		d.finding.deadline = Forever
	}
	if s == d.told {
		d.status = s
		return
	}
	d.seen = d.lastSeen()
	facts := j.explain(d, s, now)
	if s.gone() && d.hub != nil && d.hub.names > 0 && d.hub.incident == nil && s.failed() {
		inc := j.openIncident(&d.hub.element, hubDown, d.finding.since, now)
		inc.source, inc.facts = d.hub, []fact{sayHubGone.about(d.name)}
	}
	j.pronounce(d, s, d.finding.since, now, facts...)
}

// reviewGone looks for the return of a device that sends no heartbeats, and for
// a shared cause that was not yet plain when a silent one was blamed.
func (j *Judge) reviewGone(d *device, now clock.Instant) {
	switch c := d.conn; {
	case c != nil && (d.status == left || d.status == revoked):
		j.admit(d, now)
	case c != nil && !d.paced() && c.lastHeard() > d.seen:
		j.sighted(d, true, c.lastHeard())
	case c != nil && !d.paced():
		j.wakeBy(now.Add(recheck))
	}
	if d.status != silent || d.source == nil || len(j.incidents.open) == 0 {
		return
	}
	s := d.source
	inc := j.incidentOver(s, false)
	if s.incident != nil && s.incident.holds && d.seen.Add(d.habit.Due()) > s.programs.heard && d.seen >= j.started {
		inc = s.incident
	}
	if inc != nil {
		j.join(d, inc, now)
	}
}

// clear makes a device online again once its trouble is over and nothing is overdue.
func (j *Judge) clear(d *device, now clock.Instant) {
	p := d.probe()
	switch {
	case d.status == late:
		d.status = online
	case d.status == online || d.finding.certain:
	case d.status == crashLoop || d.status == duplicateID:
		j.pronounce(d, online, now, now, sayLoopOver.plain())
	case !d.paced() && d.conn != nil && d.conn.lastHeard() > max(d.grace.began, d.seen):
		j.sighted(d, true, d.conn.lastHeard())
	case d.conn == nil || d.sleeper || p != nil && p.blind:
		j.pronounce(d, online, now, now, sayLinkBack.plain())
	case p != nil && p.answering():
		j.pronounce(d, online, now, now, sayReachable.plain())
	}
}

// suspect shows a device as late or, where the gateway is why it cannot tell, as unknown.
func (j *Judge) suspect(d *device, now clock.Instant) {
	if d.status == online {
		d.status = late
	}
	g := &d.grace
	if !d.inGrace() && !d.gaveUp() || !g.long() || d.finding.late > g.until || d.status.unreachable() || d.relayed() && d.status != restarted {
		return
	}
	var at clock.Instant
	switch {
	case g.why == restarted:
		at = g.ended.Add(j.config.ReconnectWithin + margin/2) // most are back by now, and the upstream is spared their news
	case g.refusal:
		at = g.began.Add(j.config.ReconnectWithin + margin/2)
	case g.why == stalled || g.why == throttled:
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
	case d.isCutOff() && inc.status == groupSilent && !d.relayed() && s.contact > inc.confirmed:
		j.release(d, j.graceAfter(groupSilent, inc.began, now), now)
		return true
	case down != nil && (!d.isCutOff() || inc.on == &down.element):
		j.wakeAt(down.cutFrom(), now)
		if now >= down.cutFrom() {
			j.join(d, j.linkIncident(down, d, now), now)
		}
		return true
	case d.isCutOff():
		j.join(d, inc, now) // it may have been revised
		return true
	case len(j.incidents.open) == 0:
		return false
	}
	inc := j.incidentOver(s, true)
	if own := s.incident; own != nil && own.holds && (d.finding.overdue || own.certain) {
		inc = own
	}
	if inc != nil {
		j.join(d, inc, now)
	}
	return inc != nil
}

// linkDown returns the highest element on a device's path that the kernel says is down.
func (j *Judge) linkDown(d *device, now clock.Instant) *shared {
	for _, e := range d.source.path {
		if !e.down {
			continue
		}
		// Linux takes packets for any of its addresses on any interface.
		if d.lastHeard() <= e.cutFrom() || d.finding.overdue {
			return e
		}
		if h := d.source.host(); h.located < d.lastHeard() && now.Sub(h.located) > routeLasts {
			j.locate(h, now)
		}
	}
	return nil
}

// incidentOver returns the incident that accounts for a host's silence. With
// unasked, a host that has not been found silent is taken in where there is no doubt.
func (j *Judge) incidentOver(s *source, unasked bool) *incident {
	for _, e := range s.path {
		inc := e.incident
		if inc != nil && inc.holds && inc.status != lanDown && (unasked && inc.certain || s.doubt.quiet && (unasked || s.doubt.by > e.contact)) {
			return inc
		}
	}
	for _, inc := range j.incidents.open {
		if inc.holds && inc.status == groupSilent && inc.top == s.top() && s.doubt.quiet && s.doubt.overlaps(s.contact, inc.onset[0].Add(-sameMoment), inc.onset[1]) {
			return inc
		}
	}
	return nil
}

// followHub gives a device its hub's fate, and reports whether that settles it for now.
func (j *Judge) followHub(d *device, now clock.Instant) bool {
	hub := d.parent
	switch {
	case hub.isGone() && d.beating && !d.habit.Known() && hub.status == left:
		return false // both were a tool, run once
	case hub.isGone():
		j.join(d, j.hubIncident(d, sayHubGone, now), now)
	case hub.status.unreachable() && hub.isCutOff():
		j.join(d, hub.incident, now)
	case hub.status.state() == stalled.state() && hub.enrolled:
		if d.status != hub.status || d.told != hub.told && hub.told == hub.status {
			j.followUnknown(d, hub, now)
		}
	case hub.status == late || hub.status.unreachable():
		if d.finding.overdue && d.status == online {
			d.status = late
		}
	default:
		return false
	}
	return true
}

// followUnknown says of a device that the gateway cannot tell, as of its hub.
func (j *Judge) followUnknown(d, hub *device, now clock.Instant) {
	switch {
	case hub.told != hub.status || d.status.unreachable():
	case hub.status == revoked:
		j.join(d, j.hubIncident(d, sayHubRevoked, now), now)
	default:
		d.finding.since = d.seen
		j.conclude(d, hub.status, now)
	}
}

// isGone reports whether a hub can no longer publish for others. One whose own
// heartbeats have stopped may still do so.
func (d *device) isGone() bool {
	if d.status == hung && d.conn != nil {
		return d.hub.programs.heard < d.seen.Add(d.habit.Due()+slack(d.habit.Due())) || !d.beating
	}
	return d.status.gone() && d.status.failed() && (d.conn == nil || d.status != left || d.conn.goodbye)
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
		inc, wait := suspect(j, d, now)
		if inc != nil {
			j.join(d, inc, now)
		}
		if inc != nil || wait {
			return inc != nil
		}
	}
	if f.status == hung && s.mayBeProxy() && (d.conn == nil || d.conn.lastHeard() <= f.late) {
		f.status = silent // the probes may have reached only the proxy
	}
	j.conclude(d, f.status, now)
	return true
}

// suspects are what is blamed before the device, in order. docs/verdicts.md has them as a table.
var suspects = [...]func(*Judge, *device, clock.Instant) (found *incident, wait bool){
	(*Judge).blameParent,
	(*Judge).blameElement,
	(*Judge).blameGroup,
	(*Judge).blameSource,
}

// blameParent is for a hub that is not well, or a parent that a rule names.
func (j *Judge) blameParent(d *device, now clock.Instant) (*incident, bool) {
	switch p := d.parent; {
	case p == nil || d.finding.status == crashed && !d.relayed():
	case p.isCutOff():
		return p.incident, false
	case p.isGone() || p.looping(now):
		return j.hubIncident(d, sayHubGone, now), false
	case p.status == late:
		return nil, true
	case d.relayed() && p.conn != nil && !p.sleeper && p.lastHeard() < d.finding.late && p.lossy(now):
		return nil, now < d.finding.deadline.Add(slowestResend) // all that it has sent may be waiting to be resent
	case d.relayed() && p.conn != nil && p.lastHeard() < d.dueBy() && !d.source.programs.dark:
		return nil, d.waitsFor(p.finding.late, now)
	}
	return nil, false
}

// waitsFor reports whether a verdict waits for a witness that is due at some moment.
func (d *device) waitsFor(due, now clock.Instant) bool {
	patience := d.finding.deadline.Add(max(witnessWait, d.habit.Due()))
	return due <= patience && now < patience.Add(time.Second)
}

// blameElement is for a path on which some element is dark.
func (j *Judge) blameElement(d *device, now clock.Instant) (*incident, bool) {
	s := d.source
	by := s.doubt.by
	if by == Forever {
		return nil, false
	}
	// A host that was silent while others behind the element were not has failed
	// by itself, unless that was only loss.
	e := s.darkest()
	if e != nil && e.contact > by && !d.lossy(now) && !d.sleeps() {
		e = nil
	}
	patient := now < d.finding.deadline.Add(surveyWait)
	for _, above := range s.path {
		t := &above.tally
		switch {
		case above.contact > by || above.kind == addressElement || above.dark:
		case patient && (t.asked+t.askable > 0 || above.mayYetAnswer(by, now) && e == nil):
			return nil, true
		case e == nil && t.quiet >= 2:
			e = above // some could not be asked
		case e == nil && d.waitsFor(t.nextDue, now):
			return nil, true
		}
	}
	if e == nil || e != s.top() && e.tally.quiet == 1 && !e.isMute(now) {
		return nil, false // its one host is the better suspect
	}
	return j.elementIncident(e, d, now), false
}

// darkest returns the dark element on a host's path that accounts for the most.
// Of equals that is the lowest, unless nothing at all is known to work.
func (s *source) darkest() (best *shared) {
	most, muteBelow := 0, 0
	for _, e := range slices.Backward(s.path) {
		if e.dark && e.ping.since != never && (e.ping.answered != never || e.ping.refused >= e.ping.since) {
			muteBelow++
		}
		score := e.tally.quiet + muteBelow
		if e.dark && (score > most || score == most && e == s.top() && muteBelow == 0) {
			best, most = e, score
		}
	}
	return best
}

// blameGroup is for hosts that fell silent together, though no element is known that they alone share.
func (j *Judge) blameGroup(d *device, now clock.Instant) (*incident, bool) {
	s := d.source
	if s.top() == nil || !s.doubt.quiet {
		return nil, false
	}
	g := j.network.groupAround(s)
	if g.beyondChance(s.top(), now) {
		return j.groupIncident(&g, d, now), false
	}
	mayGrow := len(g.hosts)+g.asked >= smallestGroup && g.asked > 0
	if d.sleeps() {
		return nil, mayGrow && d.waitsFor(now, now) || len(g.hosts)+g.asked > 1 && d.waitsFor(g.nextDue, now)
	}
	return nil, mayGrow && now < d.finding.deadline.Add(surveyWait) || len(g.hosts) > 1 && d.waitsFor(g.nextDue, now)
}

// blameSource is for an address or a hub all of whose devices have stopped.
func (j *Judge) blameSource(d *device, now clock.Instant) (*incident, bool) {
	s, p := d.source, &d.source.programs
	closed := d.conn == nil && !d.sleeps() && d.finding.status == crashed
	switch {
	case s.names < 2 || s.isGateway() && !closed:
	case d.relayed() && p.dark:
		return j.hubIncident(d, sayHubIdle, now), false
	case s.doubt.names >= 2:
		return j.hostIncident(d, sayHostMute, now), false
	case p.dark && closed && p.closed >= 2:
		return j.hostIncident(d, sayAllClosed, now), false
	case closed:
	case p.dark && (d.finding.late > p.heard || d.ended.how != edge.EndedByDisconnect && d.conn == nil):
		return j.hostIncident(d, sayAllStopped, now), false
	case s.doubt.asked && now < d.finding.deadline.Add(surveyWait):
		return nil, true
	case d.dueBy() > p.heard && (d.relayed() || s.doubt.by == Forever || d.sleeps()):
		return nil, d.waitsFor(p.nextDue, now)
	}
	return nil, false
}
