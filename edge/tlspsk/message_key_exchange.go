package tlspsk

import "golang.org/x/crypto/cryptobyte"

// marshalServerKeyExchange builds the message of RFC 5489, Section 2, with an
// empty identity hint. Plain PSK suites need no such message.
func marshalServerKeyExchange(share keyShare) message {
	return buildMessage(typeServerKeyExchange, func(b *cryptobyte.Builder) {
		addBytes16(b, nil)
		b.AddUint8(curveTypeNamed)
		b.AddUint16(share.group)
		addBytes8(b, share.public)
	})
}

// parseServerKeyExchange drops the hint, as RFC 4279, Section 5.2, requires
// where no profile gives it a meaning.
func parseServerKeyExchange(msg message, ecdhe bool) (keyShare, error) {
	s := cryptobyte.String(msg.body())
	var hint []byte
	var share keyShare
	ok := readBytes16(&s, &hint)
	if ok && ecdhe {
		var curveType uint8
		ok = s.ReadUint8(&curveType) && curveType == curveTypeNamed &&
			s.ReadUint16(&share.group) && readBytes8(&s, &share.public) && len(share.public) > 0
	}
	if !ok || !s.Empty() {
		return keyShare{}, malformed("ServerKeyExchange")
	}
	return share, nil
}

// clientKeyExchange is the message of RFC 4279, Section 2. With a public value
// it is that of RFC 5489, Section 2.
type clientKeyExchange struct {
	identity []byte
	public   []byte
}

func (m clientKeyExchange) marshal() message {
	return buildMessage(typeClientKeyExchange, func(b *cryptobyte.Builder) {
		addBytes16(b, m.identity)
		if m.public != nil {
			addBytes8(b, m.public)
		}
	})
}

func parseClientKeyExchange(msg message, ecdhe bool) (clientKeyExchange, error) {
	s := cryptobyte.String(msg.body())
	var m clientKeyExchange
	ok := readBytes16(&s, &m.identity)
	if ok && ecdhe {
		ok = readBytes8(&s, &m.public) && len(m.public) > 0
	}
	if !ok || !s.Empty() {
		return clientKeyExchange{}, malformed("ClientKeyExchange")
	}
	return m, nil
}
