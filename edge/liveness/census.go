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
	// And this long where nothing else shows that its path works, or another host is silent too.
	longWitnessWait = 15 * time.Minute
)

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
	for _, e := range n.hops {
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
	for _, e := range n.hops {
		c.settleElement(e, now)
	}
	for _, s := range n.sources {
		c.settleSource(s, now)
	}
}

// resetCounts keeps only what outlasts its evidence: that a host is quiet, until it is heard.
func (c *census) resetCounts(s *source, now clock.Instant) {
	if p := &s.programs; p.doubted != never && p.heard > p.doubted && s.mayBeProxy() {
		// If the proxy was away, so it was for the sleepers that woke meanwhile.
		c.network.recoverSome(&s.element, c.network.config.graceAfter(verdict.HostDown, p.doubted, now), span{p.doubted, p.doubted})
	}
	s.programs = programs{heard: s.programs.heard, dark: s.programs.dark, nextDue: Forever, missed: never, doubted: never}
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
			g := c.network.config.graceAfter(verdict.GroupSilent, was.by.Add(-quietAfter), now)
			c.network.recoverSome(&top.element, g, span{was.after, was.latest})
			if was.absent {
				c.network.recover(&s.element, g) // and its own program needs time to connect again
			}
		}
	}
}

// passContactUp lets whatever answers speak for all that is above it.
func (s *source) passContactUp() {
	contact := s.contact
	for _, e := range slices.Backward(s.path) {
		e.contact = max(e.contact, contact)
		if e.kind == routerElement || e.route.Interface == s.path[0].name && e.route.Port == s.host.route.Port {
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
	p.dark = s.allStopped(now)
	if was && !p.dark && s.incident == nil {
		c.network.recover(&s.element, c.network.config.graceAfter(verdict.HostDown, now, now))
	}
	top := s.top()
	behindDark := s.doubt.by != Forever && slices.ContainsFunc(s.path, func(e *hop) bool { return e.dark })
	oneOfSeveral := s.doubt.quiet && s.doubt.probed && s.names > 0 && top != nil && top.tally.anyProbed > 1
	s.notAlone = p.dark || behindDark || oneOfSeveral || s.notAlone && p.missed != never
	c.doubted = c.doubted || s.notAlone || p.doubted != never
}
