package edge

import (
	"cmp"
	"errors"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/edge/admission"
	"github.com/pulsegate/pulsegate/edge/deadline"
	"github.com/pulsegate/pulsegate/edge/journal"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/poll"
	"github.com/pulsegate/pulsegate/edge/router"
	"github.com/pulsegate/pulsegate/edge/session"
	"github.com/pulsegate/pulsegate/edge/throttle"
	"github.com/pulsegate/pulsegate/edge/wire"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// A closing connection has this long to receive its last acknowledgements.
const closingTime = 5 * time.Second

// phase is how far a connection has come. It only rises.
type phase uint8

const (
	accepted        phase = iota // accepted, and its handshake has not started
	handshaking                  // a goroutine has the socket
	awaitingConnect              // waiting for CONNECT
	connected
	closing   // it has no session, but replies are still due
	lingering // all is written; its input is discarded, so that a reset does not destroy that
	released
)

// conn is one network connection. An idle one holds no buffers.
type conn struct {
	broker     *Broker
	port       *port
	socket     *poll.Socket
	stream     net.Conn                  // the socket, or TLS or WebSocket over it
	pending    *admission.Pending[*conn] // until CONNECT
	login      *pendingLogin
	credential credential
	session    *session.Session // while connected
	presence   Presence         // may be nil
	timer      deadline.Timer
	account    *ledger.Account // nil once it has been given up
	charged    charges
	heavy      [2]bool // its last turn of each ledger.Work took long

	phase    phase
	listed   listing
	hold     hold
	version  wire.Version
	bridge   bool // another broker, by Mosquitto's convention
	watching poll.Interest

	// Reading.
	partial          []byte // received, and not yet handled
	grant            int    // what the device's own rate allows in this turn
	rate             *throttle.Device[*conn]
	unhandled        bool // partial holds whole packets, so nothing more is read yet
	upload           int  // the size of a large packet that it has room for
	ahead            *readAhead
	pingsAnswered    int // before their turn
	filters          filterProgress
	predecessorTurns int
	awaitsTakeover   bool             // its CONNECT waits for the session's last connection to be read
	congests         *session.Session // whose queue it must wait for, after this read
	congestingBytes  int
	lastHeard        clock.Instant
	keepalive        time.Duration
	lastTopic        router.Route
	aliases          *aliases
	unreleased       int // its QoS 2 publishes that count against our Receive Maximum

	// Writing.
	out            *output
	replies        replyQueue
	pace           journal.Pace
	window         int
	maxPacket      int
	lastWrote      clock.Instant
	throttledUntil clock.Instant
	connackSent    bool

	// Closing.
	ending           Ending
	disconnectReason byte // DISCONNECT's reason code, if one is still to be sent
}

func (c *conn) name() string {
	if c.session != nil {
		return c.session.Device
	}
	return cmp.Or(c.credential.identity, c.credential.username)
}

// Wake implements session.Conn.
func (c *conn) Wake() { c.broker.conns.writable.add(c) }

// connOf returns nil for an absent session.
func connOf(s *session.Session) *conn {
	c, _ := s.Conn.(*conn)
	return c
}

// Control implements Socket.
func (c *conn) Control(f func(fd uintptr)) error { return c.socket.Control(f) }

// interest returns the events that c can use now.
func (c *conn) interest() (want poll.Interest) {
	if c.phase <= handshaking {
		return poll.Readable | poll.Edges // the loop does not read, so it must be told only once
	}
	if c.phase == lingering || c.phase != closing && c.hold == notHeld {
		want = poll.Readable
	}
	if c.socket.Backlog() > 0 {
		want |= poll.Writable
	}
	return want
}

// abandon is for a connection that the poller will not take.
func (b *Broker) abandon(c *conn, err error) {
	b.log.Error("cannot watch a connection", "from", c.socket.Remote, "error", err)
	b.end(c, EndedByGateway, nil)
	b.release(c)
}

func (c *conn) timeUp() {
	switch b := c.broker; {
	case c.pending != nil && c.awaitsTakeover:
		b.retryConnect(c)
	case c.pending != nil:
		b.checkPending(c)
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
	c.session.Shrink()
	grace := c.keepalive * 3 / 2
	if c.hold.byGateway() {
		b.timers.After(&c.timer, b.answerHeldPings(c))
		return
	}
	left := func() time.Duration { return max(c.lastHeard, b.conns.resumed).Add(grace).Sub(b.timers.Now) }
	if left() <= 0 && c.hold == notHeld {
		b.offerRead(c) // a busy loop may not have come to its socket yet
	}
	switch {
	case c.phase != connected || c.timer.IsSet():
	case left() > 0:
		b.timers.After(&c.timer, left())
	default:
		b.end(c, EndedByKeepalive, packets.ErrKeepAliveTimeout)
	}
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
		// The socket is released once its goroutine has given up.
		b.timers.Stop(&c.timer)
		b.leaveAdmission(c)
		c.chargeTo(nil)
		return
	}
	b.leaveAdmission(c)
	started := c.phase != accepted
	cutShort := how == EndedByTakeover || how == EndedByShutdown || how == EndedByGateway
	if c.phase == connected && cutShort && (c.hold != notHeld || c.unhandled) {
		b.countUnread(c)
	}
	c.phase, c.partial, c.ahead, c.upload = closing, nil, nil, 0
	c.recharge()
	if c.session != nil {
		b.detach(c)
	}
	if cause != nil {
		c.disconnectReason = wire.ReasonOf(cause)
	}
	switch {
	case !started, how == EndedByReset, how == EndedByNetwork:
		b.release(c)
	case how == EndedByTakeover, how == EndedByKeepalive, how == EndedByShutdown:
		c.replies = replyQueue{} // most likely nobody is there to wait for
		b.writeLast(c)
		b.release(c)
	default:
		b.timers.After(&c.timer, closingTime)
		b.conns.writable.add(c)
	}
}

// writeLast writes a closing connection's output, whatever the outgoing rate,
// and hangs up once there is no more.
func (b *Broker) writeLast(c *conn) {
	if c.replies.Len() == 0 && c.disconnectReason != 0 && c.connackSent {
		out := b.sender.output(c)
		out.bytes, c.disconnectReason = wire.AppendDisconnect(out.bytes, c.version, c.disconnectReason), 0
	}
	b.sender.write(c, c.unwritten())
	if c.replies.Len() == 0 && c.socket.Backlog() == 0 {
		c.phase = lingering
		err := c.stream.Close() // over TLS, this sends close_notify
		if mayStillSend := c.ending == EndedByGateway || c.ending == EndedByRevocation; err != nil || !mayStillSend {
			b.release(c)
		}
	}
	b.conns.watch(c)
}

func (b *Broker) release(c *conn) {
	if c.phase == released {
		return
	}
	c.phase, c.ending = released, cmp.Or(c.ending, EndedByGateway)
	b.timers.Stop(&c.timer)
	b.conns.remove(c)
	c.chargeTo(nil)
	c.dropStream()
	c.socket.Release()
	c.out, c.replies = nil, replyQueue{} // an observer may keep c
}
