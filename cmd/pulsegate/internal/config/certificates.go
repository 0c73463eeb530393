package config

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"iter"
	"slices"
)

// certificates returns the TLS settings of a listener that uses them.
func (l *loader) certificates(key string, written Listener) *tls.Config {
	if written.CertFile == "" || written.KeyFile == "" || written.CAFile == "" {
		l.refuse(key+".security", `"tls" needs cert_file and key_file, and the ca_file that signs the devices' certificates`)
		return nil
	}
	if written.MinTLS < "1.2" {
		l.refuse(key+".min_tls", `versions before 1.2 are only for security = "psk"`)
	}
	certPEM, keyPEM := l.content(key+".cert_file", written.CertFile), l.content(key+".key_file", written.KeyFile)
	authorities := l.authorities(key+".ca_file", written.CAFile)
	if certPEM == nil || keyPEM == nil {
		return nil
	}
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	l.check(key+".cert_file", err)
	l.noteExpiry(written.CertFile, certPEM)
	config := &tls.Config{Certificates: []tls.Certificate{pair}, ClientCAs: x509.NewCertPool()}
	for _, authority := range authorities {
		config.ClientCAs.AddCert(authority)
	}
	if lists := l.content(key+".crl_file", written.CRLFile); lists != nil {
		revoked, err := parseRevocations(lists, authorities)
		l.check(key+".crl_file", err)
		config.VerifyConnection = revoked.verify
	}
	return config
}

func (l *loader) authorities(key, path string) (all []*x509.Certificate) {
	text := l.content(key, path)
	for der := range pemBlocks(text, "CERTIFICATE") {
		if authority, err := x509.ParseCertificate(der); l.check(key, err) {
			all = append(all, authority)
		}
	}
	if text != nil && all == nil {
		l.refuse(key, "%s holds no certificate in PEM form", path)
	}
	return all
}

// noteExpiry keeps the soonest end among the certificates that we present.
func (l *loader) noteExpiry(path string, chain []byte) {
	for der := range pemBlocks(chain, "CERTIFICATE") {
		if c, err := x509.ParseCertificate(der); err == nil && (l.Expiring.Path == "" || c.NotAfter.Before(l.Expiring.NotAfter)) {
			l.Expiring = Certificate{Path: l.resolve(path), NotAfter: c.NotAfter}
		}
	}
}

func pemBlocks(text []byte, kind string) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
			if block.Type == kind && !yield(block.Bytes) {
				return
			}
		}
	}
}

// revocations holds the certificates that their issuers have withdrawn. A list
// that is past its date still counts: the box may be offline for months.
type revocations map[issued]bool

type issued struct{ issuer, serial string }

func parseRevocations(text []byte, authorities []*x509.Certificate) (revocations, error) {
	revoked, err := revocations{}, errors.New("it holds no revocation list in PEM form")
	for der := range pemBlocks(text, "X509 CRL") {
		var list *x509.RevocationList
		if list, err = x509.ParseRevocationList(der); err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(authorities, func(ca *x509.Certificate) bool { return list.CheckSignatureFrom(ca) == nil }) {
			return nil, fmt.Errorf("the list of %q is not signed by a certificate in ca_file", list.Issuer)
		}
		for _, entry := range list.RevokedCertificateEntries {
			revoked[issued{string(list.RawIssuer), entry.SerialNumber.String()}] = true
		}
	}
	return revoked, err
}

func (r revocations) verify(state tls.ConnectionState) error {
	for _, c := range slices.Concat(state.PeerCertificates, slices.Concat(state.VerifiedChains...)) {
		if r[issued{string(c.RawIssuer), c.SerialNumber.String()}] {
			return fmt.Errorf("the certificate of %q is revoked", c.Subject.CommonName)
		}
	}
	return nil
}
