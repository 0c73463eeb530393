package tlspsk

import "crypto/tls"

// handlePostHandshake deals with the whole handshake messages that have arrived
// on an established connection.
func (c *Conn) handlePostHandshake() error {
	for {
		msg, err := c.takeMessage()
		if msg == nil {
			return err
		}
		switch tls13 := c.version == tls.VersionTLS13; {
		case tls13 && msg.typ() == typeKeyUpdate:
			err = c.handleKeyUpdate(msg.body())
		case tls13 && msg.typ() == typeNewSessionTicket && c.isClient:
			err = c.noteStall() // we never resume
		case !tls13 && msg.typ() == typeHelloRequest && c.isClient,
			!tls13 && msg.typ() == typeClientHello && !c.isClient:
			err = faultf(alertNoRenegotiation, "the peer tried to renegotiate")
		default:
			err = unexpectedMessage(msg)
		}
		if err != nil {
			return err
		}
	}
}

// handleKeyUpdate follows RFC 8446, Section 4.6.3. The answer waits for our next
// record, as that section allows, so a peer cannot make Read write.
func (c *Conn) handleKeyUpdate(body []byte) error {
	if len(body) != 1 {
		return malformed("KeyUpdate")
	}
	if body[0] != updateNotRequested && body[0] != updateRequested {
		return faultf(alertIllegalParameter, "KeyUpdate with request %d", body[0])
	}
	if err := c.checkFlightEnded(); err != nil {
		return err
	}
	c.in.updateTrafficSecret()
	if body[0] == updateRequested {
		c.updateRequested.Store(true)
	}
	return nil
}

// queueKeyUpdateIfDue changes our key if the peer asked, or if it is worn.
func (c *Conn) queueKeyUpdateIfDue() {
	if c.version == tls.VersionTLS13 && (c.updateRequested.Swap(false) || c.out.seq >= recordsPerKey) {
		c.queue(recordHandshake, []byte{typeKeyUpdate, 0, 0, 1, updateNotRequested})
		c.out.updateTrafficSecret()
	}
}
