package liveness

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// An observation that may have moved a deadline is looked at within this time.
	soon = 250 * time.Millisecond
	// A connection that ends sooner was a visit, not a stay.
	briefVisit = 2 * time.Second
	// A sleeping device may close without DISCONNECT, but not after this long.
	longestVisit = time.Minute
)

// Tools start the client ids that they make up with these.
var madeUpIDs = []string{"auto-", "mosq-", "mosq/", "mosqpub", "mosqsub", "mqttjs_", "mqttx_", "mqtt-explorer-", "pulsegate-"}

// knock counts the unfinished connections from one address.
type knock struct {
	closed  clock.Instant
	last    clock.Instant
	pending int
}

// Accepted notes a new TCP connection, which may be a device on its way back.
func (j *Judge) Accepted(remote netip.Addr, at clock.Instant) {
	if k := j.knocks[remote.Unmap().WithZone("")]; k != nil {
		k.pending, k.last = k.pending+1, at
	}
}

// Connected notes an accepted CONNECT, and makes c stand for that connection.
func (j *Judge) Connected(c *Conn, peer edge.Peer, at clock.Instant) {
	d := j.deviceNamed(peer.Device)
	local, remote := peer.Local.Addr().Unmap(), peer.Remote.Addr().Unmap()
	c.device, c.socket, c.opened, c.remote = d, peer.Socket, at, remote.As16()
	c.keepalive = uint16(peer.Keepalive / time.Second)
	c.anonymous = peer.ClientID == "" ||
		slices.ContainsFunc(madeUpIDs, func(prefix string) bool { return strings.HasPrefix(peer.ClientID, prefix) })
	c.Heard(at)
	if k := j.knocks[remote.WithZone("")]; k != nil && k.pending > 0 {
		k.pending--
	}
	if local.IsValid() && !local.IsLoopback() && local != remote {
		c.segment = j.segmentAt(local)
	}
	// A second client under one name does not speak for the device until it
	// sends a heartbeat.
	if c.link(false); d.conn != c {
		return
	}
	if c.anonymous && d.awaitsNoConnection() {
		j.setAside(c, at)
		return
	}
	if d.visitor() {
		return
	}
	d.segment = c.segment
	j.wakeBy(at.Add(soon))
	if !d.enrolled || d.status == left {
		return
	}
	if d.status == neverSeen {
		d.beating = d.rhythm.fixed != 0
		j.sighted(d, false, at)
		return
	}
	e := d.trouble()
	j.learnReconnect(d, at)
	d.strict = d.strict || e.provoked()
	if !d.beating {
		j.sighted(d, false, at)
		return
	}
	// Its timer starts again with the connection, but a device that only ever
	// reconnects must not put off its verdict, nor one that hangs undo it.
	e.ending, e.probe = 0, nil
	if e.rejoined == never && d.status != hung {
		e.rejoined = at
		j.welcome(d, false, at)
	}
}

// Refused notes that the broker had no room for a device that tried to connect.
func (j *Judge) Refused(name string, at clock.Instant) {
	d := j.devices[name]
	if d == nil || !d.enrolled || d.conn != nil || d.story().ending == edge.EndedByGateway {
		return
	}
	e := d.trouble()
	e.ending, e.closed = edge.EndedByGateway, at
	if j.wakeBy(at.Add(soon)); d.status.settled() {
		j.pronounce(d, throttled, at, at, sayGatewayClosed.plain())
	}
}

// Revoked notes that a device's own key no longer admits it. One that connects
// for each heartbeat has no connection to show that the gateway shut it out.
func (j *Judge) Revoked(name string, at clock.Instant) {
	if d := j.devices[name]; d != nil && d.visitor() && !d.status.settled() {
		j.Refused(name, at)
	}
}

// learnReconnect notes how long a device took to connect again by itself.
func (j *Judge) learnReconnect(d *device, at clock.Instant) {
	e := d.story()
	took, limit := at.Sub(e.closed), j.config.ReconnectWithin+briefVisit
	if e.ending == edge.EndedByKeepalive && !d.beating && e.probe != nil && e.probe.answering() {
		limit = longestBackoff // its loop is slower than its keepalive
	} else if !e.abrupt() {
		return
	}
	if took <= limit && e.closed > e.recovered() {
		d.reconnect = max(toMillis(took), d.reconnect-d.reconnect/8)
	}
}

// Heartbeat notes a heartbeat that came over c for the named device, or with no
// name for c's own.
func (j *Judge) Heartbeat(c *Conn, name string, at clock.Instant) {
	if name != "" && name != c.device.name {
		j.relayed(c, name, at)
		return
	}
	if c.aside {
		j.adopt(c)
	}
	d, first := c.device, c.beats == 0
	if d.conn != c {
		j.setProbing(d.conn, 0, at)
		c.unlink()
		c.link(true)
	}
	if !d.enrolled && !j.enrol(d, at) {
		return
	}
	d.segment, d.relay = c.segment, nil
	if first {
		// The gap across a reconnect is a period only if that is how it sends.
		if d.repeated || !d.beating && d.status != left {
			d.counted = never
		}
		if d.repeated {
			d.visits = 0
		}
		c.beats, d.repeated, d.visits = 1, false, min(d.visits, 8)+1
	}
	if j.count(d, first, at) && !first {
		c.beats, d.visits, d.repeated, d.resident = 2, 0, true, true
	}
	d.beating = true
	j.sighted(d, !first, at)
}

// relayed notes a heartbeat that a poller, or a tool, published for a device.
func (j *Judge) relayed(c *Conn, name string, at clock.Instant) {
	d := j.deviceNamed(name)
	if !d.enrolled && !j.enrol(d, at) {
		j.release(d)
		return
	}
	if d.conn == nil || d.conn.beats == 0 {
		d.relay, d.segment = c.device, j.segmentOf(c)
		j.count(d, true, at)
	}
	d.beating = true
	j.sighted(d, false, at)
}

// count learns from the gap that a heartbeat ends, unless it is part of a burst.
func (j *Judge) count(d *device, betweenConnections bool, at clock.Instant) bool {
	r, gap := &d.rhythm, at.Sub(d.counted)
	if gap < r.burst() {
		return false
	}
	if gap <= longestGap && d.story().excused < d.counted {
		r.add(gap, betweenConnections)
		if !alike(r.period, d.stored) && d.told != unjudged {
			j.save(d, d.stored != 0) // the first period is worth a write
			j.wakeBy(at.Add(soon))
		}
	}
	d.counted = at
	if due := r.due(); due != 0 {
		j.wakeBy(at.Add(due + slack(due)))
	} else {
		j.wakeBy(at.Add(soon))
	}
	return true
}

// Held notes that the broker stopped or resumed reading c, by its own choice.
func (j *Judge) Held(c *Conn, held bool, at clock.Instant) {
	if c.held == held {
		return
	}
	if c.held = held; held {
		c.heldSince = at
	} else if length := at.Sub(c.heldSince); length > soon {
		j.excuse(c.device, throttled, at, j.graceAfter(length, length >= longTrouble))
		j.wakeBy(at.Add(soon))
	}
}

// Closed notes the end of a connection.
func (j *Judge) Closed(c *Conn, how edge.Ending, at clock.Instant) {
	j.Held(c, false, at)
	d, found := c.device, c.probe
	spoke := d.conn == c
	if found != nil {
		j.setProbing(c, 0, at)
		j.wakeBy(at.Add(soon))
	}
	if spoke && d.enrolled {
		d.seen, d.unsaved = d.lastSeen(), true
	}
	c.unlink()
	byDevice := how == edge.EndedByDisconnect || how == edge.EndedByEOF || how == edge.EndedByReset
	if spoke && byDevice && c.beats > 0 && !d.visitor() {
		j.setAsideOthers(d, how == edge.EndedByDisconnect, at)
	}
	switch {
	case !d.enrolled:
		if how == edge.EndedByGateway {
			d.trouble().ending = how // for the devices that it relays
		}
		j.release(d)
	case !spoke || how == edge.EndedByShutdown || d.status.settled():
	case d.conn != nil:
		// Another connection takes over. If the heartbeats said goodbye, it is
		// judged as a client that sends none.
		if how == edge.EndedByDisconnect && c.beats > 0 && d.conn.beats == 0 && !d.visitor() {
			d.beating = false
		}
		j.wakeBy(at.Add(soon))
	case d.visitor() && c.beats == 0 && how != edge.EndedByGateway:
	default:
		e := d.trouble()
		e.ending, e.closed, e.lasted, e.probe = how, at, at.Sub(c.opened), found
		e.remote = c.address()
		if at.Sub(j.stall.end) < catchUp {
			j.excuse(d, stalled, at, j.stall.grace)
		} else if at.Sub(e.resumed) < backlogArrives {
			j.excuse(d, late, at, j.config.ReconnectWithin)
		}
		if d.betweenVisits() && d.rhythm.every() != 0 {
			return
		}
		if d.betweenVisits() && d.rhythm.widest() == 0 && d.visits == 1 {
			j.save(d, false) // or after a crash it would be missed, as one that had stayed
		}
		if how != edge.EndedByDisconnect {
			if j.knocks[e.remote] == nil {
				j.knocks[e.remote] = &knock{last: never}
			}
			j.knocks[e.remote].closed = at
		}
		j.wakeBy(at.Add(soon))
	}
}

// betweenVisits reports whether it is normal for the device to have no connection.
func (d *device) betweenVisits() bool {
	e := d.story()
	switch e.ending {
	case edge.EndedByDisconnect:
		return d.beating && !d.repeated && e.lasted < briefVisit ||
			d.visitor() && e.lasted < max(longestVisit, d.rhythm.every())
	case edge.EndedByEOF, edge.EndedByReset:
		return d.visitor() && e.lasted < longestVisit
	}
	return d.visitor()
}
