// Package tlspsk implements TLS 1.0 to 1.3 with external pre-shared keys, which
// crypto/tls does not offer.
//
// It does nothing else: no certificates, resumption, early data, renegotiation
// or compression. Ciphers, hashes and curves come from Go's libraries, and CCM
// from pion/dtls. The package has had no outside audit; docs/security.md gives
// its threat model.
package tlspsk

import (
	"cmp"
	"crypto/tls"
	"net"
	"slices"
)

// Config configures a client or a server. Connections may share one, and it
// must not change once it is in use.
type Config struct {
	// Key returns the key of the identity that a client claims. A server needs
	// it. The identity is any bytes that the peer chose, and is not yet proven.
	Key func(identity string) ([]byte, bool)

	// Identity and PSK are a client's credentials. The identity travels in clear.
	Identity string
	PSK      []byte

	// MinVersion and MaxVersion take crypto/tls's constants. The defaults are
	// TLS 1.2 and TLS 1.3.
	MinVersion, MaxVersion uint16

	// CipherSuites restricts the suites of every version, TLS 1.3 included.
	// Its order is ignored. Empty allows them all.
	CipherSuites []uint16
}

func (c *Config) minVersion() uint16 {
	return max(cmp.Or(c.MinVersion, tls.VersionTLS12), tls.VersionTLS10)
}

func (c *Config) maxVersion() uint16 {
	return min(cmp.Or(c.MaxVersion, tls.VersionTLS13), tls.VersionTLS13)
}

func (c *Config) allows(s *suite) bool {
	return len(c.CipherSuites) == 0 || slices.Contains(c.CipherSuites, s.id)
}

// Server returns the server's end of a TLS connection over conn.
func Server(conn net.Conn, config *Config) *Conn {
	return &Conn{conn: conn, config: config, sendLimit: smallRecord}
}

// Client returns the client's end of a TLS connection over conn.
func Client(conn net.Conn, config *Config) *Conn {
	return &Conn{conn: conn, config: config, sendLimit: maxPlaintext, isClient: true}
}
