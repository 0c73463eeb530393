package edge

import (
	"sync"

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
