package tlspsk

import (
	"crypto/hmac"
	"crypto/sha256"
	"hash"
)

// A secret13 is a value of the TLS 1.3 key schedule (RFC 8446, Section 7.1).
// The hash is always SHA-256: it is the default for an external key
// (Section 4.2.11), and a key file has no way to name another.
type secret13 [sha256.Size]byte

var (
	noSecret  secret13
	emptyHash = sha256.Sum256(nil)
)

// extract is HKDF-Extract (RFC 5869, Section 2.2), with s as the salt.
func (s secret13) extract(input []byte) secret13 { return s.expander().sum(input) }

// An expander derives values from one secret, with one HMAC set-up for them all.
type expander struct {
	mac     hash.Hash
	used    bool
	scratch [64]byte // holds the longest HkdfLabel
}

func (s secret13) expander() *expander {
	e := new(expander)
	e.mac = hmac.New(sha256.New, append(e.scratch[:0], s[:]...))
	return e
}

func (e *expander) sum(input []byte) secret13 {
	if e.used {
		e.mac.Reset()
	}
	e.used = true
	e.mac.Write(input)
	return secret13(e.mac.Sum(e.scratch[:0]))
}

// expand is HKDF-Expand-Label; the first n bytes of the result count. Nothing
// needs more than the first block of HKDF-Expand (RFC 5869, Section 2.3).
func (e *expander) expand(label string, context []byte, n int) secret13 {
	const prefix = "tls13 "
	info := append(e.scratch[:0], 0, byte(n), byte(len(prefix)+len(label)))
	info = append(append(info, prefix...), label...)
	info = append(append(info, byte(len(context))), context...)
	return e.sum(append(info, 1))
}

// derive is Derive-Secret.
func (e *expander) derive(label string, transcriptHash []byte) secret13 {
	return e.expand(label, transcriptHash, sha256.Size)
}

// nextStage mixes input into the schedule: early, then handshake, then master secret.
func (e *expander) nextStage(input []byte) *expander {
	return e.derive("derived", emptyHash[:]).extract(input).expander()
}

func earlyStage(psk []byte) *expander { return noSecret.extract(psk).expander() }

// binder ties an external key to a ClientHello (RFC 8446, Section 4.2.11.2).
func (e *expander) binder(truncatedHelloHash []byte) []byte {
	return e.derive("ext binder", emptyHash[:]).finished(truncatedHelloHash)
}

// finished is the verify_data of RFC 8446, Section 4.4.4.
func (s secret13) finished(transcriptHash []byte) []byte {
	verify := s.expander().expand("finished", nil, sha256.Size).expander().sum(transcriptHash)
	return verify[:]
}

// handshake13 is the part of TLS 1.3 that client and server do alike.
type handshake13 struct {
	handshake
	stage        *expander // the schedule's current secret
	ours, theirs secret13  // its traffic secrets
	sentDecoy    bool
}

// restartTranscript replaces the first ClientHello by its hash, ahead of a
// HelloRetryRequest (RFC 8446, Section 4.4.1).
func (hs *handshake13) restartTranscript(firstHello message) {
	sum := sha256.Sum256(firstHello)
	hs.transcript.Reset()
	hs.transcript.Write(newMessage(typeMessageHash, sum[:]))
}

// sendDecoy queues the one ChangeCipherSpec that makes middleboxes see a resumed
// TLS 1.2 session. A client asks for it with a session id (RFC 8446, Appendix D.4).
func (hs *handshake13) sendDecoy(hello *clientHello) {
	if len(hello.sessionID) > 0 && !hs.sentDecoy {
		hs.c.queue(recordChangeCipherSpec, []byte(changeCipherSpec))
		hs.sentDecoy = true
	}
}

// useHandshakeKeys runs after ServerHello. In psk_ke mode shared is nil.
func (hs *handshake13) useHandshakeKeys(shared []byte) error {
	if shared == nil {
		shared = noSecret[:]
	}
	hs.advance(shared, "c hs traffic", "s hs traffic")
	hs.c.out.setTrafficSecret(hs.c.suite, hs.ours)
	return hs.readWith(hs.theirs)
}

// deriveApplicationSecrets runs after the server's Finished.
func (hs *handshake13) deriveApplicationSecrets() {
	hs.advance(noSecret[:], "c ap traffic", "s ap traffic")
}

func (hs *handshake13) advance(input []byte, clientLabel, serverLabel string) {
	hs.stage = hs.stage.nextStage(input)
	transcript := hs.transcriptHash()
	hs.theirs, hs.ours = hs.stage.derive(clientLabel, transcript), hs.stage.derive(serverLabel, transcript)
	if hs.c.isClient {
		hs.theirs, hs.ours = hs.ours, hs.theirs
	}
}

func (hs *handshake13) readWith(traffic secret13) error {
	if err := hs.c.checkFlightEnded(); err != nil {
		return err
	}
	hs.c.in.setTrafficSecret(hs.c.suite, traffic)
	return nil
}
