package liveness

import (
	"time"

	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// explain gives the evidence for a status that is the device's own, or the gateway's.
func (j *Judge) explain(d *device, s status, now clock.Instant) []fact {
	e := &d.ended
	switch s {
	case crashLoop, duplicateID:
		return d.loop.facts()
	case neverSeen:
		return []fact{sayNeverSeen.plain()}
	case revoked:
		return []fact{sayRevoked.plain()}
	case restarted:
		return []fact{sayRestarted.plain()}
	case stalled:
		return []fact{sayStalled.plain()}
	case throttled:
		if d.grace.refusal && !d.blocked() {
			return []fact{sayTurnedAway.plain()}
		}
		return []fact{sayHeld.plain()}
	case reportedOffline:
		return []fact{sayReportedOffline.about(d.reporter())}
	case left:
		return []fact{d.departure(now)}
	}
	facts := d.silenceFacts(now)
	if s == crashed {
		facts = []fact{e.describe(), sayNotBack.lasting(now.Sub(e.at))}
	}
	facts = append(facts, d.probeFacts(s, now)...)
	if s == silent && d.source != nil {
		facts = append(facts, d.source.pathFacts()...)
	}
	return facts
}

func (d *device) reporter() string {
	if d.relayed() {
		return "Its hub " + d.parent.name
	}
	return "Another client"
}

func (d *device) departure(now clock.Instant) fact {
	switch e := &d.ended; {
	case d.finding.since == now:
		return sayReportedLeaving.about(d.reporter())
	case d.sleeps():
		return sayOneOff.lasting(now.Sub(d.seen))
	case d.conn != nil || e.goodbye:
		return saySaidOffline.plain()
	default:
		return sayDisconnected.lasting(e.lasted)
	}
}

func (e *ending) describe() fact {
	switch e.how {
	case edge.EndedByEOF:
		return sayClosed.plain()
	case edge.EndedByReset:
		return sayReset.plain()
	case edge.EndedByKeepalive:
		return sayKeepalive.plain()
	case edge.EndedByGateway:
		return sayTurnedAway.plain()
	case edge.EndedByTakeover:
		return sayTakenOver.plain()
	}
	return sayTimedOut.plain()
}

// silenceFacts says how long a device has been silent, and what happened meanwhile.
func (d *device) silenceFacts(now clock.Instant) []fact {
	silence := now.Sub(d.lastSeen())
	var facts []fact
	switch {
	case !d.paced() || !d.habit.Known():
		facts = append(facts, sayQuiet.lasting(silence))
	case d.habit.Irregular():
		facts = append(facts, sayOverdueIrregular.lasting(silence, d.habit.Due()))
	default:
		facts = append(facts, sayOverdue.lasting(silence, d.habit.Period()))
	}
	if d.inGrace() {
		f := sayAfterTrouble.lasting(now.Sub(d.grace.ended))
		f.text = d.grace.describe()
		facts = append(facts, f)
	}
	if e := &d.ended; d.conn == nil && !d.sleeps() && !e.byDevice() && e.how != 0 && e.how != edge.EndedByGateway {
		facts = append(facts, e.describe())
	}
	return facts
}

func (g *grace) describe() string {
	switch {
	case g.refusal:
		return "the gateway last turned it away"
	case g.why == restarted:
		return "the gateway started"
	case g.why == stalled:
		return "the gateway's stall ended"
	case g.why == throttled:
		return "the gateway stopped holding it up"
	case g.why == lanDown:
		return "the link came back"
	case g.why == hubDown:
		return "its hub came back"
	}
	return "its neighbours came back"
}

// probeFacts says what is known of the device's host.
func (d *device) probeFacts(s status, now clock.Instant) (facts []fact) {
	h, p := d.source, d.lastProbe()
	if d.relayed() {
		return []fact{sayRelayedOthers.about(d.parent.name)}
	}
	switch answers := p != nil && p.there(d.lossy(now)); {
	case s == crashed || h == nil:
	case s == hung && d.conn != nil && d.beating && d.conn.lastHeard() > d.finding.late:
		facts = append(facts, sayStillTalks.plain())
	case answers && s == hung:
		facts = append(facts, sayAnswers.plain())
	case answers:
	case p != nil && p.blind:
		facts = append(facts, sayCannotProbe.plain())
	case p != nil:
		facts = append(facts, sayNoAnswer.lasting(p.mute()))
	case d.sleeps():
		facts = append(facts, sayVisitor.plain())
	case h.ping.answered > d.seen && !h.mayBeProxy():
		facts = append(facts, sayHostAnswersPing.plain())
	}
	if d.lossy(now) {
		facts = append(facts, sayLossy.plain())
	}
	switch {
	case h == nil || !h.host().address.IsValid():
	case h.mayBeProxy() && (p == nil || !p.missing()):
		facts = append(facts, sayMayBeProxy.about(h.name))
	case h.nat != nil:
		facts = append(facts, sayBehindNAT.about(h.name))
	default:
		facts = append(facts, sayAddress.about(h.name))
	}
	return facts
}

// pathFacts says what shows that the way to a silent host works.
func (s *source) pathFacts() []fact {
	top := s.top()
	switch {
	case s.kind == hubElement:
		return nil
	case top == nil:
		return []fact{sayLocal.plain()}
	case s.doubt.by == Forever:
		return nil // its host is there
	}
	var facts []fact
	if top.contact > s.doubt.by && top.tally.heard > 0 {
		facts = append(facts, fact{sayPathWorks, [2]int64{int64(top.tally.heard), int64(top.tally.hosts - 1)}, top.name})
	}
	for _, e := range s.path {
		switch {
		case e.kind == addressElement || e.contact > s.doubt.by:
		case e.ping.answered > s.doubt.by:
			facts = append(facts, sayElementAlive.about(e.label()))
		default:
			return append(facts, sayNoPeers.about(e.name))
		}
	}
	return facts
}

// returnFact says what a device's absence turned out to be.
func (j *Judge) returnFact(d *device, sameConnection bool, at clock.Instant) fact {
	how := sayReturned.lasting(at.Sub(d.seen))
	switch first := d.told == unjudged || d.told == neverSeen; {
	case first && d.beating:
		return sayFirstHeartbeat.plain()
	case first && d.relayed():
		return sayJudgedByHub.about(d.parent.name)
	case first:
		return sayNoHeartbeats.plain()
	case d.relayed():
		how.phrase = sayHeardAgain
	case sameConnection && d.told == hung:
		how.phrase = sayResumedHung
	case sameConnection:
		how.phrase = sayResumed
	}
	return how
}

// habitFact describes a device that is online and has shown a habit.
func (d *device) habitFact() fact {
	period := d.habit.Period()
	if period >= 10*time.Second {
		period = period.Round(time.Second)
	}
	switch {
	case d.habit.Irregular():
		return sayIrregular.lasting(period, d.habit.Due())
	case d.sleeper:
		return saySleeps.lasting(period)
	}
	return sayPeriod.lasting(period)
}
