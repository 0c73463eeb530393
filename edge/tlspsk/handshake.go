package tlspsk

import (
	"crypto/hmac"
	"errors"
	"hash"
)

// changeCipherSpec is the whole content of such a record (RFC 5246, Section 7.1).
const changeCipherSpec = "\x01"

// handshake is what both ends keep during the handshake, in every version.
type handshake struct {
	c          *Conn
	transcript hash.Hash // nil until version and suite are known
	sum        [maxHashLen]byte
}

// send queues a message and adds it to the transcript.
func (hs *handshake) send(msg message) {
	hs.transcript.Write(msg)
	hs.c.queue(recordHandshake, msg)
}

// receive reads a message of the given type and adds it to the transcript.
func (hs *handshake) receive(typ uint8) (message, error) {
	msg, err := hs.c.expectMessage(typ)
	if err == nil {
		hs.transcript.Write(msg)
	}
	return msg, err
}

// transcriptHash is valid until the next call.
func (hs *handshake) transcriptHash() []byte { return hs.transcript.Sum(hs.sum[:0]) }

// receiveFinished checks the peer's proof that it has the key and saw the same
// messages (RFC 5246, Section 7.4.9; RFC 8446, Section 4.4.4).
func (hs *handshake) receiveFinished(want []byte) error {
	msg, err := hs.receive(typeFinished)
	switch {
	case err != nil:
		return err
	case len(msg.body()) != len(want):
		return malformed("Finished")
	case !hmac.Equal(msg.body(), want):
		return faultf(alertDecryptError, "the handshake was altered on its way")
	}
	return nil
}

// blameKey names the likely cause when the first protected record does not open.
func blameKey(err error) error {
	if errors.Is(err, errBadRecord) {
		return &fault{alertBadRecordMAC, ErrWrongKey}
	}
	return err
}

func (c *Conn) expectMessage(typ uint8) (message, error) {
	msg, err := c.readMessage()
	if err == nil && msg.typ() != typ {
		return nil, unexpectedMessage(msg)
	}
	return msg, err
}

func unexpectedMessage(msg message) error {
	return faultf(alertUnexpectedMessage, "unexpected handshake message of type %d", msg.typ())
}

// readMessage reads records until they make a whole message. Any other kind of
// record is refused, and so is an early ChangeCipherSpec (CVE-2014-0224).
func (c *Conn) readMessage() (message, error) {
	for {
		if msg, err := c.takeMessage(); msg != nil || err != nil {
			c.stalls = 0
			return msg, err
		}
		typ, data, err := c.readRecord(nil)
		switch {
		case err != nil:
			return nil, err
		case typ == recordHandshake:
			c.messages = append(c.messages, data...)
		case typ != recordIgnored:
			return nil, unexpectedRecord(typ)
		}
	}
}

// takeMessage returns the next message, or nil if it is not whole yet. Its
// memory is never reused.
func (c *Conn) takeMessage() (message, error) {
	m := c.messages
	if len(m) < handshakeHeaderLen {
		return nil, nil
	}
	size := handshakeHeaderLen + (int(m[1])<<16 | int(m[2])<<8 | int(m[3]))
	if size > maxHandshake {
		return nil, faultf(alertIllegalParameter, "handshake message of %d bytes, over the limit of %d", size, maxHandshake)
	}
	if len(m) < size {
		return nil, nil
	}
	c.messages = m[size:]
	if len(c.messages) == 0 {
		c.messages = nil
	}
	return m[:size:size], nil
}

// readChangeCipherSpec waits for that record, before TLS 1.3.
func (c *Conn) readChangeCipherSpec() error {
	for {
		typ, data, err := c.readRecord(nil)
		switch {
		case err != nil:
			return err
		case typ == recordIgnored:
		case typ != recordChangeCipherSpec:
			return unexpectedRecord(typ)
		case string(data) != changeCipherSpec:
			return malformed("ChangeCipherSpec")
		default:
			return nil
		}
	}
}

// checkFlightEnded must pass before the reading key changes. Otherwise bytes that
// came under the old key would count as sent under the new (RFC 8446, Section 5.1).
func (c *Conn) checkFlightEnded() error {
	if len(c.messages) > 0 {
		return faultf(alertUnexpectedMessage, "handshake bytes span a change of keys")
	}
	return nil
}

// steps runs each in turn, and stops at the first error.
func steps(list ...func() error) error {
	for _, step := range list {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}
