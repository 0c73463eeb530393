package tlspsk

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"math"
	"slices"
	"sync"
)

func (c *Conn) serverHandshake() error {
	if c.config.Key == nil {
		return errors.New("a server needs Config.Key")
	}
	hello, err := c.readClientHello()
	if err != nil {
		return err
	}
	if err := c.negotiate(hello); err != nil {
		return err
	}
	base := handshake{c: c, transcript: newTranscript(c.version, c.suite)}
	if c.version == tls.VersionTLS13 {
		hs := server13{handshake13: handshake13{handshake: base}, hello: hello}
		return hs.run()
	}
	hs := server12{handshake12: handshake12{handshake: base, clientHello: hello}}
	return hs.run()
}

func (c *Conn) readClientHello() (*clientHello, error) {
	msg, err := c.expectMessage(typeClientHello)
	if err != nil {
		return nil, err
	}
	hello, err := parseClientHello(msg)
	if err != nil {
		return nil, err
	}
	return hello, c.checkFlightEnded()
}

// negotiate picks the version and the suite.
func (c *Conn) negotiate(hello *clientHello) error {
	newest := hello.newestVersion(tls.VersionTLS13)
	if newest == 0 && hello.versions != nil {
		return faultf(alertProtocolVersion, "the client offers no version from TLS 1.0 to 1.3")
	}
	if newest < c.config.minVersion() {
		// The alert goes out in the client's own version, which it can read.
		c.version = newest
		return faultf(alertProtocolVersion, "%w: it offers %s, and the minimum is %s",
			ErrOldVersion, tls.VersionName(cmp.Or(newest, hello.version)), tls.VersionName(c.config.minVersion()))
	}
	if hello.version < tls.VersionTLS10 { // RFC 8446, Appendix D.5
		return faultf(alertProtocolVersion, "%s offered in a hello of version %#04x", tls.VersionName(newest), hello.version)
	}
	c.version = hello.newestVersion(c.config.maxVersion())
	if c.version < c.config.minVersion() {
		return faultf(alertProtocolVersion, "the client needs %s", tls.VersionName(newest))
	}
	if newest < c.config.maxVersion() && slices.Contains(hello.suites, scsvFallback) {
		return faultf(alertInappropriateFallback, "the client was pushed down to %s", tls.VersionName(newest)) // RFC 7507, Section 3
	}

	c.suite = c.pickSuite(hello)
	if c.suite == nil && c.version == tls.VersionTLS13 {
		// Some clients offer TLS 1.3 for certificates alone, and their key for TLS 1.2.
		if older := hello.newestVersion(tls.VersionTLS12); older >= c.config.minVersion() {
			c.version = older
			c.suite = c.pickSuite(hello)
		}
	}
	if c.suite == nil {
		cause := ErrNoCommonSuite
		if hello.identities == nil && !slices.ContainsFunc(hello.suites, usesPreSharedKey) {
			cause = ErrCertificatesOnly
		}
		return faultf(alertHandshakeFailure, "%w: it offers %s with %s", cause, tls.VersionName(newest), DescribeSuites(hello.suites))
	}
	return nil
}

// newestVersion returns the newest version up to limit that the client offers,
// or zero (RFC 8446, Section 4.2.1; RFC 5246, Appendix E.1).
func (m *clientHello) newestVersion(limit uint16) uint16 {
	for v := limit; v >= tls.VersionTLS10; v-- {
		if slices.Contains(m.versions, v) || m.versions == nil && v <= min(m.version, tls.VersionTLS12) {
			return v
		}
	}
	return 0
}

func (c *Conn) pickSuite(hello *clientHello) *suite {
	if c.version == tls.VersionTLS13 && hello.identities == nil {
		return nil
	}
	for _, s := range preference(c.version, hello.suites, hardwareAES) {
		if s.fits(c.version) && c.config.allows(s) && slices.Contains(hello.suites, s.id) && (!s.ecdhe || hello.group12() != 0) {
			return s
		}
	}
	return nil
}

// honourSizeLimits shrinks our records to what the client can take, and returns
// our answer to it. We take records of full size whatever it asked.
func (c *Conn) honourSizeLimits(hello *clientHello) sizeLimits {
	var typeByte uint16
	if c.version == tls.VersionTLS13 {
		typeByte = 1 // RFC 8446, Section 5.4: it counts toward either limit
	}
	switch {
	case hello.recordSizeLimit != 0: // RFC 8449, Section 5: it wins over the older extension
		c.sendLimit = min(c.sendLimit, hello.recordSizeLimit-typeByte)
		return sizeLimits{recordSizeLimit: maxPlaintext + typeByte}
	case hello.maxFragmentCode != 0: // RFC 6066, Section 4
		c.sendLimit = min(c.sendLimit, 256<<hello.maxFragmentCode-typeByte)
	}
	return sizeLimits{maxFragmentCode: hello.maxFragmentCode}
}

// lookUpKey returns a random key for an unknown identity, so that the handshake
// goes on and fails just as with a wrong key. An outsider then cannot learn which
// identities exist (RFC 4279, Section 2; RFC 8446, Appendix E.6).
func (c *Conn) lookUpKey(identity string) (key []byte, known bool) {
	key, known = c.config.Key(identity)
	if !known || !validKey(key) {
		return decoyKey(), false
	}
	return key, true
}

// decoyKey is drawn once, and is of the usual length, so that an unknown identity
// takes no longer than a known one. From 29 bytes on, or 31 without ECDHE, TLS 1.2's
// premaster secret outgrows a block of SHA-256, and HMAC hashes it first.
var decoyKey = sync.OnceValue(func() []byte { return newRandom()[:16] })

func withoutLeadingZeros(key []byte) []byte { return bytes.TrimLeft(key, "\x00") }

// validKey refuses the empty key, which anybody has, and one too long to encode.
func validKey(key []byte) bool { return len(key) > 0 && len(key) <= math.MaxUint16 }

func newRandom() []byte {
	random := make([]byte, randomLen)
	rand.Read(random)
	return random
}
