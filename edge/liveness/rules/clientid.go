package rules

import (
	"slices"
	"strings"
	"unicode"
)

// Libraries and tools start the client ids that they make up with these.
var madeUpIDs = []string{"auto-", "mosq-", "mosq/", "mosqpub", "mosqsub", "mqttjs_", "mqttx_", "mqtt-explorer-", "pulsegate-", "nodered_", "paho/"}

// IsMadeUp reports whether a client id is one that a library or tool has invented.
func IsMadeUp(clientID string) bool {
	return clientID == "" || slices.ContainsFunc(madeUpIDs, func(prefix string) bool { return strings.HasPrefix(clientID, prefix) })
}

// LooksRandom is true of a UUID, and of a long run of letters and digits. Such
// an id may be stable, but a will is a better name.
func LooksRandom(clientID string) bool {
	const uuidLength, shortestRun = 36, 16
	plain := !strings.ContainsFunc(clientID, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	return len(clientID) == uuidLength && strings.Count(clientID, "-") == 4 ||
		len(clientID) >= shortestRun && plain && strings.ContainsAny(clientID, "0123456789")
}
