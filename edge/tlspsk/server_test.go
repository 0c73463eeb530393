package tlspsk

import (
	"bytes"
	"crypto/tls"
	"errors"
	"slices"
	"strings"
	"testing"
)

// anyVersion is a pair whose client offers TLS 1.0 to 1.3 with every suite.
func anyVersion(edit func(*clientHello)) *pair {
	p := newPair(setup{})
	p.client.config.MinVersion = tls.VersionTLS10
	p.editOffer = func(o *offer) { edit(o.hello) }
	return p
}

// serverHelloOf parses the first message that the server wrote.
func serverHelloOf(p *pair) *serverHello {
	return must(parseServerHello(splitRecords(p.down.writes[0])[0][recordHeaderLen:]))
}

func serverError(p *pair) error {
	_, err := p.handshake()
	return err
}

// onWrite rewrites the nth write of a wire, counting from zero.
func onWrite(w *wire, n int, edit func([]byte) []byte) {
	w.tamper = func(b []byte) []byte {
		if len(w.writes) == n+1 {
			return edit(b)
		}
		return b
	}
}

func TestUnknownIdentityLooksLikeAWrongKey(t *testing.T) {
	eachSetup(t, []setup{legacy10, gcm12, ecdhe12, gcm13}, func(t *testing.T, s setup) {
		attempt := func(identity string, key []byte, want error) (shape []int, last []byte) {
			p := newPair(s)
			p.client.config.Identity, p.client.config.PSK = identity, key
			clientErr, serverErr := p.handshake()
			expectError(t, clientErr, ErrWrongKey)
			expectError(t, serverErr, want)
			if e, _ := errors.AsType[*HandshakeError](serverErr); e.Identity != identity || p.server.ConnectionState().Identity != "" {
				t.Errorf("the error names %q, and the state %+v", e.Identity, p.server.ConnectionState())
			}
			for _, last = range p.down.writes {
				shape = append(shape, len(last))
			}
			return shape, last
		}
		wrongShape, wrongAlert := attempt(testIdentity, []byte("another key"), ErrWrongKey)
		unknownShape, unknownAlert := attempt("stranger", testKey, ErrUnknownIdentity)
		if !slices.Equal(wrongShape, unknownShape) || !bytes.Equal(wrongAlert, unknownAlert) {
			t.Errorf("wrong key: %v, %x; unknown identity: %v, %x", wrongShape, wrongAlert, unknownShape, unknownAlert)
		}
	})
}

// HMAC first hashes a key that is longer than its block, which takes time.
func TestTheDecoyKeyCostsNoMoreThanARealOne(t *testing.T) {
	for _, shared := range [][]byte{nil, pattern(32)} {
		if decoy, usual := len(premasterSecret(decoyKey(), shared)), len(premasterSecret(testKey, shared)); decoy != usual {
			t.Errorf("a premaster secret has %d bytes with the decoy, and %d with a key of 16 bytes", decoy, usual)
		}
	}
}

func TestAnIdentityWithoutAKeyAdmitsNobody(t *testing.T) {
	eachSetup(t, eachProtocol, func(t *testing.T, s setup) {
		for _, guess := range [][]byte{nil, decoyKey()} {
			p := newPair(s)
			p.server.config.Key = func(string) ([]byte, bool) { return nil, true }
			p.editOffer = func(o *offer) { p.client.config.PSK, o.early = guess, earlyStage(guess) }
			expectError(t, serverError(p), ErrUnknownIdentity)
		}
	})
}

func TestAHostileIdentityIsTamedInErrors(t *testing.T) {
	p := newPair(gcm12)
	p.client.config.Identity = "x\nforged\x1b" + strings.Repeat("y", 4000)
	if text := serverError(p).Error(); strings.ContainsAny(text, "\n\x1b") || len(text) > 2*maxReportedIdentity {
		t.Errorf("error of %d bytes: %.40q", len(text), text)
	}
}

func TestOldVersionsAreRefusedByDefault(t *testing.T) {
	for _, version := range []uint16{tls.VersionTLS10, tls.VersionTLS11} {
		p := newPair(setup{version: version})
		p.server.config.MinVersion = 0
		clientErr, serverErr := p.handshake()
		expectError(t, serverErr, ErrOldVersion)
		expectError(t, clientErr, alertProtocolVersion)
		if !strings.Contains(serverErr.Error(), "offers "+tls.VersionName(version)) {
			t.Errorf("%v does not name the version", serverErr)
		}
	}
	p := newPair(legacy10)
	p.editOffer = func(o *offer) { o.hello.version = 0x0300 }
	expectError(t, serverError(p), ErrOldVersion)
}

func TestNegotiation(t *testing.T) {
	const certificateSuite, rc4, tripleDES, null, dhePSK, rsaPSK = 0xc02f, 0x008a, 0x008b, 0x00b0, 0x00aa, 0x00ac
	offer := func(ids ...uint16) func(*clientHello) { return func(h *clientHello) { h.suites = ids } }
	for name, test := range map[string]struct {
		edit func(*clientHello)
		want setup // zero: no suite in common
	}{
		"SHA-384 listed first":      {offer(0x1302, gcm13.suite), gcm13},
		"certificate suites first":  {offer(certificateSuite, gcm12.suite), gcm12},
		"forward secrecy preferred": {offer(legacy12.suite, gcm12.suite, ecdhe12.suite), ecdhe12},
		"no TLS 1.3 suite of ours":  {offer(0x1302, gcm12.suite), gcm12},
		"TLS 1.3 without a key":     {func(h *clientHello) { h.identities = nil }, ecdhe12},
		"no curve of ours": {func(h *clientHello) {
			h.suites, h.groups = []uint16{ecdhe12.suite, gcm12.suite}, []uint16{25}
		}, gcm12},
		"versions from the future": {func(h *clientHello) {
			h.suites, h.versions = []uint16{0x0a0a, gcm13.suite}, []uint16{0x0a0a, 0x0305, tls.VersionTLS13}
		}, gcm13},
		"TLS 1.3 named the old way": {func(h *clientHello) { h.version, h.versions = tls.VersionTLS13, nil }, ecdhe12},
		"certificates alone":        {offer(certificateSuite), setup{}},
		"weak or foreign PSK":       {offer(rc4, tripleDES, null, dhePSK, rsaPSK), setup{}},
		"SHA-2 CBC without encrypt-then-MAC": {func(h *clientHello) {
			h.suites, h.encryptThenMAC = []uint16{0x00ae}, false
		}, setup{version: tls.VersionTLS12, suite: 0x00ae}},
		"an AEAD in TLS 1.0": {func(h *clientHello) {
			h.suites, h.versions = []uint16{gcm12.suite}, []uint16{tls.VersionTLS10}
		}, setup{}},
	} {
		t.Run(name, func(t *testing.T) {
			p := anyVersion(test.edit)
			if test.want == (setup{}) {
				clientErr, serverErr := p.handshake()
				expectError(t, serverErr, ErrNoCommonSuite)
				expectError(t, clientErr, ErrNoCommonSuite)
			} else if got := p.establish(t).server.ConnectionState(); got.Version != test.want.version || got.CipherSuite != test.want.suite {
				t.Errorf("got %+v, want %v", got, test.want)
			}
		})
	}
}

func TestOptionalExtensionsAreUsedButNotRequired(t *testing.T) {
	for _, offered := range []bool{true, false} {
		p := newPair(legacy12)
		p.editOffer = func(o *offer) {
			o.hello.encryptThenMAC, o.hello.extendedMasterSecret, o.hello.renegotiationInfo = offered, offered, offered
		}
		p.establish(t).exchange(t, 10)
		if got := serverHelloOf(p); got.encryptThenMAC != offered || got.extendedMasterSecret != offered || got.renegotiationInfo != offered {
			t.Errorf("offered %t, got %+v", offered, got)
		}
	}
	p := newPair(gcm12)
	p.editOffer = func(o *offer) {
		o.hello.renegotiationInfo, o.hello.suites = false, append(o.hello.suites, scsvRenegotiation)
	}
	if got := serverHelloOf(p.establish(t)); !got.renegotiationInfo || got.encryptThenMAC {
		t.Errorf("an AEAD with the SCSV got %+v", got)
	}
}

func TestRecordSizeLimitOverridesAnyFragmentLength(t *testing.T) {
	p := newPair(gcm12)
	p.editOffer = func(o *offer) { o.hello.maxFragmentCode, o.hello.recordSizeLimit = 5, 600 }
	if got := serverHelloOf(p.establish(t)).limits; got != (sizeLimits{recordSizeLimit: maxPlaintext}) {
		t.Errorf("got %+v", got)
	}
}

func TestAFragmentCodeOfZeroIsRefused(t *testing.T) {
	msg := (&clientHello{random: newRandom(), suites: []uint16{gcm12.suite}, compressions: []byte{0}, maxFragmentCode: 1}).marshal()
	msg[len(msg)-1] = 0
	_, err := parseClientHello(msg)
	expectFault(t, err, alertIllegalParameter)
}

func TestDowngradeIsNoticed(t *testing.T) {
	for _, version := range []uint16{tls.VersionTLS10, tls.VersionTLS12} {
		p := anyVersion(func(*clientHello) {})
		onWrite(p.up, 0, editHello(func(h *clientHello) { h.version, h.versions = version, nil }))
		clientErr, _ := p.handshake()
		expectFault(t, clientErr, alertIllegalParameter)
	}
	// These leave no sentinel, and fail at Finished.
	for _, edit := range []func(*clientHello){
		func(h *clientHello) { h.identities = nil },
		func(h *clientHello) { h.suites, h.extendedMasterSecret = []uint16{legacy12.suite}, false },
	} {
		p := anyVersion(func(*clientHello) {})
		onWrite(p.up, 0, editHello(edit))
		if clientErr, serverErr := p.handshake(); clientErr == nil || serverErr == nil {
			t.Errorf("client: %v; server: %v", clientErr, serverErr)
		}
	}
	p := newPair(legacy10)
	p.editOffer = func(o *offer) { o.hello.suites = append(o.hello.suites, scsvFallback) }
	expectFault(t, serverError(p), alertInappropriateFallback)
}

// editHello alters a ClientHello on its way, as an attacker without the key can.
func editHello(edit func(*clientHello)) func([]byte) []byte {
	return func(flight []byte) []byte {
		records := splitRecords(flight)
		hello := must(parseClientHello(records[len(records)-1][recordHeaderLen:]))
		edit(hello)
		return clearRecord(recordHandshake, hello.marshal()...)
	}
}

func TestIllegalHellos(t *testing.T) {
	for name, test := range map[string]struct {
		setup setup
		edit  func(*clientHello)
		want  alert
	}{
		"only unknown versions":     {gcm13, func(h *clientHello) { h.versions = []uint16{0x7f1c} }, alertProtocolVersion},
		"SSL 3.0 around 1.3":        {gcm13, func(h *clientHello) { h.version = 0x0300 }, alertProtocolVersion},
		"SSL 3.0 around 1.2":        {gcm12, func(h *clientHello) { h.version, h.versions = 0x0300, []uint16{tls.VersionTLS12} }, alertProtocolVersion},
		"compressed points alone":   {gcm12, func(h *clientHello) { h.pointFormats = []byte{1} }, alertIllegalParameter},
		"too many shares":           {gcm13, func(h *clientHello) { h.keyShares = slices.Repeat(h.keyShares, maxOffers+1) }, alertIllegalParameter},
		"compression alone":         {gcm12, func(h *clientHello) { h.compressions = []byte{1} }, alertIllegalParameter},
		"compression in 1.3":        {gcm13, func(h *clientHello) { h.compressions = []byte{1, 0} }, alertIllegalParameter},
		"long session id":           {gcm12, func(h *clientHello) { h.sessionID = pattern(33) }, alertDecodeError},
		"no suites":                 {gcm12, func(h *clientHello) { h.suites = nil }, alertDecodeError},
		"unknown fragment length":   {gcm12, func(h *clientHello) { h.maxFragmentCode = 5 }, alertIllegalParameter},
		"tiny record_size_limit":    {gcm13, func(h *clientHello) { h.recordSizeLimit = 1 }, alertIllegalParameter},
		"no PSK modes":              {gcm13, func(h *clientHello) { h.pskModes = nil }, alertMissingExtension},
		"unknown PSK mode":          {gcm13, func(h *clientHello) { h.pskModes = []byte{7} }, alertHandshakeFailure},
		"psk_dhe_ke with no shares": {gcm13, func(h *clientHello) { h.pskModes, h.keyShares = []byte{pskModeDHE}, nil }, alertMissingExtension},
		"a binder too few":          {gcm13, func(h *clientHello) { h.identities = append(h.identities, []byte("x")) }, alertIllegalParameter},
		"share of low order":        {gcm13, func(h *clientHello) { h.keyShares[0].public = make([]byte, 32) }, alertIllegalParameter},
		"share off the curve":       {gcm13, func(h *clientHello) { h.keyShares[0] = keyShare{groupP256, append([]byte{4}, pattern(64)...)} }, alertIllegalParameter},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(test.setup)
			p.editOffer = func(o *offer) { test.edit(o.hello) }
			expectFault(t, serverError(p), test.want)
		})
	}
}
