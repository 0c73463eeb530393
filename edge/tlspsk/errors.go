package tlspsk

import (
	"errors"
	"fmt"
)

// Causes of a [HandshakeError] that an operator can act on.
var (
	// ErrNotTLS means that the peer's first bytes are no TLS record.
	ErrNotTLS = errors.New("the peer does not speak TLS")
	// ErrOldVersion means that the peer's newest version is below MinVersion.
	ErrOldVersion = errors.New("the peer's TLS version is too old")
	// ErrNoCommonSuite means that the two ends share no cipher suite.
	ErrNoCommonSuite = errors.New("no pre-shared-key cipher suite in common")
	// ErrCertificatesOnly is the ErrNoCommonSuite of a client that has no use for a key.
	ErrCertificatesOnly = fmt.Errorf("%w, as the client knows only certificates", ErrNoCommonSuite)
	// ErrUnknownIdentity is known only to the server. The client sees a wrong key.
	ErrUnknownIdentity = errors.New("unknown identity")
	// ErrWrongKey means that the two ends do not hold the same key for the identity.
	ErrWrongKey = errors.New("wrong key")
	// ErrZerosDropped is the ErrWrongKey of a client that holds the right key, and
	// uses it without its leading zero bytes, as libmosquitto does before 1.4.15.
	ErrZerosDropped = fmt.Errorf("%w: the client dropped its leading zero bytes", ErrWrongKey)
)

// maxReportedIdentity keeps an unauthenticated peer from filling the log through an error.
const maxReportedIdentity = 256

// HandshakeError is the error of every failed handshake.
type HandshakeError struct {
	// Identity is the start of what the client claimed, if it got that far.
	// It is unproven and may hold any bytes.
	Identity string
	Err      error
}

func (e *HandshakeError) Error() string {
	if e.Identity == "" {
		return fmt.Sprintf("TLS-PSK handshake: %v", e.Err)
	}
	return fmt.Sprintf("TLS-PSK handshake as %q: %v", e.Identity, e.Err)
}

func (e *HandshakeError) Unwrap() error { return e.Err }

// A fault is an error of which an alert tells the peer. Steps only return
// it; [Conn.abort] sends the alert.
type fault struct {
	alert alert
	err   error
}

func faultf(a alert, format string, args ...any) error {
	return &fault{a, fmt.Errorf(format, args...)}
}

func malformed(what string) error {
	return faultf(alertDecodeError, "malformed %s", what)
}

func (f *fault) Error() string { return f.err.Error() }
func (f *fault) Unwrap() error { return f.err }

var errBadRecord = faultf(alertBadRecordMAC, "a record failed authentication")

type timeoutError interface {
	error
	Timeout() bool
}

func isTimeout(err error) bool {
	t, ok := errors.AsType[timeoutError](err)
	return ok && t.Timeout()
}
