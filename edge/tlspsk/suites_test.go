package tlspsk

import (
	"slices"
	"testing"
)

func TestChaCha20ComesFirstWithoutHardwareAES(t *testing.T) {
	gcm, chaCha, ecdhe := suiteByID(gcm12.suite), suiteByID(TLS_PSK_WITH_CHACHA20_POLY1305_SHA256), suiteByID(ecdhe12.suite)
	list := []*suite{ecdhe, gcm, chaCha}
	if !slices.Equal(orderForCPU(list, true), list) || !slices.Equal(orderForCPU(list, false), []*suite{ecdhe, chaCha, gcm}) {
		t.Error("wrong order")
	}
}
