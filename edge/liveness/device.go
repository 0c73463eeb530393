package liveness

import (
	"cmp"
	"math"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Instants that are before and after all others, with room for arithmetic.
const (
	never clock.Instant = math.MinInt64 / 4
	// Forever is the Next of a judge that waits for nothing.
	Forever clock.Instant = math.MaxInt64 / 4
)

// device is what is kept for every name. What only a troubled device needs is
// in its episode.
type device struct {
	name    string
	conn    *Conn    // the connection that carried its last heartbeat, then its others
	relay   *device  // who publishes its heartbeats for it
	segment *segment // nil for a program on the gateway itself
	episode *episode
	history history

	seen    clock.Instant // its last heartbeat or, if it sends none, its last packet
	counted clock.Instant // the start of the gap being measured
	shaky   clock.Instant // until then, its link counts as lossy
	rhythm  rhythm

	reconnect millis // how long it takes to come back
	stored    millis // the period in its stored record
	status    status // what it shows now
	told      status // what the upstream was last told
	visits    uint8  // connections in a row that carried one heartbeat each
	enrolled  bool   // it is in the roster, and not just connected
	expected  bool
	ignored   bool
	beating   bool // it is judged by its heartbeats
	repeated  bool // its last heartbeat was not the first on its connection
	resident  bool // it has sent several heartbeats on one connection
	strict    bool // it closes its connection when nudged
	unsaved   bool // it was seen since its record was stored
}

// visitor reports whether the device connects for each heartbeat. One that
// used to stay connected is not taken for a visitor after a reconnect or two.
func (d *device) visitor() bool {
	return d.beating && (d.relay != nil || d.visits >= 4 || d.visits >= 2 && !d.resident)
}

// lastSeen returns the last sign of the device's own program.
func (d *device) lastSeen() clock.Instant {
	if !d.beating && d.conn != nil && !d.status.settled() {
		return max(d.seen, d.conn.lastHeard())
	}
	return d.seen
}

// lastContact returns the last sign of the device's host.
func (d *device) lastContact() clock.Instant {
	contact := d.seen
	if c := d.conn; c != nil {
		contact = max(contact, c.lastHeard())
		if c.probe != nil {
			contact = max(contact, c.probe.answered)
		}
	}
	return contact
}

// held reports whether the gateway is holding back the device's heartbeats.
func (d *device) held() bool {
	return d.conn != nil && d.conn.held || d.relay != nil && d.relay.conn != nil && d.relay.conn.held
}

// episode is what has happened to a device since all was last well.
type episode struct {
	ending   edge.Ending // how its last connection ended; zero while one is open
	closed   clock.Instant
	lasted   time.Duration
	remote   netip.Addr
	probe    *probe        // what that connection's probes found
	resumed  clock.Instant // when its connection came back to life after a long gap
	rejoined clock.Instant // its first reconnect, which restarts its timer

	// Trouble that was not the device's fault: what, until when, and how long
	// the device may take to recover from it.
	excuse  status
	excused clock.Instant
	grace   time.Duration

	restored   clock.Stamp // when an earlier run last saw it
	unverified bool        // it was found silent with no neighbour to ask
}

// trouble returns the device's episode, which it opens if there is none.
func (d *device) trouble() *episode {
	if d.episode == nil {
		opened := calm
		d.episode = &opened
	}
	return d.episode
}

// calm stands for the episode of a device that has none.
var calm = episode{closed: never, resumed: never, rejoined: never, excused: never}

// story returns the device's episode, for reading only.
func (d *device) story() *episode {
	if d.episode == nil {
		return &calm
	}
	return d.episode
}

// recovered returns when the device should be over its last excuse.
func (e *episode) recovered() clock.Instant { return e.excused.Add(e.grace) }

// Conn is one connection. The caller allocates it, and Judge.Connected fills it.
type Conn struct {
	heard      atomic.Int64
	opened     clock.Instant
	heldSince  clock.Instant
	device     *device
	prev, next *Conn
	socket     edge.Socket
	segment    *segment
	probe      *probe
	remote     [16]byte
	conduct    atomic.Uint32 // what the client has done, as the flags below
	keepalive  uint16        // seconds
	beats      uint8         // heartbeats, apart from bursts; it stops at two
	held       bool
	anonymous  bool // a tool made up its client id
	aside      bool // it is a bystander
}

const (
	subscribed = 1 << iota
	purposeful // it has published, or has a will or a persistent session
)

// Heard notes that bytes arrived. Like Spoke and Subscribed, it needs no lock.
func (c *Conn) Heard(at clock.Instant) { c.heard.Store(int64(at)) }

// Spoke notes a publish on any topic.
func (c *Conn) Spoke() {
	if c.conduct.Load()&purposeful == 0 {
		c.conduct.Or(purposeful)
	}
}

// Subscribed notes a SUBSCRIBE, and whether the client has a will or a persistent session.
func (c *Conn) Subscribed(durable bool) {
	if c.conduct.Or(subscribed); durable {
		c.conduct.Or(purposeful)
	}
}

// onlyListens reports whether the client behaves as a plain mosquitto_sub does.
func (c *Conn) onlyListens() bool { return c.conduct.Load() == subscribed }

// Socket returns the socket to probe.
func (c *Conn) Socket() edge.Socket { return c.socket }

func (c *Conn) lastHeard() clock.Instant { return clock.Instant(c.heard.Load()) }

func (c *Conn) address() netip.Addr { return netip.AddrFrom16(c.remote).Unmap() }

func (c *Conn) keepaliveTime() time.Duration { return time.Duration(c.keepalive) * time.Second }

// patience returns the least time that the client would wait for an answer.
func (c *Conn) patience() time.Duration {
	const commonTimeout = 30 * time.Second
	return min(cmp.Or(c.keepaliveTime(), commonTimeout), commonTimeout)
}

// link puts c among its device's connections: first, or else second.
func (c *Conn) link(first bool) {
	d := c.device
	if first || d.conn == nil {
		c.prev, c.next, d.conn = nil, d.conn, c
	} else {
		c.prev, c.next, d.conn.next = d.conn, d.conn.next, c
	}
	if c.next != nil {
		c.next.prev = c
	}
}

func (c *Conn) unlink() {
	if c.prev != nil {
		c.prev.next = c.next
	} else {
		c.device.conn = c.next
	}
	if c.next != nil {
		c.next.prev = c.prev
	}
	c.prev, c.next = nil, nil
}
