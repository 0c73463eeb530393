package dial

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/transport"
)

// Config says where the broker is, and as whom to connect.
type Config struct {
	URLs     []transport.URL // in order of preference
	Protocol Protocol

	ClientID           string
	Username, Password string // a URL's own take precedence
	TLS                TLS
	PSK                PSK
	Proxy              transport.URL

	KeepAlive     time.Duration
	SessionExpiry time.Duration
	ConnectGap    time.Duration // the least time between two connections with one client id
	MaxIncoming   int           // the largest packet that may come down
	Metered       bool          // send fewer TLS records and TCP acknowledgements
	NoRetain      bool          // the broker refuses a retained will
}

// Timing holds the waits that are not settings. Tests shorten them.
type Timing struct {
	Dial       time.Duration // the least wait for each answer, from DNS to CONNACK
	Probe      time.Duration // for TCP over a preferred interface
	Settle     time.Duration // before a link that came back is tried
	FirstProbe time.Duration // before a preferred URL or interface is tried
	Stable     time.Duration // a connection this old resets the probes' backoff
}

var versions = map[Protocol]link.Version{Auto: 0, MQTT5: link.V5, MQTT311: link.V311}

// Protocol is a version of MQTT.
type Protocol string

// The protocols. Auto prefers 5.
const (
	Auto    Protocol = "auto"
	MQTT5   Protocol = "5"
	MQTT311 Protocol = "3.1.1"
)

// TLS holds certificates as PEM.
type TLS struct {
	CA               []byte // default: the system's
	Certificate, Key []byte
	ServerName       string // default: the URL's host
	ALPN             []string
}

// PSK is a pre-shared key, used in place of certificates when Key is set.
type PSK struct {
	Identity  string
	Key       []byte
	Handshake func(ctx context.Context, conn net.Conn, identity string, key []byte) (net.Conn, error)
}

// Validate says what is wrong with c, in the words of the config file.
func (c Config) Validate() error {
	_, knownProtocol := versions[c.Protocol]
	secured := len(c.PSK.Key)+len(c.TLS.CA)+len(c.TLS.Certificate) > 0
	switch {
	case !knownProtocol:
		return fmt.Errorf(`protocol %q is not "auto", "5" or "3.1.1"`, c.Protocol)
	case c.KeepAlive < time.Second || c.KeepAlive > 65535*time.Second:
		return errors.New("keepalive must be from 1s to 18h")
	case max(len(c.ClientID), len(c.Username), len(c.Password)) > 65535:
		return errors.New("a client id, user name or password cannot be longer than 65,535 bytes")
	case (len(c.PSK.Key) > 0) != (c.PSK.Identity != ""):
		return errors.New("a pre-shared key and its identity go together")
	case len(c.PSK.Key) > 0 && len(c.TLS.CA)+len(c.TLS.Certificate) > 0:
		return errors.New("use a pre-shared key or certificates, not both")
	case secured && len(c.URLs) > 0 && !slices.ContainsFunc(c.URLs, transport.URL.Secure):
		return errors.New("keys or certificates are set, but no URL is mqtts:// or wss://, so nothing would be encrypted")
	}
	_, err := c.transport(time.Now)
	return err
}

func (c Config) transport(now func() time.Time) (transport.Options, error) {
	options := transport.Options{Proxy: c.Proxy, TLS: &tls.Config{ServerName: c.TLS.ServerName, NextProtos: c.TLS.ALPN, Time: now, DynamicRecordSizingDisabled: c.Metered}}
	if len(c.PSK.Key) > 0 {
		options.PSK = func(ctx context.Context, conn net.Conn) (net.Conn, error) {
			return c.PSK.Handshake(ctx, conn, c.PSK.Identity, c.PSK.Key)
		}
	}
	if len(c.TLS.CA) > 0 {
		options.TLS.RootCAs = x509.NewCertPool()
		if !options.TLS.RootCAs.AppendCertsFromPEM(c.TLS.CA) {
			return options, errors.New("the CA file holds no certificate in PEM form")
		}
	}
	if len(c.TLS.Certificate)+len(c.TLS.Key) > 0 {
		pair, err := transport.KeyPair(c.TLS.Certificate, c.TLS.Key)
		if err != nil {
			return options, err
		}
		// Cloud brokers name authorities that did not sign it, and still expect it.
		options.TLS.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	return options, nil
}
