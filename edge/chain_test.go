package edge

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/netwatch/clock/clocktest"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// certify makes a certificate for those years. With no issuer, it is an authority.
func certify(name string, from, to int, issuer *tls.Certificate) tls.Certificate {
	public, private, _ := ed25519.GenerateKey(nil)
	own := tls.Certificate{PrivateKey: private, Leaf: &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IsCA: issuer == nil, BasicConstraintsValid: true,
		NotBefore: time.Date(from, 1, 1, 0, 0, 0, 0, time.UTC), NotAfter: time.Date(to, 1, 1, 0, 0, 0, 0, time.UTC),
	}}
	if issuer == nil {
		issuer = &own
	}
	der := must(x509.CreateCertificate(rand.Reader, own.Leaf, issuer.Leaf, public, issuer.PrivateKey))
	own.Certificate, own.Leaf = [][]byte{der}, must(x509.ParseCertificate(der))
	return own
}

func TestCertificatesWorkBeforeTheClockIsSet(t *testing.T) {
	t.Parallel()
	serverCA, authority, stranger := rig.NewCA(t), certify("ca", 2030, 2050, nil), certify("ca", 2030, 2050, nil)
	config := &tls.Config{
		Certificates: []tls.Certificate{serverCA.Issue("gw", "127.0.0.1").Certificate}, ClientCAs: x509.NewCertPool(),
		Time: func() time.Time { return time.Unix(60, 0) },
	}
	config.ClientCAs.AddCert(authority.Leaf)
	g := startGateway(t, func(g *gateway) {
		g.time = clocktest.Boot(1, config.Time())
		g.config.Listeners = append(g.config.Listeners, Listener{Address: "127.0.0.1:0", Security: TLS, TLS: config})
	})
	admits := func(certificate tls.Certificate) bool {
		conn := tls.Client(g.dial(extraPort), &tls.Config{
			RootCAs: serverCA.Pool, ServerName: "127.0.0.1", Certificates: []tls.Certificate{certificate},
		})
		return tryConnect(conn, mqtt.Options{ClientID: "c", Timeout: testTimeout}) == nil
	}
	equal(t, "newer than its authority", admits(certify("new", 2035, 2040, &authority)), true)
	equal(t, "older than its renewed authority", admits(certify("old", 2025, 2040, &authority)), true)
	equal(t, "expired before its authority began", admits(certify("gone", 2020, 2025, &authority)), false)
	equal(t, "a stranger's", admits(certify("strange", 2035, 2040, &stranger)), false)
	g.reconfigure(func(*Config) {})
	equal(t, "connections after a reload", g.Stats().Connections, 2)

	g.time.Step(57 * 365 * 24 * time.Hour)
	g.time.Sync()
	g.timers.Clock.Refresh()
	equal(t, "not yet valid, by a known clock", admits(certify("early", 2035, 2040, &authority)), false)
}

func TestPaddedChainIsCharged(t *testing.T) {
	t.Parallel()
	serverCA, authority := rig.NewCA(t), certify("ca", 2000, 2100, nil)
	config := &tls.Config{Certificates: []tls.Certificate{serverCA.Issue("gw", "127.0.0.1").Certificate}, ClientCAs: x509.NewCertPool()}
	config.ClientCAs.AddCert(authority.Leaf)
	g := startGateway(t, func(g *gateway) {
		g.config.Listeners = append(g.config.Listeners, Listener{Address: "127.0.0.1:0", Security: TLS, TLS: config})
	})
	padded, size := certify("device", 2000, 2100, &authority), 0
	for size < 200_000 {
		extra := certify("other", 2000, 2100, nil).Certificate[0]
		padded.Certificate, size = append(padded.Certificate, extra), size+len(extra)
	}
	g.connectOver(tls.Client(g.dial(extraPort), &tls.Config{
		RootCAs: serverCA.Pool, ServerName: "127.0.0.1", Certificates: []tls.Certificate{padded},
	}), mqtt.Options{ClientID: "c"})
	if charged := g.used(ledger.ConnectionMemory); charged < 4*int64(size) {
		t.Fatalf("charged %d bytes for a chain of %d, which is kept both raw and parsed", charged, size)
	}
}
