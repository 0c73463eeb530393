// Package client is the MQTT client of the commands: pub, sub, monitor and the
// devices of demo. It stands on the bridge's own transport and link.
package client

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/pulsegate/pulsegate/bridge/cloud"
	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/transport"
	"github.com/pulsegate/pulsegate/edge/tlspsk"
)

// Options say how to reach a broker, and as whom.
type Options struct {
	// Options are the content of CONNECT. With no Version, 5 is tried and then
	// 3.1.1. Receive is the client's own.
	link.Options
	URL    transport.URL
	Proxy  transport.URL
	TLS    *tls.Config
	Limits cloud.Limits // that publishes keep within
	// With a PSK, it secures an mqtts or wss URL in place of certificates.
	Identity string
	PSK      []byte
}

const connectTimeout = 20 * time.Second

// Connect returns a client that the broker has accepted. The context bounds
// only the connecting.
func Connect(ctx context.Context, o Options) (*Client, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	options := transport.Options{TLS: o.TLS, Proxy: o.Proxy}
	if o.PSK != nil {
		options.PSK = func(ctx context.Context, conn net.Conn) (net.Conn, error) {
			secured := tlspsk.Client(conn, &tlspsk.Config{Identity: o.Identity, PSK: o.PSK})
			return secured, secured.HandshakeContext(ctx)
		}
	}
	c := newClient()
	o.Receive, c.pacer.Limits = c.inbox.put, o.Limits
	var err error
	c.link, err = new(link.Negotiator).Connect(ctx, o.Options, func() (net.Conn, error) { return transport.Dial(ctx, o.URL, options) })
	if err != nil {
		c.inbox.close()
		return nil, fmt.Errorf("cannot connect to %s: %w", o.URL, explain(err, o))
	}
	c.workers.Go(c.collectAcks)
	return c, nil
}

// refused marks the broker's refusal of what this client is or asks for, as against
// a fault of the network or of the moment.
type refused struct{ error }

func (r refused) Unwrap() error { return r.error }

// explain adds the likely next step to an error of connecting.
func explain(err error, o Options) error {
	refusal, isRefusal := errors.AsType[*link.Refusal](err)
	dial, dialling := errors.AsType[*transport.Error](err)
	handshaking := dialling && dial.Stage == transport.TLS
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case isRefusal:
		return explainRefusal(refusal)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("no answer came in time (%w)", err)
	case errors.Is(err, syscall.ECONNREFUSED):
		return errors.New("the connection was refused; is the broker running, and on that port?")
	case unverified:
		return refused{fmt.Errorf("%w; see --cafile and --server-name", err)}
	case handshaking && link.ClosedByPeer(err):
		return fmt.Errorf("it hung up in the handshake (%w); does that port speak TLS?", err)
	case handshaking && o.PSK != nil:
		return refused{fmt.Errorf("%w; check the key, and that the broker knows the identity %q", err, o.Identity)}
	case handshaking:
		return refused{fmt.Errorf("%w; does that port want a pre-shared key (--psk), a certificate (--cert) or no TLS?", err)}
	case dialling:
		return err
	case !o.URL.Secure():
		return fmt.Errorf("it did not answer in MQTT (%w); does that port want TLS (--psk or --cafile)?", err)
	}
	return fmt.Errorf("it did not answer in MQTT (%w); does it want a certificate (--cert)?", err)
}

func explainRefusal(refusal *link.Refusal) error {
	switch refusal.Code {
	case link.BadCredentials, link.NotAuthorized:
		return refused{fmt.Errorf("it said %w; check the user, the password and the client id", refusal)}
	case link.UnsupportedVersion:
		return refused{fmt.Errorf("it said %w; try another with -V", refusal)}
	case link.BadClientID:
		return refused{fmt.Errorf("it said %w; give another with -i", refusal)}
	}
	return fmt.Errorf("it said %w", refusal)
}
