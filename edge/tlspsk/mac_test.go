package tlspsk

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"hash"
	"testing"
)

func TestConstantTimeMACIsHMACAtEveryLength(t *testing.T) {
	header := []byte("thirteen byte")
	for _, newHash := range []func() hash.Hash{sha1.New, sha256.New, sha512.New384} {
		mac, reference := newConstantTimeMAC(newHash(), testKey), hmac.New(newHash, testKey)
		for _, longest := range []int{0, 42, 43, 98, 99, 255, 306, 307, 1000} {
			content, shortest := pattern(longest), max(0, longest-maxPadding+1)
			for length := shortest; length <= longest; length++ {
				reference.Reset()
				reference.Write(header)
				reference.Write(content[:length])
				if !bytes.Equal(mac.sum(header, content, shortest, length), reference.Sum(nil)) {
					t.Fatalf("a MAC of %d bytes is wrong for %d of %d", reference.Size(), length, longest)
				}
			}
		}
	}
}
