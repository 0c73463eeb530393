package tlspsk

import (
	"bytes"
	"crypto/tls"
	"slices"
	"testing"
)

// editServerHello alters the first message of a server's flight.
func editServerHello(edit func(*serverHello)) func([]byte) []byte {
	return func(flight []byte) []byte {
		first := splitRecords(flight)[0]
		reply := must(parseServerHello(first[recordHeaderLen:]))
		edit(reply)
		return append(clearRecord(recordHandshake, reply.marshal()...), flight[len(first):]...)
	}
}

func clientError(p *pair) error {
	err, _ := p.handshake()
	return err
}

func TestIllegalServerHellos(t *testing.T) {
	retryFor := func(group uint16) func(*serverHello) {
		return func(h *serverHello) {
			h.random, h.acceptsKey, h.keyShare.group = []byte(helloRetryRandom), false, group
		}
	}
	for name, test := range map[string]struct {
		setup setup
		edit  func(*serverHello)
		want  alert
	}{
		"old version":                 {gcm12, func(h *serverHello) { h.version = tls.VersionTLS10 }, alertProtocolVersion},
		"1.3 named the old way":       {gcm13, func(h *serverHello) { h.version, h.selectedVersion = tls.VersionTLS13, 0 }, alertProtocolVersion},
		"1.3 not offered":             {gcm12, func(h *serverHello) { h.selectedVersion = tls.VersionTLS13 }, alertProtocolVersion},
		"1.2 named the new way":       {setup{}, func(h *serverHello) { h.selectedVersion = tls.VersionTLS12 }, alertIllegalParameter},
		"suite not offered":           {gcm12, func(h *serverHello) { h.suite = legacy12.suite }, alertIllegalParameter},
		"suite of another version":    {setup{}, func(h *serverHello) { h.suite = gcm12.suite }, alertIllegalParameter},
		"encrypt-then-MAC with AEAD":  {gcm12, func(h *serverHello) { h.encryptThenMAC = true }, alertIllegalParameter},
		"limit not offered":           {gcm12, func(h *serverHello) { h.limits.maxFragmentCode = 1 }, alertUnsupportedExtension},
		"1.3 extension in 1.2":        {gcm12, func(h *serverHello) { h.acceptsKey = true }, alertUnsupportedExtension},
		"1.2 extension in 1.3":        {gcm13, func(h *serverHello) { h.extendedMasterSecret = true }, alertIllegalParameter},
		"session id not echoed":       {gcm13, func(h *serverHello) { h.sessionID = nil }, alertIllegalParameter},
		"key passed over":             {gcm13, func(h *serverHello) { h.acceptsKey = false }, alertHandshakeFailure},
		"identity not offered":        {gcm13, func(h *serverHello) { h.identityIndex = 1 }, alertIllegalParameter},
		"share of another group":      {gcm13, func(h *serverHello) { h.keyShare.group = groupP256 }, alertIllegalParameter},
		"share of low order":          {gcm13, func(h *serverHello) { h.keyShare.public = make([]byte, 32) }, alertIllegalParameter},
		"share removed":               {gcm13, func(h *serverHello) { h.keyShare = keyShare{} }, alertBadRecordMAC},
		"retry for nothing":           {gcm13, retryFor(0), alertIllegalParameter},
		"retry for the share we sent": {gcm13, retryFor(groupX25519), alertIllegalParameter},
		"retry for a foreign group":   {gcm13, retryFor(25), alertIllegalParameter},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(test.setup)
			onWrite(p.down, 0, editServerHello(test.edit))
			expectFault(t, clientError(p), test.want)
		})
	}
}

func TestServerHelloMustFollowItsRetry(t *testing.T) {
	for want, edit := range map[alert]func(*serverHello){
		alertUnexpectedMessage: func(h *serverHello) { h.random = []byte(helloRetryRandom) },
		alertIllegalParameter:  func(h *serverHello) { h.suite ^= TLS_AES_128_GCM_SHA256 ^ TLS_CHACHA20_POLY1305_SHA256 },
	} {
		p := newPair(setup{version: tls.VersionTLS13})
		p.editOffer = offerP384
		onWrite(p.down, 1, editServerHello(edit))
		expectFault(t, clientError(p), want)
	}
}

func TestACookieIsEchoed(t *testing.T) {
	p := newPair(gcm13)
	p.editOffer = offerP384
	onWrite(p.down, 0, editServerHello(func(h *serverHello) { h.cookie = []byte("cookie") }))
	expectError(t, serverError(p), ErrWrongKey) // the server never sent it, so the transcripts differ
	second := must(parseClientHello(splitRecords(p.up.writes[1])[1][recordHeaderLen:]))
	if string(second.cookie) != "cookie" {
		t.Errorf("the second hello has the cookie %q", second.cookie)
	}
}

func TestECDHENeedsServerKeyExchange(t *testing.T) {
	p := newPair(ecdhe12)
	onWrite(p.down, 0, func(flight []byte) []byte { return bytes.Join(slices.Delete(splitRecords(flight), 1, 2), nil) })
	expectFault(t, clientError(p), alertUnexpectedMessage)
}

func TestAnUnusableConfigSendsNothing(t *testing.T) {
	for name, config := range map[string]*Config{
		"no identity":   {PSK: testKey},
		"no key":        {Identity: testIdentity},
		"long identity": {Identity: string(pattern(maxIdentityLen + 1)), PSK: testKey},
		"no version":    {Identity: testIdentity, PSK: testKey, MaxVersion: tls.VersionTLS11},
		"no suite":      {Identity: testIdentity, PSK: testKey, CipherSuites: []uint16{0xc02f}},
	} {
		for _, side := range []func(*end) *Conn{
			func(e *end) *Conn { return Client(e, config) },
			func(e *end) *Conn { return Server(e, config) },
		} {
			e := replaying(decoy)
			if err := side(e).Handshake(); err == nil || len(e.out.writes) > 0 {
				t.Errorf("%s: %v after %d writes", name, err, len(e.out.writes))
			}
		}
	}
}
