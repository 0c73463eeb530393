package liveness

import (
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness/rules"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Conn is one connection. The caller allocates it, and Judge.Connected fills it.
type Conn struct {
	heard   atomic.Int64
	held    atomic.Int64  // since when the broker has not been reading it; zero if it is
	waiting atomic.Int64  // since when a reply to it has been waiting; zero if none is
	conduct atomic.Uint32 // what the client has done, as the flags below

	name        string  // as the broker knows the client
	credential  *string // the key or user that it has shown, unless that is its name
	certificate edge.Fingerprint
	will        *rules.Will
	device      *device
	socket      edge.Socket
	local       netip.Addr
	remote      netip.AddrPort

	opened   clock.Instant
	woke     clock.Instant // the first heartbeat, or the like
	answered clock.Instant // the last answer to a probe
	probe    *probe

	keepalive  uint16 // seconds
	beats      uint8  // heartbeats, apart from bursts
	naming     naming
	forwarded  bool // its packets have passed a router
	anonymous  bool // its client id is one that libraries make up
	mayBeAlias bool // a device that its topics name is missing from its address
	blind      bool // the kernel tells nothing of its probes
	stayed     bool // it has been active for too long to be a wake-up
	goodbye    bool // the device has said on it that it is going
}

const (
	subscribed = 1 << iota
	purposeful // it has published, or has a will or a persistent session
)

// Heard notes that bytes arrived. Like Spoke, Subscribed, Hold and Wait, it needs no lock.
func (c *Conn) Heard(at clock.Instant) { c.heard.Store(int64(at)) }

// Spoke notes a publish on any topic.
func (c *Conn) Spoke() {
	if c.conduct.Load()&purposeful == 0 {
		c.conduct.Or(purposeful)
	}
}

// Subscribed notes a SUBSCRIBE, and whether the client has a will or a persistent session.
func (c *Conn) Subscribed(durable bool) {
	c.conduct.Or(subscribed)
	if durable {
		c.conduct.Or(purposeful)
	}
}

// Hold notes that the broker stopped or resumed reading, by its own choice. It
// returns how long a hold that has ended lasted, if that is worth a call of Judge.Released.
func (c *Conn) Hold(held bool, at clock.Instant) time.Duration { return block(&c.held, held, at) }

// Wait is Hold for replies that wait for the disk or the upstream.
func (c *Conn) Wait(waiting bool, at clock.Instant) time.Duration {
	return block(&c.waiting, waiting, at)
}

func block(since *atomic.Int64, blocked bool, at clock.Instant) time.Duration {
	if blocked {
		since.CompareAndSwap(0, int64(at)|1)
		return 0
	}
	began := clock.Instant(since.Swap(0))
	if began == 0 || at.Sub(began) <= soon {
		return 0
	}
	return at.Sub(began)
}

// blockedSince returns since when the gateway has been holding up the client, or Forever.
func (c *Conn) blockedSince() clock.Instant {
	since := Forever
	for _, began := range [...]int64{c.held.Load(), c.waiting.Load()} {
		if began != 0 {
			since = min(since, clock.Instant(began))
		}
	}
	return since
}

// Will returns what the connection's will said. It does not change, and may be nil.
func (c *Conn) Will() *rules.Will { return c.will }

// Socket returns the socket to probe.
func (c *Conn) Socket() edge.Socket { return c.socket }

// onlyListens reports whether the client behaves as a plain mosquitto_sub does.
func (c *Conn) onlyListens() bool { return c.conduct.Load() == subscribed }

func (c *Conn) lastHeard() clock.Instant { return clock.Instant(c.heard.Load()) }

// lastContact returns the last sign of the client's host.
func (c *Conn) lastContact() clock.Instant { return max(c.lastHeard(), c.answered) }

func (c *Conn) keepaliveTime() time.Duration { return time.Duration(c.keepalive) * time.Second }

// expiry returns when the broker will close the connection, if nothing more is heard.
func (c *Conn) expiry() clock.Instant {
	if c.keepalive == 0 {
		return Forever
	}
	return c.lastHeard().Add(c.keepaliveTime() * 3 / 2)
}

// wasForwarded reports whether a TTL is a little below one of those that hosts start with.
func wasForwarded(ttl uint8) bool {
	const mostHops = 3
	for _, initial := range [...]uint8{64, 128, 255} {
		if ttl < initial && ttl >= initial-mostHops {
			return true
		}
	}
	return false
}
