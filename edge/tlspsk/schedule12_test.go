package tlspsk

import (
	"crypto/tls"
	"encoding/hex"
	"testing"
)

// The answers are from `openssl kdf -keylen 70 -kdfopt digest:NAME
// -kdfopt secret:odd-sized-key -kdfopt seed:labelseed TLS1-PRF`.
func TestPRF(t *testing.T) {
	for s, want := range map[setup]string{
		legacy10: "c6d57ba22bdfa5b3a990af01921edd5aa13b8d4e3d8a991bff66c26d3d5726381f7475d0c3d8605db2e0a82569462a58f179a256acd159cacf0243dbf373a01711dcc9c44390",
		gcm12:    "b37c352c364c249acc11b8a9e6f3ed1e0940e0844f758cf8232e685d05f8e8c63ebe59f1c7a815cf938508be45f019c441dc43266fd3386690881c1024e336bc7db92a7f1852",
		{version: tls.VersionTLS12, suite: TLS_PSK_WITH_AES_256_GCM_SHA384}: "226d36df51530860f40dfdf9f9def409a2f1fa9416f85327280e2ef0c333dcf1ff2a3b7f092aed3dae45951f12b90af1bcbb87e8fa9b7867e8ed8ccdf5fc59d5a17d7f7505c5",
	} {
		var p prf
		p.setSecret(s.version, suiteByID(s.suite), []byte("odd-sized-key"))
		if got := hex.EncodeToString(p.derive(70, "label", []byte("se"), []byte("ed"))); got != want {
			t.Errorf("%v: got %s", s, got)
		}
	}
}
