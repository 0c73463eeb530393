package tlspsk

import (
	"slices"

	"golang.org/x/crypto/cryptobyte"
)

// A message is a whole handshake message, with its header.
type message []byte

func (m message) typ() uint8   { return m[0] }
func (m message) body() []byte { return m[handshakeHeaderLen:] }

func newMessage(typ uint8, body []byte) message {
	n := len(body)
	return append(append(make([]byte, 0, handshakeHeaderLen+n), typ, byte(n>>16), byte(n>>8), byte(n)), body...)
}

// buildMessage cannot overflow a length: whatever we send is our own, or
// bounded by maxHandshake.
func buildMessage(typ uint8, body cryptobyte.BuilderContinuation) message {
	b := cryptobyte.NewBuilder(make([]byte, 0, 128))
	b.AddUint8(typ)
	b.AddUint24LengthPrefixed(body)
	return b.BytesOrPanic()
}

func addBytes8(b *cryptobyte.Builder, v []byte) {
	b.AddUint8(uint8(len(v)))
	b.AddBytes(v)
}

func addBytes16(b *cryptobyte.Builder, v []byte) {
	b.AddUint16(uint16(len(v)))
	b.AddBytes(v)
}

func packUint16s(values ...uint16) []byte {
	packed := make([]byte, 0, 2*len(values))
	for _, v := range values {
		packed = append(packed, byte(v>>8), byte(v))
	}
	return packed
}

// addExtension adds one whose content is ready, if present is true.
func addExtension(b *cryptobyte.Builder, present bool, id uint16, content ...byte) {
	if present {
		b.AddUint16(id)
		addBytes16(b, content)
	}
}

// buildExtension adds the one that content writes, if present is true.
func buildExtension(b *cryptobyte.Builder, present bool, id uint16, content cryptobyte.BuilderContinuation) {
	if present {
		b.AddUint16(id)
		b.AddUint16LengthPrefixed(content)
	}
}

func readBytes8(s *cryptobyte.String, out *[]byte) bool {
	return s.ReadUint8LengthPrefixed((*cryptobyte.String)(out))
}

func readBytes16(s *cryptobyte.String, out *[]byte) bool {
	return s.ReadUint16LengthPrefixed((*cryptobyte.String)(out))
}

// unpackUint16s refuses an empty list, as every such list in TLS does.
func unpackUint16s(packed []byte, out *[]uint16) bool {
	*out = make([]uint16, len(packed)/2)
	for i := range *out {
		(*out)[i] = uint16(packed[2*i])<<8 | uint16(packed[2*i+1])
	}
	return len(packed) > 0 && len(packed)%2 == 0
}

// readExtensions parses the block of extensions that ends a message. read takes
// one extension and returns what it left of the content, which must be nothing.
func readExtensions(s cryptobyte.String, read func(id uint16, content cryptobyte.String) (rest []byte, err error)) error {
	var block cryptobyte.String
	if !s.ReadUint16LengthPrefixed(&block) || !s.Empty() {
		return malformed("block of extensions")
	}
	seen := make([]uint16, 0, maxExtensions)
	for !block.Empty() {
		var id uint16
		var content cryptobyte.String
		if !block.ReadUint16(&id) || !block.ReadUint16LengthPrefixed(&content) {
			return malformed("block of extensions")
		}
		if len(seen) == maxExtensions {
			return faultf(alertIllegalParameter, "more than %d extensions", maxExtensions)
		}
		if slices.Contains(seen, id) {
			return faultf(alertIllegalParameter, "extension %d appears twice", id) // RFC 8446, Section 4.2
		}
		seen = append(seen, id)
		rest, err := read(id, content)
		if err != nil {
			return err
		}
		if len(rest) > 0 {
			return malformedExtension(id)
		}
	}
	return nil
}

func malformedExtension(id uint16) error {
	return faultf(alertDecodeError, "malformed extension %d", id)
}

// readRenegotiationInfo accepts only the form for a first handshake (RFC 5746,
// Sections 3.4 and 3.6).
func readRenegotiationInfo(s cryptobyte.String) (rest []byte, err error) {
	var previous []byte
	if !readBytes8(&s, &previous) {
		return nil, malformedExtension(extRenegotiationInfo)
	}
	if len(previous) > 0 {
		return nil, faultf(alertHandshakeFailure, "the peer takes this handshake for a renegotiation")
	}
	return s, nil
}
