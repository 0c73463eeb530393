package liveness

import (
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/edge/liveness/verdict"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// This many witnesses that do not answer, while nothing else is heard, speak for the rest.
	enoughWitnesses = 8
	// A verdict waits this long, or one period, for a witness that cannot be probed.
	witnessWait = time.Minute
	// And this long where there is already a sign of a shared cause.
	longWitnessWait = 15 * time.Minute
)

// doubt is what is known of a host's silence.
type doubt struct {
	after   clock.Instant // it began after this, the host's last contact
	by      clock.Instant // what is heard from others after this was not cut off with it; Forever if there is no sign of any
	latest  clock.Instant // it had begun by then
	nextDue clock.Instant // when it should be heard next, if it cannot be probed
	names   int           // its devices that are quiet
	quiet   bool          // that is beyond chance
	probed  bool          // and probes have shown it
	asked   bool          // it has been probed, and may yet answer
	askable bool
	called  uint8 // its connections that are being probed as witnesses
	absent  bool  // a device on it should be connected, and is not
	cutOff  bool  // an incident accounts for it
}

var noDoubt = doubt{by: Forever, latest: Forever, nextDue: Forever}

// canBeginIn reports whether there is a silence, and it can have begun within some time.
func (x *doubt) canBeginIn(s span) bool {
	return x.by != Forever && s.overlaps(span{x.after, x.latest})
}

// programs counts the devices of a source: those that share an address, or are behind a hub.
type programs struct {
	heard   clock.Instant // the last word from any
	nextDue clock.Instant
	missed  clock.Instant // when the latest of those that are overdue became so
	overdue int           // since heard
	closed  int           // their connections, at about the time of heard
	open    int
	dark    bool // they have all stopped
}

// tally counts the hosts behind an element that have not been heard since its last contact.
type tally struct {
	quiet, asked, askable int
	names                 int // on the quiet ones
	witnesses             int // quiet, and not overdue themselves
	called                int
	onset                 clock.Instant
	nextDue               clock.Instant

	hosts     int // all that are behind it
	heard     int // and of those, the ones that are not in doubt
	anyProbed int // and the ones that probes have found quiet, at any time
}

// census finds which hosts are quiet, and which elements are dark.
type census struct {
	network *network
	doubted bool // the last one left something to watch
}

// take sums up the evidence: from devices to their sources, and from those to their paths.
func (c *census) take(now clock.Instant) {
	n := c.network
	for _, d := range c.network.roster.all {
		if s := d.source; s != nil && d.enrolled {
			s.programs.heard = max(s.programs.heard, d.lastHeard())
			s.contact = max(s.contact, d.lastContact(), s.ping.answered)
		}
	}
	for _, s := range n.sources {
		c.resetCounts(s, now)
	}
	for _, d := range c.network.roster.all {
		if s := d.source; s != nil && d.enrolled {
			s.countProgram(d, now)
			s.countDoubt(d, now)
		}
	}
	for _, e := range n.elements {
		e.tally = tally{onset: Forever, nextDue: Forever}
	}
	for _, s := range n.sources {
		s.passContactUp()
	}
	for _, s := range n.sources {
		for _, e := range s.path {
			e.count(s)
		}
	}
	c.doubted = false
	for _, e := range n.elements {
		c.settleElement(e, now)
	}
	for _, s := range n.sources {
		c.settleSource(s, now)
	}
}

// lastContact returns the last sign of the device's host.
func (d *device) lastContact() clock.Instant {
	if d.conn != nil {
		return max(d.lastHeard(), d.conn.answered)
	}
	return d.lastHeard()
}

// resetCounts keeps only what outlasts its evidence: that a host is quiet, until it is heard.
func (c *census) resetCounts(s *source, now clock.Instant) {
	s.programs = programs{heard: s.programs.heard, dark: s.programs.dark, nextDue: Forever, missed: never}
	was := s.doubt
	s.doubt = noDoubt
	s.doubt.after = s.contact
	switch top := s.top(); {
	case !was.quiet:
	case s.contact < was.by:
		s.doubt.by, s.doubt.latest, s.doubt.quiet, s.doubt.probed = was.by, was.latest, true, was.probed
	case top != nil:
		if !s.notAlone && !was.cutOff {
			top.blackoutsOf(&was).note(now)
		}
		if was.probed {
			// Others may have been cut off with it: sleepers that woke meanwhile, and hosts that are on their way back.
			c.network.recoverSome(&top.element, c.network.config.graceAfter(verdict.GroupSilent, was.by.Add(-quietAfter), now), span{was.after, was.latest})
		}
	}
}

// dueBy returns the moment after which another device's word shows that this one's was not lost with it.
// It is a little early, because devices that started together send together.
func (d *device) dueBy() clock.Instant {
	f := &d.finding
	return f.late.Add(-f.slack - min(f.slack/2, d.habit.Due()/10))
}

// nextDue returns when a device that is not overdue will be. A client that has
// come and gone without showing a period is not worth waiting for.
func (d *device) nextDue() clock.Instant {
	if d.conn == nil && !d.relayed() && !d.habit.Known() {
		return Forever
	}
	return d.finding.late
}

func (s *source) countProgram(d *device, now clock.Instant) {
	p, f := &s.programs, &d.finding
	if d.conn != nil && !d.status.Gone() {
		p.open++
	}
	switch {
	case d.status.Gone() || f.certain:
	case !f.overdue:
		p.nextDue = min(p.nextDue, d.nextDue())
	case f.status == verdict.Crashed && d.conn == nil && !d.sleeps():
		if d.ended.at.Add(time.Second) > p.heard {
			p.closed++
		}
	default:
		p.missed = max(p.missed, f.late)
		notBack := d.conn == nil && !d.sleeps() && now >= d.grace.until && d.grace.ended > p.heard
		if d.dueBy() > p.heard || notBack {
			p.overdue++
		}
	}
}

// countDoubt adds what one device shows of its host.
func (s *source) countDoubt(d *device, now clock.Instant) {
	x, f, p := &s.doubt, &d.finding, d.lastProbe()
	if d.status.Gone() || d.relayed() || f.certain {
		return
	}
	x.cutOff = x.cutOff || d.isCutOff()
	probed := p != nil && !p.blind
	var by, latest clock.Instant
	var quiet bool
	switch {
	case probed && d.conn != nil && !d.sleeper:
		if p.witness {
			x.called++
		}
		if p.answering() {
			return
		}
		by, quiet = p.firstMissed(), p.mute() >= p.every-fastestProbe+quietAfter
		if d.lossy(now) {
			quiet = p.mute() >= p.every-fastestProbe+quietAfterLoss
		}
		latest = by
		if f.late > s.contact {
			// A heartbeat is seldom as late as it may be.
			by, latest = min(by, f.late), min(by, max(f.late.Add(-f.slack*3/4), s.contact+1))
		}
		x.asked, x.probed = x.asked || !quiet, x.probed || quiet
	case d.conn != nil && !d.mayBeAsleep() && p == nil && !d.conn.blind:
		x.askable = true
		return
	case !f.overdue:
		x.nextDue = min(x.nextDue, d.nextDue())
		return
	case d.conn != nil || d.sleeps():
		// Where heartbeats wander or get lost, it takes longer to show anything.
		by, latest = d.dueBy(), f.late
		late := f.late
		if d.inGrace() { // its first miss has an excuse
			late = max(late, d.lateAfter(d.grace.ended))
			latest = max(latest, min(now, d.lateAfter(d.grace.until)))
		}
		more := (d.habit.Due() - d.habit.Period()) / 2
		if d.habit.Loses() {
			more = max(more, (d.limit(d.seen)-d.habit.Due()*3/2)/2)
		}
		quiet = now.Sub(late) >= more
		if !quiet {
			x.nextDue = min(x.nextDue, late.Add(more))
		}
	case (f.status == verdict.Silent || d.gaveUp()) && s.ping.answered < d.seen:
		by, quiet, x.absent = f.late, !s.address.IsValid() || s.ping.tries > trialPings, true
		if probed && p.missing() {
			by, quiet = min(by, p.firstMissed()), true
		}
		latest = by
		if d.inGrace() {
			latest = max(by, min(now, d.grace.until)) // it may have been cut off before its next try
		}
		if s.ping.tries > 0 {
			x.called, x.asked = max(x.called, 1), x.asked || !quiet
		}
		x.askable = true
	default:
		return
	}
	if d.inGrace() || d.gaveUp() {
		by, latest = max(by, d.grace.ended), max(latest, d.grace.ended)
		quiet = quiet && (probed || now >= d.grace.until)
	}
	if by <= s.contact && latest > s.contact {
		by = latest
	}
	if by > s.contact {
		x.by, x.latest, x.quiet = min(x.by, by), min(x.latest, latest), x.quiet || quiet
		if quiet {
			x.names++
		}
	}
}

// passContactUp lets whatever answers speak for all that is above it.
func (s *source) passContactUp() {
	contact := s.contact
	for _, e := range slices.Backward(s.path) {
		e.contact = max(e.contact, contact)
		if e.kind == routerElement || e.route.Interface == s.path[0].name && e.route.Port == s.host().route.Port {
			contact = max(contact, e.ping.answered)
		}
	}
}

func (e *hop) count(s *source) {
	t, x := &e.tally, &s.doubt
	if s.names == 0 && !x.quiet {
		return
	}
	t.hosts++
	t.called += int(x.called)
	if x.probed && x.quiet && s.names > 0 {
		t.anyProbed++
	}
	switch {
	case x.quiet && x.by > e.contact:
		t.quiet, t.names, t.onset = t.quiet+1, t.names+max(x.names, 1), min(t.onset, x.by)
		if x.called > 0 {
			t.witnesses++
		}
	case x.quiet:
	case x.asked:
		t.asked++
	case x.askable:
		t.askable++
	default:
		t.nextDue = min(t.nextDue, x.nextDue)
	}
	if x.by == Forever {
		t.heard++
	}
}

// settleElement decides whether an element is dark: no host behind it has been
// heard since two fell silent, or since it stopped answering itself.
func (c *census) settleElement(e *hop, now clock.Instant) {
	t, was := &e.tally, e.dark
	allAsked := t.asked+t.askable == 0 || t.witnesses >= enoughWitnesses
	switch {
	case e.kind == addressElement:
		return
	case was && e.contact < e.darkSince && t.quiet > 0 && (t.names >= 2 || e.isMute(now)):
	case t.names >= 2 && allAsked, t.quiet > 0 && e.isMute(now) && e.contact < e.ping.since:
		e.dark, e.darkSince = true, t.onset
	default:
		e.dark = false
	}
	if was && !e.dark && e.incident == nil {
		c.network.recover(&e.element, c.network.config.graceAfter(verdict.SegmentSilent, e.darkSince, now))
	}
	c.doubted = c.doubted || e.dark
}

// settleSource decides whether all the devices of a source have stopped, and
// whether others share its silence.
func (c *census) settleSource(s *source, now clock.Instant) {
	p, was := &s.programs, s.programs.dark
	if s.isGateway() {
		// Its programs have nothing in common, unless a proxy there brought them all.
		p.dark = p.closed >= 3 && p.open == 0
	} else {
		stopped := p.overdue
		if p.open == 0 {
			stopped += p.closed
		}
		p.dark = p.closed >= 2 && p.open == 0 || stopped >= 3 || stopped == 2 && p.nextDue.Sub(now) > witnessWait
	}
	if was && !p.dark && s.incident == nil {
		c.network.recover(&s.element, c.network.config.graceAfter(verdict.HostDown, now, now))
	}
	top := s.top()
	others := p.dark || s.doubt.by != Forever && slices.ContainsFunc(s.path, func(e *hop) bool { return e.dark }) ||
		s.doubt.quiet && s.doubt.probed && s.names > 0 && top != nil && top.tally.anyProbed > 1
	s.notAlone = others || s.notAlone && p.missed != never
	c.doubted = c.doubted || s.notAlone
}
