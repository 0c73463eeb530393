package liveness

import (
	"time"

	"github.com/pulsegate/pulsegate/buffer/clock"
	"github.com/pulsegate/pulsegate/edge"
)

// assessSilence judges a device by how long it has been silent, and returns how
// often its connection is to be probed.
func (j *Judge) assessSilence(d *device, now clock.Instant) (every time.Duration) {
	c, e, plan := d.conn, d.story(), d.schedule()
	found := e.probe
	if c != nil {
		found = c.probe
	}
	if !d.status.well() || e.excuse != unjudged {
		every = j.assessRecovery(d, found, now)
	}
	if c == nil && !d.betweenVisits() && e.ending != 0 {
		// The connection timed out. Unless the device is merely slow, there is
		// nothing more to wait for than a reconnect.
		d.suspect()
		if e.closed > e.recovered() && (!d.beating || d.rhythm.every() == 0 || found != nil && found.answered == never && now >= d.shaky) {
			back := j.reconnectDeadline(d, now)
			if back < plan.deadline || !d.beating {
				plan = schedule{min(plan.due, e.closed), e.closed, back, back}
			}
		}
	}
	if c != nil && !d.visitor() && j.reached(c.keepaliveProbing(), now) {
		d.suspect()
		every = fastestProbe
	} else if d.status == late && c != nil && now < plan.late && !d.missed(now) {
		d.status = online
	}
	if !j.reached(plan.late, now) {
		return every
	}
	d.suspect()
	if every != fastestProbe {
		every = probeInterval(plan.deadline.Sub(plan.late))
	}
	if d.status == segmentSilent && d.segment != nil && d.segment.condemned {
		return max(every, recheck)
	}
	if c == nil || found != nil {
		j.weigh(d, plan, found, now)
	}
	if d.status.settled() {
		return 0
	}
	return every
}

// assessRecovery follows a device through the time after trouble that was not
// its fault, and returns how often its connection is to be probed.
func (j *Judge) assessRecovery(d *device, found *probe, now clock.Instant) time.Duration {
	e := d.story()
	if d.lastSeen() > e.excused && !d.beating && d.conn != nil && !d.status.well() && d.lastSeen() > d.seen && !d.missed(now) {
		j.sighted(d, true, d.lastSeen())
		return 0
	}
	if d.missed(now) {
		switch {
		case d.status == restarted:
			// Most devices are back by now, and the upstream is spared their news.
			if j.reached(e.excused.Add(j.config.ReconnectWithin+margin/2), now) {
				j.doubt(d, restarted, now)
			}
		case d.status.well() && (d.lastSeen() < e.excused || e.gaveUp()) && (e.excuse == stalled || e.excuse == throttled):
			if d.suspect(); j.reached(e.excused.Add(catchUp), now) && e.grace >= longTrouble {
				j.doubt(d, e.excuse, now)
			}
		default:
			d.suspect()
		}
		return 0
	}
	j.wakeBy(d.scheduleFrom(max(d.lastSeen(), e.rejoined)).late)
	switch {
	case d.status.well():
	case d.conn == nil:
		j.pronounce(d, online, now, now, sayLinkBack.plain())
	case found != nil && found.answering():
		j.pronounce(d, online, now, now, sayReachable.plain())
	default:
		return recheck
	}
	return 0
}

// weigh pronounces on a late device, once the evidence allows.
func (j *Judge) weigh(d *device, plan schedule, found *probe, now clock.Instant) {
	c, e := d.conn, d.story()
	if c == nil && d.betweenVisits() && j.weighVisitor(d, plan, now) {
		return
	}
	probed := found != nil && !found.blind
	talks := c != nil && d.beating && c.lastHeard() > plan.due
	lossy := probed && (now < d.shaky || found.regained != never)
	there := probed && found.answering() || talks && (!probed || now.Sub(c.lastHeard()) < fastestProbe)
	deadline := plan.deadline
	switch {
	case !probed:
		if now < d.shaky {
			deadline = plan.patience
		}
	case there && lossy:
		// Its heartbeat may be waiting out a retransmission timer, which has
		// been doubling for as long as the link was out.
		deadline = max(plan.patience, min(found.regained.Add(found.outage+fastestProbe), plan.patience.Add(found.outage)))
		if found.outage < 2*longTrouble {
			deadline = plan.patience
		}
	case !there && (lossy || found.answered >= plan.due):
		convinced := max(found.started, found.answered).Add(probesToConvince * found.every)
		deadline = min(max(deadline, convinced), plan.patience)
		there = found.answered >= found.started && found.mute() < 4*found.every
	}
	if c != nil && probed {
		deadline = max(deadline, found.started.Add(quietAfter))
	} else if c == nil && e.excused > d.seen {
		// While others are still coming back, it may be waiting its turn.
		deadline = max(deadline, j.lastReturn.Add(slowestHandshake))
	}

	if c != nil && probed && found.answering() && !talks && (lossy || j.reached(deadline.Add(-margin), now)) {
		j.nudge(c, now)
	}

	facts := func(more ...fact) []fact { return append(j.silenceFacts(d, now), more...) }
	if there {
		if j.reached(deadline, now) {
			proof := sayAnswers
			if talks {
				proof = sayStillTalks
			}
			j.pronounce(d, hung, d.onset(), now, withLoss(facts(proof.plain()), lossy)...)
		}
		return
	}
	if !j.reached(deadline.Add(-surveyLead), now) {
		return
	}
	s, lan := d.segment, fine
	if s != nil {
		v := s.ask(plan.due, now)
		j.wakeBy(now.Add(2 * soon))
		if lan = v.finding; lan == undecided || v.since < plan.due || lan == fine && now.Sub(v.found) < fineFor {
			j.wakeBy(max(deadline, now.Add(soon)))
			return
		}
	}
	if !j.reached(deadline, now) {
		return
	}
	if lan == dark {
		if !s.condemned {
			s.condemned, s.darkSince = true, plan.due
		}
		j.pronounce(d, segmentSilent, d.onset(), now, facts(s.neighbours(dark))...)
		return
	}
	evidence := facts()
	switch {
	case probed:
		evidence = withLoss(append(evidence, sayNoAnswer.lasting(found.mute())), lossy)
	case found != nil:
		evidence = append(evidence, sayCannotProbe.plain())
	case d.relay != nil:
		evidence = append(evidence, sayRelayed.about(d.relay.name))
	case d.visitor():
		evidence = append(evidence, sayVisitor.plain())
	}
	verdict := silent
	if c == nil && e.abrupt() && d.rhythm.every() == 0 && e.closed > e.recovered() {
		verdict, evidence = crashed, append(evidence, e.closing())
	}
	d.trouble().unverified = lan == alone
	j.pronounce(d, verdict, d.onset(), now, append(evidence, s.neighbours(lan))...)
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
func (j *Judge) silenceFacts(d *device, now clock.Instant) []fact {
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
	restarted:     "the gateway started",
	stalled:       "the gateway's stall ended",
	throttled:     "the gateway resumed reading",
	lanDown:       "the link came back",
	segmentSilent: "its neighbours came back",
}

func withLoss(facts []fact, lossy bool) []fact {
	if lossy {
		return append(facts, sayLossy.plain())
	}
	return facts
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
