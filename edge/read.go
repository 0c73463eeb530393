package edge

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/poll"
	"github.com/pulsegate/pulsegate/edge/wire"
)

const (
	// The most that one connection reads in a round.
	readChunk = 32 << 10
	// An unfinished packet up to this size is continued in the shared buffer.
	carrySize   = 32 << 10
	scratchSize = carrySize + readChunk
	// Before CONNECT no rate applies, so little is read at a time.
	connectChunk = 1 << 10
	// A turn may take this much more from the socket than it yields: one TLS record.
	recordSlack = 17 << 10
)

// A turn ends when it has taken a ledger.Slice. A plain publish costs less than the
// clock does, so that is read only after this much work: deliveries, or an eighth
// as many publishes, or any other packet.
const untimedWork = 128

// reader is what the connections share while each is read.
type reader struct {
	decoder wire.Decoder
	// A packet can start a takeover, which reads the old connection, and either can evict
	// a third, whose rest is scanned. So each of these has a buffer of its own.
	scratch, takeoverScratch, scanScratch []byte

	work     int           // since the clock was last read
	turnEnds time.Duration // on the stopwatch
}

var errTurnOver = errors.New("the connection has had its turn")

// offerRead reads from c, or makes it wait for whatever stands in the way.
func (b *Broker) offerRead(c *conn) {
	switch congestion := c.congestion(b.settings.Limits.MaxMessage); {
	case c.phase == lingering:
		if _, err := c.readStream(c.socket, b.reader.scratch); err != nil && !errors.Is(err, poll.ErrWouldBlock) {
			b.release(c)
		}
	case c.phase == closing, c.listed&inReadLine != 0:
	case len(c.partial) > carrySize && c.upload == 0:
		if b.transfers.startUpload(c) {
			b.offerRead(c)
		}
	case c.phase == awaitingConnect && c.socket.Backlog() > maxUnsentOutput: // WebSocket pongs, say
		b.closePending(c, errors.New("it does not read what it asks for"))
	case c.phase == awaitingConnect:
		b.read(c, connectChunk, b.reader.scratch)
	case b.unwritten.holdsUp(c.account):
		b.unwritten.await(c)
	case congestion != notHeld:
		b.conns.setHold(c, congestion)
	default:
		b.rates.offer(c)
	}
}

// read takes up to limit bytes from c, and handles the packets that are whole.
func (b *Broker) read(c *conn, limit int, scratch []byte) {
	began := stopwatch()
	defer b.endTurn(c, ledger.Reading, began)
	b.reader.turnEnds = began + ledger.Slice
	limit = min(limit, readChunk)
	if c.unhandled {
		limit = 0
	}
	data := c.partial
	if len(data) <= carrySize {
		data = append(scratch[:0], data...)
	} else {
		data = slices.Grow(data, limit)
		c.partial = data
	}
	n, readErr := c.fill(data[len(data) : len(data)+limit])
	if n > 0 {
		b.heard(c, n)
	}
	rest, err := b.handleAll(c, data[:len(data)+n])
	if c.phase >= closing {
		return
	}
	c.partial = append(c.partial[:0], rest...)
	if handledSome := len(rest) < len(data)+n; c.upload > 0 && handledSome {
		c.endUpload()
	} else if len(rest) == 0 {
		c.partial = nil
	}
	c.unhandled = err != nil
	wouldBlock := errors.Is(readErr, poll.ErrWouldBlock)
	switch {
	case errors.Is(err, buffer.ErrBusy):
		b.awaitingStore = append(b.awaitingStore, c)
		b.conns.pauseRead(c)
	case errors.Is(err, errPredecessor):
		b.awaitPredecessor(c)
	case errors.Is(err, errLoginPending):
		b.conns.pauseRead(c) // the answer resumes it
	case errors.Is(err, errTurnOver):
		b.conns.readable.add(c)
	case err != nil:
		b.fail(c, err)
	case c.congests != nil && (readErr == nil || wouldBlock):
		b.backpressure.hold(c)
	case readErr == nil, wouldBlock && c.socket.TurnIsOver():
		b.conns.readable.add(c) // TLS may hold more, of which the poller knows nothing
	case wouldBlock:
		b.conns.setHold(c, notHeld)
	default:
		b.lose(c, readErr)
	}
}

// fill reads what was taken ahead, and then from the stream.
func (c *conn) fill(p []byte) (n int, err error) {
	if a := c.ahead; a != nil {
		n, _ = a.chunks.Read(p) // io.EOF says only that they are used up
		a.bytes -= n
		if n == len(p) {
			return n, nil
		}
		if a.end != nil {
			return n, a.end
		}
		c.ahead = nil
	}
	more, err := c.readStream(c.stream, p[n:])
	return n + more, err
}

// readStream reads until p is full or there is an error, at the cost of one system
// call unless the socket has more.
func (c *conn) readStream(from io.Reader, p []byte) (n int, err error) {
	c.socket.StartTurn(len(p) + recordSlack)
	for n < len(p) && err == nil {
		var more int
		more, err = from.Read(p[n:])
		n += more
	}
	return n, err
}

func (b *Broker) heard(c *conn, n int) {
	b.stats.BytesReceived += int64(n)
	c.lastHeard = b.timers.Now
	if c.phase != connected {
		return
	}
	b.rates.spend(c, n)
	if c.presence != nil {
		c.presence.Heard(b.timers.Now)
	}
}

// handleAll returns what it has not handled. That includes the packet that
// failed, which after buffer.ErrBusy can be tried again.
func (b *Broker) handleAll(c *conn, data []byte) (rest []byte, err error) {
	b.reader.work = 0
	for len(data) > 0 && c.phase < closing {
		if b.reader.work >= untimedWork {
			b.reader.work = 0
			if stopwatch() > b.reader.turnEnds || c.phase == connected && b.unwritten.holdsUp(c.account) {
				return data, errTurnOver
			}
		}
		version := c.version
		if c.phase == awaitingConnect {
			if err := checkFirstBytes(data); err != nil {
				return data, err
			}
			version = wire.V31 // which alone allows flags; handleConnect holds the rest to that
		}
		frame, size, err := wire.Split(data, version)
		if size > b.settings.Limits.MaxMessage {
			return data, because(packets.ErrPacketTooLarge, "a packet is larger than limits.max_message")
		}
		if err != nil || size > len(data) {
			return data, err
		}
		if err := b.handle(c, frame); err != nil {
			return data, err
		}
		b.reader.work += 8
		if frame.Type > packets.Pubcomp || frame.Type == packets.Connect {
			b.reader.work += untimedWork
		}
		b.reclaimer.enforce()
		b.stats.PacketsReceived++
		data = data[size:]
	}
	return data, nil
}

func checkFirstBytes(data []byte) error {
	switch {
	case bytes.HasPrefix(data, []byte{22, 3}): // a TLS handshake record
		return wire.Violation("the client speaks TLS, and this listener's security is plain")
	case data[0] == 'G': // as in GET
		return wire.Violation("the client speaks HTTP: a WebSocket needs a listener with websocket = true")
	case data[0]>>4 != packets.Connect:
		return packets.ErrProtocolViolationRequireFirstConnect
	}
	return nil
}

func (b *Broker) handle(c *conn, f wire.Frame) error {
	switch f.Type {
	case packets.Publish:
		return b.handlePublish(c, f)
	case packets.Puback, packets.Pubrec, packets.Pubcomp:
		return b.handleAck(c, f)
	case packets.Pubrel:
		return b.handleRelease(c, f)
	case packets.Pingreq:
		if len(f.Body) > 0 {
			return packets.ErrMalformedPacket
		}
		b.handlePing(c)
		return nil
	case packets.Connect:
		if c.phase == connected {
			return packets.ErrProtocolViolationSecondConnect
		}
		return b.handleConnect(c, f)
	case packets.Subscribe, packets.Unsubscribe:
		return b.handleFilters(c, f)
	case packets.Disconnect:
		return b.handleDisconnect(c, f)
	case packets.Reserved:
		return packets.ErrMalformedPacket
	}
	return wire.Violation("the client may not send " + packets.PacketNames[f.Type])
}
