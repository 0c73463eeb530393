package liveness

import (
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge/liveness/evidence"
	"github.com/pulsegate/pulsegate/edge/liveness/rules"
	"github.com/pulsegate/pulsegate/edge/liveness/verdict"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Hubs behind hubs go no deeper.
const deepestChain = 4

// noteRelayed notes what a hub says of a device behind it.
func (j *Judge) noteRelayed(c *Conn, d, hub *device, meaning rules.Meaning, at clock.Instant) {
	if d.conn != nil && (d.conn.woke != never || meaning != rules.Heartbeat) || d == hub {
		if meaning == rules.Heartbeat {
			j.sighted(d, false, at) // its own connection knows more
		}
		return
	}
	gone := meaning >= rules.Offline
	if gone && hub == c.device && c.naming != settled {
		hub = nil // a tool that reports on others is not on their path
	}
	if hub != nil {
		j.putBehind(d, hub, c, at)
	}
	if !d.enrolled && (hub == nil || !j.roster.enrol(d, at)) {
		j.wakeBy(at) // to drop the name
		return
	}
	switch {
	case meaning == rules.Offline:
		d.reported = verdict.ReportedOffline
	case meaning == rules.Leaving:
		d.reported = verdict.Left
	case meaning == rules.Data && (d.reported != verdict.Unjudged || d.status == verdict.ReportedOffline):
	case meaning == rules.Heartbeat:
		j.countGap(d, true, at)
		d.beating = true
		fallthrough
	default:
		d.announced = d.announced || meaning == rules.Online
		j.sighted(d, false, at)
		return
	}
	j.wakeBy(at.Add(soon))
}

// putBehind puts a hub on a device's path, and notes that the hub is running.
func (j *Judge) putBehind(d, hub *device, c *Conn, at clock.Instant) {
	if d.parent != hub || !d.relayed() {
		old := d.parent
		if !j.network.setParent(d, hub) {
			return
		}
		if d.conn != nil {
			d.idle = append(d.idle, d.conn)
			j.detach(d.conn, at)
		}
		d.source, d.sleeper, d.resident = &hub.hub.source, false, false
		if old != nil && old != hub && old.mayBeOldName() && old.source != nil && old.source == hub.source {
			old.hub.successor = hub
			j.wakeBy(at)
		}
		if d.told != verdict.Unjudged {
			j.reporter.save(d, true)
		}
	}
	if hub == c.device && (c.woke == never || hub.conn == c && !hub.beating && hub.status != verdict.Online) {
		c.anonymous = false
		j.noteOwn(c, false, at)
	}
}

// setParent reports whether it could: a device cannot be behind itself.
func (n *network) setParent(d, parent *device) bool {
	depth := 0
	for above := parent; above != nil; above = above.parent {
		depth++
		if above == d || depth > deepestChain {
			return false
		}
	}
	n.makeHub(parent)
	d.parent = parent
	return true
}

func (n *network) makeHub(d *device) {
	if d.hub == nil {
		d.hub = &hub{source: newSource(hubElement, d.name), owner: d}
		d.hub.hub, n.sources = d.hub, append(n.sources, &d.hub.source)
	}
}

// followHub gives a device its hub's fate, and reports whether that settles it for now.
func (j *Judge) followHub(d *device, now clock.Instant) bool {
	hub := d.parent
	switch {
	case hub.isGone() && d.beating && !d.habit.Known() && hub.status == verdict.Left:
		return false // both were a tool, run once
	case hub.isGone():
		j.join(d, j.incidents.parentIncident(d, evidence.HubGone, now), now)
	case hub.status.Unreachable() && hub.isCutOff():
		j.join(d, hub.incident, now)
	case hub.status.State() == report.Unknown && hub.enrolled:
		if d.status != hub.status || d.told != hub.told && hub.told == hub.status {
			j.followUnknown(d, hub, now)
		}
	case hub.status == verdict.Late || hub.status.Unreachable():
		if d.finding.overdue && d.status == verdict.Online {
			d.status = verdict.Late
		}
	default:
		return false
	}
	return true
}

// followUnknown says of a device that the gateway cannot tell, as of its hub.
func (j *Judge) followUnknown(d, hub *device, now clock.Instant) {
	switch {
	case hub.told != hub.status || d.status.Unreachable():
	case hub.status == verdict.Revoked:
		j.join(d, j.incidents.parentIncident(d, evidence.HubRevoked, now), now)
	default:
		d.finding.since = d.seen
		j.conclude(d, hub.status, now)
	}
}

// hasStoppedRelaying reports whether all the devices behind a hub have been missed.
// Its host's silence then need not wait for its own heartbeat, which may be far slower.
func (d *device) hasStoppedRelaying() bool { return d.hub != nil && d.hub.programs.dark }

// isGone reports whether a hub can no longer publish for others. One whose own
// heartbeats have stopped may still do so.
func (d *device) isGone() bool {
	if d.status == verdict.Hung && d.conn != nil {
		return d.hub.programs.heard < d.seen.Add(d.lateGap()) || !d.beating
	}
	return d.status.Gone() && d.status.Failed() && (d.conn == nil || d.status != verdict.Left || d.conn.goodbye)
}

// followSuccessors moves devices to their hubs' new names, and forgets the old ones.
func (j *Judge) followSuccessors(now clock.Instant) {
	for _, d := range j.roster.all {
		if !d.relayed() || d.source.hub.successor == nil {
			continue
		}
		old, next := d.parent, d.source.hub.successor
		if !next.dropped && j.network.setParent(d, next) {
			j.network.graceBehind(next, old.lastHeard(), now)
			d.source, d.unsaved = &next.hub.source, true
		}
	}
	for _, s := range j.network.sources {
		if h := s.hub; h != nil && h.successor != nil {
			h.successor = nil
			if h.owner.enrolled && h.owner.conn == nil {
				j.forget(h.owner, now)
			}
		}
	}
}
