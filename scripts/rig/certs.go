package rig

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"path/filepath"
	"time"
)

// Cert is a certificate with its key, in memory and in PEM files.
type Cert struct {
	tls.Certificate
	CertFile, KeyFile string
}

// CA is a certificate authority made for one test.
type CA struct {
	Cert
	Pool *x509.CertPool
	t    T
}

const year = 365 * 24 * time.Hour

// NewCA returns a new authority.
func NewCA(t T) *CA {
	t.Helper()
	ca := &CA{Pool: x509.NewCertPool(), t: t}
	ca.Cert = ca.sign(&x509.Certificate{
		Subject:   pkix.Name{CommonName: "test CA " + rand.Text()},
		NotBefore: time.Now().Add(-10 * year), NotAfter: time.Now().Add(10 * year),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	})
	ca.Pool.AddCert(ca.Leaf)
	return ca
}

// Issue returns a certificate for a client of this name, or for a server at
// these host names and IP addresses.
func (ca *CA) Issue(name string, hosts ...string) Cert {
	ca.t.Helper()
	return ca.IssueValid(time.Now().Add(-time.Hour), time.Now().Add(year), name, hosts...)
}

// IssueValid is Issue with a chosen period of validity.
func (ca *CA) IssueValid(from, to time.Time, name string, hosts ...string) Cert {
	ca.t.Helper()
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: from, NotAfter: to,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return ca.sign(template)
}

func (ca *CA) sign(template *x509.Certificate) Cert {
	t := ca.t
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Check(t, err)
	parent, parentKey := ca.Leaf, ca.PrivateKey
	if template.IsCA {
		parent, parentKey = template, key
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), parentKey)
	Check(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	Check(t, err)

	dir := TempDir(t)
	save := func(name, kind string, der []byte) string {
		return WriteFile(t, filepath.Join(dir, name), string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	cert := Cert{CertFile: save("cert.pem", "CERTIFICATE", certDER), KeyFile: save("key.pem", "PRIVATE KEY", keyDER)}
	cert.Certificate, err = tls.LoadX509KeyPair(cert.CertFile, cert.KeyFile)
	Check(t, err)
	return cert
}
