package certs

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
)

// Revocations holds the certificates that their issuers have withdrawn. A list
// that is past its date still counts: the box may be offline for months.
type Revocations map[issued]bool

type issued struct{ issuer, serial string }

// ParseRevocations reads lists in PEM, each signed by one of the authorities.
//
//nolint:staticcheck // the newer parser refuses version 1, which `openssl ca` writes unless it has a crlnumber
func ParseRevocations(text []byte, authorities []*x509.Certificate) (Revocations, error) {
	var revoked Revocations
	for der := range Blocks(text, "X509 CRL") {
		list, err := x509.ParseDERCRL(der)
		if err != nil {
			return nil, fmt.Errorf("a revocation list is damaged: %w", err)
		}
		signers := slices.DeleteFunc(slices.Clone(authorities), func(ca *x509.Certificate) bool { return ca.CheckCRLSignature(list) != nil })
		if len(signers) == 0 {
			return nil, fmt.Errorf("the list of %q is not signed by a certificate in ca_file", list.TBSCertList.Issuer)
		}
		if revoked == nil {
			revoked = Revocations{}
		}
		for _, signer := range signers {
			for _, entry := range list.TBSCertList.RevokedCertificates {
				revoked[issued{string(signer.RawSubject), entry.SerialNumber.String()}] = true
			}
		}
	}
	if revoked == nil {
		return nil, errors.New("it holds no revocation list in PEM form; `openssl crl -inform DER` converts one")
	}
	return revoked, nil
}

// Verify refuses a peer if any certificate of its chain is revoked.
func (r Revocations) Verify(state tls.ConnectionState) error {
	for _, c := range slices.Concat(state.PeerCertificates, slices.Concat(state.VerifiedChains...)) {
		if r[issued{string(c.RawIssuer), c.SerialNumber.String()}] {
			return fmt.Errorf("the certificate of %q is revoked", c.Subject.CommonName)
		}
	}
	return nil
}
