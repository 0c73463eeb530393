package tlspsk

import (
	"crypto/hmac"
	"crypto/md5"
	"crypto/sha1"
	"crypto/subtle"
	"crypto/tls"
	"encoding/binary"
	"hash"
)

const (
	masterSecretLen = 48
	verifyDataLen   = 12
)

// A prf is the pseudorandom function of TLS 1.2 and earlier. It is keyed once
// for each secret, because setting up an HMAC costs more than using it.
type prf struct {
	mac    hash.Hash
	legacy hash.Hash // the MD5 half, before TLS 1.2

	seed     [len("key expansion") + 2*randomLen]byte // the longest
	a, block [maxHashLen]byte
}

func (p *prf) setSecret(version uint16, s *suite, secret []byte) {
	if version == tls.VersionTLS12 {
		p.mac = hmac.New(s.hash, secret) // RFC 5246, Section 5
		return
	}
	half := (len(secret) + 1) / 2 // RFC 2246, Section 5
	p.mac, p.legacy = hmac.New(sha1.New, secret[len(secret)-half:]), hmac.New(md5.New, secret[:half])
}

func (p *prf) derive(n int, label string, seeds ...[]byte) []byte {
	seed := append(p.seed[:0], label...)
	for _, s := range seeds {
		seed = append(seed, s...)
	}
	out := make([]byte, n)
	p.xorPHash(out, p.mac, seed)
	if p.legacy != nil {
		p.xorPHash(out, p.legacy, seed)
	}
	return out
}

// xorPHash XORs P_hash of RFC 5246, Section 5, into out.
func (p *prf) xorPHash(out []byte, mac hash.Hash, seed []byte) {
	for a := seed; len(out) > 0; {
		mac.Reset()
		mac.Write(a)
		a = mac.Sum(p.a[:0])

		mac.Reset()
		mac.Write(a)
		mac.Write(seed)
		out = out[subtle.XORBytes(out, out, mac.Sum(p.block[:0])):]
	}
}

// premasterSecret joins the key with the ECDHE secret (RFC 5489, Section 2) or,
// if there is none, with as many zeros as the key is long (RFC 4279, Section 2).
func premasterSecret(psk, shared []byte) []byte {
	if shared == nil {
		shared = make([]byte, len(psk))
	}
	b := make([]byte, 0, 4+len(shared)+len(psk))
	b = append(binary.BigEndian.AppendUint16(b, uint16(len(shared))), shared...)
	return append(binary.BigEndian.AppendUint16(b, uint16(len(psk))), psk...)
}

func newTranscript(version uint16, s *suite) hash.Hash {
	if version >= tls.VersionTLS12 {
		return s.hash()
	}
	return md5AndSHA1{md5.New(), sha1.New()}
}

// md5AndSHA1 is the transcript hash before TLS 1.2 (RFC 2246, Section 7.4.9).
type md5AndSHA1 struct{ md5, sha1 hash.Hash }

func (h md5AndSHA1) Write(b []byte) (int, error) {
	h.md5.Write(b)
	return h.sha1.Write(b)
}

func (h md5AndSHA1) Reset() {
	h.md5.Reset()
	h.sha1.Reset()
}

func (h md5AndSHA1) Sum(b []byte) []byte { return h.sha1.Sum(h.md5.Sum(b)) }
func (h md5AndSHA1) Size() int           { return md5.Size + sha1.Size }
func (h md5AndSHA1) BlockSize() int      { return sha1.BlockSize }

// handshake12 is the part of TLS 1.0 to 1.2 that client and server do alike.
type handshake12 struct {
	handshake
	clientHello *clientHello
	serverHello *serverHello

	prf          prf // keyed with the master secret, once that is known
	ours, theirs trafficKeys
	ourLabel     string
	theirLabel   string
}

// deriveKeys runs once ClientKeyExchange is in the transcript.
func (hs *handshake12) deriveKeys(psk, shared []byte) {
	c, s := hs.c, hs.c.suite
	clientRandom, serverRandom := hs.clientHello.random, hs.serverHello.random

	hs.prf.setSecret(c.version, s, premasterSecret(psk, shared))
	var master []byte
	if hs.serverHello.extendedMasterSecret {
		master = hs.prf.derive(masterSecretLen, "extended master secret", hs.transcriptHash()) // RFC 7627, Section 4
	} else {
		master = hs.prf.derive(masterSecretLen, "master secret", clientRandom, serverRandom) // RFC 5246, Section 8.1
	}
	hs.prf.setSecret(c.version, s, master)

	// RFC 5246, Section 6.3.
	ivLen := s.ivLen(c.version)
	block := hs.prf.derive(2*(s.macLen+s.keyLen+ivLen), "key expansion", serverRandom, clientRandom)
	take := func(n int) []byte {
		part := block[:n]
		block = block[n:]
		return part
	}
	client, server := &hs.theirs, &hs.ours
	hs.theirLabel, hs.ourLabel = "client finished", "server finished"
	if c.isClient {
		client, server = server, client
		hs.theirLabel, hs.ourLabel = hs.ourLabel, hs.theirLabel
	}
	client.mac, server.mac = take(s.macLen), take(s.macLen)
	client.key, server.key = take(s.keyLen), take(s.keyLen)
	client.iv, server.iv = take(ivLen), take(ivLen)
	c.in.encryptThenMAC, c.out.encryptThenMAC = hs.serverHello.encryptThenMAC, hs.serverHello.encryptThenMAC
}

func (hs *handshake12) sendFinished() error {
	c := hs.c
	c.queue(recordChangeCipherSpec, []byte(changeCipherSpec))
	c.out.setKeys(c.version, c.suite, hs.ours)
	hs.send(newMessage(typeFinished, hs.prf.derive(verifyDataLen, hs.ourLabel, hs.transcriptHash())))
	return c.flush()
}

func (hs *handshake12) readChangeCipherSpec() error {
	c := hs.c
	if err := steps(c.checkFlightEnded, c.readChangeCipherSpec); err != nil {
		return err
	}
	c.in.setKeys(c.version, c.suite, hs.theirs)
	return nil
}

func (hs *handshake12) checkFinished() error {
	return blameKey(hs.receiveFinished(hs.prf.derive(verifyDataLen, hs.theirLabel, hs.transcriptHash())))
}
