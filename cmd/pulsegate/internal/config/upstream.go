package config

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/bridge"
	"github.com/pulsegate/pulsegate/bridge/cloud"
	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/route"
	"github.com/pulsegate/pulsegate/bridge/transport"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/certs"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/keys"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/web"
	"github.com/pulsegate/pulsegate/edge/tlspsk"
)

func (l *loader) upstream() {
	u, c := l.File.Upstream, &l.Bridge
	u.ClientID, u.Username = l.login("upstream.client_id", u.ClientID), l.login("upstream.username", u.Username)
	*c = bridge.Config{Gateway: l.File.Name()}
	for _, text := range u.URLs {
		if url, err := transport.ParseURL(string(text)); l.check("upstream.urls", err) {
			url.Username = l.login("upstream.urls", url.Username)
			c.URLs = append(c.URLs, url)
		}
	}
	if u.Proxy != "" {
		proxy, err := transport.ParseProxy(string(u.Proxy))
		l.check("upstream.proxy", err)
		c.Proxy = proxy
	}
	set := stepwise(l, c, bridge.Config.Validate)
	set("upstream.protocol", func() { c.Protocol = dial.Protocol(u.Protocol) })
	set("upstream.format", func() { c.Format = bridge.Format(u.Format) })
	set("upstream.profile", func() { c.Profile = cloud.Profile(u.Profile) })
	set("upstream.client_id", func() { c.ClientID = u.ClientID })
	set("upstream.username", func() { c.Username, c.Password = u.Username, l.secret("upstream.password", u.Password, u.PasswordFile) })
	set("upstream.ca_file", func() { c.TLS.CA = encodeCertificates(l.authorities("upstream.ca_file", u.CAFile, certs.ForServers)) })
	set("upstream.cert_file", func() {
		c.TLS.Certificate, c.TLS.Key = l.content("upstream.cert_file", u.CertFile), l.content("upstream.key_file", u.KeyFile)
		l.noteExpiry(u.CertFile, c.TLS.Certificate)
		l.upstreamKeyPair(c.TLS)
	})
	set("upstream.server_name", func() { c.TLS.ServerName = u.ServerName })
	set("upstream.alpn", func() { c.TLS.ALPN = u.ALPN })
	set("upstream.psk_identity", func() { c.PSK = l.upstreamKey() })
	set("upstream.keepalive", func() { c.KeepAlive = time.Duration(u.Keepalive) })
	set("upstream.session_expiry", func() { c.SessionExpiry = time.Duration(u.SessionExpiry) })
	set("upstream.max_backoff", func() { c.MaxBackoff = time.Duration(u.MaxBackoff) })
	set("upstream.batch_delay", func() { c.BatchDelay = time.Duration(u.BatchDelay) })
	set("upstream.max_rate", func() { c.Limits.Rate = u.MaxRate })
	set("upstream.max_inflight", func() { c.Limits.InFlight = u.MaxInflight })
	set("upstream.max_packet", func() { c.Limits.PacketSize = int(within(l, "upstream.max_packet", u.MaxPacket, 0, largestPacket)) })
	c.Limits.NoRetain, c.Metered = u.NoRetain, u.Metered
}

// upstreamKeyPair blames the line of the file that is at fault.
func (l *loader) upstreamKeyPair(t dial.TLS) {
	switch u := l.File.Upstream; {
	case u.CertFile != "" && u.KeyFile == "":
		l.refuse("upstream.cert_file", "a client certificate needs its key_file")
	case u.CertFile == "" && u.KeyFile != "":
		l.refuse("upstream.key_file", "a private key needs its cert_file")
	case t.Certificate != nil && t.Key != nil:
		_, err := transport.KeyPair(t.Certificate, t.Key)
		if _, ok := errors.AsType[*transport.KeyError](err); ok {
			l.check("upstream.key_file", err)
		}
	}
}

// upstreamNotes lists what is valid in [upstream], and probably not what the writer wants.
func (c *Config) upstreamNotes(note func(format string, args ...any)) {
	b := c.Bridge
	someSecure := slices.ContainsFunc(b.URLs, transport.URL.Secure)
	for _, url := range b.URLs {
		if service := cloud.FixedTopics(url.Host); service != "" {
			note("%s is %s, which takes only its own topics and cannot be an upstream.", url.Host, service)
		}
		if url.Secure() || web.IsLoopback(url.Host) && !someSecure {
			continue
		}
		if b.Password+url.Password != "" {
			note("The password goes to %s in clear text: that URL is not encrypted.", url)
		}
		if len(b.PSK.Key)+len(b.TLS.CA)+len(b.TLS.Certificate) > 0 {
			note("The pre-shared key or certificates are not used for %s: that URL is not encrypted, and its broker is not verified.", url)
		}
	}
	if len(b.URLs) > 0 && b.Protocol != dial.MQTT5 && strings.ContainsAny(b.Gateway, dial.NATSForbids) {
		note("If the upstream is NATS, the id %q will not work: it refuses a dot or a space.", b.Gateway)
	}
}

func (l *loader) upstreamKey() dial.PSK {
	u := l.File.Upstream
	u.PSKIdentity = l.login("upstream.psk_identity", u.PSKIdentity)
	psk := dial.PSK{Identity: u.PSKIdentity, Handshake: pskHandshake}
	var err error
	switch text := l.secret("upstream.psk", u.PSK, u.PSKFile); {
	case text == "":
	case u.PSKFile != "":
		psk.Identity, psk.Key, err = keys.ReadOne(l.resolve(u.PSKFile), u.PSKIdentity)
		l.check("upstream.psk_file", err)
	default:
		psk.Key, err = keys.ParseHex(text)
		l.check("upstream.psk", err)
	}
	return psk
}

func pskHandshake(ctx context.Context, conn net.Conn, identity string, key []byte) (net.Conn, error) {
	client := tlspsk.Client(conn, &tlspsk.Config{Identity: identity, PSK: key})
	return client, client.HandshakeContext(ctx)
}

func (l *loader) routes() *route.Table {
	var written []route.Route
	for _, r := range l.File.Routes {
		written = append(written, route.Route{
			Direction: route.Direction(r.Direction), Filter: r.Filter, LocalPrefix: r.LocalPrefix, UpstreamPrefix: r.UpstreamPrefix,
			Priority: r.Priority, Expiry: time.Duration(r.Expiry), Once: r.Once,
		})
	}
	routes, err := route.NewTable(l.File.Name(), written)
	// The default routes fail only on a bad id, which has been refused already.
	if wrong, ok := errors.AsType[*route.Error](err); ok && written != nil {
		l.check(fmt.Sprintf("route[%d]", wrong.Index), wrong.Err)
	}
	return routes
}
