package tlspsk

import "encoding/binary"

// nonce is the IV with the sequence number XORed into its end (RFC 8446,
// Section 5.3; RFC 7905, Section 2). Where the IV is a four-byte salt, the rest
// of it is zero, so the sequence number itself becomes the explicit nonce.
func (h *halfConn) nonce(st *cipherState) []byte {
	copy(st.nonce[:], h.iv[:])
	tail := st.nonce[nonceLen-8:]
	binary.BigEndian.PutUint64(tail, binary.BigEndian.Uint64(tail)^h.seq)
	return st.nonce[:]
}

// sealAEAD completes a TLS 1.2 record (RFC 5246, Section 6.2.3.3).
func (h *halfConn) sealAEAD(st *cipherState, header, plaintext []byte) []byte {
	nonce := h.nonce(st)
	record := append(header, nonce[nonceLen-h.suite.explicitNonceLen():]...)
	start := len(record)
	// The copy keeps the caller's slice from escaping to the heap through the AEAD.
	record = append(record, plaintext...)
	return st.aead.Seal(record[:start], nonce, record[start:], h.pseudoHeader(st, header, len(plaintext)))
}

func (h *halfConn) openAEAD(st *cipherState, record []byte) ([]byte, error) {
	body, explicit := record[recordHeaderLen:], h.suite.explicitNonceLen()
	length := len(body) - explicit - st.aead.Overhead()
	if length < 0 {
		return nil, errBadRecord
	}
	nonce := h.nonce(st)
	copy(nonce[nonceLen-explicit:], body[:explicit])
	body = body[explicit:]
	plaintext, err := st.aead.Open(body[:0], nonce, body, h.pseudoHeader(st, record, length))
	if err != nil {
		return nil, errBadRecord
	}
	return plaintext, nil
}

// seal13 completes a TLS 1.3 record, whose true type follows the content
// (RFC 8446, Section 5.2). We add no padding.
func (h *halfConn) seal13(st *cipherState, header, plaintext []byte) []byte {
	record := append(append(header, plaintext...), header[0])
	inner := record[recordHeaderLen:]
	record[0] = byte(recordApplicationData)
	setRecordLength(record, len(inner)+st.aead.Overhead())
	sealed := st.aead.Seal(inner[:0], h.nonce(st), inner, record[:recordHeaderLen])
	return record[:recordHeaderLen+len(sealed)]
}

func (h *halfConn) open13(st *cipherState, record []byte) (recordType, []byte, error) {
	header, body := record[:recordHeaderLen], record[recordHeaderLen:]
	if recordType(header[0]) != recordApplicationData {
		return 0, nil, faultf(alertUnexpectedMessage, "unprotected record of type %d", header[0])
	}
	inner, err := st.aead.Open(body[:0], h.nonce(st), body, header)
	if err != nil {
		return 0, nil, errBadRecord
	}
	if len(inner) > maxPlaintext+1 {
		return 0, nil, errOversizedRecord
	}
	// RFC 8446, Section 5.4: the type is the last byte that is not zero.
	for end := len(inner) - 1; end >= 0; end-- {
		if inner[end] != 0 {
			return recordType(inner[end]), inner[:end], nil
		}
	}
	return 0, nil, faultf(alertUnexpectedMessage, "record holds only padding")
}
