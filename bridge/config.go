package bridge

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"reflect"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/transport"
)

// Config describes the upstream. A zero field means its default.
type Config struct {
	Gateway string
	URLs    []transport.URL // in order of preference
	Routes  *Routes

	Protocol Protocol
	Format   Format
	Profile  Profile
	Limits   Limits // each one that is set replaces the profile's

	ClientID           string // default pulsegate-<gateway>
	Username, Password string // a URL's own take precedence
	TLS                TLS
	PSK                PSK
	Proxy              transport.URL

	// KeepAlive is how often an idle link is tried. Longer saves bytes; shorter
	// lets the cloud see a dead gateway sooner. Default 60 s.
	KeepAlive time.Duration
	// SessionExpiry is how long commands wait upstream, on MQTT 5. Default 7 days.
	SessionExpiry time.Duration
	// MaxBackoff is the longest wait between two attempts to connect. Default 30 s.
	MaxBackoff time.Duration
	// BatchDelay is how long a message waits for company in a batch. Default 500 ms.
	BatchDelay time.Duration
	// MaxCommand is the largest packet that may come down, in bytes. Default 256 KiB.
	MaxCommand int
}

// Protocol is a version of MQTT.
type Protocol string

// The protocols. Auto prefers 5.
const (
	Auto    Protocol = "auto"
	MQTT5   Protocol = "5"
	MQTT311 Protocol = "3.1.1"
)

// Format is the form in which devices' messages go up.
type Format string

// The formats.
const (
	Raw      Format = "raw"
	Envelope Format = "envelope"
	Batch    Format = "batch"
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
	c = c.withDefaults()
	_, knownProfile := profiles[c.Profile]
	secured := len(c.PSK.Key)+len(c.TLS.CA)+len(c.TLS.Certificate) > 0
	switch {
	case !slices.Contains([]Protocol{Auto, MQTT5, MQTT311}, c.Protocol):
		return fmt.Errorf(`protocol %q is not "auto", "5" or "3.1.1"`, c.Protocol)
	case !slices.Contains([]Format{Raw, Envelope, Batch}, c.Format):
		return fmt.Errorf(`format %q is not "raw", "envelope" or "batch"`, c.Format)
	case !knownProfile:
		return fmt.Errorf("profile %q is not %q or %q", c.Profile, AWSIoTCore, AzureEventGrid)
	case c.KeepAlive < time.Second || c.KeepAlive > 65535*time.Second:
		return errors.New("keepalive must be from 1s to 18h")
	case min(c.SessionExpiry, c.MaxBackoff, c.BatchDelay) < 0 || min(c.Limits.InFlight, c.Limits.PacketSize, c.MaxCommand) < 0 || c.Limits.Rate < 0:
		return errors.New("a limit or a duration cannot be negative")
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

func (c Config) withDefaults() Config {
	profile := profiles[c.Profile]
	c.Protocol = cmp.Or(c.Protocol, Auto)
	c.Format = cmp.Or(c.Format, Raw)
	c.ClientID = cmp.Or(c.ClientID, "pulsegate-"+c.Gateway)
	c.KeepAlive = cmp.Or(c.KeepAlive, time.Minute)
	c.SessionExpiry = cmp.Or(c.SessionExpiry, profile.sessionExpiry, 7*24*time.Hour)
	c.MaxBackoff = cmp.Or(c.MaxBackoff, 30*time.Second)
	c.BatchDelay = cmp.Or(c.BatchDelay, 500*time.Millisecond)
	c.MaxCommand = cmp.Or(c.MaxCommand, 256<<10)
	c.Limits = c.Limits.over(profile.Limits)
	if c.Routes == nil {
		c.Routes = &Routes{}
		if routes, err := NewRoutes(c.Gateway, nil); err == nil {
			c.Routes = routes
		}
	}
	return c
}

// serves reports whether a connection made under c also serves d.
func (c Config) serves(d Config) bool {
	if d.MaxCommand/link.OversizeFactor < c.MaxCommand {
		d.MaxCommand = c.MaxCommand
	}
	c.PSK.Handshake, d.PSK.Handshake = nil, nil
	return reflect.DeepEqual(c, d)
}

func (c Config) transport(now func() time.Time) (transport.Options, error) {
	options := transport.Options{Proxy: c.Proxy, TLS: &tls.Config{ServerName: c.TLS.ServerName, NextProtos: c.TLS.ALPN, Time: now}}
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
		pair, err := tls.X509KeyPair(c.TLS.Certificate, c.TLS.Key)
		if err != nil {
			return options, fmt.Errorf("the client certificate and its key: %w", err)
		}
		// Cloud brokers name authorities that did not sign it, and still expect it.
		options.TLS.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	return options, nil
}
