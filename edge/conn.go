package edge

import (
	"cmp"
	"errors"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/buffer/fifo"
	"github.com/pulsegate/pulsegate/edge/deadline"
	"github.com/pulsegate/pulsegate/edge/poll"
	"github.com/pulsegate/pulsegate/edge/wire"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// A closing connection has this long to hear its last acknowledgements.
const closingTime = 5 * time.Second

// phase is how far a connection has come. It only rises.
type phase uint8

const (
	silent      phase = iota // accepted, and its handshake has not started
	handshaking              // a goroutine has the socket
	unnamed                  // waiting for CONNECT
	connected
	closing   // it has no session, but replies are still due
	lingering // all is said; its input is discarded, so that a reset does not destroy the last words
	released
)

// conn is one network connection. An idle one holds no buffers.
type conn struct {
	broker     *Broker
	port       *port
	socket     *poll.Socket
	stream     net.Conn // the socket, or TLS over it
	guest      *guest   // until CONNECT
	credential credential
	session    *session // while connected
	presence   Presence // may be nil
	timer      deadline.Timer

	phase    phase
	listed   listing
	hold     hold
	version  wire.Version
	bridge   bool // another broker, by Mosquitto's convention
	watching poll.Interest

	// Reading.
	partial      []byte // received, and not yet handled
	grant        int    // what the device's own rate allows in this turn
	pace         *pace
	unhandled    bool // partial holds whole packets, so nothing more is read yet
	uploading    bool
	succeeding   bool     // its CONNECT waits for the session's last connection to be read
	presses      *session // whose queue it must wait for, after this read
	pressedBytes int
	lastHeard    clock.Instant
	keepalive    time.Duration
	lastTopic    topicRoute
	aliases      *aliases
	unreleased   int // its QoS 2 publishes that count against our Receive Maximum

	// Writing.
	out           *output
	replies       fifo.Queue[reply]
	prefaces      int // replies that no message may overtake: CONNACK and SUBACK
	window        int
	maxPacket     int
	lastWrote     clock.Instant
	rationedUntil clock.Instant
	greeted       bool // CONNACK is out

	// Closing.
	ending   Ending
	farewell byte // DISCONNECT's reason code, if one is still to be sent
}

func (c *conn) name() string {
	if c.session != nil {
		return c.session.device
	}
	return c.credential.identity
}

// Control implements Socket.
func (c *conn) Control(f func(fd uintptr)) error { return c.socket.Control(f) }

// Nudge implements Socket, with a PINGRESP. An empty TLS record would not do: a
// client with a blocking socket stays in its read until there is data.
func (c *conn) Nudge() { c.broker.mailbox.post(func() { c.broker.sendUnaskedPingresp(c) }) }

func (b *Broker) sendUnaskedPingresp(c *conn) {
	if c.phase == connected && c.greeted && c.pending()+c.socket.Backlog() == 0 {
		b.send(c, reply{kind: packets.Pingresp, packet: pingresp})
	}
}

// watch asks the poller for the events that c can use now.
func (b *Broker) watch(c *conn) {
	var want poll.Interest
	switch {
	case c.phase == released:
		return
	case c.phase <= handshaking:
		want = poll.Readable | poll.Edges // the loop does not read, so it must be told only once
	case c.phase == lingering, c.phase != closing && c.hold == flowing:
		want = poll.Readable
	}
	if c.phase > handshaking && c.socket.Backlog() > 0 {
		want |= poll.Writable
	}
	if err := b.poller.Watch(c.socket.FD(), c.watching, want); err != nil {
		b.log.Error("cannot watch a connection", "from", c.socket.Remote, "error", err)
		b.end(c, EndedByGateway, nil)
		b.release(c)
		return
	}
	c.watching = want
}

func (c *conn) timeUp() {
	switch b := c.broker; {
	case c.guest != nil && c.succeeding:
		b.retryConnect(c)
	case c.guest != nil:
		b.checkGuest(c)
	case c.phase == connected:
		b.checkKeepalive(c)
	default:
		b.release(c)
	}
}

// checkKeepalive runs when c would have expired, had it said nothing since the
// timer was set. Time in which the gateway was not listening does not count.
func (b *Broker) checkKeepalive(c *conn) {
	c.replies.Shrink()
	c.session.outbox.shrink()
	grace := c.keepalive * 3 / 2
	if c.hold.byGateway() {
		b.timers.Set(&c.timer, b.after(b.reassure(c)))
		return
	}
	left := func() time.Duration { return max(c.lastHeard, b.resumed).Add(grace).Sub(b.now) }
	if left() <= 0 && c.hold == flowing {
		b.offerRead(c) // a busy loop may not have come to its socket yet
	}
	switch {
	case c.phase != connected || c.timer.IsSet():
	case left() > 0:
		b.timers.Set(&c.timer, b.after(left()))
	default:
		b.end(c, EndedByKeepalive, packets.ErrKeepAliveTimeout)
	}
}

// fail closes a connection for something that the client did, or asked for.
func (b *Broker) fail(c *conn, cause error) {
	if c.phase == connected {
		b.log.Warn("closed a client's connection", "device", c.name(), "from", c.socket.Remote, "reason", cause)
	} else if c.phase < connected {
		b.stats.ConnectRefusals++
		b.log.Warn("refused a connection", "identity", c.name(), "from", c.socket.Remote, "reason", cause)
		out := b.output(c)
		out.bytes = wire.AppendRefusal(out.bytes, c.version, wire.ReasonOf(cause))
	}
	b.end(c, EndedByGateway, cause)
}

// lose closes a connection whose stream has ended.
func (b *Broker) lose(c *conn, err error) {
	errno, fromKernel := errors.AsType[syscall.Errno](err)
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		b.end(c, EndedByEOF, nil)
	case errno == syscall.ECONNRESET, errno == syscall.EPIPE:
		b.end(c, EndedByReset, nil)
	case fromKernel:
		b.end(c, EndedByNetwork, nil)
	default:
		b.fail(c, err)
	}
}

// end takes c from its session at once. The socket may stay a little longer,
// for the replies that are due and for a DISCONNECT that gives the cause.
func (b *Broker) end(c *conn, how Ending, cause error) {
	if c.phase >= closing || c.ending != 0 {
		return
	}
	c.ending = how
	if c.phase == handshaking {
		b.abortHandshake(c)
		return
	}
	b.leaveLobby(c)
	started := c.phase != silent
	c.phase, c.partial = closing, nil
	b.finishUpload(c)
	if c.session != nil {
		b.detach(c)
	}
	if cause != nil {
		c.farewell = wire.ReasonOf(cause)
	}
	switch {
	case !started, how == EndedByReset, how == EndedByNetwork:
		b.release(c)
	case how == EndedByTakeover, how == EndedByKeepalive, how == EndedByShutdown:
		c.replies = fifo.Queue[reply]{} // most likely nobody is there to wait for
		b.writeLast(c)
		b.release(c)
	default:
		b.timers.Set(&c.timer, b.after(closingTime))
		b.dirty.add(c, inDirty)
	}
}

// writeLast writes a closing connection's output, whatever the outgoing rate,
// and hangs up once there is no more.
func (b *Broker) writeLast(c *conn) {
	if c.replies.Len() == 0 && c.farewell != 0 && c.greeted {
		out := b.output(c)
		out.bytes, c.farewell = wire.AppendDisconnect(out.bytes, c.version, c.farewell), 0
	}
	b.write(c, c.pending())
	if c.replies.Len() == 0 && c.socket.Backlog() == 0 {
		c.phase = lingering
		left := c.ending == EndedByDisconnect || c.ending == EndedByEOF
		if left || c.stream.Close() != nil || c.ending != EndedByGateway {
			b.release(c)
		}
	}
	b.watch(c)
}

func (b *Broker) release(c *conn) {
	if c.phase == released {
		return
	}
	c.phase, c.ending = released, cmp.Or(c.ending, EndedByGateway)
	b.timers.Stop(&c.timer)
	b.conns[c.socket.FD()] = nil
	b.lobby.sockets--
	b.readAhead -= c.socket.Ahead()
	c.socket.Release()
	c.out, c.stream, c.replies = nil, c.socket, fifo.Queue[reply]{} // an observer may keep c
}
