package tlspsk

import (
	"cmp"
	"crypto/tls"
)

// Write sends b with one write of the underlying connection. An error, a
// timeout included, is permanent: part of a record may have left.
func (c *Conn) Write(b []byte) (int, error) {
	if err := c.Handshake(); err != nil {
		return 0, err
	}
	c.out.Lock()
	defer c.out.Unlock()
	if c.out.err != nil || len(b) == 0 {
		return 0, c.out.err
	}

	c.queueKeyUpdateIfDue()
	rest := b
	if c.version == tls.VersionTLS10 && len(b) > 1 {
		// In TLS 1.0 the next IV is public, which lets chosen plaintext test
		// guesses (BEAST). A first record of one byte spends that IV on a
		// block that is mostly MAC.
		c.queue(recordApplicationData, b[:1])
		rest = b[1:]
	}
	c.queue(recordApplicationData, rest)
	c.nudged = false
	if err := c.flush(); err != nil {
		return 0, err
	}
	return len(b), nil
}

// Nudge sends an empty record, which the peer's TCP must acknowledge and its
// application never sees. That frees data stuck behind a lost acknowledgement.
//
// It returns [ErrNoNudge] before the handshake, during a Write, and if nothing
// was written since the last nudge: mbedTLS reports the second of two empty
// records as a read of zero bytes, which its callers take for the end.
func (c *Conn) Nudge() error {
	if !c.established.Load() || !c.out.TryLock() {
		return ErrNoNudge
	}
	defer c.out.Unlock()
	if c.out.err != nil {
		return c.out.err
	}
	if c.nudged {
		return ErrNoNudge
	}
	c.queueKeyUpdateIfDue()
	c.queue(recordApplicationData, nil)
	c.nudged = true
	return c.flush()
}

// queue seals data into the outbox, as one record or more.
func (c *Conn) queue(typ recordType, data []byte) {
	limit := int(c.sendLimit)
	c.outbox = c.outbox.reserve(len(data) + (len(data)/limit+1)*maxOverhead)

	// RFC 8446, Section 5.1: a first hello says 1.0, and TLS 1.3 says 1.2.
	version := min(cmp.Or(c.version, tls.VersionTLS10), tls.VersionTLS12)
	for {
		n := min(len(data), limit)
		c.outbox.data = c.out.seal(c.outbox.data, typ, version, data[:n])
		if data = data[n:]; len(data) == 0 {
			return
		}
	}
}

// flush sends the outbox and gives it up.
func (c *Conn) flush() error {
	_, c.out.err = c.conn.Write(c.outbox.data)
	c.outbox.release()
	c.outbox = nil
	return c.out.err
}
