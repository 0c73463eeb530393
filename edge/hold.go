package edge

import (
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/buffer/fifo"
	"github.com/pulsegate/pulsegate/edge/deadline"
	"github.com/pulsegate/pulsegate/edge/throttle"
)

// hold says why a connection is not being read. TCP then slows the client down.
type hold uint8

const (
	flowing hold = iota
	queued       // it waits its turn: for a rate, for the disk or for memory
	owed         // too many of its replies wait for the disk or the outgoing rate
	deaf         // it does not read its replies
)

func (h hold) byGateway() bool { return h == queued || h == owed }

const (
	// Past these, reading a client would only pile up more replies.
	maxReplies      = 4096
	maxUnsentOutput = 4 * writeChunk
	// Memory for packets that are larger than carrySize and still arriving.
	uploadMemory = 64 << 20
	// A closed socket has less than this left to send: Linux allows it 4 MiB.
	largestBacklog = 6 << 20
	backlogMemory  = 32 << 20
)

func (b *Broker) setHold(c *conn, h hold) {
	if held := h.byGateway(); held != c.hold.byGateway() && c.phase == connected {
		c.lastHeard = b.now
		if c.presence != nil {
			c.presence.Held(held, b.now)
		}
		if held && c.keepalive > 0 {
			b.timers.Set(&c.timer, b.after(c.keepalive/4))
		}
	}
	c.hold = h
	b.watch(c)
}

func (b *Broker) congestion(c *conn) hold {
	clogged := c.pending()+c.socket.Backlog() > maxUnsentOutput+b.settings.Limits.MaxMessage
	switch {
	case clogged && c.socket.Backlog() > 0:
		return deaf
	case clogged, c.replies.Len() > maxReplies:
		return owed
	}
	return flowing
}

// reassure answers the PINGREQ that may be stuck behind a held client's own
// backlog, before the client gives up, and returns when to look again.
//
// The client may also have written all it had and closed. Then any byte from
// here would reset the connection, and destroy what its kernel has yet to send.
// So the backlog is taken into memory first, to see whether it ends.
func (b *Broker) reassure(c *conn) (again time.Duration) {
	if b.now.Sub(c.lastWrote) >= c.keepalive*3/4 {
		switch taken, ended := b.takeBacklog(c); {
		case ended:
		case c.socket.Ahead() >= largestBacklog, taken == 0 && b.readAhead < backlogMemory:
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
	taken, ended = c.socket.ReadAhead(min(largestBacklog-c.socket.Ahead(), backlogMemory-b.readAhead))
	b.readAhead += taken
	return taken, ended
}

// makeWait stops reading c, and puts it in a line.
func (b *Broker) makeWait(c *conn, join func(*conn)) {
	c.listed |= inReadLine
	join(c)
	b.setHold(c, queued)
}

// resumeRead is for a connection that has left its line. It counts as held
// until a read has emptied its socket.
func (b *Broker) resumeRead(c *conn) {
	c.listed &^= inReadLine
	b.ready.add(c, inReady)
}

// pace is one device's own incoming rate, which its connections share. It
// outlasts them until it has rested, so that reconnecting gains nothing.
type pace struct {
	line  throttle.Line[*conn]
	timer deadline.Timer
	conns int
}

// setPace follows limits.device_rate. A connection keeps a pace once it has one.
func (b *Broker) setPace(c *conn) {
	rate, device := b.settings.Limits.DeviceRate, c.session.device
	if c.pace == nil && rate > 0 {
		if b.paces[device] == nil {
			p := &pace{}
			p.timer.Fire = func() {
				p.line.Serve(b.now, b.offerToIncoming)
				if p.conns == 0 && p.line.Rested(b.now) {
					b.timers.Stop(&p.timer)
					delete(b.paces, device)
					return
				}
				b.schedulePace(p)
			}
			b.paces[device] = p
		}
		c.pace = b.paces[device]
		c.pace.conns++
	}
	if c.pace != nil {
		c.pace.line.SetRate(rate, b.now)
		b.schedulePace(c.pace)
	}
}

func (b *Broker) dropPace(c *conn) {
	if c.pace == nil {
		return
	}
	c.pace.conns--
	b.schedulePace(c.pace)
	c.pace = nil
}

func (b *Broker) schedulePace(p *pace) {
	if at, ok := p.line.NextTurn(b.now); ok {
		b.timers.Set(&p.timer, at)
	} else if p.conns == 0 {
		b.timers.Set(&p.timer, b.after(time.Second))
	}
}

// A read passes the device's own rate, then the rate that all share.
func (b *Broker) offerToPace(c *conn) {
	p, allowance := c.pace, readChunk
	if p != nil {
		if allowance = p.line.Allowance(b.now); allowance == 0 {
			b.makeWait(c, p.line.Join)
			b.schedulePace(p)
			return
		}
	}
	b.offerToIncoming(c, allowance)
}

func (b *Broker) offerToIncoming(c *conn, grant int) {
	c.grant = grant
	if allowance := b.incoming.Allowance(b.now); allowance > 0 || c.phase != connected {
		b.takeReadTurn(c, allowance)
	} else {
		b.makeWait(c, b.incoming.Join)
	}
}

func (b *Broker) takeReadTurn(c *conn, allowance int) {
	c.listed &^= inReadLine
	if c.phase == connected {
		b.read(c, min(allowance, c.grant), b.scratch[0])
	}
}

// uploads bounds the memory of large packets that are still arriving.
type uploads struct {
	running int
	waiting fifo.Queue[*conn]
	timer   deadline.Timer
}

// startUpload reports whether c may buffer a large packet. If not, c waits.
func (b *Broker) startUpload(c *conn) bool {
	switch {
	case c.uploading:
	case b.uploads.running < max(uploadMemory/b.settings.Limits.MaxMessage, 2):
		c.uploading = true
		b.uploads.running++
	default:
		b.makeWait(c, b.uploads.waiting.Push)
		if !b.uploads.timer.IsSet() {
			b.timers.Set(&b.uploads.timer, b.after(time.Second))
		}
	}
	return c.uploading
}

// evictStalledUploads runs while some wait. With no keepalive, a client that
// stopped in the middle of a packet would otherwise keep its place for ever.
func (b *Broker) evictStalledUploads() {
	for _, c := range b.conns {
		if c != nil && c.uploading && b.uploads.waiting.Len() > 0 && !c.hold.byGateway() &&
			b.now.Sub(max(c.lastHeard, b.resumed)) > b.settings.Limits.ConnectTimeout {
			b.fail(c, because(packets.ErrQuotaExceeded, "it stopped in the middle of a large packet while others waited"))
		}
	}
	if b.uploads.waiting.Len() > 0 {
		b.timers.Set(&b.uploads.timer, b.after(time.Second))
	}
}

func (b *Broker) finishUpload(c *conn) {
	if !c.uploading {
		return
	}
	c.uploading = false
	for b.uploads.waiting.Len() > 0 {
		if next := b.uploads.waiting.Pop(); next.phase < closing {
			next.uploading = true
			b.resumeRead(next)
			return
		}
	}
	b.uploads.running--
}
