// Package certs reads certificate authorities and revocation lists in the forms
// that OpenSSL takes, and so Mosquitto does.
package certs

import (
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/textfile"
)

// Purpose is what an authority's certificates are to be used for (RFC 5280, 4.2.1.12).
type Purpose asn1.ObjectIdentifier

// The purposes.
var (
	ForServers = Purpose{1, 3, 6, 1, 5, 5, 7, 3, 1}
	ForClients = Purpose{1, 3, 6, 1, 5, 5, 7, 3, 2}
	forAny     = Purpose{2, 5, 29, 37, 0}
)

var hashedName = regexp.MustCompile(`^[0-9a-f]{8}\.[0-9]+$`)

// ReadAuthorities returns the certificates in a file or a folder.
func ReadAuthorities(path string, purpose Purpose) (all []*x509.Certificate, err error) {
	files, err := AuthorityFiles(path)
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		text, err := textfile.Read(file)
		if err != nil {
			return nil, err
		}
		some, err := parseAuthorities([]byte(text), purpose)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		all = append(all, some...)
	}
	if all == nil {
		return nil, fmt.Errorf("%s holds no certificate in PEM form that may be trusted for this", path)
	}
	return all, nil
}

// AuthorityFiles returns path, or the authorities' files in it if it is a folder. Like
// OpenSSL it takes only those that `openssl rehash` has named, so that a
// certificate which merely lies in the folder is not trusted.
func AuthorityFiles(path string) ([]string, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return []string{path}, nil // reading it gives the better error
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	var files []string
	for _, entry := range entries {
		if hashedName.MatchString(entry.Name()) {
			files = append(files, filepath.Join(path, entry.Name()))
		}
	}
	if files == nil {
		return nil, fmt.Errorf("no certificate in the folder %s has a hashed name; run `openssl rehash %[1]s`, or name one file", path)
	}
	return files, nil
}

// parseAuthorities returns the certificates in text, less those that a TRUSTED
// CERTIFICATE block keeps from purpose.
func parseAuthorities(text []byte, purpose Purpose) (all []*x509.Certificate, err error) {
	for block := range Blocks(text, "CERTIFICATE", "X509 CERTIFICATE", "TRUSTED CERTIFICATE") {
		var der asn1.RawValue
		settings, err := asn1.Unmarshal(block, &der)
		if err != nil {
			return nil, fmt.Errorf("a certificate is damaged: %w", err)
		}
		authority, err := x509.ParseCertificate(der.FullBytes)
		if err != nil {
			return nil, err
		}
		trusted, err := trusts(settings, purpose)
		if err != nil {
			return nil, fmt.Errorf("the trust settings of %q are damaged: %w", authority.Subject, err)
		}
		if trusted {
			all = append(all, authority)
		}
	}
	return all, nil
}

// trusts reads what `openssl x509 -addtrust` and `-addreject` append to a certificate.
func trusts(der []byte, purpose Purpose) (bool, error) {
	if len(der) == 0 {
		return true, nil
	}
	var settings struct {
		Trusted  []asn1.ObjectIdentifier `asn1:"optional"`
		Rejected []asn1.ObjectIdentifier `asn1:"optional,tag:0"`
	}
	_, err := asn1.Unmarshal(der, &settings)
	covers := func(id asn1.ObjectIdentifier) bool {
		return id.Equal(asn1.ObjectIdentifier(purpose)) || id.Equal(asn1.ObjectIdentifier(forAny))
	}
	return !slices.ContainsFunc(settings.Rejected, covers) && (settings.Trusted == nil || slices.ContainsFunc(settings.Trusted, covers)), err
}

// Pool returns the authorities as crypto/tls wants them.
func Pool(authorities []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, authority := range authorities {
		pool.AddCert(authority)
	}
	return pool
}

// Blocks yields the content of the PEM blocks of these types.
func Blocks(text []byte, types ...string) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
			if slices.Contains(types, block.Type) && !yield(block.Bytes) {
				return
			}
		}
	}
}
