package liveness

import (
	"net/netip"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness/evidence"
	"github.com/pulsegate/pulsegate/edge/liveness/habit"
	"github.com/pulsegate/pulsegate/edge/liveness/loop"
	"github.com/pulsegate/pulsegate/edge/liveness/rules"
	"github.com/pulsegate/pulsegate/edge/liveness/verdict"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// A device's other connections are tools, or ones that it has abandoned. A few are worth knowing.
	mostIdleConns = 4
	// A sleeper hangs up sooner than this after its last packet. A program that dies may not.
	hangsUpWithin = 500 * time.Millisecond
)

// Accepted notes a new TCP connection, which may be a device on its way back.
func (j *Judge) Accepted(remote netip.Addr, at clock.Instant) {
	if h := j.network.hosts[remote.Unmap()]; h != nil {
		h.handshake = at
	}
}

// Connected notes an accepted CONNECT, and makes c stand for that connection.
func (j *Judge) Connected(c *Conn, peer edge.Peer, known *rules.Set, at clock.Instant) {
	c.name, c.socket, c.opened, c.woke, c.answered = peer.Device, peer.Socket, at, never, never
	c.local, c.remote = peer.Local.Addr().Unmap(), netip.AddrPortFrom(peer.Remote.Addr().Unmap(), peer.Remote.Port())
	c.keepalive, c.forwarded = uint16(peer.Keepalive/time.Second), wasForwarded(peer.TTL)
	c.anonymous, c.certificate = rules.IsMadeUp(peer.ClientID), peer.Certificate
	c.Heard(at)
	if !peer.Proven {
		c.credential = j.roster.noteShared(peer.Credential)
	}
	d := j.identify(c, peer, known, at)
	// Hosts that share a client id may be different devices by their topics.
	if old := j.displaced; old != nil && old.name == c.name {
		j.displaced = nil
		j.noteBadEnding(old, c.remote, at)
	}
	if h := j.network.hosts[c.remote.Addr()]; h != nil {
		h.handshake = never
		if !d.enrolled && c.naming == byClientID {
			h.unnamed = c
			c.mayBeAlias = h.byTopic != nil && h.byTopic.byTopic && (h.byTopic.conn == nil || h.names == 1 && !h.isGateway())
		}
	}
	j.attach(c, d, at)
}

// attach gives a connection to a device. A second client under one name, or a
// tool with the device's key, does not speak for it until it sends a heartbeat.
func (j *Judge) attach(c *Conn, d *device, at clock.Instant) {
	c.device = d
	if d.conn != nil || c.anonymous && d.beating || d.relayed() && d.beating {
		d.idle = append(d.idle[max(0, len(d.idle)+1-mostIdleConns):], c)
		return
	}
	j.promote(c, at)
}

// promote makes c the connection that speaks for its device.
func (j *Judge) promote(c *Conn, at clock.Instant) {
	d := c.device
	d.idle = slices.DeleteFunc(d.idle, func(other *Conn) bool { return other == c })
	if old := d.conn; old != nil {
		j.end(old, edge.EndedByTakeover, at)
		d.idle = append(d.idle, old)
	}
	if d.relayed() {
		d.parent = nil
	}
	asleep := d.sleeps() && !d.relayed()
	renewed := d.certificate != c.certificate
	d.credential, d.certificate = c.credential, c.certificate
	d.conn, d.source = c, j.network.hostOf(c, d, at)
	if d.byTopic {
		d.source.host.byTopic = d
	}
	if renewed && d.told != verdict.Unjudged {
		j.reporter.save(d, false) // or after a crash its old certificate would speak for it
	}
	if asleep {
		return
	}
	j.wakeBy(at.Add(soon))
	if !d.enrolled || d.status == verdict.Left || d.status == verdict.NeverSeen && c.anonymous {
		return
	}
	j.learnAbsence(d, c.opened)
	j.network.graceBehind(d, d.ended.at, at)
	if !d.beating {
		j.sighted(d, false, at)
		return
	}
	// Its timer starts again with the connection, but a device that only ever
	// reconnects must not put off its verdict, nor one that hangs undo it.
	if d.rejoined == never && d.status != verdict.Hung {
		d.rejoined = at
		j.bringOnline(d, false, at)
	}
}

// learnAbsence remembers how long a device took to come back by itself.
func (j *Judge) learnAbsence(d *device, back clock.Instant) {
	e := &d.ended
	switch {
	case back < e.at || !j.isOwnGap(d, back):
	case e.abrupt():
		d.habit.Remember(habit.Absence, back.Sub(e.at), e.at)
	case e.how == edge.EndedByGateway || e.how == edge.EndedByDisconnect || !d.finding.overdue && !d.status.Gone():
	case d.status == verdict.Hung || e.probe != nil && e.probe.answering():
		d.habit.Remember(habit.Pause, back.Sub(d.seen), d.seen)
	default:
		d.habit.Remember(habit.Blackout, back.Sub(d.seen), d.seen)
	}
}

// detach takes a connection from its device.
func (j *Judge) detach(c *Conn, at clock.Instant) {
	d := c.device
	if d.conn != c {
		d.idle = slices.DeleteFunc(d.idle, func(other *Conn) bool { return other == c })
		return
	}
	j.setProbe(d, 0, at)
	d.conn = nil
}

// end records how the connection that speaks for a device has ended.
func (j *Judge) end(c *Conn, how edge.Ending, at clock.Instant) {
	d, heard := c.device, c.lastHeard()
	if c.goodbye && how != edge.EndedByTakeover {
		how = edge.EndedByDisconnect
	}
	if d.enrolled {
		d.seen, d.unsaved = d.lastSeen(), true
	}
	// A sleeper's connection that carried no heartbeat says nothing of its habit.
	if c.woke != never || !d.sleeper || how == edge.EndedByGateway {
		active := heard.Sub(c.opened)
		d.ended = ending{
			how: how, at: at, lasted: at.Sub(c.opened), probe: c.probe, goodbye: c.goodbye,
			brief: c.woke != never && !c.stayed && active < longestWakeUp, idled: at.Sub(heard) >= hangsUpWithin,
		}
		if active >= longestWakeUp {
			d.stay(c)
		}
	}
	d.source.contact = max(d.source.contact, c.lastContact())
	j.detach(c, at)
}

// Closed notes the end of a connection.
func (j *Judge) Closed(c *Conn, how edge.Ending, at clock.Instant) {
	d := c.device
	if h := j.network.hosts[c.remote.Addr()]; h != nil && h.unnamed == c {
		h.unnamed = nil
	}
	if d.conn != c {
		j.detach(c, at)
		j.wakeBy(at.Add(soon))
		return
	}
	if since := c.blockedSince(); at.Sub(since) > soon {
		j.Released(c, at.Sub(since), at)
	}
	if how == edge.EndedByShutdown {
		j.stopping = true
		d.seen, d.unsaved = d.lastSeen(), true
		j.detach(c, at)
		return
	}
	if d.byTopic {
		d.source.host.byTopic = d
	}
	first := d.ended.how == 0
	j.end(c, how, at)
	switch how {
	case edge.EndedByRevocation:
		d.reported = verdict.Revoked
	case edge.EndedByGateway:
		j.network.turnAway(d, at)
	case edge.EndedByTakeover:
		j.displaced = c
	case edge.EndedByEOF, edge.EndedByReset:
		j.noteBadEnding(c, netip.AddrPort{}, at)
	}
	if heir := d.heir(); heir != nil {
		d.beating = d.beating && (heir.beats > 0 || how != edge.EndedByDisconnect)
		j.promote(heir, at)
	}
	if first && d.enrolled && d.sleeps() {
		j.reporter.save(d, false) // or after a crash it would be missed, as one that had stayed
	}
	if !d.sleeper || !d.habit.Known() || d.reported != verdict.Unjudged {
		j.wakeBy(at.Add(soon))
	}
}

// noteBadEnding looks for a loop, after c has ended without DISCONNECT or been taken over by a rival.
func (j *Judge) noteBadEnding(c *Conn, rival netip.AddrPort, at clock.Instant) {
	d := c.device
	if d.dropped || d.ended.how == edge.EndedByDisconnect || c.anonymous && c.naming != byTopic || d.gaveUp() {
		return
	}
	if d.loop == nil {
		d.loop = new(loop.Detector)
	}
	e := loop.Ending{At: at, Remote: c.remote, Rival: rival, LikeSleep: d.mayHaveFallenAsleep(c), Resident: d.resident, OftenAway: d.away > 0}
	if !d.loop.Note(e) || !d.enrolled && !j.roster.enrol(d, at) {
		return
	}
	if d.sleeper {
		d.sleeper = false
		d.habit.Reset()
	}
	j.wakeBy(at.Add(soon))
}

// heir returns the connection that speaks for a device when the one that did has
// ended. One that was open beside it and sent no heartbeat is not its return.
func (d *device) heir() *Conn {
	for _, c := range slices.Backward(d.idle) {
		returned := c.opened > d.seen
		restOfIt := !c.anonymous && (!d.beating || d.ended.how == edge.EndedByDisconnect)
		if !d.sleeper && (c.stayed && d.ended.brief || returned || restOfIt) {
			return c
		}
	}
	return nil
}

// Refused notes that the broker had no room for a device that tried to connect.
func (j *Judge) Refused(name string, at clock.Instant) {
	d := j.roster.byName[name]
	if d == nil || !d.enrolled || d.conn != nil {
		return
	}
	j.network.turnAway(d, at)
	if d.status.Gone() {
		j.reporter.pronounce(d, verdict.Throttled, at, at, evidence.TurnedAway.Plain())
	}
	j.wakeBy(at.Add(soon))
}

// Revoked notes that a key or user no longer admits its devices. Those that are
// not connected have no connection to show that the gateway shut them out.
func (j *Judge) Revoked(credential string, at clock.Instant) {
	j.shutOut(j.roster.usersOf(credential), at)
}

// RefusedCertificate notes that the holder of a revoked certificate has tried to connect.
// That says nothing of a device of the same name that has since used another.
func (j *Judge) RefusedCertificate(certificate edge.Fingerprint, at clock.Instant) {
	j.shutOut(j.roster.holdersOf(certificate), at)
}

func (j *Judge) shutOut(devices []*device, at clock.Instant) {
	for _, d := range devices {
		if d.enrolled && d.conn == nil && d.status != verdict.NeverSeen {
			d.reported = verdict.Revoked
			j.wakeBy(at.Add(soon))
		}
	}
}

// Released notes that the gateway has stopped holding up a connection.
func (j *Judge) Released(c *Conn, after time.Duration, at clock.Instant) {
	if d := c.device; d.conn == c {
		j.network.giveGrace(d, j.config.graceAfter(verdict.Throttled, at.Add(-after), at), at)
		j.wakeBy(at.Add(soon))
	}
}

// Stalled notes that the gateway did not run for some time, which has just ended.
func (j *Judge) Stalled(length time.Duration, now clock.Instant) {
	g := j.config.graceAfter(verdict.Stalled, now.Add(-length), now)
	for _, d := range j.roster.all {
		if d.recoveries < mostRecoveries || d.mayHaveMissed(span{g.began, now}) {
			d.recoveries = min(d.recoveries+1, mostRecoveries)
			j.network.giveGrace(d, g, now)
		}
	}
	for _, e := range j.network.hops {
		e.dark, e.ping.since = false, never
	}
	j.wakeBy(now)
}
