package rig

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

// Key returns the pre-shared key that an identity has throughout the rig.
func Key(identity string) []byte {
	sum := sha256.Sum256([]byte(identity))
	sum[0] |= 0x80 // old clients drop leading zeros
	return sum[:16]
}

// KeyHex is Key as command lines and key files have it.
func KeyHex(identity string) string { return hex.EncodeToString(Key(identity)) }

// KeyFile returns the text of a key file, for the gateway or for Mosquitto.
func KeyFile(identities ...string) string {
	var text strings.Builder
	for _, identity := range identities {
		text.WriteString(identity + ":" + KeyHex(identity) + "\n")
	}
	return text.String()
}
