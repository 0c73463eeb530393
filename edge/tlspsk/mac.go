package tlspsk

import (
	"crypto/subtle"
	"encoding"
	"encoding/binary"
	"hash"
	"math/bits"
)

// statefulHash is SHA-1 or SHA-2. Their encoded state is four bytes of type and
// then the chaining value, which after the last padded block is the digest.
type statefulHash interface {
	hash.Hash
	encoding.BinaryAppender
}

const chainingValueAt = 4

// constantTimeMAC is HMAC (RFC 2104) over a message whose length is a secret.
// A hash's own Sum takes longer for some lengths, so this pads the message itself,
// hashes every block in which it could end, and keeps the state after the right one.
type constantTimeMAC struct {
	hash               statefulHash
	innerPad, outerPad []byte
	// Scratch space.
	block, inner, state []byte
}

func newConstantTimeMAC(h hash.Hash, key []byte) *constantTimeMAC {
	pad := func(with byte) []byte {
		block := make([]byte, h.BlockSize()) // no suite's key is longer
		copy(block, key)
		for i := range block {
			block[i] ^= with
		}
		return block
	}
	return &constantTimeMAC{
		hash: h.(statefulHash), innerPad: pad(0x36), outerPad: pad(0x5c),
		block: make([]byte, h.BlockSize()), inner: make([]byte, h.Size()),
	}
}

// sum returns the MAC of header and content[:length], valid until the next call.
// Its time and its memory accesses depend on shortest and len(content), between
// which length lies, and not on length.
func (m *constantTimeMAC) sum(header, content []byte, shortest, length int) []byte {
	size := m.hash.BlockSize()
	// Division takes a time that depends on its operands.
	blockOf := func(offset int) int { return offset >> bits.TrailingZeros(uint(size)) }
	lengthField := size / 8 // FIPS 180-4, Section 5.1
	end := len(header) + length
	first, last := blockOf(len(header)+shortest), blockOf(len(header)+len(content)+lengthField)
	final := blockOf(end + lengthField)
	var bitCount [8]byte
	binary.BigEndian.PutUint64(bitCount[:], uint64(size+end)*8)

	m.hash.Reset()
	m.hash.Write(m.innerPad)
	if first > 0 {
		m.hash.Write(header)
		m.hash.Write(content[:first*size-len(header)])
	}
	for n := first; n <= last; n++ {
		for i := range m.block {
			at, b := n*size+i, byte(0)
			if at < len(header) {
				b = header[at]
			} else if at < len(header)+len(content) {
				b = content[at-len(header)]
			}
			inside, atEnd := subtle.ConstantTimeLessOrEq(at+1, end), subtle.ConstantTimeEq(int32(at), int32(end))
			m.block[i] = b&byte(-inside) | 0x80&byte(-atEnd)
		}
		isFinal := subtle.ConstantTimeEq(int32(n), int32(final))
		subtle.ConstantTimeCopy(isFinal, m.block[size-len(bitCount):], bitCount[:])
		m.hash.Write(m.block)
		m.state = must(m.hash.AppendBinary(m.state[:0]))
		subtle.ConstantTimeCopy(isFinal, m.inner, m.state[chainingValueAt:][:len(m.inner)])
	}

	m.hash.Reset()
	m.hash.Write(m.outerPad)
	m.hash.Write(m.inner)
	return m.hash.Sum(m.state[:0])
}
