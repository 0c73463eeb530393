package liveness

import (
	"net/netip"
	"time"

	"github.com/pulsegate/pulsegate/edge/liveness/verdict"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// A survey starts this long before a verdict is due, or once two hosts are quiet.
	surveyLead = 6 * time.Second
	// An element that nothing speaks for is given this many witnesses at a time.
	witnessesEach = 12
	// A host that may be a proxy is asked over this many of its connections.
	witnessesOnHost = 3
	// To find a group, so many more hosts are probed in each surveyLead.
	surveyBudget = 64

	// A router or an access point gets this many pings to show that it answers them at all.
	trialPings = 3
	// One that did not is tried again after this time.
	trialAgain = time.Hour
)

// survey finds out about the hosts and elements that have not been heard since a suspect fell silent.
type survey struct {
	*agenda
	network *network
	budget  int
	renewed clock.Instant
}

// ping is what datagrams to an element have found.
type ping struct {
	sent     clock.Instant
	since    clock.Instant // the first of those that are unanswered, while a verdict wants to know
	answered clock.Instant
	refused  clock.Instant // when something else last said that it cannot be reached
	tries    uint8
}

var noPing = ping{sent: never, since: never, answered: never, refused: never}

// isMute reports whether an element that should answer pings does not.
func (e *hop) isMute(now clock.Instant) bool {
	p, wait := &e.ping, quietAfter
	if e.losses != 0 && now.Sub(e.lastLoss) < lossRemembered {
		wait = quietAfterLoss
	}
	return p.since != never && (p.refused >= p.since || p.answered != never && now.Sub(p.since) >= wait)
}

// mayYetAnswer reports whether a verdict should wait for the element's pings.
func (e *hop) mayYetAnswer(by, now clock.Instant) bool {
	return e.ping.answered != never && e.ping.answered < by && !e.isMute(now)
}

// Pinged notes an answer to one of Outcome.Pings: from the address itself if
// reached is true, or else from something that could not reach it.
func (j *Judge) Pinged(address netip.Addr, reached bool, at clock.Instant) {
	n := &j.network
	note := func(e *element) {
		if !reached {
			e.ping.refused = at
			return
		}
		e.ping.answered, e.ping.since, e.ping.tries = at, never, 0
		if e.wanted != never || e.incident != nil {
			n.wakeBy(at.Add(soon))
		}
	}
	for _, e := range n.hops {
		if e.address == address && e.kind != addressElement {
			note(&e.element)
		}
	}
	if h := n.hosts[address]; h != nil && h.ping.sent != never {
		note(&h.element)
	}
}

// plan marks each element with the moment since which it must be shown to work.
func (v *survey) plan(troubled bool, now clock.Instant) {
	n := v.network
	for _, e := range n.hops {
		e.wanted = never
	}
	for _, s := range n.sources {
		s.wanted = never
	}
	if now.Sub(v.renewed) >= surveyLead {
		v.budget, v.renewed = surveyBudget, now
	}
	if !troubled {
		return
	}
	for _, d := range v.network.roster.all {
		s, f := d.source, &d.finding
		if s == nil || !f.overdue || f.certain || d.isCutOff() || s.doubt.by == Forever {
			continue
		}
		// Unless others are quiet too, the neighbours are left time to be heard by themselves.
		start := f.deadline
		if d.conn != nil && !d.mayBeAsleep() {
			start = min(start, d.conn.expiry().Add(margin))
		}
		start = start.Add(-surveyLead)
		if now < start && !s.notAlone {
			v.wakeAt(start, now)
			continue
		}
		s.wanted = max(s.doubt.by, s.doubt.latest)
		for _, e := range s.path {
			e.wanted = max(e.wanted, s.wanted)
		}
	}
}

// callsAsWitness reports whether a device in good standing is to be probed, to speak for its path.
func (v *survey) callsAsWitness(d *device) bool {
	s := d.source
	top := s.top()
	if top == nil || top.wanted == never || s.contact > top.wanted || d.mayBeAsleep() {
		return false
	}
	if p := d.conn.probe; p != nil {
		return p.witness && !p.blind
	}
	if s.doubt.called >= witnessesOnHost || s.doubt.quiet && s.doubt.names != 1 || d.conn.blind {
		return false
	}
	needed := s.wanted != never
	for _, e := range s.path {
		needed = needed || e.contact < e.wanted && e.tally.called < witnessesEach
	}
	if !needed && v.budget == 0 {
		return false
	}
	if !needed {
		v.budget--
	}
	s.doubt.called++
	for _, e := range s.path {
		e.tally.called++
	}
	return true
}

// sendPings asks routers and named equipment while they are in question, and
// hosts whose devices have no connection to probe.
func (v *survey) sendPings(now clock.Instant) {
	for _, e := range v.network.hops {
		p := &e.ping
		switch {
		case e.kind == addressElement || !e.address.IsValid():
		case e.incident != nil && e.incident.holds && (p.since != never || p.answered < e.incident.confirmed.Add(-surveyLead)):
			v.sendPing(&e.element, e.incident.recheckEvery(now), now)
		case e.wanted > max(e.contact, p.answered):
			v.sendPing(&e.element, fastestProbe, now)
		case p.answered == never && (p.tries < trialPings || now.Sub(p.sent) >= trialAgain):
			v.sendPing(&e.element, fastestProbe, now)
			p.since = never
		default:
			p.since = never
		}
	}
	for _, s := range v.network.sources {
		top := s.top()
		switch {
		case !s.doubt.absent || top == nil || top.wanted == never || s.doubt.cutOff || !s.address.IsValid():
			s.ping.tries = 0
		case s.contact < top.wanted && s.ping.tries < uint8(surveyLead/fastestProbe) && (s.ping.tries > 0 || v.budget > 0):
			if s.ping.tries == 0 {
				v.budget--
			}
			v.sendPing(&s.element, fastestProbe, now)
		}
	}
}

func (v *survey) sendPing(e *element, every time.Duration, now clock.Instant) {
	p := &e.ping
	if now.Sub(p.sent) >= every {
		p.sent, p.tries = now, min(p.tries, 254)+1
		if p.since == never {
			p.since = now
		}
		v.out.Pings = append(v.out.Pings, e.address)
		v.wakeBy(now.Add(soon)) // the caller looks for answers before a sweep
	}
	v.wakeBy(p.sent.Add(every))
}

// probeInterval returns how often a device's connection is to be probed, or zero.
func (v *survey) probeInterval(d *device, now clock.Instant) time.Duration {
	c, f := d.conn, &d.finding
	verdictIsFarOff := func() bool { return min(f.deadline, c.expiry()).Sub(now) > slowProbe+fastestProbe*probesToConvince }
	switch {
	case c != nil && d.status == verdict.Silent && !d.paced() && !c.blind:
		return slowProbe // it may have nothing to say when it is back
	case c == nil || !d.enrolled || d.status.Gone() || f.certain:
		return 0
	case d.isCutOff() && (d.status == verdict.LANDown || d.sleeper):
		return 0
	case d.isCutOff():
		return d.incident.recheckEvery(now)
	case !d.status.Well() && !f.overdue:
		return recheck
	case f.check:
		return fastestProbe
	case f.overdue && verdictIsFarOff() && !d.probe().unsettled() && !d.lossy(now):
		return slowProbe
	case f.overdue || v.callsAsWitness(d):
		return fastestProbe
	}
	return 0
}
