package tlspsk

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/tls"
	"fmt"
	"hash"
	"slices"
	"strings"

	"github.com/pion/dtls/v3/pkg/crypto/ccm"
	"golang.org/x/crypto/chacha20poly1305"
	"golang.org/x/sys/cpu"
)

// The cipher suites, by their IANA names.
const (
	TLS_AES_128_GCM_SHA256       uint16 = 0x1301 // RFC 8446
	TLS_CHACHA20_POLY1305_SHA256 uint16 = 0x1303
	TLS_AES_128_CCM_SHA256       uint16 = 0x1304
	TLS_AES_128_CCM_8_SHA256     uint16 = 0x1305

	TLS_ECDHE_PSK_WITH_CHACHA20_POLY1305_SHA256 uint16 = 0xccac // RFC 7905
	TLS_PSK_WITH_CHACHA20_POLY1305_SHA256       uint16 = 0xccab
	TLS_PSK_WITH_AES_128_GCM_SHA256             uint16 = 0x00a8 // RFC 5487
	TLS_PSK_WITH_AES_256_GCM_SHA384             uint16 = 0x00a9
	TLS_PSK_WITH_AES_128_CBC_SHA256             uint16 = 0x00ae
	TLS_PSK_WITH_AES_256_CBC_SHA384             uint16 = 0x00af
	TLS_ECDHE_PSK_WITH_AES_128_GCM_SHA256       uint16 = 0xd001 // RFC 8442
	TLS_PSK_WITH_AES_128_CCM                    uint16 = 0xc0a4 // RFC 6655
	TLS_PSK_WITH_AES_256_CCM                    uint16 = 0xc0a5
	TLS_PSK_WITH_AES_128_CCM_8                  uint16 = 0xc0a8
	TLS_PSK_WITH_AES_256_CCM_8                  uint16 = 0xc0a9
	TLS_ECDHE_PSK_WITH_AES_128_CBC_SHA256       uint16 = 0xc037 // RFC 5489
	TLS_ECDHE_PSK_WITH_AES_256_CBC_SHA384       uint16 = 0xc038
	TLS_PSK_WITH_AES_128_CBC_SHA                uint16 = 0x008c // RFC 4279
	TLS_PSK_WITH_AES_256_CBC_SHA                uint16 = 0x008d
)

type cipherKind uint8

const (
	aesGCM cipherKind = iota
	aesCCM
	aesCCM8
	chaCha20
	aesCBC
)

type suite struct {
	id     uint16
	name   string
	since  uint16 // the first version in which we use it
	ecdhe  bool   // before TLS 1.3, the suite also fixes the key exchange
	cipher cipherKind
	keyLen int
	macLen int // for CBC only
	hash   func() hash.Hash
}

// suites is in order of preference: forward secrecy with an AEAD, then the
// other AEADs, then CBC.
var suites = orderForCPU([]*suite{
	{TLS_AES_128_GCM_SHA256, "TLS_AES_128_GCM_SHA256", tls.VersionTLS13, false, aesGCM, 16, 0, sha256.New},
	{TLS_CHACHA20_POLY1305_SHA256, "TLS_CHACHA20_POLY1305_SHA256", tls.VersionTLS13, false, chaCha20, 32, 0, sha256.New},
	{TLS_AES_128_CCM_SHA256, "TLS_AES_128_CCM_SHA256", tls.VersionTLS13, false, aesCCM, 16, 0, sha256.New},
	{TLS_AES_128_CCM_8_SHA256, "TLS_AES_128_CCM_8_SHA256", tls.VersionTLS13, false, aesCCM8, 16, 0, sha256.New},
	{TLS_ECDHE_PSK_WITH_CHACHA20_POLY1305_SHA256, "TLS_ECDHE_PSK_WITH_CHACHA20_POLY1305_SHA256", tls.VersionTLS12, true, chaCha20, 32, 0, sha256.New},
	{TLS_ECDHE_PSK_WITH_AES_128_GCM_SHA256, "TLS_ECDHE_PSK_WITH_AES_128_GCM_SHA256", tls.VersionTLS12, true, aesGCM, 16, 0, sha256.New},
	{TLS_PSK_WITH_AES_128_GCM_SHA256, "TLS_PSK_WITH_AES_128_GCM_SHA256", tls.VersionTLS12, false, aesGCM, 16, 0, sha256.New},
	{TLS_PSK_WITH_AES_256_GCM_SHA384, "TLS_PSK_WITH_AES_256_GCM_SHA384", tls.VersionTLS12, false, aesGCM, 32, 0, sha512.New384},
	{TLS_PSK_WITH_CHACHA20_POLY1305_SHA256, "TLS_PSK_WITH_CHACHA20_POLY1305_SHA256", tls.VersionTLS12, false, chaCha20, 32, 0, sha256.New},
	{TLS_PSK_WITH_AES_128_CCM, "TLS_PSK_WITH_AES_128_CCM", tls.VersionTLS12, false, aesCCM, 16, 0, sha256.New},
	{TLS_PSK_WITH_AES_256_CCM, "TLS_PSK_WITH_AES_256_CCM", tls.VersionTLS12, false, aesCCM, 32, 0, sha256.New},
	{TLS_PSK_WITH_AES_128_CCM_8, "TLS_PSK_WITH_AES_128_CCM_8", tls.VersionTLS12, false, aesCCM8, 16, 0, sha256.New},
	{TLS_PSK_WITH_AES_256_CCM_8, "TLS_PSK_WITH_AES_256_CCM_8", tls.VersionTLS12, false, aesCCM8, 32, 0, sha256.New},
	{TLS_ECDHE_PSK_WITH_AES_128_CBC_SHA256, "TLS_ECDHE_PSK_WITH_AES_128_CBC_SHA256", tls.VersionTLS10, true, aesCBC, 16, sha256.Size, sha256.New},
	{TLS_ECDHE_PSK_WITH_AES_256_CBC_SHA384, "TLS_ECDHE_PSK_WITH_AES_256_CBC_SHA384", tls.VersionTLS12, true, aesCBC, 32, sha512.Size384, sha512.New384},
	{TLS_PSK_WITH_AES_128_CBC_SHA256, "TLS_PSK_WITH_AES_128_CBC_SHA256", tls.VersionTLS10, false, aesCBC, 16, sha256.Size, sha256.New},
	{TLS_PSK_WITH_AES_256_CBC_SHA384, "TLS_PSK_WITH_AES_256_CBC_SHA384", tls.VersionTLS12, false, aesCBC, 32, sha512.Size384, sha512.New384},
	{TLS_PSK_WITH_AES_128_CBC_SHA, "TLS_PSK_WITH_AES_128_CBC_SHA", tls.VersionTLS10, false, aesCBC, 16, sha1.Size, sha256.New},
	{TLS_PSK_WITH_AES_256_CBC_SHA, "TLS_PSK_WITH_AES_256_CBC_SHA", tls.VersionTLS10, false, aesCBC, 32, sha1.Size, sha256.New},
}, hardwareAES)

var hardwareAES = cpu.X86.HasAES && cpu.X86.HasPCLMULQDQ || cpu.ARM64.HasAES && cpu.ARM64.HasPMULL

// orderForCPU puts ChaCha20 first where AES runs in software, as on 32-bit ARM
// and the Raspberry Pi 4. There AES is slow, and its tables leak through the cache.
func orderForCPU(list []*suite, hardwareAES bool) []*suite {
	if hardwareAES {
		return list
	}
	var chaCha, rest []*suite
	for _, s := range list {
		if s.cipher == chaCha20 {
			chaCha = append(chaCha, s)
		} else {
			rest = append(rest, s)
		}
	}
	return append(chaCha, rest...)
}

// preference returns the suites in the order in which a server tries them. In
// TLS 1.3 wolfSSL ties its key to the suite that it lists first, AES-128-GCM, and
// fails if it is given ChaCha20. So where we would put that first, the client decides.
func preference(version uint16, offered []uint16, hardwareAES bool) []*suite {
	if hardwareAES || version != tls.VersionTLS13 {
		return suites
	}
	return slices.SortedStableFunc(slices.Values(suites), func(a, b *suite) int {
		return slices.Index(offered, a.id) - slices.Index(offered, b.id)
	})
}

// usesPreSharedKey covers every such suite before TLS 1.3 in IANA's registry.
func usesPreSharedKey(id uint16) bool {
	return slices.ContainsFunc([][2]uint16{
		{0x002c, 0x002e}, {0x008a, 0x0095}, {0x00a8, 0x00b9}, {0xc033, 0xc03b}, {0xc064, 0xc071},
		{0xc08e, 0xc09b}, {0xc0a4, 0xc0ab}, {0xccab, 0xccae}, {0xd001, 0xd005},
	}, func(span [2]uint16) bool { return span[0] <= id && id <= span[1] })
}

// DescribeSuites names the first of a client's suites, for a log.
func DescribeSuites(ids []uint16) string {
	const most = 12
	var names []string
	for _, id := range ids[:min(len(ids), most)] {
		names = append(names, CipherSuiteName(id))
	}
	if len(ids) > most {
		names = append(names, fmt.Sprintf("and %d more", len(ids)-most))
	}
	return strings.Join(names, ", ")
}

// CipherSuites lists every suite, the most preferred first.
func CipherSuites() []uint16 {
	ids := make([]uint16, len(suites))
	for i, s := range suites {
		ids[i] = s.id
	}
	return ids
}

// CipherSuiteName returns a suite's IANA name, or its number if Go knows none.
func CipherSuiteName(id uint16) string {
	if s := suiteByID(id); s != nil {
		return s.name
	}
	return tls.CipherSuiteName(id)
}

func suiteByID(id uint16) *suite {
	if i := slices.IndexFunc(suites, func(s *suite) bool { return s.id == id }); i >= 0 {
		return suites[i]
	}
	return nil
}

// fits reports whether the suite exists in a version. TLS 1.3 shares none with the others.
func (s *suite) fits(version uint16) bool {
	return s.since <= version && (s.since == tls.VersionTLS13) == (version == tls.VersionTLS13)
}

// macHash is the hash of a CBC suite's MAC.
func (s *suite) macHash() hash.Hash {
	if s.macLen == sha1.Size {
		return sha1.New()
	}
	return s.hash()
}

// ivLen is the length of the IV that the key schedule supplies.
func (s *suite) ivLen(version uint16) int {
	switch {
	case s.cipher != aesCBC:
		return nonceLen - s.explicitNonceLen()
	case version == tls.VersionTLS10:
		return aes.BlockSize
	default:
		return 0
	}
}

// explicitNonceLen is how much of an AEAD's nonce travels in each record
// (RFC 5288, Section 3; RFC 6655, Section 3).
func (s *suite) explicitNonceLen() int {
	if s.cipher == chaCha20 || s.since == tls.VersionTLS13 {
		return 0
	}
	return 8
}

func (s *suite) newAEAD(key []byte) cipher.AEAD {
	switch s.cipher {
	case chaCha20:
		return must(chacha20poly1305.New(key))
	case aesCCM:
		return must(ccm.NewCCM(must(aes.NewCipher(key)), 16, nonceLen))
	case aesCCM8:
		return must(ccm.NewCCM(must(aes.NewCipher(key)), 8, nonceLen))
	default:
		return must(cipher.NewGCM(must(aes.NewCipher(key))))
	}
}

// must is for calls that fail only on a wrong size, where the size is our own constant.
func must[T any](v T, err error) T {
	if err != nil {
		panic("tlspsk: " + err.Error())
	}
	return v
}
