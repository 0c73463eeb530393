package edge

import (
	"bytes"
	"errors"
	"net"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/poll"
	"github.com/pulsegate/pulsegate/edge/wire"
)

const (
	// A closed socket has less than this left to send: Linux allows it 4 MiB.
	largestBacklog = 6 << 20
	readAheadStep  = 1 << 20 // at a time, so that the loop is not held up
)

// readAhead is input that was taken from a throttled connection before its turn,
// to find a PINGREQ in it, or its end.
type readAhead struct {
	chunks  net.Buffers
	bytes   int
	end     error // of the stream, if that came
	scanner wire.Scanner
}

// scanAhead passes up to limit more bytes of c's input to its scanner, and to keep.
func (c *conn) scanAhead(scratch []byte, limit int, keep func([]byte)) (taken int) {
	if c.ahead == nil {
		c.ahead = new(readAhead)
		c.ahead.scanner.Scan(c.partial)
	}
	a := c.ahead
	for err := a.end; err == nil && taken < limit; {
		chunk := scratch[:min(limit-taken, len(scratch))]
		var n int
		n, err = c.readStream(c.stream, chunk)
		a.scanner.Scan(chunk[:n])
		keep(chunk[:n])
		taken += n
		if err != nil && !errors.Is(err, poll.ErrWouldBlock) {
			a.end = err
		}
	}
	return taken
}

// takeBacklog moves what a held client has sent into memory, as far as there is room.
func (c *conn) takeBacklog(scratch []byte) (taken int) {
	room := min(c.account.Room(ledger.ReadAhead), c.account.Room(ledger.Memory)/2, largestBacklog-c.charged.readAhead, readAheadStep)
	taken = c.scanAhead(scratch, int(max(room, 0)), func(chunk []byte) {
		if len(chunk) > 0 {
			c.ahead.chunks = append(c.ahead.chunks, bytes.Clone(chunk))
			c.ahead.bytes += len(chunk)
		}
	})
	c.recharge()
	return taken
}

// answerHeldPings answers a PINGREQ that is stuck behind a held client's own
// backlog, before the client gives up, and returns when to look again.
//
// The client may also have written all it had and closed. Then any byte from
// here would reset the connection, and destroy what its kernel has yet to send.
// So nothing is sent while more is arriving.
func (b *Broker) answerHeldPings(c *conn) (again time.Duration) {
	if b.timers.Now.Sub(c.lastWrote) >= c.keepalive/2 {
		taken := c.takeBacklog(b.reader.scanScratch)
		if taken >= readChunk {
			return 0
		}
		for a := c.ahead; a.end == nil && c.connackSent && c.pingsAnswered < a.scanner.Pings && c.unwritten() < smallOutput; c.pingsAnswered++ {
			b.sender.send(c, reply{kind: packets.Pingresp, packet: pingresp})
		}
	}
	return min(c.keepalive/4, time.Second)
}

func (b *Broker) handlePing(c *conn) {
	if c.ahead != nil {
		c.ahead.scanner.Pings--
	}
	if c.pingsAnswered > 0 {
		c.pingsAnswered--
		return
	}
	b.sender.reply(c, reply{kind: packets.Pingresp, packet: pingresp})
}

// countUnread reports the messages that a connection has sent, and that will now
// never be read. A persistent client sends those at QoS 1 and 2 again.
func (b *Broker) countUnread(c *conn) {
	var known wire.Scanner
	known.Scan(c.partial)
	if c.ahead != nil {
		for _, chunk := range c.ahead.chunks {
			known.Scan(chunk)
		}
		c.ahead.scanner = known
	}
	c.scanAhead(b.reader.scanScratch, largestBacklog, func([]byte) {})
	lost := int64(c.ahead.scanner.Unacknowledged)
	if !c.session.Stored() {
		lost += int64(c.ahead.scanner.Acknowledged)
	}
	if lost > 0 {
		b.stats.Dropped += lost
		b.store.NoteDropped(c.name(), "unread_when_closed", lost, b.timers.Stamp(), b.timers.Stamp())
		b.log.Warn("a connection was closed, so the rest of what it had sent is not read", "device", c.name(), "messages", lost)
	}
}
