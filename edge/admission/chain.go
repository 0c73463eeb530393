package admission

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"time"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Each certificate of a chain may move the time of its check on once.
const longestChain = 8

// chainVerifier checks a client's certificate, in a handshake and on a reload.
// crypto/tls would turn every device away from a box that has booted in 1970.
type chainVerifier struct {
	config *tls.Config
	clock  *clock.Clock
}

func (v chainVerifier) verify(state tls.ConnectionState) (err error) {
	if len(state.PeerCertificates) == 0 {
		return errors.New("the client has no certificate")
	}
	options := x509.VerifyOptions{
		Roots: v.config.ClientCAs, Intermediates: x509.NewCertPool(), CurrentTime: time.Now(),
		KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if v.config.Time != nil {
		options.CurrentTime = v.config.Time()
	}
	for _, certificate := range state.PeerCertificates[1:] {
		options.Intermediates.AddCert(certificate)
	}
	for range longestChain {
		state.VerifiedChains, err = state.PeerCertificates[0].Verify(options)
		// The time only moves forward, so nothing that has expired comes back.
		invalid, ok := errors.AsType[x509.CertificateInvalidError](err)
		if !ok || invalid.Reason != x509.Expired || !invalid.Cert.NotBefore.After(options.CurrentTime) || v.clock.Known() {
			break
		}
		options.CurrentTime = invalid.Cert.NotBefore
	}
	if err != nil || v.config.VerifyConnection == nil {
		return err
	}
	err = v.config.VerifyConnection(state)
	if err != nil {
		return revocation{err}
	}
	return nil
}

type revocation struct{ error }

func (r revocation) Unwrap() error { return r.error }

// IsRevocation is false for a certificate that has only expired or lost its
// authority, which may be a mistake in the config.
func IsRevocation(err error) bool {
	_, is := errors.AsType[revocation](err)
	return is
}

// ServerTLS returns a copy of config that, if it has ClientCAs, admits only
// verified clients. Its VerifyConnection may be asked again about a live connection.
func ServerTLS(config *tls.Config, minVersion uint16, clock *clock.Clock) *tls.Config {
	strict := config.Clone()
	strict.ClientAuth, strict.VerifyConnection = tls.RequireAnyClientCert, chainVerifier{config, clock}.verify
	if config.ClientCAs == nil { // with which x509 would trust every public authority
		strict.ClientAuth, strict.VerifyConnection = tls.NoClientCert, refuseCertificate
	}
	strict.MinVersion = minVersion
	strict.SessionTicketsDisabled = true // so that each connection shows a chain that is good now
	return strict
}

func refuseCertificate(state tls.ConnectionState) error {
	if len(state.PeerCertificates) > 0 {
		return errors.New("the listener no longer has a ca_file")
	}
	return nil
}
