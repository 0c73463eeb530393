package tlspsk

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
)

// maxPadding counts the byte that gives the padding's length.
const maxPadding = 256

type cbcMode interface {
	cipher.BlockMode
	SetIV([]byte)
}

// recordMAC is the MAC of RFC 5246, Section 6.2.3.1. It is valid until the next call.
func (h *halfConn) recordMAC(st *cipherState, header, content []byte) []byte {
	st.mac.Reset()
	st.mac.Write(h.pseudoHeader(st, header, len(content)))
	st.mac.Write(content)
	return st.mac.Sum(st.sum[:0])
}

// explicitIVLen is zero in TLS 1.0, where each record's IV is the last block of
// the one before (RFC 2246, Section 6.2.3.2).
func (h *halfConn) explicitIVLen() int {
	if h.version == tls.VersionTLS10 {
		return 0
	}
	return aes.BlockSize
}

// sealCBC completes a record as in RFC 5246, Section 6.2.3.2, or RFC 7366, Section 3.
func (h *halfConn) sealCBC(st *cipherState, header, plaintext []byte) []byte {
	iv := h.iv[:h.explicitIVLen()]
	rand.Read(iv)
	record := append(header, iv...)

	start := len(record)
	record = append(record, plaintext...)
	if !h.encryptThenMAC {
		record = append(record, h.recordMAC(st, header, record[start:])...)
	}
	padding := aes.BlockSize - len(record[start:])%aes.BlockSize
	for range padding {
		record = append(record, byte(padding-1))
	}

	st.cbc.SetIV(h.iv[:])
	st.cbc.CryptBlocks(record[start:], record[start:])
	copy(h.iv[:], record[len(record)-aes.BlockSize:])

	if h.encryptThenMAC {
		record = append(record, h.recordMAC(st, header, record[recordHeaderLen:])...)
	}
	return record
}

// decryptCBC decrypts body in place. It fails, on public lengths alone, unless
// that gives at least atLeast bytes, which must be positive.
func (h *halfConn) decryptCBC(st *cipherState, body []byte, atLeast int) ([]byte, bool) {
	explicit := h.explicitIVLen()
	if len(body)%aes.BlockSize != 0 || len(body) < explicit+atLeast {
		return nil, false
	}
	copy(h.iv[:], body[:explicit])
	st.cbc.SetIV(h.iv[:])
	blocks := body[explicit:]
	copy(h.iv[:], blocks[len(blocks)-aes.BlockSize:])
	st.cbc.CryptBlocks(blocks, blocks)
	return blocks, true
}

// openEncryptThenMAC decrypts nothing that is not authentic (RFC 7366, Section 3).
func (h *halfConn) openEncryptThenMAC(st *cipherState, record []byte) ([]byte, error) {
	end := len(record) - h.suite.macLen
	if end < recordHeaderLen {
		return nil, errBadRecord
	}
	body := record[recordHeaderLen:end]
	if !hmac.Equal(h.recordMAC(st, record, body), record[end:]) {
		return nil, errBadRecord
	}
	padded, ok := h.decryptCBC(st, body, 1)
	if !ok {
		return nil, errBadRecord
	}
	padding, good := checkPadding(padded, len(padded))
	if good != 1 {
		return nil, errBadRecord
	}
	return padded[:len(padded)-padding], nil
}

// openMACThenEncrypt must not reveal, by its error or its duration, anything
// about the padding of a forged record: that is the Lucky 13 attack. So it does
// not branch on the padding, and hashes as many blocks whatever its length.
func (h *halfConn) openMACThenEncrypt(st *cipherState, record []byte) ([]byte, error) {
	macLen := h.suite.macLen
	padded, ok := h.decryptCBC(st, record[recordHeaderLen:], macLen+1)
	if !ok {
		return nil, errBadRecord
	}
	room := len(padded) - macLen
	padding, good := checkPadding(padded, room)
	length := room - padding

	// Visit every place where the MAC could be, so that the cache does not show where it was.
	shortest, claimed := max(0, room-maxPadding), make([]byte, maxHashLen)[:macLen]
	for at := shortest; at < room; at++ {
		subtle.ConstantTimeCopy(subtle.ConstantTimeEq(int32(at), int32(length)), claimed, padded[at:at+macLen])
	}

	if st.constantTimeMAC == nil {
		st.constantTimeMAC = newConstantTimeMAC(h.suite.macHash(), h.secret[:macLen])
	}
	computed := st.constantTimeMAC.sum(h.pseudoHeader(st, record, length), padded[:room-1], shortest, length)
	if good&subtle.ConstantTimeCompare(computed, claimed) != 1 {
		return nil, errBadRecord
	}
	return padded[:length], nil
}

// checkPadding returns the length of the padding that ends b, and good = 1 if
// it is well formed and at most room bytes. Bad padding counts as one byte, so
// that the caller goes on to check a MAC. The time depends only on len(b).
func checkPadding(b []byte, room int) (length, good int) {
	value := b[len(b)-1]
	length = int(value) + 1
	good = subtle.ConstantTimeLessOrEq(length, room)
	for back := 1; back <= min(maxPadding, len(b)); back++ {
		outside := 1 - subtle.ConstantTimeLessOrEq(back, length)
		good &= outside | subtle.ConstantTimeByteEq(b[len(b)-back], value)
	}
	return subtle.ConstantTimeSelect(good, length, 1), good
}
