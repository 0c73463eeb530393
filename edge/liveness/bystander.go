package liveness

import "github.com/pulsegate/pulsegate/netwatch/clock"

// A bystander is a connection that has a device's name but does not speak for
// it, such as mosquitto_sub run with the device's key. It can neither hide the
// device's end nor be taken for it, until it sends a heartbeat.

// setAside makes c a bystander. It gets a device of its own, outside the
// roster, which is all that the heartbeats it relays for others need.
func (j *Judge) setAside(c *Conn, at clock.Instant) {
	j.setProbing(c, 0, at)
	c.unlink()
	c.device, c.aside = &device{name: c.device.name, seen: never, counted: never, shaky: never}, true
	c.link(true)
}

// adopt gives a bystander back to the device whose heartbeat it has sent.
func (j *Judge) adopt(c *Conn) {
	c.unlink()
	c.device, c.aside, c.segment = j.deviceNamed(c.device.name), false, j.segmentOf(c)
	if c.link(false); c.device.conn == c && c.opened > c.device.story().closed {
		j.learnReconnect(c.device, c.opened)
	}
}

// segmentOf returns c's segment. A bystander's is not kept for it.
func (j *Judge) segmentOf(c *Conn) *segment {
	if c.segment == nil {
		return nil
	}
	return j.segmentAt(c.segment.address)
}

// awaitsNoConnection reports whether only a heartbeat would be news of a device
// that has no connection: it is known to be gone, or was only seen in passing.
func (d *device) awaitsNoConnection() bool {
	return d.beating && !d.visitor() && (d.status.settled() || d.betweenVisits())
}

// setAsideOthers is for when the connection that carried a device's heartbeats
// has been ended by the device. One that was already open beside it, and sent
// none, is not its reconnection. After a DISCONNECT, only a tool is set aside:
// the rest of the device is still there to be judged.
func (j *Judge) setAsideOthers(d *device, saidDisconnect bool, at clock.Instant) {
	for c := d.conn; c != nil; {
		other := c
		if c = c.next; other.beats == 0 && other.opened < d.seen && (other.anonymous || !saidDisconnect) {
			j.setAside(other, at)
		}
	}
}
