package tlspsk

import (
	"bytes"
	"slices"
	"testing"
)

func offerP384(o *offer) { expectNil(o.shareKey(groupP384)) }

func expectNil(err error) { must(0, err) }

func TestKeyExchangeInTLS13(t *testing.T) {
	for name, test := range map[string]struct {
		edit  func(*offer)
		retry bool
		group uint16
	}{
		"both modes":      {func(*offer) {}, false, groupX25519},
		"psk_ke alone":    {func(o *offer) { o.hello.pskModes = []byte{pskModePlain} }, false, 0},
		"psk_ke, bare":    {func(o *offer) { o.hello.pskModes, o.hello.groups, o.hello.keyShares = []byte{pskModePlain}, nil, nil }, false, 0},
		"P-256 first":     {func(o *offer) { expectNil(o.shareKey(groupP256)) }, false, groupP256},
		"P-384 first":     {offerP384, true, groupX25519},
		"P-384 alone":     {func(o *offer) { offerP384(o); o.hello.groups = []uint16{groupP384} }, false, groupP384},
		"no share":        {func(o *offer) { offerP384(o); o.hello.keyShares = []keyShare{} }, true, groupX25519},
		"no session id":   {func(o *offer) { offerP384(o); o.hello.sessionID = nil }, true, groupX25519},
		"no known groups": {func(o *offer) { o.hello.groups, o.hello.keyShares = []uint16{30}, []keyShare{} }, false, 0},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(gcm13)
			p.editOffer = test.edit
			p.establish(t).exchange(t, 10)
			if got := serverHelloOf(p); got.isRetry() != test.retry || got.keyShare.group != test.group {
				t.Errorf("retry %t with group %d", got.isRetry(), got.keyShare.group)
			}
		})
	}
}

func TestTheSecondHelloMustMatch(t *testing.T) {
	for name, edit := range map[string]func(*clientHello){
		"random":       func(h *clientHello) { h.random = pattern(randomLen) },
		"suites":       func(h *clientHello) { h.suites = []uint16{TLS_CHACHA20_POLY1305_SHA256} },
		"modes":        func(h *clientHello) { h.pskModes = []byte{pskModePlain} },
		"other group":  func(h *clientHello) { h.keyShares[0].group = groupP256 },
		"no share":     func(h *clientHello) { h.keyShares = []keyShare{} },
		"no key":       func(h *clientHello) { h.identities = nil },
		"early data":   func(h *clientHello) { h.earlyData = true },
		"record limit": func(h *clientHello) { h.recordSizeLimit = 100 },
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(gcm13)
			p.editOffer = offerP384
			onWrite(p.up, 1, editHello(edit))
			expectFault(t, serverError(p), alertIllegalParameter)
		})
	}
}

func TestTheBinderCoversTheHello(t *testing.T) {
	p := newPair(gcm13)
	onWrite(p.up, 0, editHello(func(h *clientHello) { h.pskModes = []byte{pskModePlain} }))
	expectFault(t, serverError(p), alertDecryptError)
}

func TestSeveralIdentities(t *testing.T) {
	behind := func(others ...string) *pair {
		p := newPair(gcm13)
		p.server.config.Key = func(identity string) ([]byte, bool) {
			key, known := map[string][]byte{testIdentity: testKey, "neighbour": []byte("another key")}[identity]
			return key, known
		}
		p.editOffer = func(o *offer) {
			for _, identity := range others {
				o.hello.identities = slices.Insert(o.hello.identities, 0, []byte(identity))
				o.hello.binders = slices.Insert(o.hello.binders, 0, pattern(32))
			}
		}
		return p
	}
	for _, other := range []string{"an old ticket", "neighbour"} {
		p := behind(other).establish(t)
		if got := p.server.ConnectionState().Identity; got != testIdentity || serverHelloOf(p).identityIndex != 1 {
			t.Errorf("behind %q, the client is %q", other, got)
		}
	}
	expectError(t, serverError(behind(slices.Repeat([]string{"x"}, maxIdentities)...)), ErrUnknownIdentity)
}

func TestEarlyDataIsSkippedWithinBounds(t *testing.T) {
	for _, retry := range []bool{false, true} {
		attempt := func(announced bool, records int) *pair {
			p := newPair(gcm13)
			var sent *clientHello
			p.editOffer = func(o *offer) {
				sent, o.hello.earlyData = o.hello, announced
				if retry {
					offerP384(o)
				}
			}
			onWrite(p.up, 0, func(hello []byte) []byte {
				sent.earlyData = false // for the second hello
				return append(hello, bytes.Repeat(clearRecord(recordApplicationData, pattern(4000)...), records)...)
			})
			return p
		}
		attempt(true, 4).establish(t).exchange(t, 10)
		for _, p := range []*pair{attempt(true, maxEarlyData/4000+1), attempt(false, 1)} {
			if serverError(p) == nil {
				t.Errorf("retry %t: records were skipped beyond the allowance", retry)
			}
		}

		p := attempt(true, 1).establish(t)
		p.up.data.Write(clearRecord(recordApplicationData, pattern(40)...))
		expectFault(t, readError(p.server), alertBadRecordMAC)
	}
}
