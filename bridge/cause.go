package bridge

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"

	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/transport"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// cause is why the uplink is down. The values are a contract, in docs/upstream.md.
type cause string

const (
	notConfigured cause = "not_configured"
	connecting    cause = "connecting"
	noCarrier     cause = "no_carrier"
	noAddress     cause = "no_address"
	noRoute       cause = "no_route"
	dnsFailed     cause = "dns"
	refused       cause = "refused"
	timedOut      cause = "timeout"
	proxyFailed   cause = "proxy"
	tlsFailed     cause = "tls"
	clockNotSet   cause = "clock_not_set"
	upgradeFailed cause = "websocket"
	notAuthorized cause = "not_authorized"
	rejected      cause = "rejected"
	notMQTT       cause = "protocol"
	closed        cause = "closed"
	duplicateID   cause = "duplicate_id"
)

// failure is a cause with its words.
type failure struct {
	cause  cause
	detail string
}

func (f *failure) Error() string { return f.detail }

func failed(c cause, format string, args ...any) *failure {
	return &failure{c, fmt.Sprintf(format, args...)}
}

func (f *failure) ofPath() bool {
	return f.cause == noCarrier || f.cause == noAddress || f.cause == noRoute
}

var (
	errRedial  = errors.New("reconnecting by choice")
	errIgnored = errors.New("the broker answers, but does not acknowledge a message")
)

// explain names the cause of a dial or a session that failed.
func explain(err error, c *clock.Clock) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	if refusal, ok := errors.AsType[*link.Refusal](err); ok {
		return explainRefusal(refusal)
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		if now, known := c.Wall(c.Stamp()); !known || now.Before(invalid.Cert.NotBefore) {
			return failed(clockNotSet, "the broker's certificate cannot be checked, because this box believes that it is %s; set its clock or start a time service", now.UTC().Format("2006-01-02"))
		}
	}
	var stage transport.Stage
	if dial, ok := errors.AsType[*transport.Error](err); ok {
		stage = dial.Stage
	}
	status, _ := errors.AsType[transport.StatusError](err)
	network, _ := errors.AsType[*net.OpError](err)
	switch {
	case stage == transport.DNS:
		return failed(dnsFailed, "%v", err)
	case stage == transport.Proxy:
		return failed(proxyFailed, "%v", err)
	case errors.Is(err, link.ErrSilent), errors.Is(err, errIgnored):
		return failed(timedOut, "%v", err)
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, syscall.ETIMEDOUT), network != nil && network.Timeout():
		if stage == "" {
			return failed(timedOut, "the broker did not answer")
		}
		return failed(timedOut, "%s: no answer", stage)
	case errors.Is(err, syscall.ECONNREFUSED):
		return failed(refused, "nothing accepts connections on that port")
	case stage == transport.TCP, errors.Is(err, syscall.EHOSTUNREACH), errors.Is(err, syscall.ENETUNREACH):
		return failed(noRoute, "%v", err)
	case stage == transport.TLS, network != nil && network.Op == "remote error": // TLS 1.3 refuses a client after the handshake
		return failed(tlsFailed, "%v", err)
	case status == 401 || status == 403:
		return failed(notAuthorized, "%v", err)
	case stage == transport.WebSocket:
		return failed(upgradeFailed, "%v", err)
	case errors.Is(err, link.ErrMalformed):
		return failed(notMQTT, "%v; check the URL's scheme and port", err)
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.ECONNRESET):
		return failed(closed, "the broker closed the connection")
	}
	return failed(closed, "the connection broke: %v", err)
}

func explainRefusal(r *link.Refusal) *failure {
	switch r.Code {
	case link.BadCredentials, link.NotAuthorized, link.Banned:
		return failed(notAuthorized, "the broker said: %v; check the credentials, and what they may do", r)
	case link.UnsupportedVersion:
		return failed(notMQTT, `the broker said: %v; set protocol = "auto"`, r)
	case link.TakenOver:
		return failed(duplicateID, "another client connected with this gateway's client id")
	case 0, link.ShuttingDown:
		return failed(closed, "the broker said: %v", r)
	}
	return failed(rejected, "the broker said: %v", r)
}

// passing reports whether a refusal is about the broker's state, and so says
// nothing about the message that met it.
func passing(r *link.Refusal) bool {
	return !lasting(r) && r.Code > link.ImplementationSpecific
}

// lasting reports whether a refusal names a fault that trying again cannot cure.
func lasting(r *link.Refusal) bool {
	switch r.Code {
	case link.NotAuthorized, link.TopicInvalid, link.TooLarge, link.PayloadInvalid, link.RetainUnsupported:
		return true
	}
	return false
}

// provoked reports whether something that we sent may have ended the session.
func provoked(err error, f *failure) bool {
	if refusal, ok := errors.AsType[*link.Refusal](err); ok {
		return !passing(refusal)
	}
	return f.cause == closed || errors.Is(err, errIgnored)
}
