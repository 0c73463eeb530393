package tlspsk

import (
	"crypto/sha256"

	"golang.org/x/crypto/cryptobyte"
)

// clientHello is the message of RFC 5246, Section 7.4.1.2, and RFC 8446,
// Section 4.1.2. An absent extension leaves its field zero.
type clientHello struct {
	raw message // as received, or as last marshalled

	version      uint16
	random       []byte
	sessionID    []byte
	suites       []uint16
	compressions []byte

	maxFragmentCode uint8
	recordSizeLimit uint16
	groups          []uint16

	// TLS 1.2 and earlier.
	pointFormats         []byte
	encryptThenMAC       bool
	extendedMasterSecret bool
	renegotiationInfo    bool

	// TLS 1.3.
	versions   []uint16
	cookie     []byte
	keyShares  []keyShare // empty but not nil asks for a HelloRetryRequest
	pskModes   []byte
	earlyData  bool
	identities [][]byte
	binders    [][]byte
}

// bindersLen is the size of the list of binders, which ends the message.
func (m *clientHello) bindersLen() int {
	n := 2
	for _, binder := range m.binders {
		n += 1 + len(binder)
	}
	return n
}

func (m *clientHello) marshal() message {
	m.raw = buildMessage(typeClientHello, func(b *cryptobyte.Builder) {
		b.AddUint16(m.version)
		b.AddBytes(m.random)
		addBytes8(b, m.sessionID)
		addBytes16(b, packUint16s(m.suites...))
		addBytes8(b, m.compressions)
		b.AddUint16LengthPrefixed(m.addExtensions)
	})
	return m.raw
}

func (m *clientHello) addExtensions(b *cryptobyte.Builder) {
	addExtension(b, m.maxFragmentCode != 0, extMaxFragmentLength, m.maxFragmentCode)
	addExtension(b, m.recordSizeLimit != 0, extRecordSizeLimit, packUint16s(m.recordSizeLimit)...)
	addExtension(b, m.encryptThenMAC, extEncryptThenMAC)
	addExtension(b, m.extendedMasterSecret, extExtendedMasterSecret)
	addExtension(b, m.renegotiationInfo, extRenegotiationInfo, 0)
	addExtension(b, m.earlyData, extEarlyData)
	buildExtension(b, m.groups != nil, extSupportedGroups, func(b *cryptobyte.Builder) { addBytes16(b, packUint16s(m.groups...)) })
	buildExtension(b, m.pointFormats != nil, extPointFormats, func(b *cryptobyte.Builder) { addBytes8(b, m.pointFormats) })
	buildExtension(b, m.versions != nil, extSupportedVersions, func(b *cryptobyte.Builder) { addBytes8(b, packUint16s(m.versions...)) })
	buildExtension(b, m.cookie != nil, extCookie, func(b *cryptobyte.Builder) { addBytes16(b, m.cookie) })
	buildExtension(b, m.pskModes != nil, extPSKModes, func(b *cryptobyte.Builder) { addBytes8(b, m.pskModes) })
	buildExtension(b, m.keyShares != nil, extKeyShare, m.addKeyShares)
	buildExtension(b, m.identities != nil, extPreSharedKey, m.addOfferedKeys)
}

func (m *clientHello) addKeyShares(b *cryptobyte.Builder) {
	b.AddUint16LengthPrefixed(func(b *cryptobyte.Builder) {
		for _, share := range m.keyShares {
			b.AddUint16(share.group)
			addBytes16(b, share.public)
		}
	})
}

func (m *clientHello) addOfferedKeys(b *cryptobyte.Builder) {
	b.AddUint16LengthPrefixed(func(b *cryptobyte.Builder) {
		for _, identity := range m.identities {
			addBytes16(b, identity)
			b.AddUint32(0) // an external key has no ticket age
		}
	})
	b.AddUint16LengthPrefixed(func(b *cryptobyte.Builder) {
		for _, binder := range m.binders {
			addBytes8(b, binder)
		}
	})
}

func parseClientHello(msg message) (*clientHello, error) {
	m := &clientHello{raw: msg}
	s := cryptobyte.String(msg.body())
	var suites []byte
	if !s.ReadUint16(&m.version) || !s.ReadBytes(&m.random, randomLen) ||
		!readBytes8(&s, &m.sessionID) || len(m.sessionID) > maxSessionIDLen ||
		!readBytes16(&s, &suites) || !unpackUint16s(suites, &m.suites) ||
		!readBytes8(&s, &m.compressions) || len(m.compressions) == 0 {
		return nil, malformed("ClientHello")
	}
	if s.Empty() {
		return m, nil // extensions are optional before TLS 1.3
	}
	if err := readExtensions(s, m.readExtension); err != nil {
		return nil, err
	}
	return m, m.checkBounds()
}

func (m *clientHello) checkBounds() error {
	switch {
	case m.maxFragmentCode > largestFragmentCode && m.recordSizeLimit == 0: // RFC 8449, Section 5
		return faultf(alertIllegalParameter, "max_fragment_length of an unknown size")
	case len(m.keyShares) > maxOffers || len(m.identities) > maxOffers:
		return faultf(alertIllegalParameter, "more than %d key shares or identities", maxOffers)
	}
	return nil
}

func (m *clientHello) readExtension(id uint16, s cryptobyte.String) (rest []byte, err error) {
	if m.identities != nil {
		// RFC 8446, Section 4.2.11: the binders cover only what comes before them.
		return nil, faultf(alertIllegalParameter, "pre_shared_key is not the last extension")
	}
	var list []byte
	ok := true
	switch id {
	case extMaxFragmentLength:
		ok = s.ReadUint8(&m.maxFragmentCode)
		if m.maxFragmentCode == 0 {
			m.maxFragmentCode = largestFragmentCode + 1 // as unknown as zero, which would pass for absent
		}
	case extRecordSizeLimit:
		ok = s.ReadUint16(&m.recordSizeLimit)
		if ok && m.recordSizeLimit < minRecordSizeLimit {
			return nil, faultf(alertIllegalParameter, "record_size_limit of %d", m.recordSizeLimit)
		}
	case extSupportedGroups:
		ok = readBytes16(&s, &list) && unpackUint16s(list, &m.groups)
	case extPointFormats:
		ok = readBytes8(&s, &m.pointFormats) && len(m.pointFormats) > 0
	case extEncryptThenMAC:
		m.encryptThenMAC = true
	case extExtendedMasterSecret:
		m.extendedMasterSecret = true
	case extRenegotiationInfo:
		m.renegotiationInfo = true
		return readRenegotiationInfo(s)
	case extSupportedVersions:
		ok = readBytes8(&s, &list) && unpackUint16s(list, &m.versions)
	case extCookie:
		ok = readBytes16(&s, &m.cookie) && len(m.cookie) > 0
	case extKeyShare:
		ok = readBytes16(&s, &list) && m.readKeyShares(list)
	case extPSKModes:
		ok = readBytes8(&s, &m.pskModes) && len(m.pskModes) > 0
	case extEarlyData:
		m.earlyData = true
	case extPreSharedKey:
		ok = readBytes16(&s, &list) && m.readIdentities(list) && readBytes16(&s, &list) && m.readBinders(list)
		if ok && len(m.identities) != len(m.binders) {
			return nil, faultf(alertIllegalParameter, "%d identities with %d binders", len(m.identities), len(m.binders))
		}
	default:
		return nil, nil // a server ignores what it does not know
	}
	if !ok {
		return nil, malformedExtension(id)
	}
	return s, nil
}

func (m *clientHello) readKeyShares(s cryptobyte.String) bool {
	m.keyShares = []keyShare{}
	for !s.Empty() {
		var share keyShare
		if !s.ReadUint16(&share.group) || !readBytes16(&s, &share.public) || len(share.public) == 0 {
			return false
		}
		m.keyShares = append(m.keyShares, share)
	}
	return true
}

func (m *clientHello) readIdentities(s cryptobyte.String) bool {
	const ticketAgeLen = 4
	for !s.Empty() {
		var identity []byte
		if !readBytes16(&s, &identity) || len(identity) == 0 || !s.Skip(ticketAgeLen) {
			return false
		}
		m.identities = append(m.identities, identity)
	}
	return m.identities != nil
}

func (m *clientHello) readBinders(s cryptobyte.String) bool {
	for !s.Empty() {
		var binder []byte
		if !readBytes8(&s, &binder) || len(binder) < sha256.Size {
			return false
		}
		m.binders = append(m.binders, binder)
	}
	return m.binders != nil
}
