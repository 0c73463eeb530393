package tlspsk

import (
	"bytes"
	"crypto/tls"
	"errors"
	"slices"
)

// server12 is a server's handshake in TLS 1.0 to 1.2 (RFC 4279, Section 2):
//
//	ClientHello         ->
//	                    <-  ServerHello, [ServerKeyExchange], ServerHelloDone
//	ClientKeyExchange,
//	ChangeCipherSpec,
//	Finished            ->
//	                    <-  ChangeCipherSpec, Finished
type server12 struct {
	handshake12
	ephemeral       *ephemeralKey // nil for a plain PSK suite
	unknownIdentity bool
	psk, shared     []byte
}

func (hs *server12) run() error {
	return steps(
		hs.sendServerHello,
		hs.sendKeyExchange,
		hs.readKeyExchange,
		hs.authenticate,
		hs.sendFinished,
	)
}

func (hs *server12) sendServerHello() error {
	c, hello := hs.c, hs.clientHello
	switch {
	case !slices.Contains(hello.compressions, compressionNone):
		return faultf(alertIllegalParameter, "the client insists on compression")
	case hello.insistsOnCompressedPoints() && preferredGroup(hello.groups) != 0: // RFC 8422, Section 5.1.2
		return faultf(alertIllegalParameter, "the client insists on compressed points")
	}
	// The session id stays empty: there is no resumption.
	hs.serverHello = &serverHello{
		version:              c.version,
		random:               hs.serverRandom(),
		suite:                c.suite.id,
		limits:               c.honourSizeLimits(hello),
		pointFormats:         hello.pointFormats != nil && c.suite.ecdhe,
		encryptThenMAC:       hello.encryptThenMAC && c.suite.cipher == aesCBC, // RFC 7366, Section 3
		extendedMasterSecret: hello.extendedMasterSecret,
		renegotiationInfo:    hello.renegotiationInfo || slices.Contains(hello.suites, scsvRenegotiation),
	}
	hs.transcript.Write(hello.raw)
	hs.send(hs.serverHello.marshal())
	return nil
}

// serverRandom says so if we could have spoken a newer version (RFC 8446,
// Section 4.1.3). It does not when the client offered TLS 1.3 with nothing that
// we can use there: that client would hang up, though no attacker chose 1.2.
// Nothing is lost: the sentinel draws its strength from a signed
// ServerKeyExchange, which these suites lack, so only Finished guards the hellos.
func (hs *server12) serverRandom() []byte {
	random, version, newest := newRandom(), hs.c.version, hs.c.config.maxVersion()
	switch {
	case version == newest:
	case version < tls.VersionTLS12:
		if newest >= tls.VersionTLS12 {
			copy(random[sentinelOffset:], downgradedToTLS11)
		}
	case !slices.Contains(hs.clientHello.versions, tls.VersionTLS13):
		copy(random[sentinelOffset:], downgradedToTLS12)
	}
	return random
}

// group12 returns the group for an ECDHE suite, or zero (RFC 8422, Section 5.1).
// P-256 comes first: wolfSSL 5.5 offers X25519, and then fails with it in these suites.
func (m *clientHello) group12() uint16 {
	switch {
	case m.insistsOnCompressedPoints():
		return 0
	case m.groups == nil, slices.Contains(m.groups, groupP256):
		return groupP256 // with no list the choice is ours (RFC 8422, Section 4)
	}
	return preferredGroup(m.groups)
}

func (m *clientHello) insistsOnCompressedPoints() bool {
	return m.pointFormats != nil && !slices.Contains(m.pointFormats, pointUncompressed)
}

func (hs *server12) sendKeyExchange() (err error) {
	if hs.c.suite.ecdhe {
		hs.ephemeral, err = newEphemeralKey(hs.clientHello.group12())
		if err != nil {
			return err
		}
		hs.send(marshalServerKeyExchange(hs.ephemeral.keyShare))
	}
	hs.send(newMessage(typeServerHelloDone, nil))
	return hs.c.flush()
}

func (hs *server12) readKeyExchange() error {
	msg, err := hs.receive(typeClientKeyExchange)
	if err != nil {
		return err
	}
	exchange, err := parseClientKeyExchange(msg, hs.c.suite.ecdhe)
	if err != nil {
		return err
	}
	hs.c.identity = string(exchange.identity)

	if hs.ephemeral != nil {
		hs.shared, err = hs.ephemeral.agree(exchange.public)
		if err != nil {
			return err
		}
	}
	psk, known := hs.c.lookUpKey(hs.c.identity)
	hs.psk, hs.unknownIdentity = psk, !known
	hs.deriveKeys(hs.psk, hs.shared)
	return nil
}

// authenticate reads the client's Finished, its first proof that it has the key.
func (hs *server12) authenticate() error {
	if err := hs.readChangeCipherSpec(); err != nil {
		return err
	}
	record, err := hs.c.peekRecord(nil)
	if err != nil {
		return err
	}
	if hs.psk[0] == 0 {
		record = bytes.Clone(record) // it is about to be decrypted in place
	}
	err = hs.checkFinished()
	switch wrongKey := errors.Is(err, ErrWrongKey); {
	case hs.unknownIdentity && (err == nil || wrongKey):
		return &fault{alertBadRecordMAC, ErrUnknownIdentity}
	case wrongKey && hs.psk[0] == 0:
		hs.c.abort(err) // first, so that the alert comes no later than for any other key
		if hs.opensWith(withoutLeadingZeros(hs.psk), record) {
			return &fault{alertBadRecordMAC, ErrZerosDropped}
		}
	}
	return err
}

// opensWith reports whether the client protected its first record with psk.
func (hs *server12) opensWith(psk, record []byte) bool {
	c := hs.c
	hs.deriveKeys(psk, hs.shared)
	c.in.setKeys(c.version, c.suite, hs.theirs)
	_, _, err := c.in.open(record)
	return err == nil
}
