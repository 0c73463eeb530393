package remote

import (
	"crypto/rsa"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"golang.org/x/crypto/ssh"
)

// Operator is someone who may manage this gateway.
type Operator struct {
	key     ssh.PublicKey
	comment string
}

// String names the operator as events do.
func (o Operator) String() string {
	if o.comment == "" {
		return ssh.FingerprintSHA256(o.key)
	}
	return fmt.Sprintf("%.100s (%s)", o.comment, ssh.FingerprintSHA256(o.key))
}

// ParseOperators reads an authorized_keys file. Its errors start with the line.
func ParseOperators(text string) (operators []Operator, err error) {
	for i, line := range strings.Split(strings.ReplaceAll(text, "\u00a0", " "), "\n") {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		operator, err := parseOperator(line)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
		operators = append(operators, operator)
	}
	return operators, nil
}

// Every OpenSSH public key starts so, in base64.
var encodedKey = regexp.MustCompile(`AAAA[A-Za-z0-9+/]{60}`)

func parseOperator(line string) (Operator, error) {
	key, comment, options, _, err := ssh.ParseAuthorizedKey([]byte(line))
	switch {
	case strings.Contains(line, "PRIVATE KEY-----"):
		return Operator{}, errors.New("this is a private key, which must stay with its owner; use the .pub file")
	case err != nil:
		return Operator{}, errors.New("expected an OpenSSH public key on one line, as in id_ed25519.pub")
	case encodedKey.MatchString(comment): // as after `cat` of a file with no last line end
		return Operator{}, errors.New("it holds a second key, which would be taken for a comment; put each on its own line")
	case len(options) > 0:
		return Operator{}, fmt.Errorf("the option %.40q would not be enforced; leave only the key and its comment", options[0])
	}
	return Operator{key, comment}, checkStrength(key)
}

func checkStrength(key ssh.PublicKey) error {
	switch key.Type() {
	case ssh.KeyAlgoED25519, ssh.KeyAlgoSKED25519, ssh.KeyAlgoECDSA256, ssh.KeyAlgoSKECDSA256, ssh.KeyAlgoECDSA384, ssh.KeyAlgoECDSA521:
		return nil
	case ssh.KeyAlgoRSA:
		if key.(ssh.CryptoPublicKey).CryptoPublicKey().(*rsa.PublicKey).N.BitLen() >= 2048 {
			return nil
		}
		return errors.New("an RSA key needs 2048 bits or more; make another with `ssh-keygen -t ed25519`")
	}
	return fmt.Errorf("%s is not supported; make a key with `ssh-keygen -t ed25519`", key.Type())
}
