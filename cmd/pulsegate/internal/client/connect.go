// Package client is the MQTT client of the commands: pub, sub, monitor and the
// devices of demo. It stands on the bridge's own transport and link.
package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/transport"
	"github.com/pulsegate/pulsegate/edge/tlspsk"
)

// Options say how to reach a broker, and as whom.
type Options struct {
	// Options are the content of CONNECT. With no Version, 5 is tried and then
	// 3.1.1. Receive is the client's own.
	link.Options
	URL   transport.URL
	Proxy transport.URL
	TLS   *tls.Config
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
	c, err := connect(ctx, o, cmp.Or(o.Version, link.V5))
	if o.Version == 0 && mayLackVersion(err) {
		c, err = connect(ctx, o, link.V311)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot connect to %s: %w", o.URL, explain(err, o))
	}
	return c, nil
}

func connect(ctx context.Context, o Options, version link.Version) (*Client, error) {
	way := transport.Options{TLS: o.TLS, Proxy: o.Proxy}
	if o.PSK != nil {
		way.PSK = func(ctx context.Context, conn net.Conn) (net.Conn, error) {
			secured := tlspsk.Client(conn, &tlspsk.Config{Identity: o.Identity, PSK: o.PSK})
			return secured, secured.HandshakeContext(ctx)
		}
	}
	conn, err := transport.Dial(ctx, o.URL, way)
	if err != nil {
		return nil, err
	}
	c := newClient()
	o.Version, o.Receive = version, c.inbox.put
	if c.link, err = link.Connect(ctx, conn, o.Options); err != nil {
		c.inbox.close()
		return nil, err
	}
	c.workers.Go(c.collectAcks)
	return c, nil
}

// mayLackVersion allows for old brokers, of which some just hang up on MQTT 5.
func mayLackVersion(err error) bool {
	if refusal, ok := errors.AsType[*link.Refusal](err); ok {
		return refusal.Code == link.UnsupportedVersion
	}
	_, dialling := errors.AsType[*transport.Error](err)
	return !dialling && (hungUp(err) || errors.Is(err, link.ErrMalformed))
}

func hungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET)
}

// refused marks the broker's no to what this client is or asks for, as against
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
	case handshaking && hungUp(err):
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
