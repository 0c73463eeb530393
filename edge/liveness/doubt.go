package liveness

import (
	"time"

	"github.com/pulsegate/pulsegate/edge/liveness/verdict"
	"github.com/pulsegate/pulsegate/netwatch/clock"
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
	askable bool          // it could be probed
	called  uint8         // its connections that are being probed as witnesses
	absent  bool          // a device on it should be connected, and is not
	cutOff  bool          // an incident accounts for it
}

var noDoubt = doubt{by: Forever, latest: Forever, nextDue: Forever}

// canBeginIn reports whether there is a silence, and it can have begun within some time.
func (x *doubt) canBeginIn(s span) bool {
	return x.by != Forever && s.overlaps(span{x.after, x.latest})
}

// countDoubt adds what one device shows of its host.
func (s *source) countDoubt(d *device, now clock.Instant) {
	x, f, p := &s.doubt, &d.finding, d.lastProbe()
	if d.status.Gone() || d.relayed() || f.certain {
		return
	}
	x.cutOff = x.cutOff || d.isCutOff()
	probed := p != nil && !p.blind
	switch {
	case probed && d.conn != nil && !d.sleeper:
		s.countProbes(d, p, now)
	case d.conn != nil && !d.mayBeAsleep() && p == nil && !d.conn.blind:
		x.askable = true
	case !f.overdue:
		x.nextDue = min(x.nextDue, d.nextDue())
	case d.conn != nil || d.sleeps():
		s.countMissedBeat(d, now)
	case (f.status == verdict.Silent || d.gaveUp()) && !d.hostAnswers(now):
		s.countAbsence(d, now)
	}
}

// hostAnswers reports whether the host of a device with no connection has answered a ping.
// After trouble it can be cut off again before its next try, so the answer must be fresh.
func (d *device) hostAnswers(now clock.Instant) bool {
	return d.source.ping.answered > max(d.seen, min(now.Add(-surveyLead), d.grace.until))
}

// countProbes is for a connection that is being probed.
func (s *source) countProbes(d *device, p *probe, now clock.Instant) {
	x, f := &s.doubt, &d.finding
	if p.witness {
		x.called++
	}
	if p.answering() {
		return
	}
	enough := quietAfter
	if d.lossy(now) {
		enough = quietAfterLoss
	}
	by, latest, quiet := p.firstMissed(), p.firstMissed(), p.mute() >= p.every-fastestProbe+enough
	if f.late > s.contact {
		// A heartbeat is seldom as late as it may be.
		by, latest = min(by, f.late), min(by, max(f.late.Add(-f.slack*3/4), s.contact+1))
	}
	x.asked, x.probed = x.asked || !quiet, x.probed || quiet
	s.addSilence(d, by, latest, quiet, now)
}

// countMissedBeat is for an overdue device that cannot be probed.
func (s *source) countMissedBeat(d *device, now clock.Instant) {
	// The heartbeat that counts is the first that its habit does not allow it to lose.
	var excused time.Duration
	if period := d.habit.Period(); d.habit.Loses() {
		excused = d.limit(d.seen).Truncate(period) - period
	}
	late := d.finding.late.Add(excused)
	latest := late
	if d.inGrace() { // its first miss has an excuse
		late = max(late, d.lateAfter(d.grace.ended))
		latest = max(latest, min(now, d.lateAfter(d.grace.until)))
	}
	// Where heartbeats wander, it takes longer to show anything. But what is enough to blame it is enough to doubt its path.
	quietAt := min(late.Add((d.habit.Due()-d.habit.Period())/2), d.finding.deadline)
	quiet := now >= quietAt
	if !quiet {
		s.doubt.nextDue = min(s.doubt.nextDue, quietAt)
	}
	s.addSilence(d, d.dueBy().Add(excused), latest, quiet, now)
}

// countAbsence is for a device that should be connected and is not, so that its host is pinged.
func (s *source) countAbsence(d *device, now clock.Instant) {
	x, by, quiet := &s.doubt, d.finding.late, !s.address.IsValid() || s.ping.tries > trialPings
	if p := d.ended.probe; p != nil && p.missing() {
		by, quiet = min(by, p.firstMissed()), true
	}
	latest := by
	if d.inGrace() {
		latest = max(by, min(now, d.grace.until)) // it may have been cut off before its next try
	}
	if s.ping.tries > 0 {
		x.called, x.asked = max(x.called, 1), x.asked || !quiet
	}
	x.absent, x.askable = true, true
	s.addSilence(d, by, latest, quiet, now)
}

// addSilence adds a device's silence to its host's, unless the host has been heard since.
func (s *source) addSilence(d *device, by, latest clock.Instant, quiet bool, now clock.Instant) {
	if d.inGrace() || d.gaveUp() {
		p := d.lastProbe()
		by, latest = max(by, d.grace.ended), max(latest, d.grace.ended)
		if (p == nil || p.blind) && now < d.grace.until {
			quiet, s.doubt.nextDue = false, min(s.doubt.nextDue, d.grace.until)
		}
	}
	if by <= s.contact {
		by = latest
	}
	if x := &s.doubt; by > s.contact {
		x.by, x.latest, x.quiet = min(x.by, by), min(x.latest, latest), x.quiet || quiet
		if quiet {
			x.names++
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

// needsCensus reports whether the device is in doubt, or has yet to clear its host.
func (d *device) needsCensus() bool {
	return d.finding.overdue || d.probe() != nil || d.source != nil && d.source.doubt.quiet && !d.status.Gone()
}
