package tlspsk

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
)

// maxReadAhead bounds one read of the socket, and so the inbox.
const maxReadAhead = 32 << 10

// Read returns application data, from as many records as have arrived and fit.
// It uses all of b as scratch space, so that it holds no buffer while it waits.
//
// A timeout of the underlying connection is returned as it is, and keeps any
// partial record for the next call. Every other error is permanent. An end of
// input between records is io.EOF with or without close_notify, which most
// devices do not send: the protocol above must mark its own end.
func (c *Conn) Read(b []byte) (int, error) {
	if err := c.Handshake(); err != nil || len(b) == 0 {
		return 0, err
	}
	c.in.Lock()
	defer c.in.Unlock()
	defer c.releaseInbox()

	n := 0
	for {
		copied := copy(b[n:], c.plaintext)
		c.plaintext = c.plaintext[copied:]
		n += copied
		if n == len(b) || n > 0 && !c.recordBuffered() {
			return n, nil
		}
		if c.in.err != nil {
			return 0, c.in.err
		}
		if err := c.readEstablished(b[n:]); err != nil {
			if isTimeout(err) {
				return n, err
			}
			c.in.err = err
			c.discardInput()
			c.abort(err)
		}
	}
}

func (c *Conn) recordBuffered() bool {
	raw := c.inbox.unread()
	return len(raw) >= recordHeaderLen && len(raw) >= recordHeaderLen+recordLength(raw)
}

// readEstablished handles one record after the handshake.
func (c *Conn) readEstablished(scratch []byte) error {
	typ, data, err := c.readRecord(scratch)
	switch {
	case err != nil || typ == recordIgnored:
		return err
	case typ == recordHandshake:
		c.messages = append(c.messages, data...)
		return c.handlePostHandshake()
	case typ != recordApplicationData:
		return unexpectedRecord(typ)
	}
	if len(data) > 0 {
		c.plaintext, c.stalls = data, 0
	}
	return nil
}

func unexpectedRecord(typ recordType) error {
	return faultf(alertUnexpectedMessage, "unexpected record of type %d", typ)
}

// readRecord returns the content of the next record, which is valid until the
// next call. It deals with alerts and with what TLS 1.3 says to drop.
func (c *Conn) readRecord(scratch []byte) (recordType, []byte, error) {
	record, err := c.nextRecord(scratch)
	if err != nil {
		return 0, nil, err
	}
	typ, data, err := c.unprotect(record)
	if err != nil {
		return 0, nil, err
	}
	if err := c.noteStall(); err != nil {
		return 0, nil, err
	}
	switch {
	case len(data) == 0 && (typ == recordHandshake || typ == recordAlert):
		return 0, nil, faultf(alertUnexpectedMessage, "empty record of type %d", typ) // RFC 8446, Section 5.4
	case typ == recordAlert && (len(c.messages) == 0 || c.version != tls.VersionTLS13):
		return recordIgnored, nil, c.receiveAlert(data)
	case typ != recordHandshake && len(c.messages) > 0:
		// RFC 8446, Section 5.1. It also keeps a message from spanning ChangeCipherSpec.
		return 0, nil, faultf(alertUnexpectedMessage, "a record of type %d interrupts a handshake message", typ)
	}
	return typ, data, nil
}

// noteStall counts a step that has delivered nothing so far.
func (c *Conn) noteStall() error {
	c.stalls++
	if c.stalls > maxStalls {
		return faultf(alertUnexpectedMessage, "too many records that carry nothing")
	}
	return nil
}

// unprotect opens a record, allowing for what else may arrive in a TLS 1.3 handshake.
func (c *Conn) unprotect(record []byte) (recordType, []byte, error) {
	if c.version != tls.VersionTLS13 || c.established.Load() {
		return c.in.open(record)
	}
	outer, body := recordType(record[0]), record[recordHeaderLen:]
	switch {
	case outer == recordChangeCipherSpec && string(body) == changeCipherSpec:
		return recordIgnored, nil, nil // RFC 8446, Section 5
	case outer == recordAlert && c.in.seq == 0:
		return outer, body, nil // a peer that refuses our hello has no keys yet
	case outer == recordApplicationData && c.in.suite == nil && c.skipEarlyData(body):
		return recordIgnored, nil, nil
	}
	typ, data, err := c.in.open(record)
	if errors.Is(err, errBadRecord) && c.skipEarlyData(body) {
		return recordIgnored, nil, nil
	}
	c.earlyData = 0
	return typ, data, err
}

// skipEarlyData reports whether a record that we cannot read may pass for the
// 0-RTT data that the client announced (RFC 8446, Section 4.2.10).
func (c *Conn) skipEarlyData(body []byte) bool {
	c.earlyData -= int32(recordHeaderLen + len(body))
	return c.earlyData >= 0
}

// nextRecord takes one whole record, with its header, from the inbox.
func (c *Conn) nextRecord(scratch []byte) ([]byte, error) {
	record, err := c.peekRecord(scratch)
	if err == nil {
		c.inbox.read += len(record)
	}
	return record, err
}

// peekRecord waits for one whole record, and leaves it in the inbox.
func (c *Conn) peekRecord(scratch []byte) ([]byte, error) {
	if err := c.fill(recordHeaderLen, scratch); err != nil {
		return nil, err
	}
	header := c.inbox.unread()
	if err := c.checkHeader(header); err != nil {
		return nil, err
	}
	size := recordHeaderLen + recordLength(header)
	if err := c.fill(size, scratch); err != nil {
		return nil, err
	}
	return c.inbox.unread()[:size:size], nil
}

// checkHeader refuses a record before we wait for its body.
func (c *Conn) checkHeader(header []byte) error {
	typ, version := recordType(header[0]), binary.BigEndian.Uint16(header[1:])
	known := recordChangeCipherSpec <= typ && typ <= recordApplicationData
	limit := maxCiphertext12
	if c.version == tls.VersionTLS13 {
		limit = maxCiphertext13
	}
	switch {
	case c.version == 0 && (!known || header[1] != 3):
		return ErrNotTLS
	case !known:
		return unexpectedRecord(typ)
	case recordLength(header) > limit:
		return errOversizedRecord
	case c.version == 0 || c.version == tls.VersionTLS13:
		return nil // RFC 5246, Appendix E.1; RFC 8446, Section 5.1
	case version != c.version && (typ != recordAlert || c.in.suite != nil):
		// The exception lets a peer refuse our version in its own.
		return faultf(alertProtocolVersion, "record of version %#04x in %s", version, tls.VersionName(c.version))
	}
	return nil
}

// fill reads until the inbox holds need bytes.
func (c *Conn) fill(need int, scratch []byte) error {
	for len(c.inbox.unread()) < need {
		err := c.readSocket(need, scratch)
		switch have := len(c.inbox.unread()); {
		case err == nil || have >= need:
		case have > 0 && errors.Is(err, io.EOF):
			return io.ErrUnexpectedEOF
		default:
			return err
		}
	}
	return nil
}

// readSocket reads once. It waits in scratch, the caller's memory, unless that
// is so small that a record would take many reads.
func (c *Conn) readSocket(need int, scratch []byte) error {
	have := len(c.inbox.unread())
	if len(scratch) >= minBuffer || len(scratch) > 0 && have == 0 {
		c.releaseInbox()
		n, err := c.conn.Read(scratch[:min(len(scratch), maxReadAhead)])
		if n > 0 {
			c.inbox = c.inbox.reserve(n)
			c.inbox.data = append(c.inbox.data, scratch[:n]...)
		}
		return err
	}
	// The inbox grows with what has come, not with what a header promises.
	c.inbox = c.inbox.reserve(min(need-have, max(have, minBuffer/2)))
	data := c.inbox.data
	n, err := c.conn.Read(data[len(data):cap(data)])
	c.inbox.data = data[:len(data)+max(n, 0)]
	return err
}

// releaseInbox returns the inbox to its pool if nothing in it is needed.
func (c *Conn) releaseInbox() {
	if len(c.plaintext) == 0 && len(c.inbox.unread()) == 0 {
		c.inbox.release()
		c.inbox, c.plaintext = nil, nil
	}
}

func (c *Conn) discardInput() {
	c.inbox.release()
	c.inbox, c.plaintext, c.messages = nil, nil, nil
}
