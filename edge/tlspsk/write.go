package tlspsk

import (
	"cmp"
	"crypto/tls"
)

// Write sends b with one write of the underlying connection. An error, a
// timeout included, is permanent: part of a record may have left.
//
// It never sends an empty record. Those are legal, but a peer that polls and
// then reads a blocking socket, as OpenSSL's s_client does, waits in that read
// until real data comes.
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
	if err := c.flush(); err != nil {
		return 0, err
	}
	return len(b), nil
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
		data = data[n:]
		if len(data) == 0 {
			return
		}
	}
}

// flush sends the outbox and gives it up.
func (c *Conn) flush() error {
	_, c.out.err = c.conn.Write(c.outbox.data)
	c.discardOutput()
	return c.out.err
}

func (c *Conn) discardOutput() {
	c.outbox.release()
	c.outbox = nil
}
