package remote

import (
	"bytes"
	"compress/gzip"
	"crypto/ed25519"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"

	"golang.org/x/crypto/ssh"
)

const (
	// The verdicts of the largest roster fit.
	maxAnswer           = 32 << 20
	maxCompressedAnswer = 4 << 20
	// Every cloud's broker takes a message of this size.
	maxPart = 32 << 10
	minPart = 256
)

// sealed is a message that a gateway signed.
type sealed struct{ Key, Body, Signature []byte }

func seal(key ed25519.PrivateKey, namespace string, body any) []byte {
	s := sealed{Key: key.Public().(ed25519.PublicKey), Body: ssh.Marshal(body)}
	s.Signature = ed25519.Sign(key, signedData(namespace, s.Body))
	return ssh.Marshal(s)
}

// unseal fills body, and returns the fingerprint of whoever signed it.
func unseal(payload []byte, namespace string, body any) (signer string, ok bool) {
	var s sealed
	if ssh.Unmarshal(payload, &s) != nil || len(s.Key) != ed25519.PublicKeySize {
		return "", false
	}
	return fingerprint(s.Key), ed25519.Verify(s.Key, signedData(namespace, s.Body), s.Signature) && ssh.Unmarshal(s.Body, body) == nil
}

func fingerprint(key ed25519.PublicKey) string {
	public, _ := ssh.NewPublicKey(key) // it fails only on the wrong size
	return ssh.FingerprintSHA256(public)
}

// hello tells operators how to address a gateway.
type hello struct{ Gateway, Challenge string }

// outcome says what the body of an answer is.
type outcome string

const (
	value  outcome = "value"  // JSON
	lines  outcome = "lines"  // lines of JSON
	failed outcome = "failed" // the reason
	stale  outcome = "stale"  // the present challenge
)

// answer is the outcome of one request.
type answer struct {
	request    digest
	outcome    outcome
	compressed []byte
}

func shortAnswer(request digest, o outcome, text string) answer {
	var body bytes.Buffer
	compressor, _ := gzip.NewWriterLevel(&body, gzip.NoCompression)
	_, _ = io.WriteString(compressor, text) // a bytes.Buffer takes all
	compressor.Close()
	return answer{request, o, body.Bytes()}
}

// part is as much of an answer as one message holds.
type part struct {
	Gateway      string
	Request      [sha256.Size]byte
	Outcome      string
	Index, Count uint32
	Data         []byte
}

// messages returns a in payloads of at most limit bytes.
func (a answer) messages(key ed25519.PrivateKey, gateway string, limit int) (payloads [][]byte) {
	p := part{Gateway: gateway, Request: a.request, Outcome: string(a.outcome)}
	size := max(min(limit, maxPart)-len(seal(key, answerNamespace, p)), minPart)
	p.Count = uint32((len(a.compressed) + size - 1) / size)
	for p.Data = range slices.Chunk(a.compressed, size) {
		payloads = append(payloads, seal(key, answerNamespace, p))
		p.Index++
	}
	return payloads
}

// assembly gathers the parts of one answer, in any order.
type assembly struct {
	signer string
	first  part
	data   map[uint32][]byte
	size   int
}

// add reports whether the answer is now whole. A part of another answer starts it again.
func (a *assembly) add(signer string, p part) bool {
	if a.signer != signer || a.first.Request != p.Request || a.first.Outcome != p.Outcome || a.first.Count != p.Count {
		*a = assembly{signer: signer, first: p, data: map[uint32][]byte{}}
	}
	_, have := a.data[p.Index]
	if have || p.Index >= p.Count || p.Count > 1+maxCompressedAnswer/minPart || a.size+len(p.Data) > maxCompressedAnswer {
		return false
	}
	a.data[p.Index], a.size = p.Data, a.size+len(p.Data)
	return len(a.data) == int(p.Count)
}

func (a *assembly) body() ([]byte, error) {
	compressed := make([]byte, 0, a.size)
	for i := range a.first.Count {
		compressed = append(compressed, a.data[i]...)
	}
	var body []byte
	reader, err := gzip.NewReader(bytes.NewReader(compressed))
	if err == nil {
		body, err = io.ReadAll(io.LimitReader(reader, maxAnswer+1))
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("the answer is damaged: %w", err)
	case len(body) > maxAnswer:
		return nil, errTooLarge
	}
	return body, nil
}

var errTooLarge = errors.New("the answer is too large to send through the broker; ask for less, such as a shorter --since or one device")
