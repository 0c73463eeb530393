package edge

import (
	"cmp"
	"slices"

	"github.com/pulsegate/pulsegate/edge/deadline"
	"github.com/pulsegate/pulsegate/edge/throttle"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// flowControl holds the rates, and the connections that wait for something.
type flowControl struct {
	incoming, outgoing throttle.Line[*conn]
	devices            *throttle.PerDevice[*conn]
	awaitingStore      []*conn
	transfers          transfers
	backpressure       []heldPublisher
	backpressureTimer  deadline.Timer
	resumed            clock.Instant // when the gateway last came out of a freeze or suspend
}

// hold says why a connection is not being read. TCP then slows the client down.
type hold uint8

const (
	notHeld        hold = iota
	awaitingTurn        // it waits its turn: for a rate, for the disk or for memory
	repliesPending      // too many of its replies wait for the disk or the outgoing rate
	peerNotReading      // it does not read its replies
)

func (h hold) byGateway() bool { return h == awaitingTurn || h == repliesPending }

const (
	// Past these, reading a client would only pile up more replies.
	maxReplies      = 4096
	maxUnsentOutput = 4 * writeChunk
)

func (b *Broker) setHold(c *conn, h hold) {
	if held := h.byGateway(); held != c.hold.byGateway() && c.phase == connected {
		c.lastHeard = b.timers.Now
		if c.presence != nil {
			c.presence.Held(held, b.timers.Now)
		}
		if held && c.keepalive > 0 {
			b.timers.After(&c.timer, c.keepalive/4)
		}
	}
	c.hold = h
	b.watch(c)
}

func (b *Broker) congestion(c *conn) hold {
	full := c.unwritten()+c.socket.Backlog() > maxUnsentOutput+b.settings.Limits.MaxMessage
	switch {
	case full && c.socket.Backlog() > 0:
		return peerNotReading
	case full, c.replies.Len() > maxReplies:
		return repliesPending
	}
	return notHeld
}

// makeWait stops reading c, and puts it in a line.
func (b *Broker) makeWait(c *conn, join func(*conn)) {
	c.listed |= inReadLine
	join(c)
	b.setHold(c, awaitingTurn)
}

// resumeRead is for a connection that has left its line. It counts as held
// until a read has emptied its socket.
func (b *Broker) resumeRead(c *conn) {
	c.listed &^= inReadLine
	b.conns.readable.add(c)
}

// applyDeviceRate follows limits.device_rate. A connection keeps a rate once it has one.
func (b *Broker) applyDeviceRate(c *conn) {
	bytes := b.settings.Limits.DeviceRate
	if c.rate == nil && bytes > 0 {
		c.rate = b.flow.devices.Acquire(c.session.Device)
	}
	if c.rate != nil {
		c.rate.Set(bytes)
	}
}

// A read passes the device's own rate, then the rate that all share.
func (b *Broker) offerToDeviceRate(c *conn) {
	allowance := readChunk
	if c.rate != nil {
		allowance = c.rate.Allowance(b.timers.Now)
		if allowance == 0 {
			b.limited.note(c.account.Owner, "rate", errDeviceRate)
			b.makeWait(c, c.rate.Wait)
			return
		}
	}
	b.offerToIncoming(c, allowance)
}

func (b *Broker) offerToIncoming(c *conn, grant int) {
	c.grant = grant
	if allowance := b.flow.incoming.Allowance(b.timers.Now); allowance > 0 || c.phase != connected {
		b.takeReadTurn(c, allowance)
	} else {
		b.makeWait(c, b.flow.incoming.Join)
	}
}

func (b *Broker) takeReadTurn(c *conn, allowance int) {
	c.listed &^= inReadLine
	if c.phase == connected {
		b.read(c, min(allowance, c.grant), b.reader.scratch)
	}
}

func (b *Broker) awaitStore(c *conn) { b.flow.awaitingStore = append(b.flow.awaitingStore, c) }

// resumeAfterStore lets those with the least to say go first, before a flood fills
// the store again.
func (b *Broker) resumeAfterStore() {
	slices.SortStableFunc(b.flow.awaitingStore, func(x, y *conn) int { return cmp.Compare(len(x.partial)>>10, len(y.partial)>>10) })
	for _, c := range b.flow.awaitingStore {
		b.resumeRead(c)
	}
	b.flow.awaitingStore = nil
}

func (b *Broker) resumeAfterRows(waiting []*conn) {
	for _, c := range waiting {
		b.resumeRead(c)
	}
	b.injector.Resume()
}
