package liveness

import (
	"time"

	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness/verdict"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// No client gives up on a connection over shorter trouble than this.
	longTrouble = 3 * time.Second
	// The gateway reads what waited in its sockets within this time.
	catchUp = 2 * time.Second
	// When a connection comes back to life, what was queued on it arrives within this.
	backlogArrives = 5 * time.Second
	// Common clients back off no further than this.
	longestBackoff = 10 * time.Minute
	// Trouble that keeps coming and going must not hide a failure for good.
	mostRecoveries = 2
)

// grace is time that a device is given after trouble that was not its fault.
// Its silence counts from the end of that.
type grace struct {
	began, ended clock.Instant // the trouble
	until        clock.Instant
	why          verdict.Status
	refusal      bool // the gateway closed or refused its connection
}

var noGrace = grace{began: never, ended: never, until: never}

// long reports whether a client may have given up its connection over the trouble.
func (g *grace) long() bool { return g.until.Sub(g.ended) >= longTrouble }

// recoveryTime returns how long devices need to connect again after some
// trouble. TCP and MQTT clients both double their waits, so the next try can be
// as far off as the trouble was long.
func (c Config) recoveryTime(trouble time.Duration) time.Duration {
	return max(min(trouble, longestBackoff), c.ReconnectWithin)
}

func (c Config) graceAfter(why verdict.Status, began, now clock.Instant) grace {
	wait := now.Sub(began)
	if wait >= longTrouble || why == verdict.HostDown || why == verdict.HubDown {
		wait = c.recoveryTime(wait)
	}
	return grace{why: why, began: began, ended: now, until: now.Add(wait)}
}

// giveGrace starts a device's clock afresh.
func (n *network) giveGrace(d *device, g grace, now clock.Instant) {
	if d.status.Gone() && !g.refusal {
		return
	}
	g.until = max(g.until, d.grace.until)
	d.grace, d.rejoined, d.ended.probe, d.finding.deadline = g, never, nil, Forever
	n.wakeBy(now.Add(soon))
	n.setProbe(d, 0, now)
	if d.source != nil && !d.relayed() {
		d.source.doubt = noDoubt
	}
	if d.hub != nil {
		n.recover(&d.hub.element, g)
	}
}

// span is the time in which something began, as far as that is known.
type span struct{ from, to clock.Instant }

func (s span) overlaps(other span) bool { return s.from <= other.to && other.from <= s.to }

// recovery is grace for the devices behind an element, after trouble there.
type recovery struct {
	grace
	// A host that was heard after the onset was not cut off. If the element
	// itself was at fault, all were, and the onset ends at Forever.
	onset span
}

// recover gives grace to all that are behind an element that works again.
func (n *network) recover(e *element, g grace) {
	n.recoverSome(e, g, span{g.began.Add(-quietAfter), Forever})
}

// recoverSome gives it to those that can have been cut off with others, by something unknown.
func (n *network) recoverSome(e *element, g grace, onset span) {
	if r := e.recovery; r != nil {
		g.began, g.until = min(g.began, r.began), max(g.until, r.until)
		onset = span{min(onset.from, r.onset.from), max(onset.to, r.onset.to)}
	}
	e.recovery, n.recovering = &recovery{g, onset}, true
	n.wakeBy(g.ended)
}

// giveRecoveries passes each element's recovery on to the devices that the trouble can have touched.
func (n *network) giveRecoveries(now clock.Instant) {
	for n.recovering { // a hub passes it on again
		n.recovering = false
		due := map[*element]*recovery{}
		take := func(e *element) {
			if e.recovery != nil {
				due[e], e.recovery = e.recovery, nil
			}
		}
		for _, e := range n.hops {
			take(&e.element)
		}
		for _, s := range n.sources {
			take(&s.element)
		}
		for _, d := range n.roster.all {
			if d.source == nil || d.isCutOff() {
				continue
			}
			n.giveRecovery(d, due[&d.source.element], now)
			for _, e := range d.source.path {
				n.giveRecovery(d, due[&e.element], now)
			}
		}
	}
}

func (n *network) giveRecovery(d *device, r *recovery, now clock.Instant) {
	if r == nil || !r.touches(d) {
		return
	}
	// A sleeper can lose several wake-ups to one outage, whose other victims return one by one.
	if sameTrouble := d.sleeps() && r.began <= d.grace.ended; !sameTrouble {
		if d.recoveries >= mostRecoveries && r.why != verdict.LANDown {
			return
		}
		d.recoveries = min(d.recoveries+1, mostRecoveries)
	}
	n.giveGrace(d, r.grace, now)
}

func (r *recovery) touches(d *device) bool {
	switch {
	case d.lastSeen() > min(r.onset.to, r.ended.Add(-soon)):
		return false
	case d.sleeps():
		return d.mayHaveMissed(span{r.onset.from, r.ended})
	case r.onset.to != Forever:
		return !d.inGrace() && d.source.doubt.canBeginIn(r.onset)
	}
	return r.why == verdict.LANDown || d.finding.overdue || d.source.doubt.by != Forever
}

// graceBehind gives time to the devices behind a hub that has been away since some moment.
func (n *network) graceBehind(d *device, since, now clock.Instant) {
	if d.hub != nil && since != never {
		n.recover(&d.hub.element, n.config.graceAfter(verdict.HubDown, since, now))
	}
}

// inGrace reports whether the device has not been seen since its last trouble.
func (d *device) inGrace() bool { return max(d.lastSeen(), d.rejoined) <= d.grace.ended }

// gaveUp reports whether the device closed its connection over trouble that was not its fault.
func (d *device) gaveUp() bool {
	e, g := &d.ended, &d.grace
	// What is read just after trouble is old, and may be followed by the close.
	stale := d.seen < g.ended.Add(catchUp) || d.justResumed(e.at)
	sawTheTrouble := e.at >= g.began && e.at.Add(-e.lasted) < g.ended
	return d.conn == nil && e.abrupt() && g.long() && sawTheTrouble && e.at <= g.until && stale
}

// mayHaveMissed reports whether some trouble can have cost a device a
// heartbeat. Otherwise frequent short trouble would hide its failure.
func (d *device) mayHaveMissed(trouble span) bool {
	period, length := d.habit.Period(), trouble.to.Sub(trouble.from)
	if period == 0 || d.habit.Irregular() {
		return length >= period/10
	}
	room := slack(period) + d.habit.Due() - period + min(length, period/5)
	sinceBeat := trouble.to.Add(room).Sub(d.seen)
	return sinceBeat >= period && sinceBeat%period <= length+2*room
}

// release gives a member time to show itself. It stays unreachable meanwhile.
func (n *network) release(d *device, g grace, now clock.Instant) {
	d.released, g.until = true, max(g.until, g.ended.Add(n.config.ReconnectWithin))
	n.giveGrace(d, g, now)
}

// turnAway gives a device that the gateway shut out time for its next try.
// Clients double their waits, so that may be twice as far off as the last.
func (n *network) turnAway(d *device, at clock.Instant) {
	began, wait := at, time.Duration(0)
	if g := d.grace; g.refusal && (d.told == verdict.Throttled || d.seen < g.ended) {
		began, wait = g.began, at.Sub(g.ended)*5/2
	}
	d.ended.how, d.ended.at = edge.EndedByGateway, at
	n.giveGrace(d, grace{why: verdict.Throttled, refusal: true, began: began, ended: at, until: at.Add(n.config.recoveryTime(wait))}, at)
}
