package liveness

import (
	"time"

	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness/evidence"
	"github.com/pulsegate/pulsegate/edge/liveness/verdict"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// explain gives the evidence for a status that is the device's own, or the gateway's.
func (d *device) explain(s verdict.Status, now clock.Instant) []evidence.Fact {
	e := &d.ended
	switch s {
	case verdict.CrashLoop, verdict.DuplicateID:
		facts := d.loop.Facts()
		if s == verdict.CrashLoop && e.brief && !e.idled && !d.resident && !d.habit.Fixed() {
			facts = append(facts, evidence.MayBeSleeper.Plain())
		}
		return facts
	case verdict.NeverSeen:
		return []evidence.Fact{evidence.NeverSeen.Plain()}
	case verdict.Revoked:
		return []evidence.Fact{evidence.Revoked.Plain()}
	case verdict.Restarted:
		return []evidence.Fact{evidence.Restarted.Plain()}
	case verdict.Stalled:
		return []evidence.Fact{evidence.Stalled.Plain()}
	case verdict.Throttled:
		if d.grace.refusal && !d.blocked() {
			return []evidence.Fact{evidence.TurnedAway.Plain()}
		}
		return []evidence.Fact{evidence.Held.Plain()}
	case verdict.ReportedOffline:
		return []evidence.Fact{evidence.ReportedOffline.About(d.whoReported())}
	case verdict.Left:
		return []evidence.Fact{d.departure(now)}
	}
	facts := d.silenceFacts(now)
	if s == verdict.Crashed {
		facts = []evidence.Fact{e.describe(), evidence.NotBack.Lasting(now.Sub(e.at))}
	}
	facts = append(facts, d.probeFacts(s, now)...)
	if s == verdict.Silent && d.source != nil {
		facts = append(facts, d.source.pathFacts()...)
	}
	return facts
}

func (d *device) whoReported() string {
	if d.relayed() {
		return "Its hub " + d.parent.name
	}
	return "Another client"
}

func (d *device) departure(now clock.Instant) evidence.Fact {
	switch e := &d.ended; {
	case d.finding.since == now:
		return evidence.ReportedLeaving.About(d.whoReported())
	case d.sleeps():
		return evidence.OneOff.Lasting(now.Sub(d.seen))
	case d.conn != nil || e.goodbye:
		return evidence.SaidOffline.Plain()
	default:
		return evidence.Disconnected.Lasting(e.lasted)
	}
}

func (e *ending) describe() evidence.Fact {
	switch e.how {
	case edge.EndedByEOF:
		return evidence.Closed.Plain()
	case edge.EndedByReset:
		return evidence.Reset.Plain()
	case edge.EndedByKeepalive:
		return evidence.Keepalive.Plain()
	case edge.EndedByGateway:
		return evidence.TurnedAway.Plain()
	case edge.EndedByTakeover:
		return evidence.TakenOver.Plain()
	}
	return evidence.TimedOut.Plain()
}

// silenceFacts says how long a device has been silent, and what happened meanwhile.
func (d *device) silenceFacts(now clock.Instant) []evidence.Fact {
	silence := now.Sub(d.lastSeen())
	var facts []evidence.Fact
	switch {
	case !d.paced() || !d.habit.Known():
		facts = append(facts, evidence.Quiet.Lasting(silence))
	case d.habit.Irregular():
		facts = append(facts, evidence.OverdueIrregular.Lasting(silence, d.habit.Due()))
	default:
		facts = append(facts, evidence.Overdue.Lasting(silence, d.habit.Period()))
	}
	if d.inGrace() {
		f := evidence.AfterTrouble.Lasting(now.Sub(d.grace.ended))
		f.Text = d.grace.describe()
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
	case g.why == verdict.Restarted:
		return "the gateway started"
	case g.why == verdict.Stalled:
		return "the gateway's stall ended"
	case g.why == verdict.Throttled:
		return "the gateway stopped holding it up"
	case g.why == verdict.LANDown:
		return "the link came back"
	case g.why == verdict.HubDown:
		return "its hub came back"
	}
	return "its neighbours came back"
}

// probeFacts says what is known of the device's host.
func (d *device) probeFacts(s verdict.Status, now clock.Instant) (facts []evidence.Fact) {
	h, p := d.source, d.lastProbe()
	if d.relayed() {
		return []evidence.Fact{evidence.RelayedOthers.About(d.parent.name)}
	}
	switch answers := p != nil && p.hostIsUp(d.lossy(now)); {
	case s == verdict.Crashed || h == nil:
	case s == verdict.Hung && d.conn != nil && d.beating && d.conn.lastHeard() > d.finding.late:
		facts = append(facts, evidence.StillTalks.Plain())
	case answers && s == verdict.Hung:
		facts = append(facts, evidence.Answers.Plain())
	case answers:
	case p != nil && p.blind:
		facts = append(facts, evidence.CannotProbe.Plain())
	case p != nil:
		facts = append(facts, evidence.NoAnswer.Lasting(p.mute()))
	case d.sleeps():
		facts = append(facts, evidence.Visitor.Plain())
	case d.hostAnswers(now) && !h.mayBeProxy():
		facts = append(facts, evidence.HostAnswersPing.Plain())
	}
	if d.lossy(now) {
		facts = append(facts, evidence.Lossy.Plain())
	}
	switch {
	case h == nil || !h.host.address.IsValid():
	case h.mayBeProxy() && (p == nil || !p.missing()):
		facts = append(facts, evidence.MayBeProxy.About(h.name))
	case h.host.isNAT():
		facts = append(facts, evidence.BehindNAT.About(h.name))
	default:
		facts = append(facts, evidence.Address.About(h.name))
	}
	return facts
}

// pathFacts says what shows that the way to a silent host works.
func (s *source) pathFacts() []evidence.Fact {
	top := s.top()
	switch {
	case s.hub != nil:
		return nil
	case top == nil:
		return []evidence.Fact{evidence.Local.Plain()}
	case s.doubt.by == Forever:
		return nil // its host is there
	}
	var facts []evidence.Fact
	if top.contact > s.doubt.by && top.tally.heard > 0 {
		facts = append(facts, evidence.PathWorks.About(top.name).With(int64(top.tally.heard), int64(top.tally.hosts-1)))
	}
	for _, e := range s.path {
		switch {
		case e.kind == addressElement || e.contact > s.doubt.by:
		case e.ping.answered > s.doubt.by:
			facts = append(facts, evidence.ElementAlive.About(e.label()))
		default:
			return append(facts, evidence.NoPeers.About(e.name))
		}
	}
	return facts
}

// returnFact says what a device's absence turned out to be.
func (d *device) returnFact(sameConnection bool, at clock.Instant) evidence.Fact {
	how := evidence.Returned.Lasting(at.Sub(d.seen))
	switch first := d.told == verdict.Unjudged || d.told == verdict.NeverSeen; {
	case first && d.beating:
		return evidence.FirstHeartbeat.Plain()
	case first && d.relayed():
		return evidence.JudgedByHub.About(d.parent.name)
	case first:
		return evidence.NoHeartbeats.Plain()
	case d.relayed():
		how.Phrase = evidence.HeardAgain
	case sameConnection && d.told == verdict.Hung:
		how.Phrase = evidence.ResumedHung
	case sameConnection:
		how.Phrase = evidence.Resumed
	}
	return how
}

// habitFact describes a device that is online and has shown a habit.
func (d *device) habitFact() evidence.Fact {
	period := d.habit.Period()
	if period >= 10*time.Second {
		period = period.Round(time.Second)
	}
	switch {
	case d.habit.Irregular():
		return evidence.Irregular.Lasting(period, d.habit.Due())
	case d.sleeper:
		return evidence.Sleeps.Lasting(period)
	}
	return evidence.Period.Lasting(period)
}
