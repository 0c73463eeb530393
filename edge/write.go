package edge

import (
	"sync"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/fifo"
	"github.com/pulsegate/pulsegate/edge/journal"
	"github.com/pulsegate/pulsegate/edge/ledger"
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
	b.conns.writable.add(c)
	return c.out
}

func (c *conn) unwritten() int {
	if c.out == nil {
		return 0
	}
	return len(c.out.bytes)
}

// reply is a packet other than PUBLISH. Replies leave in the order of their
// causes, each once its sync point is safe.
type reply struct {
	after   journal.SyncPoint
	receipt buffer.Receipt // of a message that the upstream alone can make safe
	packet  []byte         // nil for the acknowledgements of a publish
	kind    byte
	reason  byte
	id      uint16
	frees   bool // it gives the client one of its Receive Maximum back
}

func (r *reply) precedesMessages() bool { return r.kind == packets.Connack || r.kind == packets.Suback }

func (b *Broker) reply(c *conn, r reply) {
	if b.journal.Synced(r.after) && c.replies.Len() == 0 {
		b.send(c, r)
		return
	}
	if r.precedesMessages() {
		c.blockingReplies++
	}
	if c.replies.Len() == 0 && c.presence != nil {
		c.presence.Waiting(true, b.timers.Now)
	}
	c.replies.Push(r)
	c.replyBytes += len(r.packet)
	b.conns.awaitingSync.add(c)
}

// releaseReplies sends what the disk has made true. When the disk has failed,
// the client can still connect and subscribe, but is promised only what the upstream has taken.
func (b *Broker) releaseReplies(c *conn) {
	for c.replies.Len() > 0 {
		safe, err := b.journal.Safe(c.replies.Front().after, c.replies.Front().receipt)
		if !safe && err == nil {
			break
		}
		r := c.replies.Pop()
		c.replyBytes -= len(r.packet)
		if r.packet == nil && err != nil {
			c.replies = fifo.Queue[reply]{}
			b.fail(c, because(packets.ErrUnspecifiedError, err.Error()))
			break
		}
		if r.precedesMessages() {
			c.blockingReplies--
		}
		b.send(c, r)
	}
	c.replies.Compact()
	if c.replies.Len() > 0 {
		b.conns.awaitingSync.add(c)
	} else if c.presence != nil {
		c.presence.Waiting(false, b.timers.Now)
	}
	b.conns.writable.add(c) // its queue may have waited too
}

func (b *Broker) send(c *conn, r reply) {
	out := b.output(c)
	if r.packet != nil {
		out.bytes = append(out.bytes, r.packet...)
		c.connackSent = true // CONNACK is always the first
	} else {
		out.bytes = wire.AppendAck(out.bytes, c.version, r.kind, r.id, r.reason)
	}
	if r.kind == packets.Connack || r.kind == packets.Puback || r.kind == packets.Pubrec || r.kind == packets.Pubcomp {
		c.pace.Answered(b.timers.Now)
	}
	if r.frees {
		c.unreleased--
	}
	b.coalescer.answered = b.coalescer.answered || r.kind != packets.Pingresp
	b.stats.PacketsSent++
}

// offerWrite writes c's output, or makes it wait for the outgoing rate.
func (b *Broker) offerWrite(c *conn) {
	defer b.endTurn(c, ledger.Writing, stopwatch())
	switch {
	case c.phase == closing:
		b.writeLast(c)
	case c.phase != connected, c.socket.Backlog() > 0, c.listed&inWriteLine != 0:
		b.reviewOutput(c)
	default:
		b.writeTurn(c, b.flow.outgoing.Allowance(b.timers.Now))
	}
}

func (b *Broker) takeWriteTurn(c *conn, allowance int) {
	defer b.endTurn(c, ledger.Writing, stopwatch())
	c.listed &^= inWriteLine
	if c.phase == connected {
		c.throttledUntil = b.timers.Now.Add(throttledTime)
		b.writeTurn(c, allowance)
	}
}

func (b *Broker) writeTurn(c *conn, allowance int) {
	// Encoding no further ahead than this turn keeps a PINGRESP near the front.
	more := b.encodeQueue(c, min(max(allowance, 1), writeChunk))
	b.write(c, min(c.unwritten(), allowance))
	switch {
	case c.socket.Backlog() > 0:
	case c.unwritten() > 0:
		c.listed |= inWriteLine
		b.flow.outgoing.Join(c)
	case more:
		b.conns.writable.add(c)
	}
	b.reviewOutput(c)
}

// reviewOutput follows a change in what c has yet to be sent.
func (b *Broker) reviewOutput(c *conn) {
	if c.hold == repliesPending || c.hold == peerNotReading {
		b.conns.readable.add(c)
	}
	b.watch(c)
}

// write hands the first n bytes of c's output to its stream.
func (b *Broker) write(c *conn, n int) {
	out := c.out
	if n > 0 {
		_, _ = c.stream.Write(out.bytes[:n]) // a broken stream shows on the next read
		b.flow.outgoing.Spend(n, b.timers.Now)
		b.stats.BytesSent += int64(n)
		c.lastWrote = b.timers.Now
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
