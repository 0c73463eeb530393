package tlspsk

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/tls"
	"fmt"
	"slices"
	"testing"
)

func TestEveryByteOfARecordIsProtected(t *testing.T) {
	eachSetup(t, allSetups(), func(t *testing.T, s setup) {
		p := keyedPair(s)
		sendRecord(p.client, recordApplicationData, pattern(20))
		record := p.up.take()
		open := func(record []byte) error {
			h := &halfConn{encryptThenMAC: !s.macThenEncrypt}
			h.setKeys(s.version, suiteByID(s.suite), fixedKeys(s))
			_, _, err := h.open(record)
			return err
		}
		expectError(t, open(bytes.Clone(record)), nil)
		for i := range record {
			flipped := bytes.Clone(record)
			flipped[i] ^= 0x80
			if i != 3 && i != 4 && open(flipped) == nil { // the length only frames the record
				t.Errorf("a change of byte %d passed", i)
			}
			if i >= recordHeaderLen {
				expectFault(t, open(bytes.Clone(record[:i])), alertBadRecordMAC)
			}
		}
	})
}

func TestReplayReorderAndReflectionAreRefused(t *testing.T) {
	eachSetup(t, allSetups(), func(t *testing.T, s setup) {
		for _, attack := range []func(p *pair, first, second []byte) *Conn{
			func(p *pair, first, _ []byte) *Conn { p.up.data.Write(slices.Concat(first, first)); return p.server },
			func(p *pair, _, second []byte) *Conn { p.up.data.Write(second); return p.server },
			func(p *pair, first, _ []byte) *Conn { p.down.data.Write(first); return p.client },
		} {
			p := newPair(s).establish(t)
			sendRecord(p.client, recordApplicationData, []byte("same"))
			sendRecord(p.client, recordApplicationData, []byte("same"))
			records := splitRecords(p.up.take())
			if bytes.Equal(records[0][:recordHeaderLen+8], records[1][:recordHeaderLen+8]) {
				t.Error("two records begin alike: a nonce or IV was used twice")
			}
			expectFault(t, readError(attack(p, records[0], records[1])), alertBadRecordMAC)
		}
	})
}

// paddedRecord builds a first record of TLS 1.2 with any padding, apart from the code under test.
func paddedRecord(s setup, content []byte, padding int, damage func(plain []byte)) []byte {
	keys, suite := fixedKeys(s), suiteByID(s.suite)
	mac := hmac.New(suite.macHash, keys.mac[:suite.macLen])
	mac.Write(make([]byte, 8))
	mac.Write(clearRecord(recordApplicationData, content...))
	plain := append(mac.Sum(bytes.Clone(content)), bytes.Repeat([]byte{byte(padding - 1)}, padding)...)
	damage(plain)
	iv := make([]byte, aes.BlockSize)
	cipher.NewCBCEncrypter(must(aes.NewCipher(keys.key[:suite.keyLen])), iv).CryptBlocks(plain, plain)
	return clearRecord(recordApplicationData, append(iv, plain...)...)
}

// tracingHash notes the size of each write, and each look at its state.
type tracingHash struct {
	statefulHash
	trace []int
}

func (h *tracingHash) Write(b []byte) (int, error) {
	h.trace = append(h.trace, len(b))
	return h.statefulHash.Write(b)
}

func (h *tracingHash) AppendBinary(b []byte) ([]byte, error) {
	h.trace = append(h.trace, -1)
	return h.statefulHash.AppendBinary(b)
}

// TestPaddingIsNoOracle checks what Lucky 13 and POODLE feed on: records of one
// length must cost the same hashing and fail in the same way, whatever their padding.
func TestPaddingIsNoOracle(t *testing.T) {
	eachSetup(t, []setup{
		legacy12,
		{tls.VersionTLS12, TLS_PSK_WITH_AES_128_CBC_SHA256, true},
		{tls.VersionTLS12, TLS_PSK_WITH_AES_256_CBC_SHA384, true},
	}, func(t *testing.T, s setup) {
		const total = 24 * aes.BlockSize
		suite, traces := suiteByID(s.suite), map[string]bool{}
		open := func(record []byte) ([]byte, error) {
			h := &keyedPair(s).server.in
			st, tracer := h.state(cipher.NewCBCDecrypter), &tracingHash{statefulHash: suite.macHash().(statefulHash)}
			st.constantTimeMAC = newConstantTimeMAC(tracer, h.secret[:suite.macLen])
			defer func() { traces[fmt.Sprint(tracer.trace)] = true }()
			return h.openMACThenEncrypt(st, record)
		}
		for padding := 1; padding <= maxPadding; padding++ {
			content := pattern(total - suite.macLen - padding)
			if got, err := open(paddedRecord(s, content, padding, func([]byte) {})); err != nil || !bytes.Equal(got, content) {
				t.Fatalf("padding of %d: %v", padding, err)
			}
			for _, at := range []int{0, len(content), total - padding, total - (padding+1)/2, total - 1} {
				_, err := open(paddedRecord(s, content, padding, func(plain []byte) { plain[at] ^= 1 }))
				expectError(t, err, errBadRecord)
			}
		}
		if len(traces) != 1 {
			t.Errorf("the hashing depends on the padding: %v", traces)
		}

		// Padding that is well formed, and leaves no room for a MAC.
		_, err := open(paddedRecord(s, nil, 64-suite.macLen, func(plain []byte) { copy(plain, bytes.Repeat([]byte{63}, 64)) }))
		expectError(t, err, errBadRecord)
	})
}
