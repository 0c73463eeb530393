package transport

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
)

// KeyError is a fault of the private key, and not of its certificate.
type KeyError struct{ error }

// KeyPair is tls.X509KeyPair, with errors that say which half is wrong and what to do.
func KeyPair(certPEM, keyPEM []byte) (tls.Certificate, error) {
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err == nil {
		return pair, nil
	}
	block, rest := pem.Decode(certPEM)
	for block != nil && block.Type != "CERTIFICATE" {
		block, rest = pem.Decode(rest)
	}
	if block == nil {
		return pair, errors.New("there is no certificate in PEM form")
	}
	if _, err := x509.ParseCertificate(block.Bytes); err != nil {
		return pair, fmt.Errorf("the certificate cannot be read: %w", err)
	}
	switch {
	case bytes.Contains(keyPEM, []byte("ENCRYPTED PRIVATE KEY")), bytes.Contains(keyPEM, []byte("4,ENCRYPTED")):
		err = errors.New("the private key is encrypted; write a copy without the passphrase with `openssl pkey -in OLD -out NEW`")
	case !bytes.Contains(keyPEM, []byte("PRIVATE KEY-----")):
		err = errors.New("there is no private key in PEM form")
	default:
		err = fmt.Errorf("the private key does not go with the certificate (%w)", err)
	}
	return pair, &KeyError{err}
}

// verifyPrivate checks a broker against authorities that the user chose. It
// follows crypto/tls, except that a certificate with no subjectAltName is matched
// by its common name, as OpenSSL's clients do (RFC 6125, 6.4.4).
func verifyPrivate(config *tls.Config, peer []*x509.Certificate) error {
	options := x509.VerifyOptions{Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
	if config.Time != nil {
		options.CurrentTime = config.Time()
	}
	for _, intermediate := range peer[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	chains, err := peer[0].Verify(options)
	if err == nil {
		err = withNames(peer[0], chains, config.ServerName).VerifyHostname(config.ServerName)
	}
	if err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: peer, Err: err}
	}
	return nil
}

var subjectAltName = asn1.ObjectIdentifier{2, 5, 29, 17}

// withNames returns leaf, or a stand-in that has its common name as its only name. Like
// Mosquitto, it also takes an address that was written among the DNS names.
func withNames(leaf *x509.Certificate, chains [][]*x509.Certificate, host string) *x509.Certificate {
	named := slices.ContainsFunc(leaf.Extensions, func(e pkix.Extension) bool { return e.Id.Equal(subjectAltName) })
	// Verify has not held the common name to an authority's name constraints.
	constrained := slices.ContainsFunc(slices.Concat(chains...), func(c *x509.Certificate) bool {
		return len(c.PermittedDNSDomains)+len(c.ExcludedDNSDomains)+len(c.PermittedIPRanges)+len(c.ExcludedIPRanges) > 0
	})
	name := strings.TrimSpace(leaf.Subject.CommonName)
	switch ip := net.ParseIP(name); {
	case !constrained && net.ParseIP(host) != nil && slices.Contains(leaf.DNSNames, host):
		return &x509.Certificate{IPAddresses: []net.IP{net.ParseIP(host)}}
	case named || constrained || name == "":
		return leaf
	case ip != nil:
		return &x509.Certificate{IPAddresses: []net.IP{ip}}
	}
	return &x509.Certificate{DNSNames: []string{name}}
}
