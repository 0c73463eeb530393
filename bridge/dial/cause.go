package dial

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"syscall"

	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/transport"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Cause is why the uplink is down. The values are a contract, in docs/link.md.
type Cause string

// The causes.
const (
	NotConfigured Cause = "not_configured"
	Connecting    Cause = "connecting"
	NoCarrier     Cause = "no_carrier"
	NoAddress     Cause = "no_address"
	NoRoute       Cause = "no_route"
	DNSFailed     Cause = "dns"
	Refused       Cause = "refused"
	TimedOut      Cause = "timeout"
	ProxyFailed   Cause = "proxy"
	TLSFailed     Cause = "tls"
	ClockNotSet   Cause = "clock_not_set"
	UpgradeFailed Cause = "websocket"
	NotAuthorized Cause = "not_authorized"
	Rejected      Cause = "rejected"
	NotMQTT       Cause = "protocol"
	Closed        Cause = "closed"
	DuplicateID   Cause = "duplicate_id"
)

// Failure is a cause with its words.
type Failure struct {
	Cause  Cause
	Detail string
}

func (f *Failure) Error() string { return f.Detail }

// Failed formats a Failure.
func Failed(c Cause, format string, args ...any) *Failure {
	return &Failure{c, fmt.Sprintf(format, args...)}
}

// OfPath reports whether the fault is in this box's interfaces or routes.
func (f *Failure) OfPath() bool {
	return f.Cause == NoCarrier || f.Cause == NoAddress || f.Cause == NoRoute
}

// MayBeOfWill reports whether a dial failed as it does at a broker that forbids the will.
func (f *Failure) MayBeOfWill() bool {
	return f.Cause == NotAuthorized || f.Cause == Rejected || f.Cause == Closed
}

// mayBeCaptive reports whether the path, rather than the broker, may be why an
// attempt failed after TCP connected, as behind a captive portal.
func (f *Failure) mayBeCaptive() bool {
	return f.Cause == TimedOut || f.Cause == TLSFailed || f.Cause == NotMQTT || f.Cause == UpgradeFailed
}

// Explain names the cause of a dial or a session that failed.
func Explain(err error, c *clock.Clock) *Failure {
	if f, ok := errors.AsType[*Failure](err); ok {
		return f
	}
	if refusal, ok := errors.AsType[*link.Refusal](err); ok {
		return explainRefusal(refusal)
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		if now, known := c.Wall(c.Stamp()); !known || now.Before(invalid.Cert.NotBefore) {
			return Failed(ClockNotSet, "the broker's certificate cannot be checked, because this box believes that it is %s; set its clock or start a time service", now.UTC().Format("2006-01-02"))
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
		return Failed(DNSFailed, "%v", err)
	case stage == transport.Proxy:
		return Failed(ProxyFailed, "%v", err)
	case errors.Is(err, link.ErrSilent):
		return Failed(TimedOut, "%v", err)
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, syscall.ETIMEDOUT), network != nil && network.Timeout():
		if stage == "" {
			return Failed(TimedOut, "the broker did not answer")
		}
		return Failed(TimedOut, "%s: no answer", stage)
	case errors.Is(err, syscall.ECONNREFUSED):
		return Failed(Refused, "nothing accepts connections on that port")
	case stage == transport.TCP, errors.Is(err, syscall.EHOSTUNREACH), errors.Is(err, syscall.ENETUNREACH):
		return Failed(NoRoute, "%v", err)
	case stage == transport.TLS, network != nil && network.Op == "remote error": // TLS 1.3 refuses a client after the handshake
		return Failed(TLSFailed, "%v", err)
	case status == 401 || status == 403:
		return Failed(NotAuthorized, "%v", err)
	case stage == transport.WebSocket:
		return Failed(UpgradeFailed, "%v", err)
	case errors.Is(err, link.ErrMalformed):
		return Failed(NotMQTT, "%v; check the URL's scheme and port", err)
	case link.ClosedByPeer(err):
		return Failed(Closed, "the broker closed the connection")
	}
	return Failed(Closed, "the connection broke: %v", err)
}

func explainRefusal(r *link.Refusal) *Failure {
	switch r.Code {
	case link.BadCredentials, link.NotAuthorized, link.Banned:
		return Failed(NotAuthorized, "the broker said: %v; check the credentials, and what they may do", r)
	case link.UnsupportedVersion:
		return Failed(NotMQTT, `the broker said: %v; set protocol = "auto"`, r)
	case link.TakenOver:
		return Failed(DuplicateID, "another client connected with this gateway's client id")
	case 0, link.ShuttingDown:
		return Failed(Closed, "the broker said: %v", r)
	}
	return Failed(Rejected, "the broker said: %v", r)
}
