package tlspsk

import (
	"bytes"
	"slices"
	"testing"
)

func extension(id uint16, content ...byte) []byte {
	return append(packUint16s(id, uint16(len(content))), content...)
}

// helloWith is a ClientHello with the given block of extensions.
func helloWith(extensions ...[]byte) message {
	block := bytes.Join(extensions, nil)
	return newMessage(typeClientHello, slices.Concat([]byte{3, 3}, pattern(randomLen), []byte{0, 0, 2, 0, 0xa8, 1, 0}, packUint16s(uint16(len(block))), block))
}

func TestIllegalExtensions(t *testing.T) {
	key := extension(extPreSharedKey, slices.Concat([]byte{0, 7, 0, 1, 'x', 0, 0, 0, 0, 0, 33, 32}, pattern(32))...)
	var many [][]byte
	for id := range uint16(maxExtensions + 1) {
		many = append(many, extension(1000+id))
	}
	must(parseClientHello(helloWith(append(many[2:], key)...)))

	for name, test := range map[string]struct {
		hello message
		want  alert
	}{
		"twice":                {helloWith(extension(1000), extension(1000)), alertIllegalParameter},
		"too many":             {helloWith(many...), alertIllegalParameter},
		"behind the key":       {helloWith(key, extension(1000)), alertIllegalParameter},
		"renegotiation":        {helloWith(extension(extRenegotiationInfo, 1, 'x')), alertHandshakeFailure},
		"content in a flag":    {helloWith(extension(extExtendedMasterSecret, 0)), alertDecodeError},
		"odd list":             {helloWith(extension(extSupportedVersions, 1, 3)), alertDecodeError},
		"bytes after a list":   {helloWith(extension(extSupportedVersions, 2, 3, 4, 0)), alertDecodeError},
		"no identities":        {helloWith(extension(extPreSharedKey, 0, 0, 0, 0)), alertDecodeError},
		"short binder":         {helloWith(extension(extPreSharedKey, 0, 7, 0, 1, 'x', 0, 0, 0, 0, 0, 2, 1, 0)), alertDecodeError},
		"bytes after them all": {append(helloWith(), 0), alertDecodeError},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := parseClientHello(test.hello)
			expectFault(t, err, test.want)
		})
	}
}

func TestAHelloCutShortIsRefused(t *testing.T) {
	whole := must(newPair(setup{}).client.newOffer()).hello.marshal()
	accepted := 0
	for n := handshakeHeaderLen; n < len(whole); n++ {
		if _, err := parseClientHello(whole[:n:n]); err == nil {
			accepted++
		}
	}
	if accepted != 1 {
		t.Errorf("%d prefixes parse; only the one without extensions should", accepted)
	}
}
