package tlspsk

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Conn is a TLS connection. It implements net.Conn, and one Read may run
// alongside one Write. Between records it holds no buffers.
type Conn struct {
	conn     net.Conn
	config   *Config
	isClient bool

	// established is set when the handshake has succeeded. Until then the
	// handshake, under handshakeMu, owns every field below.
	established  atomic.Bool
	handshakeMu  sync.Mutex
	handshakeErr error
	identity     string
	suite        *suite
	version      uint16 // zero until negotiated
	sendLimit    uint16 // the most plaintext in a record that we send

	// updateRequested passes the peer's request for a KeyUpdate from Read to Write.
	updateRequested atomic.Bool

	// in guards the fields of this group.
	in        halfConn
	inbox     *buffer // records from the socket; the last may be partial
	plaintext []byte  // application data yet to be returned; points into inbox
	messages  []byte  // handshake bytes yet to be handled
	earlyData int32   // how many more bytes of 0-RTT data may be skipped
	stalls    uint8   // records since one last delivered something

	// out guards the fields of this group.
	out    halfConn
	outbox *buffer // records queued for the next flush
}

// ConnectionState describes a connection. It is zero until the handshake has succeeded.
type ConnectionState struct {
	HandshakeComplete bool
	Identity          string // the client's, proven by its key
	Version           uint16
	CipherSuite       uint16
}

// ConnectionState never waits for a handshake in progress.
func (c *Conn) ConnectionState() ConnectionState {
	if !c.established.Load() {
		return ConnectionState{}
	}
	return ConnectionState{HandshakeComplete: true, Identity: c.identity, Version: c.version, CipherSuite: c.suite.id}
}

// Handshake is HandshakeContext with no limit but the connection's deadlines.
func (c *Conn) Handshake() error { return c.HandshakeContext(context.Background()) }

// HandshakeContext runs the handshake unless it has been run; the first Read or
// Write does so too. If ctx ends first, it closes the underlying connection.
// Any error, a timeout included, is a permanent [*HandshakeError].
func (c *Conn) HandshakeContext(ctx context.Context) error {
	if c.established.Load() {
		return nil
	}
	if c.isClient {
		return c.handshakeOnce(ctx, (*Conn).clientHandshake)
	}
	return c.handshakeOnce(ctx, (*Conn).serverHandshake)
}

func (c *Conn) handshakeOnce(ctx context.Context, handshake func(*Conn) error) error {
	stop := func() bool { return true }
	if ctx.Done() != nil {
		stop = context.AfterFunc(ctx, func() { c.conn.Close() })
		defer stop()
	}

	c.handshakeMu.Lock()
	defer c.handshakeMu.Unlock()
	if c.established.Load() || c.handshakeErr != nil {
		return c.handshakeErr
	}

	err := handshake(c)
	if err == nil {
		err = c.checkFlightEnded()
	}
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		c.abort(err)
		c.discardInput()
		c.discardOutput()
		c.handshakeErr = &HandshakeError{Identity: c.identity[:min(len(c.identity), maxReportedIdentity)], Err: err}
		return c.handshakeErr
	}
	c.releaseInbox()
	c.established.Store(true)
	return nil
}

// Close sends close_notify, unless a Write is under way, and closes the
// underlying connection. It waits at most a second for a peer that does not read.
func (c *Conn) Close() error {
	if c.established.Load() && c.out.TryLock() {
		if c.out.err == nil {
			_ = c.conn.SetWriteDeadline(time.Now().Add(alertTimeout))
			c.sendLastAlert(alertCloseNotify)
		}
		c.out.err = net.ErrClosed
		c.out.Unlock()
	}
	return c.conn.Close()
}

// LocalAddr implements net.Conn.
func (c *Conn) LocalAddr() net.Addr { return c.conn.LocalAddr() }

// RemoteAddr implements net.Conn.
func (c *Conn) RemoteAddr() net.Addr { return c.conn.RemoteAddr() }

// SetDeadline sets both deadlines.
func (c *Conn) SetDeadline(t time.Time) error { return c.conn.SetDeadline(t) }

// SetReadDeadline implements net.Conn. A Read that timed out can be tried again.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.conn.SetReadDeadline(t) }

// SetWriteDeadline implements net.Conn. After a Write has timed out, all later ones fail.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.conn.SetWriteDeadline(t) }
