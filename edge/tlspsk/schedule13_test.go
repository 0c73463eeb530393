package tlspsk

import (
	"encoding/hex"
	"testing"
)

// The values are those of RFC 8448, Section 3, where the key is all zeros.
func TestKeySchedule(t *testing.T) {
	shared := must(hex.DecodeString("8bd4054fb55b9d63fdfbacf9f04b9f0d35e6d63f537563efd46272900f89492d"))
	hellos := must(hex.DecodeString("860c06edc07858ee8e78f0e7428c58edd6b43f2ca3e6e95f02ed063cf0e1cad8"))
	traffic := earlyStage(noSecret[:]).nextStage(shared).derive("s hs traffic", hellos)
	var h halfConn
	h.setTrafficSecret(suiteByID(TLS_AES_128_GCM_SHA256), traffic)

	for want, got := range map[string][]byte{
		"b67b7d690cc16c4e75e54213cb2d37b4e9c912bcded9105d42befd59d391ad38": traffic[:],
		"3fce516009c21727d0f2e4e86ee403bc":                                 h.key[:16],
		"5d313eb2671276ee13000b30":                                         h.iv[:nonceLen],
	} {
		if hex.EncodeToString(got) != want {
			t.Errorf("got %x, want %s", got, want)
		}
	}
}
