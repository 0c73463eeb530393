package tlspsk

import (
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"hash"
	"slices"
)

// maxIdentityLen keeps a client's hello well within maxHandshake.
const maxIdentityLen = 4096

// An offer is a client's hello with the secrets behind it.
type offer struct {
	hello     *clientHello
	early     *expander     // nil unless TLS 1.3 is offered
	ephemeral *ephemeralKey // likewise
}

func (c *Conn) clientHandshake() error {
	o, err := c.newOffer()
	if err != nil {
		return err
	}
	return c.handshakeWith(o)
}

func (c *Conn) newOffer() (*offer, error) {
	config := c.config
	c.identity = config.Identity
	if c.identity == "" || len(c.identity) > maxIdentityLen || !validKey(config.PSK) {
		return nil, fmt.Errorf("a client needs a key, and an identity of 1 to %d bytes", maxIdentityLen)
	}
	versions, ids := config.offerable()
	if len(versions) == 0 {
		return nil, errors.New("no allowed cipher suite fits an allowed TLS version")
	}
	hello := &clientHello{
		version:      min(versions[0], tls.VersionTLS12),
		random:       newRandom(),
		suites:       ids,
		compressions: []byte{compressionNone},
		groups:       groups,
	}
	if slices.Min(versions) <= tls.VersionTLS12 {
		hello.pointFormats = []byte{pointUncompressed}
		hello.encryptThenMAC, hello.extendedMasterSecret, hello.renegotiationInfo = true, true, true
	}
	o := &offer{hello: hello}
	if versions[0] < tls.VersionTLS13 {
		return o, nil
	}
	hello.versions = versions
	hello.sessionID = newRandom() // RFC 8446, Appendix D.4
	hello.pskModes = []byte{pskModeDHE, pskModePlain}
	hello.identities = [][]byte{[]byte(c.identity)}
	hello.binders = [][]byte{make([]byte, sha256.Size)}
	o.early = earlyStage(config.PSK)
	return o, o.shareKey(groups[0])
}

// offerable returns the versions that have an allowed suite, newest first, and those suites.
func (c *Config) offerable() (versions, ids []uint16) {
	for v := c.maxVersion(); v >= c.minVersion(); v-- {
		if slices.ContainsFunc(suites, func(s *suite) bool { return c.allows(s) && s.fits(v) }) {
			versions = append(versions, v)
		}
	}
	for _, s := range suites {
		if c.allows(s) && slices.ContainsFunc(versions, s.fits) {
			ids = append(ids, s.id)
		}
	}
	return versions, ids
}

func (o *offer) shareKey(group uint16) (err error) {
	o.ephemeral, err = newEphemeralKey(group)
	if err == nil {
		o.hello.keyShares = []keyShare{o.ephemeral.keyShare}
	}
	return err
}

// bind marshals the hello, with its binder if it offers TLS 1.3, and adds it to
// a transcript (RFC 8446, Section 4.2.11.2).
func (o *offer) bind(transcript hash.Hash) message {
	msg := o.hello.marshal()
	if o.hello.identities != nil {
		cut := len(msg) - o.hello.bindersLen()
		transcript.Write(msg[:cut])
		copy(msg[len(msg)-sha256.Size:], o.early.binder(transcript.Sum(nil)))
		transcript.Write(msg[cut:])
	}
	return msg
}

func (c *Conn) handshakeWith(o *offer) error {
	transcript13 := sha256.New()
	reply, err := c.exchangeHellos(o.bind(transcript13))
	if err == nil {
		err = c.acceptChoices(o.hello, reply)
	}
	switch {
	case err != nil:
	case c.version == tls.VersionTLS13:
		hs := client13{handshake13: handshake13{handshake: handshake{c: c, transcript: transcript13}, stage: o.early}, offer: o, reply: reply}
		err = hs.run()
	default:
		base := handshake{c: c, transcript: newTranscript(c.version, c.suite)}
		hs := client12{handshake12: handshake12{handshake: base, clientHello: o.hello, serverHello: reply}}
		err = hs.run()
	}
	return explainRefusal(err, o.hello)
}

func (c *Conn) exchangeHellos(hello message) (*serverHello, error) {
	c.queue(recordHandshake, hello)
	if err := c.flush(); err != nil {
		return nil, err
	}
	msg, err := c.expectMessage(typeServerHello)
	if err != nil {
		return nil, err
	}
	return parseServerHello(msg)
}

// acceptChoices checks that the server's version and suite are ones that we offered.
func (c *Conn) acceptChoices(hello *clientHello, reply *serverHello) error {
	version := reply.version
	if reply.selectedVersion != 0 {
		// RFC 8446, Section 4.2.1.
		version = reply.selectedVersion
		if version != tls.VersionTLS13 || reply.version != tls.VersionTLS12 {
			return faultf(alertIllegalParameter, "the server chose %s by supported_versions", tls.VersionName(version))
		}
	}
	if version < c.config.minVersion() {
		return faultf(alertProtocolVersion, "%w: it chose %s, and the minimum is %s",
			ErrOldVersion, tls.VersionName(version), tls.VersionName(c.config.minVersion()))
	}
	if reply.version > tls.VersionTLS12 || hello.newestVersion(version) != version {
		return faultf(alertProtocolVersion, "the server chose %s, which was not offered", tls.VersionName(version))
	}
	c.version = version

	c.suite = suiteByID(reply.suite)
	if c.suite == nil || !slices.Contains(hello.suites, reply.suite) || !c.suite.fits(version) {
		return faultf(alertIllegalParameter, "the server chose %s, which was not offered for %s",
			CipherSuiteName(reply.suite), tls.VersionName(version))
	}
	return nil
}

// offersHint reports whether the hello has an extension whose answer, if any,
// asks nothing of us.
func (m *clientHello) offersHint(id uint16) bool {
	return id == extSupportedGroups && m.groups != nil ||
		id == extMaxFragmentLength && m.maxFragmentCode != 0 ||
		id == extRecordSizeLimit && m.recordSizeLimit != 0
}

// explainRefusal adds the usual meaning to the alert with which a server ends a handshake.
func explainRefusal(err error, hello *clientHello) error {
	a, _ := errors.AsType[alert](err)
	switch {
	case a == alertBadRecordMAC, a == alertDecryptError, a == alertUnknownPSKIdentity,
		// In TLS 1.3 OpenSSL says the first of a bad binder. It says the second
		// of an unknown identity, when it turns to certificates.
		hello.identities != nil && (a == alertIllegalParameter || a == alertMissingExtension):
		return fmt.Errorf("%w or identity (%w)", ErrWrongKey, err)
	case a == alertHandshakeFailure:
		return fmt.Errorf("%w (%w)", ErrNoCommonSuite, err)
	}
	return err
}
