package tlspsk

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/tls"
	"encoding/binary"
	"hash"
	"sync"
	"weak"
)

const (
	nonceLen   = 12
	maxKeyLen  = 32
	maxHashLen = sha512.Size384

	// maxOverhead is the most that a record adds to its plaintext: CBC's IV,
	// MAC and a block of padding.
	maxOverhead = recordHeaderLen + aes.BlockSize + maxHashLen + aes.BlockSize
)

// A halfConn protects the records of one direction.
type halfConn struct {
	sync.Mutex
	err error // permanent once set

	suite *suite // nil while records travel in clear

	// seq cannot wrap: at a billion records a second that takes five centuries.
	seq uint64

	// Expanded keys are several times the size of a Conn, and follow from the
	// fields below. Held weakly, they cost an idle connection nothing, and a
	// busy one at most one expansion for each garbage collection.
	expanded weak.Pointer[cipherState]

	key    [maxKeyLen]byte
	iv     [aes.BlockSize]byte
	secret [maxHashLen]byte // CBC's MAC key, or TLS 1.3's traffic secret

	version        uint16
	encryptThenMAC bool
}

// cipherState is a direction's expanded keys, with scratch space for arguments
// that would otherwise be allocated for each record.
type cipherState struct {
	aead cipher.AEAD
	cbc  cbcMode
	mac  hash.Hash
	// For reading MAC-then-encrypt, where the length of the content is a secret.
	constantTimeMAC *constantTimeMAC

	nonce  [nonceLen]byte
	header [13]byte
	sum    [maxHashLen]byte
}

// trafficKeys are one direction's share of the key block (RFC 5246, Section 6.3).
type trafficKeys struct{ mac, key, iv []byte }

func (h *halfConn) setKeys(version uint16, s *suite, keys trafficKeys) {
	h.version, h.suite, h.seq = version, s, 0
	h.expanded = weak.Pointer[cipherState]{}
	copy(h.secret[:], keys.mac)
	copy(h.key[:], keys.key)
	copy(h.iv[:], keys.iv)
}

// setTrafficSecret derives TLS 1.3 keys (RFC 8446, Section 7.3).
func (h *halfConn) setTrafficSecret(s *suite, traffic secret13) {
	e := traffic.expander()
	key, iv := e.expand("key", nil, s.keyLen), e.expand("iv", nil, nonceLen)
	h.setKeys(tls.VersionTLS13, s, trafficKeys{key: key[:s.keyLen], iv: iv[:nonceLen]})
	copy(h.secret[:], traffic[:])
}

// updateTrafficSecret moves to the next generation of keys (RFC 8446, Section 7.2).
func (h *halfConn) updateTrafficSecret() {
	current := secret13(h.secret[:sha256.Size])
	h.setTrafficSecret(h.suite, current.expander().expand("traffic upd", nil, sha256.Size))
}

// state returns the expanded keys. A direction only ever passes one newCBC.
func (h *halfConn) state(newCBC func(cipher.Block, []byte) cipher.BlockMode) *cipherState {
	if st := h.expanded.Value(); st != nil {
		return st
	}
	st, key := new(cipherState), h.key[:h.suite.keyLen]
	if h.suite.cipher == aesCBC {
		st.cbc = newCBC(must(aes.NewCipher(key)), h.iv[:]).(cbcMode)
		st.mac = hmac.New(h.suite.macHash, h.secret[:h.suite.macLen])
	} else {
		st.aead = h.suite.newAEAD(key)
	}
	h.expanded = weak.Make(st)
	return st
}

// seal appends one record to dst, which must have room for it.
func (h *halfConn) seal(dst []byte, typ recordType, version uint16, plaintext []byte) []byte {
	record := append(dst[len(dst):], byte(typ), byte(version>>8), byte(version), 0, 0)

	// TLS 1.3 keeps ChangeCipherSpec only as a decoy, in clear (RFC 8446, Section 5).
	if h.suite == nil || typ == recordChangeCipherSpec {
		record = append(record, plaintext...)
	} else {
		switch st := h.state(cipher.NewCBCEncrypter); {
		case h.version == tls.VersionTLS13:
			record = h.seal13(st, record, plaintext)
		case h.suite.cipher == aesCBC:
			record = h.sealCBC(st, record, plaintext)
		default:
			record = h.sealAEAD(st, record, plaintext)
		}
		h.seq++
	}
	setRecordLength(record, len(record)-recordHeaderLen)
	return dst[:len(dst)+len(record)]
}

// open authenticates a whole record and decrypts it in place.
func (h *halfConn) open(record []byte) (typ recordType, plaintext []byte, err error) {
	typ, plaintext = recordType(record[0]), record[recordHeaderLen:]
	if h.suite != nil {
		switch st := h.state(cipher.NewCBCDecrypter); {
		case h.version == tls.VersionTLS13:
			typ, plaintext, err = h.open13(st, record)
		case h.suite.cipher != aesCBC:
			plaintext, err = h.openAEAD(st, record)
		case h.encryptThenMAC:
			plaintext, err = h.openEncryptThenMAC(st, record)
		default:
			plaintext, err = h.openMACThenEncrypt(st, record)
		}
		if err != nil {
			return 0, nil, err
		}
		h.seq++
	}
	if len(plaintext) > maxPlaintext {
		return 0, nil, errOversizedRecord
	}
	return typ, plaintext, nil
}

var errOversizedRecord = faultf(alertRecordOverflow, "oversized record")

// pseudoHeader is what TLS 1.2 and earlier authenticate beside the content:
// sequence number, type, version and length (RFC 5246, Section 6.2.3).
func (h *halfConn) pseudoHeader(st *cipherState, record []byte, length int) []byte {
	binary.BigEndian.PutUint64(st.header[:], h.seq)
	copy(st.header[8:], record[:3])
	setRecordLength(st.header[8:], length)
	return st.header[:]
}

func recordLength(header []byte) int { return int(binary.BigEndian.Uint16(header[3:])) }

func setRecordLength(header []byte, n int) { binary.BigEndian.PutUint16(header[3:], uint16(n)) }
