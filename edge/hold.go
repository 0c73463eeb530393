package edge

import (
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/buffer/fifo"
	"github.com/pulsegate/pulsegate/edge/deadline"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/throttle"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// flowControl holds the rates, and the connections that wait for something.
type flowControl struct {
	incoming, outgoing throttle.Line[*conn]
	devices            *throttle.PerDevice[*conn]
	awaitingStore      fifo.Queue[*conn]
	uploads            uploads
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
	// Memory for packets that are larger than carrySize and still arriving.
	uploadMemory = 64 << 20
	// A closed socket has less than this left to send: Linux allows it 4 MiB.
	largestBacklog = 6 << 20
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

// pingHeldClient answers the PINGREQ that may be stuck behind a held client's own
// backlog, before the client gives up, and returns when to look again.
//
// The client may also have written all it had and closed. Then any byte from
// here would reset the connection, and destroy what its kernel has yet to send.
// So the backlog is taken into memory first, to see whether it ends.
func (b *Broker) pingHeldClient(c *conn) (again time.Duration) {
	if b.timers.Now.Sub(c.lastWrote) >= c.keepalive*3/4 {
		taken, ended := b.takeBacklog(c)
		switch {
		case ended:
		case c.socket.Ahead() >= largestBacklog, taken == 0 && b.ledger.Check(ledger.ReadAhead, 1) == nil:
			b.sendUnaskedPingresp(c)
		case taken > 0:
			return 0 // more may be on its way
		}
	}
	return c.keepalive / 4
}

// takeBacklog moves what a held client has sent into memory, as far as there is
// room, and reports whether its input ends there.
func (b *Broker) takeBacklog(c *conn) (taken int, ended bool) {
	room := int(b.ledger.Limit(ledger.ReadAhead) - b.ledger.Used(ledger.ReadAhead))
	taken, ended = c.socket.ReadAhead(min(largestBacklog-c.socket.Ahead(), room))
	b.ledger.Add(ledger.ReadAhead, int64(taken))
	return taken, ended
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
		b.read(c, min(allowance, c.grant), b.reader.scratch[0])
	}
}

// uploads bounds the memory of large packets that are still arriving.
type uploads struct {
	running int
	waiting fifo.Queue[*conn]
	timer   deadline.Timer
}

// startUpload reads on once c may buffer a large packet.
func (b *Broker) startUpload(c *conn) {
	if b.flow.uploads.running >= max(uploadMemory/b.settings.Limits.MaxMessage, 2) {
		b.makeWait(c, b.flow.uploads.waiting.Push)
		b.timers.Ensure(&b.flow.uploads.timer, time.Second)
		return
	}
	c.uploading = true
	b.flow.uploads.running++
	b.offerRead(c)
}

// evictStalledUploads runs while some wait. With no keepalive, a client that
// stopped in the middle of a packet would otherwise keep its place for ever.
func (b *Broker) evictStalledUploads() {
	for _, c := range b.conns.byFD {
		if c != nil && c.uploading && b.flow.uploads.waiting.Len() > 0 && !c.hold.byGateway() &&
			b.timers.Now.Sub(max(c.lastHeard, b.flow.resumed)) > b.settings.Limits.ConnectTimeout {
			b.fail(c, because(packets.ErrQuotaExceeded, "it stopped in the middle of a large packet while others waited"))
		}
	}
	if b.flow.uploads.waiting.Len() > 0 {
		b.timers.After(&b.flow.uploads.timer, time.Second)
	}
}

func (b *Broker) finishUpload(c *conn) {
	if !c.uploading {
		return
	}
	c.uploading = false
	for b.flow.uploads.waiting.Len() > 0 {
		next := b.flow.uploads.waiting.Pop()
		if next.phase < closing {
			next.uploading = true
			b.resumeRead(next)
			return
		}
	}
	b.flow.uploads.running--
}
