package config

import (
	"crypto/rsa"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/certs"
)

// certificates returns the TLS settings of a listener that uses them.
func (l *loader) certificates(key string, written Listener) *tls.Config {
	if written.CertFile == "" || written.KeyFile == "" {
		l.refuse(key+".security", `"tls" needs cert_file and key_file`)
		return nil
	}
	if written.MinTLS < "1.2" {
		l.refuse(key+".min_tls", `versions before 1.2 are only for security = "psk"`)
	}
	certPEM, keyPEM := l.content(key+".cert_file", written.CertFile), l.content(key+".key_file", written.KeyFile)
	authorities := l.authorities(key+".ca_file", written.CAFile, certs.ForClients)
	if certPEM == nil || keyPEM == nil {
		return nil
	}
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	l.check(key+".cert_file", err)
	l.noteExpiry(written.CertFile, certPEM)
	config := &tls.Config{Certificates: []tls.Certificate{pair}}
	if authorities != nil {
		config.ClientCAs = certs.Pool(authorities)
	}
	if lists := l.content(key+".crl_file", written.CRLFile); lists != nil {
		revoked, err := certs.ParseRevocations(lists, authorities)
		l.check(key+".crl_file", err)
		config.VerifyConnection = revoked.Verify
	}
	if written.RSAKeyExchange {
		if _, isRSA := pair.PrivateKey.(*rsa.PrivateKey); err == nil && !isRSA {
			l.refuse(key+".rsa_key_exchange", "it needs a certificate with an RSA key, which %s is not", written.CertFile)
		}
		config.CipherSuites = suitesWithRSAKeyExchange()
	}
	return config
}

// suitesWithRSAKeyExchange adds them to Go's defaults, which still go first.
func suitesWithRSAKeyExchange() (ids []uint16) {
	for _, suite := range slices.Concat(tls.CipherSuites(), tls.InsecureCipherSuites()) {
		if !suite.Insecure || strings.HasPrefix(suite.Name, "TLS_RSA_WITH_AES_") {
			ids = append(ids, suite.ID)
		}
	}
	return ids
}

func (l *loader) authorities(key, path string, purpose certs.Purpose) []*x509.Certificate {
	if path == "" {
		return nil
	}
	all, err := certs.ReadAuthorities(l.resolve(path), purpose)
	l.check(key, err)
	l.digests[key] = sha256.Sum256(encodeCertificates(all))
	return all
}

func encodeCertificates(all []*x509.Certificate) (text []byte) {
	for _, c := range all {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Raw})...)
	}
	return text
}

// noteExpiry keeps the soonest end among the certificates that we present.
func (l *loader) noteExpiry(path string, chain []byte) {
	for der := range certs.Blocks(chain, "CERTIFICATE") {
		if c, err := x509.ParseCertificate(der); err == nil && (l.Expiring.Path == "" || c.NotAfter.Before(l.Expiring.NotAfter)) {
			l.Expiring = Certificate{Path: l.resolve(path), NotAfter: c.NotAfter}
		}
	}
}
