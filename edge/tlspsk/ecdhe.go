package tlspsk

import (
	"crypto/ecdh"
	"crypto/rand"
	"slices"
)

// Named groups (RFC 8446, Section 4.2.7).
const (
	groupP256   uint16 = 23
	groupP384   uint16 = 24
	groupX25519 uint16 = 29
)

// groups is in order of preference. P-384 costs ten times the others, and is
// there for devices that have nothing else.
var groups = []uint16{groupX25519, groupP256, groupP384}

// preferredGroup returns zero if none of the offered groups is ours.
func preferredGroup(offered []uint16) uint16 {
	for _, group := range groups {
		if slices.Contains(offered, group) {
			return group
		}
	}
	return 0
}

// A keyShare is one end's public value.
type keyShare struct {
	group  uint16
	public []byte
}

// An ephemeralKey serves one handshake and is never reused.
type ephemeralKey struct {
	keyShare
	private *ecdh.PrivateKey
}

func newEphemeralKey(group uint16) (*ephemeralKey, error) {
	var curve ecdh.Curve
	switch group {
	case groupX25519:
		curve = ecdh.X25519()
	case groupP256:
		curve = ecdh.P256()
	case groupP384:
		curve = ecdh.P384()
	default:
		return nil, faultf(alertIllegalParameter, "the peer chose group %d, which was not offered", group)
	}
	private, err := curve.GenerateKey(rand.Reader)
	if err != nil {
		return nil, err
	}
	return &ephemeralKey{keyShare{group, private.PublicKey().Bytes()}, private}, nil
}

// agree returns the shared secret. crypto/ecdh refuses points off the curve and
// results of zero, as RFC 8446, Sections 4.2.8.2 and 7.4.2, require.
func (k *ephemeralKey) agree(peerPublic []byte) ([]byte, error) {
	var shared []byte
	public, err := k.private.Curve().NewPublicKey(peerPublic)
	if err == nil {
		shared, err = k.private.ECDH(public)
	}
	if err != nil {
		return nil, faultf(alertIllegalParameter, "invalid key share: %w", err)
	}
	return shared, nil
}
