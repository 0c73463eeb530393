package tlspsk

import "golang.org/x/crypto/cryptobyte"

// serverHello is the message of RFC 5246, Section 7.4.1.3, and RFC 8446,
// Section 4.1.3. With a special random it is a HelloRetryRequest.
type serverHello struct {
	raw message // as received

	version   uint16
	random    []byte
	sessionID []byte
	suite     uint16

	// TLS 1.2 and earlier.
	limits               sizeLimits
	pointFormats         bool
	encryptThenMAC       bool
	extendedMasterSecret bool
	renegotiationInfo    bool

	// TLS 1.3.
	selectedVersion uint16
	keyShare        keyShare // a HelloRetryRequest names only the group
	cookie          []byte
	acceptsKey      bool
	identityIndex   uint16
}

// sizeLimits is a server's answer to the two extensions that limit records.
type sizeLimits struct {
	maxFragmentCode uint8
	recordSizeLimit uint16
}

func (l sizeLimits) addExtensions(b *cryptobyte.Builder) {
	addExtension(b, l.maxFragmentCode != 0, extMaxFragmentLength, l.maxFragmentCode)
	addExtension(b, l.recordSizeLimit != 0, extRecordSizeLimit, packUint16s(l.recordSizeLimit)...)
}

func (m *serverHello) isRetry() bool { return string(m.random) == helloRetryRandom }

func (m *serverHello) hasExtensions12() bool {
	return m.limits != sizeLimits{} || m.pointFormats || m.encryptThenMAC || m.extendedMasterSecret || m.renegotiationInfo
}

func (m *serverHello) hasExtensions13() bool {
	return m.selectedVersion != 0 || m.keyShare.group != 0 || m.cookie != nil || m.acceptsKey
}

func (m *serverHello) marshal() message {
	return buildMessage(typeServerHello, func(b *cryptobyte.Builder) {
		b.AddUint16(m.version)
		b.AddBytes(m.random)
		addBytes8(b, m.sessionID)
		b.AddUint16(m.suite)
		b.AddUint8(compressionNone)
		// A client that sent no extensions may not expect even an empty block.
		if m.hasExtensions12() || m.hasExtensions13() {
			b.AddUint16LengthPrefixed(m.addExtensions)
		}
	})
}

func (m *serverHello) addExtensions(b *cryptobyte.Builder) {
	addExtension(b, m.renegotiationInfo, extRenegotiationInfo, 0)
	m.limits.addExtensions(b)
	addExtension(b, m.pointFormats, extPointFormats, 1, pointUncompressed)
	addExtension(b, m.encryptThenMAC, extEncryptThenMAC)
	addExtension(b, m.extendedMasterSecret, extExtendedMasterSecret)
	addExtension(b, m.selectedVersion != 0, extSupportedVersions, packUint16s(m.selectedVersion)...)
	buildExtension(b, m.keyShare.group != 0, extKeyShare, func(b *cryptobyte.Builder) {
		b.AddUint16(m.keyShare.group)
		if !m.isRetry() {
			addBytes16(b, m.keyShare.public)
		}
	})
	buildExtension(b, m.cookie != nil, extCookie, func(b *cryptobyte.Builder) { addBytes16(b, m.cookie) })
	addExtension(b, m.acceptsKey, extPreSharedKey, packUint16s(m.identityIndex)...)
}

func parseServerHello(msg message) (*serverHello, error) {
	m := &serverHello{raw: msg}
	s := cryptobyte.String(msg.body())
	var compression uint8
	if !s.ReadUint16(&m.version) || !s.ReadBytes(&m.random, randomLen) ||
		!readBytes8(&s, &m.sessionID) || len(m.sessionID) > maxSessionIDLen ||
		!s.ReadUint16(&m.suite) || !s.ReadUint8(&compression) {
		return nil, malformed("ServerHello")
	}
	if compression != compressionNone {
		return nil, faultf(alertIllegalParameter, "the server chose compression")
	}
	if s.Empty() {
		return m, nil
	}
	return m, readExtensions(s, m.readExtension)
}

func (m *serverHello) readExtension(id uint16, s cryptobyte.String) (rest []byte, err error) {
	ok := true
	switch id {
	case extPointFormats:
		var formats []byte
		m.pointFormats = true
		ok = readBytes8(&s, &formats) && len(formats) > 0
	case extEncryptThenMAC:
		m.encryptThenMAC = true
	case extExtendedMasterSecret:
		m.extendedMasterSecret = true
	case extRenegotiationInfo:
		m.renegotiationInfo = true
		return readRenegotiationInfo(s)
	case extSupportedVersions:
		ok = s.ReadUint16(&m.selectedVersion) && m.selectedVersion != 0
	case extKeyShare:
		ok = s.ReadUint16(&m.keyShare.group) && m.keyShare.group != 0 &&
			(m.isRetry() || readBytes16(&s, &m.keyShare.public))
	case extCookie:
		ok = readBytes16(&s, &m.cookie) && len(m.cookie) > 0
	case extPreSharedKey:
		m.acceptsKey = true
		ok = s.ReadUint16(&m.identityIndex)
	case extMaxFragmentLength:
		ok = s.ReadUint8(&m.limits.maxFragmentCode) && m.limits.maxFragmentCode != 0
	case extRecordSizeLimit:
		ok = s.ReadUint16(&m.limits.recordSizeLimit) && m.limits.recordSizeLimit != 0
	default:
		return nil, unsolicited(id)
	}
	if !ok {
		return nil, malformedExtension(id)
	}
	return s, nil
}

func unsolicited(id uint16) error {
	return faultf(alertUnsupportedExtension, "the server sent extension %d, which was not offered", id)
}

// marshalEncryptedExtensions builds the message of RFC 8446, Section 4.3.1.
func marshalEncryptedExtensions(limits sizeLimits) message {
	return buildMessage(typeEncryptedExtensions, func(b *cryptobyte.Builder) {
		b.AddUint16LengthPrefixed(limits.addExtensions)
	})
}

// checkEncryptedExtensions accepts only answers to what hello offered.
func checkEncryptedExtensions(msg message, hello *clientHello) error {
	return readExtensions(msg.body(), func(id uint16, _ cryptobyte.String) ([]byte, error) {
		if !hello.offersHint(id) {
			return nil, unsolicited(id)
		}
		return nil, nil
	})
}
