package liveness

import (
	"net/netip"
	"time"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// A carrier that returns sooner was a blip, which TCP hides.
	linkSettles = 300 * time.Millisecond
	// A link that keeps going down must stay down this long to be reported again.
	flappingLinkSettles = 5 * time.Second
	linkFlaps           = 3
	linkFlapsWithin     = time.Minute

	// A survey probes this many neighbours, and takes them as a sample of the
	// rest. Under 20% loss, most of five would often seem quiet together.
	witnesses = 12
	// It starts this long before a verdict is due.
	surveyLead = 6 * time.Second
	// A neighbour that has missed three probes is quiet.
	quietAfter = 2200 * time.Millisecond
	// And one that was heard speaks for the LAN for this long.
	contactLasts = 3 * time.Second
	// When a LAN comes back, its hosts do not all answer at once. One is blamed
	// only once the LAN has been working for this long.
	fineFor = 2 * time.Second
)

// segment is the devices that reach the gateway at one of its addresses.
type segment struct {
	address netip.Addr
	name    string // its interface's, if that was ever known
	used    bool   // the last sweep found a device on it

	down      bool
	lost      bool // the address is gone, rather than the carrier
	changed   clock.Instant
	flaps     int
	condemned bool // a device was found segment_silent, and none has returned since
	darkSince clock.Instant

	// When two different devices last showed that packets were being lost.
	hiccups  [2]clock.Instant
	hiccuped *device

	survey *survey
	last   census // the latest survey's
}

// survey asks whether a segment still works, for as long as a verdict needs to know.
type survey struct {
	// A neighbour shows that the LAN works if it was heard after the last of
	// the suspects fell silent.
	since, nextSince clock.Instant
	wanted           bool
	count            census
	finding          finding
	found            clock.Instant // when the finding last changed
}

// census counts a segment's devices, suspects included.
type census struct {
	alive, quiet int
	pending      int // being probed, with no result yet
	untested     int // connected, and not being probed
	// Of the witnesses:
	called, answered, mute int
}

type finding uint8

const (
	undecided finding = iota
	fine
	dark
	alone // there is no neighbour to ask
)

// finding weighs a suspect's neighbours.
func (c census) finding() finding {
	alive, quiet := c.alive, max(c.quiet-1, 0)
	if c.called > 0 {
		alive += c.untested * c.answered / c.called
		quiet += c.untested * c.mute / c.called
	}
	open := c.alive + c.quiet + c.pending + c.untested - 1 - alive - quiet
	switch {
	case alive > 0 && alive >= quiet+open:
		return fine
	case quiet > alive+open:
		return dark
	case c.pending > 0 || c.untested > 0 && c.called == 0:
		return undecided
	case quiet > alive:
		return dark
	case alive > 0:
		return fine
	}
	return alone
}

func (s *segment) label() string {
	if s.name != "" {
		return s.name
	}
	return s.address.String()
}

// hiccup notes that a device's probes went unanswered although it was alive.
func (s *segment) hiccup(d *device, at clock.Instant) {
	if s.hiccuped != d {
		s.hiccuped, s.hiccups[1] = d, s.hiccups[0]
	}
	s.hiccups[0] = at
}

// cutFrom returns when the segment's link counts as down.
func (s *segment) cutFrom() clock.Instant {
	if s.flaps > linkFlaps {
		return s.changed.Add(flappingLinkSettles)
	}
	return s.changed.Add(linkSettles)
}

func (j *Judge) segmentAt(address netip.Addr) *segment {
	s := j.segments[address]
	if s == nil {
		s = &segment{address: address, changed: never, hiccups: [2]clock.Instant{never, never}}
		j.segments[address] = s
	}
	s.used = true
	return s
}

// Links is where the state of the gateway's interfaces comes from.
type Links interface {
	// InterfaceWith finds the interface that has an address.
	InterfaceWith(local netip.Addr) (name string, carrier, ok bool)
}

// readLinks notes the links that went down or came back.
func (j *Judge) readLinks(links Links, now clock.Instant) {
	for _, s := range j.segments {
		name, carrier, ok := links.InterfaceWith(s.address)
		if ok {
			s.name = name
		}
		s.lost = !ok
		if down := !ok || !carrier; down == s.down {
			continue
		} else if down {
			if now.Sub(s.changed) > linkFlapsWithin {
				s.flaps = 0
			}
			s.flaps++
		} else {
			j.excuseSegment(s, lanDown, now, j.graceAfter(now.Sub(s.changed), now >= s.cutFrom()))
		}
		s.down, s.changed = !s.down, now
	}
}

func (j *Judge) excuseSegment(s *segment, why status, now clock.Instant, grace time.Duration) {
	s.condemned, s.survey = false, nil
	for _, d := range j.devices {
		if d.segment == s {
			j.excuse(d, why, now, grace)
		}
	}
	j.wakeBy(now)
}

// ask keeps a survey going for a suspect that fell silent at due.
func (s *segment) ask(due, now clock.Instant) *survey {
	if s.survey == nil {
		s.survey = &survey{since: due, found: now}
	}
	if !s.survey.wanted || due > s.survey.nextSince {
		s.survey.wanted, s.survey.nextSince = true, due
	}
	return s.survey
}

// takeCensus brings every survey up to date.
func (j *Judge) takeCensus(now clock.Instant) {
	surveys := 0
	for _, s := range j.segments {
		if s.survey != nil && !s.survey.wanted {
			s.survey = nil
		}
		if v := s.survey; v != nil {
			v.since, v.wanted, v.count = v.nextSince, false, census{}
			surveys++
		}
	}
	if surveys == 0 {
		return
	}
	for _, d := range j.devices {
		if d.enrolled && d.segment != nil && d.segment.survey != nil {
			d.segment.survey.add(d, now)
		}
	}
	for _, s := range j.segments {
		if s.survey == nil {
			continue
		}
		s.last = s.survey.count
		switch v, found := s.survey, s.survey.count.finding(); {
		case v.finding == dark && found == fine:
			j.excuseSegment(s, segmentSilent, now, j.graceAfter(now.Sub(v.since), s.condemned))
		case found != v.finding && (found != undecided || v.finding != dark):
			v.finding, v.found = found, now
		}
	}
}

// heard reports whether a device shows that the LAN works. One that can be
// probed has to show that it still does.
func (v *survey) heard(d *device, now clock.Instant) bool {
	if d.conn != nil && !d.visitor() && now.Sub(d.lastContact()) > contactLasts {
		return false
	}
	return d.lastContact() >= v.since
}

// add counts one device.
func (v *survey) add(d *device, now clock.Instant) {
	c, count := d.conn, &v.count
	var p *probe
	if c != nil {
		p = c.probe
	}
	heard := v.heard(d, now)
	mute := p != nil && !p.blind && !heard && p.mute() >= quietAfter+p.every-fastestProbe
	if p != nil && p.witness && !p.blind {
		count.called++
		if heard {
			count.answered++
		} else if mute {
			count.mute++
		}
	}
	switch {
	case heard && d.status != crashed && d.status != left:
		count.alive++
	case d.status.settled():
		if d.story().unverified {
			count.quiet++
		}
	case mute || d.status == segmentSilent:
		count.quiet++
	case c != nil && p == nil && !d.visitor():
		count.untested++
	case p != nil && !p.blind:
		count.pending++
	case d.missed(now):
		count.quiet++
	}
}

// callWitness reports whether a device in good standing is to be probed, to
// speak for its segment.
func (d *device) callWitness(now clock.Instant) bool {
	if d.segment == nil || d.segment.survey == nil || d.visitor() {
		return false
	}
	if p := d.conn.probe; p != nil {
		return p.witness
	}
	v := d.segment.survey
	// It is called before its last word goes stale, so that the finding holds steady.
	if v.count.called >= witnesses || v.heard(d, now.Add(contactLasts/2)) {
		return false
	}
	v.count.called++
	return true
}

// neighbours says what the survey of a segment found.
func (s *segment) neighbours(found finding) fact {
	if s == nil {
		return sayLocal.plain()
	}
	if found == alone {
		return sayNoPeers.about(s.label())
	}
	alive, quiet := int64(s.last.alive), int64(max(s.last.quiet-1, 0))
	if found == fine {
		return fact{sayPeersFine, [2]int64{alive, alive + quiet}, s.label()}
	}
	return fact{sayPeersQuiet, [2]int64{quiet, alive + quiet}, s.label()}
}
