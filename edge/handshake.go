package edge

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strings"
	"syscall"
	"time"

	"github.com/pulsegate/pulsegate/edge/tlspsk"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// A connection that waits for its handshake costs almost nothing, so only some
// run at once, and hosts take turns.
const (
	// This many may compete for the processor. One that is found waiting for its
	// peer stops counting, so slow devices do not slow the rest.
	maxBusyHandshakes = 128
	// This many may exist, each with a goroutine and its buffers. One host may
	// have half.
	maxHandshakes = 1024
	// When those are all taken, one that still waits for its peer after this
	// long gives way.
	handshakePatience = 4 * time.Second
)

func (b *Broker) handshakeReadable(c *conn) {
	switch g := c.guest; {
	case c.ending != 0:
	case c.phase == handshaking:
		wake.Signal(g.readable)
	case g.waiting == nil:
		g.waiting = g.host.waiting.PushBack(c)
		b.lobby.review(g.host)
	}
}

// startHandshakes takes each host's newest first. Those that have waited longest
// are the likeliest to have given up, or never to have meant it.
func (b *Broker) startHandshakes() {
	l := &b.lobby
	for l.running < l.capacity && l.busy < maxBusyHandshakes && l.turns.Len() > 0 {
		h := l.turns.Pop()
		h.hasTurn = false
		if newest := h.waiting.Back(); newest != nil {
			b.startHandshake(h.waiting.Remove(newest).(*conn))
			l.review(h)
		}
	}
	crowded := l.busy > 0 && (l.crowded || l.busy >= maxBusyHandshakes && l.turns.Len() > 0)
	if crowded != l.crowded && b.crowded != nil {
		b.crowded(crowded)
	}
	l.crowded = crowded
}

// offLoop runs a handshake on another goroutine. One that has just done so has
// its stack already grown, so it waits a moment for the next.
func (b *Broker) offLoop(handshake func()) {
	select {
	case b.hands <- handshake:
		return
	default:
	}
	b.helpers.Go(func() {
		idle := time.NewTimer(time.Second)
		defer idle.Stop()
		for handshake != nil {
			handshake()
			idle.Reset(time.Second)
			select {
			case handshake = <-b.hands:
			case <-idle.C:
				return
			}
		}
	})
}

func (b *Broker) startHandshake(c *conn) {
	g, settings, listener := c.guest, b.settings, c.port.config
	h := g.host
	h.running++
	b.lobby.running++
	b.lobby.setBusy(g, true)
	c.phase, g.waiting, g.readable, g.started = handshaking, nil, make(chan struct{}, 1), b.now
	c.socket.Lend(g.readable)
	b.timers.Set(&c.timer, b.after(0))
	b.offLoop(func() {
		stream, proof, err := shakeHands(c.socket, listener, settings)
		b.mailbox.post(func() {
			h.running--
			b.lobby.running--
			b.lobby.setBusy(g, false)
			b.lobby.review(h)
			c.socket.Lend(nil)
			c.phase, c.stream, c.credential = unnamed, stream, proof
			if certified, ok := stream.(*tls.Conn); ok && err == nil && listener != c.port.config {
				err = c.port.config.TLS.VerifyConnection(certified.ConnectionState())
			}
			b.finishHandshake(c, err)
		})
	})
}

// shakeHands runs on a goroutine of its own.
func shakeHands(socket net.Conn, listener *Listener, s *settings) (net.Conn, credential, error) {
	if listener.Security == PSK {
		keys := s.Keys
		stream := tlspsk.Server(socket, &tlspsk.Config{MinVersion: listener.MinTLS, Key: func(identity string) ([]byte, bool) {
			key, known := keys[identity]
			return key, known
		}})
		err := stream.Handshake()
		keys = nil // or the connection would keep every key in memory past a reload
		identity := stream.ConnectionState().Identity
		return stream, credential{identity: identity, key: s.Keys[identity], shared: s.isShared(identity)}, err
	}
	stream := tls.Server(socket, listener.TLS)
	if err := stream.Handshake(); err != nil {
		return stream, credential{}, err
	}
	switch leaf := stream.ConnectionState().PeerCertificates[0]; {
	case leaf.Subject.CommonName != "":
		return stream, credential{identity: leaf.Subject.CommonName}, nil
	case len(leaf.DNSNames) > 0:
		return stream, credential{identity: leaf.DNSNames[0]}, nil
	}
	return stream, credential{}, errors.New("the certificate has neither a common name nor a DNS name to name the device")
}

func (b *Broker) finishHandshake(c *conn, err error) {
	if c.ending != 0 {
		b.release(c)
		return
	}
	if err == nil {
		err = b.settings.stillAdmits(c) // there may have been a reload meanwhile
	}
	if err != nil {
		b.stats.HandshakeFailures++
		b.logHandshakeFailure(c, err)
		c.stream = c.socket
		b.end(c, EndedByGateway, nil)
		return
	}
	b.timers.Set(&c.timer, c.guest.deadline)
	b.ready.add(c, inReady) // CONNECT may have come with the handshake's last bytes
}

// abortHandshake makes the goroutine give up. The socket is released when it has.
func (b *Broker) abortHandshake(c *conn) {
	close(c.guest.readable)
	b.timers.Stop(&c.timer)
	b.leaveLobby(c)
}

func (b *Broker) checkGuest(c *conn) {
	g, l := c.guest, &b.lobby
	starved := c.socket.Starved()
	inTheWay := g.host.waiting.Len() > 0 && g.host.running >= l.capacity/2 || l.turns.Len() > 0 && l.running >= l.capacity
	switch {
	case b.now >= g.deadline:
		b.turnAway(c, "it took longer than limits.connect_timeout")
	case starved && inTheWay && b.now.Sub(g.started) >= handshakePatience:
		b.turnAway(c, "its handshake stalled while others waited")
	default:
		l.setBusy(g, g.busy && !starved)
		b.timers.Set(&c.timer, b.after(0))
	}
}

func (l *lobby) setBusy(g *guest, busy bool) {
	switch {
	case busy && !g.busy:
		l.busy++
	case !busy && g.busy:
		l.busy--
	}
	g.busy = busy
}

func (b *Broker) logHandshakeFailure(c *conn, err error) {
	log := b.log.With("from", c.socket.Remote, "listener", c.port.config.Address)
	if failure, ok := errors.AsType[*tlspsk.HandshakeError](err); ok && failure.Identity != "" {
		log, err = log.With("identity", failure.Identity), failure.Err
	}
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		log.Debug("a client left during the TLS handshake")
	// crypto/tls has no type for this error.
	case errors.Is(err, tlspsk.ErrOldVersion), strings.Contains(err.Error(), "offered only unsupported versions"):
		log.Warn(`refused an old TLS client: to admit it, lower the listener's min_tls, as in min_tls = "1.0"`, "reason", err)
	case errors.Is(err, tlspsk.ErrUnknownIdentity):
		log.Warn("refused an unknown identity: add it with `pulsegate key add`")
	case errors.Is(err, tlspsk.ErrWrongKey):
		log.Warn("refused a wrong key: the device's key is not the one in the key file")
	case errors.Is(err, tlspsk.ErrNotTLS), notTLS:
		log.Warn(`refused a client that does not speak TLS: it needs a key, or a listener with security = "plain"`)
	case errors.Is(err, tlspsk.ErrNoCommonSuite):
		log.Warn(`refused a client with no pre-shared-key cipher suite in common: certificates need a listener with security = "tls"`)
	default:
		log.Warn("a TLS handshake failed", "reason", err)
	}
}
