package liveness

import (
	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// examination is what a late device's own connection shows.
type examination struct {
	found    *probe
	probed   bool // found has results
	talks    bool // it has sent other packets since its heartbeat was due
	there    bool // its host is up
	lossy    bool
	deadline clock.Instant // when this is enough for a verdict
}

func (d *device) examine(plan schedule, found *probe, now clock.Instant) examination {
	c := d.conn
	x := examination{found: found, probed: found != nil && !found.blind, deadline: plan.deadline}
	x.talks = c != nil && d.beating && c.lastHeard() > plan.due
	x.lossy = now < d.shaky || x.probed && found.regained != never
	if !x.probed {
		// With no probes of its own to go by, its neighbours' will do.
		x.lossy = x.lossy || d.segment != nil && d.segment.hiccups[1] > max(d.seen, d.story().excused)
		if x.there = x.talks; x.lossy {
			x.deadline = plan.patience
		}
		return x
	}
	answered := found.answered >= found.started && (c == nil || found.answered >= plan.due) // not just as a witness
	switch {
	case found.answering() && !x.lossy:
		x.there = true
	case answered && found.mute() < min(found.every*probesToConvince-margin, plan.patience.Sub(plan.late)/2), found.answering():
		x.there, x.deadline = true, plan.patience
		if found.outage >= 2*longTrouble {
			// Its heartbeat is waiting out a retransmission timer, which has
			// been doubling for as long as the link was out.
			x.deadline = max(x.deadline, found.regained.Add(found.outage+fastestProbe))
		}
	case answered || x.lossy:
		convinced := max(found.started, found.answered).Add(probesToConvince * found.every)
		x.deadline = min(max(x.deadline, convinced), plan.patience)
	}
	x.deadline = max(x.deadline, found.started.Add(quietAfter))
	return x
}

// weigh pronounces on a late device, once the evidence allows.
func (j *Judge) weigh(d *device, plan schedule, found *probe, now clock.Instant) {
	c, e := d.conn, d.story()
	if c == nil && d.betweenVisits() && j.weighVisitor(d, plan, now) {
		return
	}
	x := d.examine(plan, found, now)
	if c == nil && e.excused > d.seen {
		// While others are still coming back, it may be waiting its turn.
		x.deadline = max(x.deadline, j.lastReturn.Add(slowestHandshake))
	}
	if x.there && c != nil {
		if !x.talks && j.reached(x.nudgeAt(plan), now) {
			j.nudge(c, now)
		}
		if j.reached(x.deadline, now) {
			j.pronounce(d, hung, d.onset(), now, append(d.silenceFacts(now), x.facts(d)...)...)
		}
		return
	}
	if !j.reached(x.deadline.Add(-surveyLead), now) {
		return
	}
	s, lan := d.segment, j.askNeighbours(d, plan.due, now)
	if !j.reached(x.deadline, now) || lan == undecided {
		return
	}
	facts, verdict := d.silenceFacts(now), silent
	switch {
	case lan == dark:
		if verdict = segmentSilent; !s.condemned {
			s.condemned, s.darkSince = true, plan.due
		}
	case c == nil && e.abrupt() && (!d.betweenVisits() || d.rhythm.every() == 0):
		verdict, facts = crashed, append(facts, e.closing())
	case x.there: // when its connection was closed, which may be a while ago
		verdict, facts = hung, append(facts, x.facts(d)...)
	default:
		facts = append(facts, x.facts(d)...)
		d.trouble().unverified = lan == alone
	}
	j.pronounce(d, verdict, d.onset(), now, append(facts, s.neighbours(lan))...)
}

// nudgeAt returns when to nudge a host that is there. If its program has said
// DISCONNECT and closed, the host answers data with a reset and drops what it
// had yet to deliver, so retransmissions get a third of the wait first.
func (x examination) nudgeAt(plan schedule) clock.Instant {
	last := x.deadline.Add(-margin)
	if x.lossy {
		return min(last, plan.late.Add(plan.patience.Sub(plan.late)/3))
	}
	return last
}

// askNeighbours returns what is known of the LAN since a device fell silent at due.
func (j *Judge) askNeighbours(d *device, due, now clock.Instant) finding {
	if d.segment == nil {
		return fine
	}
	v := d.segment.ask(due, now)
	j.wakeBy(now.Add(soon))
	if v.since < due || v.finding == fine && now.Sub(v.found) < fineFor {
		return undecided
	}
	return v.finding
}

func (x examination) facts(d *device) (facts []fact) {
	switch {
	case x.there && x.talks:
		facts = append(facts, sayStillTalks.plain())
	case x.there:
		facts = append(facts, sayAnswers.plain())
	case x.probed:
		facts = append(facts, sayNoAnswer.lasting(x.found.mute()))
	case x.found != nil:
		facts = append(facts, sayCannotProbe.plain())
	case d.relay != nil:
		facts = append(facts, sayRelayed.about(d.relay.name))
	case d.visitor():
		facts = append(facts, sayVisitor.plain())
	}
	if x.lossy {
		facts = append(facts, sayLossy.plain())
	}
	return facts
}

// weighVisitor settles the cases in which an absent visitor is not to blame,
// and reports whether this is one.
func (j *Judge) weighVisitor(d *device, plan schedule, now clock.Instant) bool {
	e := d.story()
	switch {
	case e.ending == edge.EndedByGateway || d.relay != nil && d.relay.story().ending == edge.EndedByGateway:
		if j.reached(plan.deadline, now) {
			j.pronounce(d, throttled, plan.due, now, sayGatewayClosed.plain())
		}
	case d.rhythm.every() == 0 && (e.ending == 0 || e.ending == edge.EndedByDisconnect):
		if d.status == late {
			d.status = online // nothing is known to be due
		}
		if j.reached(plan.deadline, now) {
			j.pronounce(d, left, d.seen, now, sayOneOff.lasting(now.Sub(d.seen)))
		}
	default:
		return false
	}
	return true
}

// onset estimates when a silent device stopped: by the time that it first
// failed to be heard, it had.
func (d *device) onset() clock.Instant {
	if every := d.rhythm.every(); d.beating && every != 0 && d.story().restored.IsZero() {
		if e := d.story(); e.ending != 0 && !d.betweenVisits() {
			return min(d.seen.Add(every), e.closed)
		}
		return d.seen.Add(every)
	}
	return d.lastSeen()
}

// silenceFacts says how long a device has been silent, and what happened meanwhile.
func (d *device) silenceFacts(now clock.Instant) []fact {
	e, silence := d.story(), now.Sub(d.lastSeen())
	facts := []fact{sayQuiet.lasting(silence)}
	if every := d.rhythm.every(); d.beating && every != 0 {
		facts[0] = sayOverdue.lasting(silence, every)
	}
	if e.excused > d.seen {
		f := sayAfterTrouble.lasting(now.Sub(e.excused))
		f.text = troubleEnded[e.excuse]
		facts = append(facts, f)
	}
	if e.ending == edge.EndedByKeepalive || e.ending == edge.EndedByNetwork {
		facts = append(facts, e.closing())
	}
	if d.conn != nil {
		facts = append(facts, sayAddress.about(d.conn.address().String()))
	} else if e.remote.IsValid() {
		facts = append(facts, sayAddress.about(e.remote.String()))
	}
	return facts
}

var troubleEnded = map[status]string{
	late:          "its own link came back",
	restarted:     "the gateway started",
	stalled:       "the gateway's stall ended",
	throttled:     "the gateway resumed reading",
	lanDown:       "the link came back",
	segmentSilent: "its neighbours came back",
}
