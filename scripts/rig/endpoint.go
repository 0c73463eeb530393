package rig

import (
	"crypto/tls"
	"net"

	"github.com/pulsegate/pulsegate/edge/tlspsk"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// Endpoint is a way to reach a broker.
type Endpoint struct {
	From     *Host // nil is this machine
	Address  string
	Identity string // if set, TLS-PSK with this identity's Key
	Suite    uint16 // if set, TLS 1.2 with this cipher suite alone
	// WebSocket is for a listener without TLS.
	WebSocket bool
}

// Dial opens a connection. A TLS handshake is left to its first use.
func (e Endpoint) Dial() (net.Conn, error) {
	conn, err := e.From.Dial(e.Address)
	if err == nil && e.WebSocket {
		return UpgradeToWebSocket(conn, e.Address)
	} else if err != nil || e.Identity == "" {
		return conn, err
	}
	config := &tlspsk.Config{Identity: e.Identity, PSK: Key(e.Identity)}
	if e.Suite != 0 {
		config.MaxVersion, config.CipherSuites = tls.VersionTLS12, []uint16{e.Suite}
	}
	return tlspsk.Client(conn, config), nil
}

// TryConnect returns an MQTT client for the caller to close.
func (e Endpoint) TryConnect(o mqtt.Options) (*mqtt.Client, error) {
	conn, err := e.Dial()
	if err != nil {
		return nil, err
	}
	return mqtt.Connect(conn, o)
}

// Connect returns an MQTT client that is closed when the test ends.
func (e Endpoint) Connect(t T, o mqtt.Options) *mqtt.Client {
	t.Helper()
	client, err := e.TryConnect(o)
	Check(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}
