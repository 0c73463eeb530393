package tlspsk

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha1"
	"hash"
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

// paddedRecord builds legacy12's first record with any padding, apart from the code under test.
func paddedRecord(content []byte, padding int, damage func(plain []byte)) []byte {
	keys := fixedKeys(legacy12)
	mac := hmac.New(sha1.New, keys.mac[:sha1.Size])
	mac.Write(make([]byte, 8))
	mac.Write(clearRecord(recordApplicationData, content...))
	plain := append(mac.Sum(bytes.Clone(content)), bytes.Repeat([]byte{byte(padding - 1)}, padding)...)
	damage(plain)
	iv := make([]byte, aes.BlockSize)
	cipher.NewCBCEncrypter(must(aes.NewCipher(keys.key[:16])), iv).CryptBlocks(plain, plain)
	return clearRecord(recordApplicationData, append(iv, plain...)...)
}

// countingHash counts the bytes hashed and the sums taken.
type countingHash struct {
	hash.Hash
	work [2]int
}

func (h *countingHash) Write(b []byte) (int, error) {
	h.work[0] += len(b)
	return h.Hash.Write(b)
}

func (h *countingHash) Sum(b []byte) []byte {
	h.work[1]++
	return h.Hash.Sum(b)
}

// TestPaddingIsNoOracle checks what Lucky 13 and POODLE feed on: records of one
// length must cost the same hashing and fail in the same way, whatever their padding.
func TestPaddingIsNoOracle(t *testing.T) {
	const total = 20 * aes.BlockSize
	works := map[[2]int]bool{}
	open := func(record []byte) ([]byte, error) {
		h := &keyedPair(legacy12).server.in
		st := h.state(cipher.NewCBCDecrypter)
		counter := &countingHash{Hash: st.mac}
		st.mac = counter
		defer func() { works[counter.work] = true }()
		return h.openMACThenEncrypt(st, record)
	}
	for padding := 1; padding <= maxPadding; padding++ {
		content := pattern(total - sha1.Size - padding)
		if got, err := open(paddedRecord(content, padding, func([]byte) {})); err != nil || !bytes.Equal(got, content) {
			t.Fatalf("padding of %d: %v", padding, err)
		}
		for _, at := range []int{0, len(content), total - padding, total - (padding+1)/2, total - 1} {
			_, err := open(paddedRecord(content, padding, func(plain []byte) { plain[at] ^= 1 }))
			expectError(t, err, errBadRecord)
		}
	}
	if len(works) != 1 {
		t.Errorf("the hashing depends on the padding: %v", works)
	}

	// Padding that is well formed, and leaves no room for a MAC.
	_, err := open(paddedRecord(nil, 12, func(plain []byte) { copy(plain, bytes.Repeat([]byte{31}, 32)) }))
	expectError(t, err, errBadRecord)
}
