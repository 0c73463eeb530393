package liveness

import (
	"slices"

	"github.com/pulsegate/pulsegate/edge/liveness/evidence"
	"github.com/pulsegate/pulsegate/edge/liveness/verdict"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// incidentOn returns the incident for a cause that has been found. That is an
// open one if the cause was only mistaken before, or had seemed to be over.
func (in *incidents) incidentOn(on *element, s verdict.Status, earlier *incident, began, now clock.Instant) *incident {
	if on != nil && on.incident != nil {
		earlier = on.incident
	}
	if earlier == nil || !slices.Contains(in.open, earlier) {
		return in.start(on, s, began, now)
	}
	in.setCause(earlier, on, s, now)
	return earlier
}

// lapsed returns the incident that a device is still in, if its cause no longer holds.
func (d *device) lapsed() *incident {
	if d.incident != nil && !d.incident.holds {
		return d.incident
	}
	return nil
}

func (in *incidents) linkIncident(e *hop, now clock.Instant) *incident {
	if inc := e.incident; inc != nil && inc.holds && inc.status == verdict.LANDown {
		return inc
	}
	inc := in.incidentOn(&e.element, verdict.LANDown, nil, e.changed, now)
	why := evidence.LinkDown
	switch e.kind {
	case portElement:
		why = evidence.PortDown
	case addressElement:
		why = evidence.AddressGone
	}
	inc.hop, inc.facts = e, []evidence.Fact{why.About(e.name)}
	return inc
}

func (in *incidents) elementIncident(e *hop, d *device, now clock.Instant) *incident {
	for _, inc := range in.open {
		if inc.holds && inc.status == verdict.GroupSilent && slices.Contains(inc.with, e) {
			return inc
		}
	}
	answers := e.ping.answered > e.tally.onset
	s, facts := verdict.SegmentSilent, []evidence.Fact{evidence.PeersQuiet.About(e.name).With(int64(e.tally.quiet-1), int64(e.tally.quiet-1+e.tally.asked))}
	if e.tally.quiet < 2 {
		facts = nil
	}
	switch {
	case e.kind < equipmentElement && facts == nil:
		facts = []evidence.Fact{evidence.HostMute.About(d.source.name), evidence.NoPeers.About(e.name)}
	case e.kind < equipmentElement:
	case answers:
		facts = append(facts, evidence.ElementAnswers.About(e.name))
	case e.kind == routerElement:
		s = verdict.RouterDown
	default:
		s = verdict.EquipmentDown
	}
	if e.isMute(now) {
		facts = append([]evidence.Fact{evidence.ElementMute.About(e.label())}, facts...)
	}
	// What was laid to something behind this element, with nothing heard since, was this.
	earlier := d.lapsed()
	for _, inc := range in.open {
		if inc.holds && inc.status != verdict.LANDown && slices.Contains(inc.path, e) && inc.began >= e.contact {
			earlier = inc
		}
	}
	inc := in.incidentOn(&e.element, s, earlier, e.tally.onset, now)
	inc.hop, inc.path, inc.facts, inc.onset = e, d.source.path, facts, span{min(e.contact, e.tally.onset), e.tally.onset}
	inc.certain = e.isMute(now) || e.tally.quiet >= enoughWitnesses
	return inc
}

// label names an element with its address, where those differ.
func (e *hop) label() string {
	if e.kind == equipmentElement {
		return e.name + " at " + e.address.String()
	}
	return e.name
}

func (in *incidents) groupIncident(g *group, d *device, now clock.Instant) *incident {
	// A router that went dark with the group is behind its cause too.
	earlier := d.lapsed()
	for _, e := range g.hops {
		if inc := e.incident; inc != nil && inc.status != verdict.LANDown {
			earlier = inc
		}
	}
	inc := in.incidentOn(nil, verdict.GroupSilent, earlier, g.to.Add(-sameMoment), now)
	inc.onset, inc.with = g.span, g.hops
	in.placeGroup(inc, g.path)
	inc.facts = []evidence.Fact{evidence.Together.About(inc.via).With(int64(g.size()), g.spread().Milliseconds()), evidence.SharedPower.Plain()}
	return inc
}

// placeGroup lays a group's incident to the last element of a path.
func (in *incidents) placeGroup(inc *incident, path []*hop) {
	inc.path = path
	if via := path[len(path)-1].name; via != inc.via {
		inc.via, inc.news = via, true
		in.causes++
	}
}

// isGroupOf reports whether a quiet host belongs to a group that has been found.
func (inc *incident) isGroupOf(s *source) bool {
	if !inc.holds || inc.status != verdict.GroupSilent || inc.began > s.inGroup.from && inc.began < s.inGroup.to {
		return false
	}
	// No switch or access point is behind two ports.
	elsewhere := func(e *hop) bool {
		return (e.kind == interfaceElement || e.kind == portElement) && !slices.Contains(s.path, e)
	}
	return len(inc.path) > 0 && !slices.ContainsFunc(inc.path, elsewhere) && s.doubt.canBeginIn(span{inc.onset.from.Add(-sameMoment), inc.onset.to})
}

func (in *incidents) hostIncident(d *device, why evidence.Phrase, now clock.Instant) *incident {
	s := d.source
	inc := in.incidentOn(&s.element, verdict.HostDown, d.lapsed(), d.finding.since, now)
	inc.source, inc.path, inc.certain, inc.onset = s, s.path, why != evidence.AllStopped, span{s.programs.heard, inc.began}
	inc.facts = []evidence.Fact{why.About(s.name).With(int64(s.names), 0)}
	return inc
}

func (in *incidents) hubIncident(hub *device, why evidence.Phrase, began, now clock.Instant) *incident {
	if inc := hub.hub.incident; inc != nil && inc.holds {
		return inc
	}
	inc := in.incidentOn(&hub.hub.element, verdict.HubDown, nil, began, now)
	inc.source, inc.facts, inc.certain = &hub.hub.source, []evidence.Fact{why.About(hub.name)}, hub.isGone()
	return inc
}

func (in *incidents) parentIncident(d *device, why evidence.Phrase, now clock.Instant) *incident {
	began := d.onset()
	if d.parent.status.Gone() && why != evidence.HubIdle {
		began = d.parent.lastHeard()
	}
	return in.hubIncident(d.parent, why, began, now)
}

func (inc *incident) stillHolds() bool {
	switch e := inc.hop; {
	case inc.status == verdict.LANDown:
		inc.mended = !e.down
		return e.down
	case inc.status == verdict.GroupSilent:
		// One that finds another access point does not mend the first, but two are no group.
		size := inc.cutOff
		for _, e := range inc.with {
			if e.dark {
				size++
			}
		}
		inc.peak = max(inc.peak, size)
		return size >= smallestGroup && size*2 > inc.peak
	case e != nil:
		answers := inc.status != verdict.SegmentSilent && e.ping.answered > inc.confirmed
		inc.mended = answers && !e.dark // while several hosts are silent, it may be forwarding nothing
		return !answers && e.contact <= inc.confirmed
	}
	s := inc.source
	if s.hub != nil && (s.hub.owner.isGone() || s.hub.owner.status == verdict.Revoked) {
		inc.certain = true
		return true
	}
	inc.mended = s.programs.heard > inc.confirmed || s.hub != nil && inc.certain
	return !inc.mended
}
