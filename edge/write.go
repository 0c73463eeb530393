package edge

import (
	"sync"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/fifo"
	"github.com/pulsegate/pulsegate/edge/wire"
)

// About the most that one connection writes in a round.
const writeChunk = 64 << 10

var pingresp = []byte(wire.Pingresp)

// output is packets that are encoded and not yet written.
type output struct{ bytes []byte }

var outputs = sync.Pool{New: func() any { return new(output) }}

// output returns where to append packets for c, which the round then writes.
func (b *Broker) output(c *conn) *output {
	if c.out == nil {
		c.out = outputs.Get().(*output)
	}
	b.dirty.add(c, inDirty)
	return c.out
}

func (c *conn) pending() int {
	if c.out == nil {
		return 0
	}
	return len(c.out.bytes)
}

// reply is a packet other than PUBLISH. Replies leave in the order of their
// causes, each once its epoch is on disk.
type reply struct {
	after  epoch
	packet []byte // nil for the acknowledgements of a publish
	kind   byte
	reason byte
	id     uint16
	frees  bool // it gives the client one of its Receive Maximum back
}

func (r *reply) isPreface() bool { return r.kind == packets.Connack || r.kind == packets.Suback }

func (b *Broker) reply(c *conn, r reply) {
	if r.after <= b.journal.synced && c.replies.Len() == 0 {
		b.send(c, r)
		return
	}
	if r.isPreface() {
		c.prefaces++
	}
	c.replies.Push(r)
	b.awaiting.add(c, inAwaiting)
}

// releaseReplies sends what the disk has made true. When the disk has failed,
// the client can still connect and subscribe, but is promised no message.
func (b *Broker) releaseReplies(c *conn) {
	for c.replies.Len() > 0 && c.replies.Front().after <= b.journal.settled {
		r := c.replies.Pop()
		if r.packet == nil && r.after > b.journal.synced {
			c.replies = fifo.Queue[reply]{}
			b.fail(c, because(packets.ErrUnspecifiedError, buffer.ErrUnavailable.Error()))
			break
		}
		if r.isPreface() {
			c.prefaces--
		}
		b.send(c, r)
	}
	if c.replies.Len() > 0 {
		b.awaiting.add(c, inAwaiting)
	}
	b.dirty.add(c, inDirty) // its outbox may have waited too
}

func (b *Broker) send(c *conn, r reply) {
	out := b.output(c)
	if r.packet != nil {
		out.bytes = append(out.bytes, r.packet...)
		c.greeted = true // CONNACK is always the first
	} else {
		out.bytes = wire.AppendAck(out.bytes, c.version, r.kind, r.id, r.reason)
	}
	if r.frees {
		c.unreleased--
	}
	b.dozer.answered = b.dozer.answered || r.kind != packets.Pingresp
	b.stats.PacketsSent++
}

// offerWrite writes what c has to hear, or makes it wait for the outgoing rate.
func (b *Broker) offerWrite(c *conn) {
	switch {
	case c.phase == closing:
		b.writeLast(c)
	case c.phase != connected, c.socket.Backlog() > 0, c.listed&inWriteLine != 0:
		b.reviewOutput(c)
	default:
		b.writeTurn(c, b.outgoing.Allowance(b.now))
	}
}

func (b *Broker) takeWriteTurn(c *conn, allowance int) {
	c.listed &^= inWriteLine
	if c.phase == connected {
		c.rationedUntil = b.now.Add(rationedTime)
		b.writeTurn(c, allowance)
	}
}

func (b *Broker) writeTurn(c *conn, allowance int) {
	// Encoding no further ahead than this turn keeps a PINGRESP near the front.
	more := b.pump(c, min(max(allowance, 1), writeChunk))
	b.write(c, min(c.pending(), allowance))
	switch {
	case c.socket.Backlog() > 0:
	case c.pending() > 0:
		c.listed |= inWriteLine
		b.outgoing.Join(c)
	case more:
		b.dirty.add(c, inDirty)
	}
	b.reviewOutput(c)
}

// reviewOutput follows a change in what c has yet to be sent.
func (b *Broker) reviewOutput(c *conn) {
	if c.hold == owed || c.hold == deaf {
		b.ready.add(c, inReady)
	}
	b.watch(c)
}

// write hands the first n bytes of c's output to its stream.
func (b *Broker) write(c *conn, n int) {
	out := c.out
	if n > 0 {
		_, _ = c.stream.Write(out.bytes[:n]) // a broken stream shows on the next read
		b.outgoing.Spend(n, b.now)
		b.stats.BytesSent += int64(n)
		c.lastWrote = b.now
	}
	switch {
	case out == nil:
	case n < len(out.bytes):
		out.bytes = out.bytes[n:]
	default:
		out.bytes, c.out = out.bytes[:0], nil
		outputs.Put(out)
	}
}
