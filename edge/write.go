package edge

import (
	"sync"

	"github.com/pulsegate/pulsegate/edge/deadline"
	"github.com/pulsegate/pulsegate/edge/journal"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/throttle"
	"github.com/pulsegate/pulsegate/edge/wire"
)

// About the most that one connection writes in a round.
const writeChunk = 64 << 10

var pingresp = []byte(wire.Pingresp)

// sender encodes replies and deliveries, and writes them as the outgoing rate allows.
type sender struct {
	conns     *connections
	journal   *journal.Journal
	timers    *deadline.Schedule
	transfers *transfers
	stats     *meter
	coalescer *coalescer
	fail      func(c *conn, cause error)

	rate       throttle.Line[*conn]
	sentAtOnce int // bytes, in this round
}

// output is packets that are encoded and not yet written.
type output struct{ bytes []byte }

var outputs = sync.Pool{New: func() any { return new(output) }}

// output returns where to append packets for c, which the round then writes.
func (w *sender) output(c *conn) *output {
	if c.out == nil {
		c.out = outputs.Get().(*output)
	}
	w.conns.writable.add(c)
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
		b.sender.reviewOutput(c)
	default:
		b.sender.writeTurn(c, b.sender.rate.Allowance(b.timers.Now))
	}
}

func (b *Broker) takeWriteTurn(c *conn, allowance int) {
	defer b.endTurn(c, ledger.Writing, stopwatch())
	c.listed &^= inWriteLine
	if c.phase == connected {
		c.throttledUntil = b.timers.Now.Add(throttledTime)
		b.sender.writeTurn(c, allowance)
	}
}

func (w *sender) writeTurn(c *conn, allowance int) {
	// Encoding no further ahead than this turn keeps a PINGRESP near the front.
	more := w.encodeQueue(c, min(max(allowance, 1), writeChunk))
	w.write(c, min(c.unwritten(), allowance))
	switch {
	case c.socket.Backlog() > 0:
	case c.unwritten() > 0:
		c.listed |= inWriteLine
		w.rate.Join(c)
	case more:
		w.conns.writable.add(c)
	}
	w.reviewOutput(c)
}

// reviewOutput follows a change in what c has yet to be sent.
func (w *sender) reviewOutput(c *conn) {
	if c.hold == repliesPending || c.hold == peerNotReading {
		w.conns.readable.add(c)
	}
	w.conns.watch(c)
}

// write hands the first n bytes of c's output to its stream.
func (w *sender) write(c *conn, n int) {
	out := c.out
	if n > 0 {
		_, _ = c.stream.Write(out.bytes[:n]) // a broken stream shows on the next read
		w.rate.Spend(n, w.timers.Now)
		w.stats.BytesSent += int64(n)
		c.lastWrote = w.timers.Now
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
