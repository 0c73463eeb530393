package tlspsk

import (
	"crypto/tls"
	"errors"
	"slices"
	"strings"
	"testing"
)

func TestChaCha20ComesFirstWithoutHardwareAES(t *testing.T) {
	gcm, chaCha, ecdhe := suiteByID(gcm12.suite), suiteByID(TLS_PSK_WITH_CHACHA20_POLY1305_SHA256), suiteByID(ecdhe12.suite)
	list := []*suite{ecdhe, gcm, chaCha}
	if !slices.Equal(orderForCPU(list, true), list) || !slices.Equal(orderForCPU(list, false), []*suite{ecdhe, chaCha, gcm}) {
		t.Error("wrong order")
	}
}

func TestTLS13FollowsTheClientWithoutHardwareAES(t *testing.T) {
	for _, offered := range [][]uint16{
		{TLS_AES_128_GCM_SHA256, TLS_CHACHA20_POLY1305_SHA256},
		{TLS_CHACHA20_POLY1305_SHA256, TLS_AES_128_GCM_SHA256},
	} {
		order := preference(tls.VersionTLS13, offered, false)
		if first := order[slices.IndexFunc(order, func(s *suite) bool { return slices.Contains(offered, s.id) })]; first.id != offered[0] {
			t.Errorf("%x got %s", offered, first.name)
		}
	}
}

func TestRefusalSaysWhatTheClientOffered(t *testing.T) {
	const certificateSuite, dhePSK = 0xc02f, 0x00aa
	for suite, name := range map[uint16]string{certificateSuite: "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", dhePSK: "0x00AA"} {
		p := newPair(gcm12)
		p.editOffer = func(o *offer) { o.hello.suites = []uint16{suite} }
		_, err := p.handshake()
		expectError(t, err, ErrNoCommonSuite)
		if errors.Is(err, ErrCertificatesOnly) != (suite == certificateSuite) || !strings.HasSuffix(err.Error(), "TLS 1.2 with "+name) {
			t.Error(err)
		}
	}
}

func TestDroppedZerosAreToldFromAWrongKey(t *testing.T) {
	eachSetup(t, []setup{legacy10, gcm12, ecdhe12, gcm13}, func(t *testing.T, s setup) {
		for key, dropped := range map[string]bool{string(testKey): true, "some other key": false} {
			p := newPair(s)
			p.client.config.PSK = []byte(key)
			p.server.config.Key = func(string) ([]byte, bool) { return append([]byte{0, 0}, testKey...), true }
			clientErr, serverErr := p.handshake()
			expectError(t, clientErr, ErrWrongKey)
			expectError(t, serverErr, ErrWrongKey)
			if errors.Is(serverErr, ErrZerosDropped) != dropped {
				t.Errorf("%q: %v", key, serverErr)
			}
		}
	})
}
