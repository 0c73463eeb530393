package liveness

import (
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness/evidence"
	"github.com/pulsegate/pulsegate/edge/liveness/verdict"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// A verdict waits this long for probes of other hosts to be answered.
const surveyWait = 10 * time.Second

// suspects are what is blamed before the device, in order. docs/verdicts.md has them as a table.
var suspects = [...]func(*incidents, *device, clock.Instant) (found *incident, wait bool){
	(*incidents).blameParent,
	(*incidents).blameHubRadio,
	(*incidents).blameElement,
	(*incidents).blameGroup,
	(*incidents).blameHost,
}

// blameParent is for a hub that is not well, or a parent that a rule names.
func (in *incidents) blameParent(d *device, now clock.Instant) (*incident, bool) {
	switch p := d.parent; {
	case p == nil || d.finding.status == verdict.Crashed && !d.relayed():
	case p.isCutOff():
		return p.incident, false
	case p.isGone() || p.loop.Looping(now):
		return in.parentIncident(d, evidence.HubGone, now), false
	case p.status == verdict.Late:
		return nil, true
	case p.conn != nil && !p.sleeper:
		return nil, d.waitsForHub(now)
	}
	return nil, false
}

// waitsForHub reports whether a hub that is connected has yet to show that it and its path work.
func (d *device) waitsForHub(now clock.Instant) bool {
	hub, f, siblings := d.parent, &d.finding, &d.source.programs
	switch heard := hub.lastHeard(); {
	case heard < f.late && hub.lossy(now):
		return now < f.deadline.Add(slowestResend) // all that it has sent may be waiting to be resent
	case siblings.dark && !hub.source.mayBeProxy():
		return hub.lastContact() < siblings.missed && !hub.conn.blind && now < f.deadline.Add(surveyWait)
	case heard < d.dueBy() || siblings.dark && heard <= siblings.heard:
		return d.waitsFor(hub.finding.late, 2*witnessWait, now)
	}
	return false
}

// blameHubRadio is for a hub that is well, but has stopped publishing for all of its devices.
func (in *incidents) blameHubRadio(d *device, now clock.Instant) (*incident, bool) {
	switch s := d.source; {
	case !d.relayed() || s.names < 2:
		return nil, false
	case s.programs.dark:
		return in.parentIncident(d, evidence.HubIdle, now), false
	default:
		return nil, s.programs.mayShare(d) && d.waitsFor(s.programs.nextDue, witnessWait, now)
	}
}

// waitsFor reports whether a verdict waits for a witness that is due at some moment.
func (d *device) waitsFor(due clock.Instant, atMost time.Duration, now clock.Instant) bool {
	latest := d.finding.deadline.Add(max(atMost, d.habit.Due()))
	return due <= latest && now < latest.Add(time.Second)
}

// blameElement is for a path on which some element is dark.
func (in *incidents) blameElement(d *device, now clock.Instant) (*incident, bool) {
	s := d.source
	by := s.doubt.by
	if by == Forever {
		return nil, false
	}
	e := s.darkest()
	mayWait := now < d.finding.deadline.Add(surveyWait)
	for _, above := range s.path {
		t := &above.tally
		switch {
		case above.contact > by || above.kind == addressElement || above.dark:
		case mayWait && (t.asked+t.askable > 0 || above.mayYetAnswer(by, now) && e == nil):
			return nil, true
		case e == nil && t.quiet >= 2:
			e = above // some could not be asked
		case e == nil && d.waitsFor(t.nextDue, longWitnessWait, now):
			return nil, true
		}
	}
	if e == nil || e != s.top() && e.tally.quiet == 1 && !e.isMute(now) {
		return nil, false // its one host is the better suspect
	}
	if e.incident == nil {
		if g := in.groupAround(s); g.beyondChance(s.top(), now) {
			g.hops = append(g.hops, e) // something above it has failed
			return in.groupIncident(&g, d, now), false
		}
	}
	return in.elementIncident(e, d, now), false
}

// darkest returns the dark element on a host's path that accounts for the most.
// Of equals that is the lowest, unless nothing at all is known to work.
func (s *source) darkest() (best *hop) {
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
func (in *incidents) blameGroup(d *device, now clock.Instant) (*incident, bool) {
	s := d.source
	if s.top() == nil || !s.doubt.quiet {
		return nil, false
	}
	g := in.groupAround(s)
	if g.beyondChance(s.top(), now) {
		return in.groupIncident(&g, d, now), false
	}
	switch together := g.size(); {
	case (together > 1 || together+g.asked >= smallestGroup) && d.waitsFor(g.nextDue, longWitnessWait, now):
		return nil, true
	case d.sleeps():
		return nil, together+g.asked > 1 && d.waitsFor(g.nextDue, witnessWait, now)
	default:
		return nil, together+g.asked >= smallestGroup && g.asked > 0 && now < d.finding.deadline.Add(surveyWait)
	}
}

// blameHost is for an address that several devices share, and all of them have stopped.
func (in *incidents) blameHost(d *device, now clock.Instant) (*incident, bool) {
	s, p, closed := d.source, &d.source.programs, d.hasClosed()
	switch {
	case d.relayed() || s.names < 2 || s.isGateway() && (!closed || !p.dark):
	case s.doubt.names >= 2:
		return in.hostIncident(d, evidence.HostMute, now), false
	case closed && p.dark && p.closed >= 2:
		return in.hostIncident(d, evidence.AllClosed, now), false
	case closed && !p.mayShare(d):
	case p.dark && (d.finding.late > p.heard || d.conn == nil && d.ended.how != edge.EndedByDisconnect):
		return in.hostIncident(d, evidence.AllStopped, now), false
	case s.doubt.quiet || p.mayShare(d):
		return nil, d.waitsFor(p.nextDue, longWitnessWait, now)
	}
	return nil, false
}

// accountingFor returns the incident that accounts for a host's silence. With
// unasked, a host that has not been found silent is taken in where there is no doubt.
func (in *incidents) accountingFor(s *source, unasked bool) *incident {
	for _, e := range s.path {
		inc := e.incident
		silentWithIt := s.doubt.quiet && (unasked || s.doubt.by > e.contact)
		if inc != nil && inc.holds && inc.status != verdict.LANDown && (silentWithIt || unasked && inc.certain) {
			return inc
		}
	}
	if !s.doubt.quiet {
		return nil
	}
	for _, inc := range in.open {
		if inc.isGroupOf(s) {
			return inc
		}
	}
	return nil
}
