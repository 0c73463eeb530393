package remote

import (
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
)

func TestAuthorizedKeysAreReadAsPeopleSaveThem(t *testing.T) {
	key := strings.TrimSpace(string(ssh.MarshalAuthorizedKey(newKey(t).PublicKey())))
	operators, err := ParseOperators("# the team\r\n\r\n  " + key + " alice@laptop \r\n" + strings.Replace(key, " ", "\u00a0", 1))
	if err != nil || len(operators) != 2 || !strings.HasPrefix(operators[0].String(), "alice@laptop (SHA256:") {
		t.Errorf("got %v, %v", operators, err)
	}
	for text, want := range map[string]string{
		`from="10.0.0.0/8" ` + key:            "line 1: the option",
		"\ncert-authority " + key:             "line 2: the option",
		key[:40] + "\n" + key[40:]:            "line 1: expected an OpenSSH public key",
		key + " alice" + key + " bob":         "line 1: it holds a second key",
		"-----BEGIN OPENSSH PRIVATE KEY-----": "use the .pub file",
	} {
		if _, err := ParseOperators(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}
