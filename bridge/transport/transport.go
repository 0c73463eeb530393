// Package transport opens the byte stream that MQTT runs over: TCP, then as
// needed an HTTP proxy, TLS or TLS-PSK, and a WebSocket.
package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"strings"
)

// Options say how to reach a broker. The zero value dials directly and trusts
// the system's certificate authorities.
type Options struct {
	TLS *tls.Config
	// PSK secures the connection in place of TLS with certificates. It returns
	// once the handshake is done.
	PSK   func(context.Context, net.Conn) (net.Conn, error)
	Proxy URL // from ParseProxy
	// TCP replaces the plain dialler. Its errors are returned as they are.
	TCP func(ctx context.Context, host string, port uint16) (net.Conn, error)
	// Passed is told of each stage after TCP that succeeds.
	Passed func(stage Stage, detail string)
}

// Stage is one step on the way to a broker.
type Stage string

// The stages, in order.
const (
	DNS       Stage = "DNS"
	TCP       Stage = "TCP"
	Proxy     Stage = "proxy"
	TLS       Stage = "TLS"
	WebSocket Stage = "WebSocket"
)

// Error says at which stage a dial failed.
type Error struct {
	Stage Stage
	Err   error
}

func (e *Error) Error() string { return string(e.Stage) + ": " + e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// Dial connects to the broker at u. The context bounds the dial alone. Closing
// the connection never waits for the peer.
func Dial(ctx context.Context, u URL, o Options) (net.Conn, error) {
	tcp, err := o.dialTCP(ctx, cmp.Or(o.Proxy, u))
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { tcp.Close() })
	conn := tcp
	for _, layer := range []struct {
		stage  Stage
		needed bool
		open   func(context.Context, net.Conn, URL) (net.Conn, string, error)
	}{
		{Proxy, o.Proxy != URL{}, o.tunnel},
		{TLS, u.Secure(), o.secure},
		{WebSocket, u.webSocket(), upgrade},
	} {
		if !layer.needed {
			continue
		}
		var detail string
		conn, detail, err = layer.open(ctx, conn, u)
		if err != nil {
			stop()
			tcp.Close()
			return nil, &Error{layer.stage, cmp.Or(ctx.Err(), err)}
		}
		if o.Passed != nil {
			o.Passed(layer.stage, detail)
		}
	}
	cancelled := !stop()
	if cancelled {
		return nil, &Error{TCP, ctx.Err()}
	}
	return &stream{conn, tcp}, nil
}

func (o Options) dialTCP(ctx context.Context, u URL) (net.Conn, error) {
	if o.TCP != nil {
		return o.TCP(ctx, u.Host, u.Port)
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", u.Address())
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return nil, &Error{DNS, err}
	} else if err != nil {
		return nil, &Error{TCP, err}
	}
	return conn, nil
}

func (o Options) secure(ctx context.Context, conn net.Conn, u URL) (net.Conn, string, error) {
	if o.PSK != nil {
		secured, err := o.PSK(ctx, conn)
		return secured, "pre-shared key", err
	}
	config := cmp.Or(o.TLS, &tls.Config{}).Clone()
	host, _, _ := strings.Cut(u.Host, "%") // an IPv6 zone is no part of the name
	config.ServerName = cmp.Or(config.ServerName, host)
	if config.RootCAs != nil {
		config.InsecureSkipVerify = true // verifyPrivate does all of it
		config.VerifyConnection = func(state tls.ConnectionState) error { return verifyPrivate(config, state.PeerCertificates) }
	}
	client := tls.Client(conn, config)
	if err := client.HandshakeContext(ctx); err != nil {
		return nil, "", err
	}
	state := client.ConnectionState()
	expiry := state.PeerCertificates[0].NotAfter.Format("2006-01-02")
	return client, tls.VersionName(state.Version) + ", certificate valid until " + expiry, nil
}

// stream skips the closing handshakes of TLS and WebSocket, which wait for seconds on a
// dead link. MQTT has its own DISCONNECT.
type stream struct {
	net.Conn
	tcp net.Conn
}

func (s *stream) Close() error {
	err := s.tcp.Close()
	s.Conn.Close()
	return err
}

func (s *stream) LocalAddr() net.Addr  { return s.tcp.LocalAddr() }
func (s *stream) RemoteAddr() net.Addr { return s.tcp.RemoteAddr() }
