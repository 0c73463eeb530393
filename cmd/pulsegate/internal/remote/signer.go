package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/textfile"
)

// LoadSigner returns the OpenSSH key in a file. If the file is a public key, is
// encrypted, or stands for a security key, the agent signs. The passphrase is
// asked for only if the agent lacks the key.
func LoadSigner(ctx context.Context, path string, passphrase func() ([]byte, error)) (ssh.Signer, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	private := []byte(strings.TrimSpace(text) + "\n")
	signer, err := ssh.ParsePrivateKey(private)
	if err == nil {
		return signer, nil
	}
	encrypted, isEncrypted := errors.AsType[*ssh.PassphraseMissingError](err)
	public := cmp.Or(publicKeyIn(path), publicKeyIn(path+".pub"))
	if isEncrypted && encrypted.PublicKey != nil {
		public = encrypted.PublicKey
	}
	signer, err = fromAgent(ctx, public)
	if err == nil {
		return signer, nil
	}
	switch {
	case public == nil && !isEncrypted:
		return nil, fmt.Errorf("%s is not an OpenSSH key; `ssh-keygen -t ed25519` makes one", path)
	case !isEncrypted:
		return nil, fmt.Errorf("%s signs only through the SSH agent, and %w; add the key with ssh-add", path, err)
	}
	secret, err := passphrase()
	if err == nil {
		signer, err = ssh.ParsePrivateKeyWithPassphrase(private, secret)
	}
	if err != nil {
		return nil, fmt.Errorf("decrypt %s: %w", path, err)
	}
	return signer, nil
}

func publicKeyIn(path string) ssh.PublicKey {
	text, _ := textfile.Read(path) // then there is none
	key, _, _, _, _ := ssh.ParseAuthorizedKey([]byte(text))
	return key
}

// fromAgent keeps its connection until ctx ends, which also ends a wait for a touch or a confirmation.
func fromAgent(ctx context.Context, key ssh.PublicKey) (ssh.Signer, error) {
	socket := os.Getenv("SSH_AUTH_SOCK")
	if socket == "" || key == nil {
		return nil, errors.New("no agent is running")
	}
	conn, err := net.Dial("unix", socket)
	if err != nil {
		return nil, fmt.Errorf("the agent cannot be reached (%w)", err)
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	signers, err := agent.NewClient(conn).Signers()
	i := slices.IndexFunc(signers, func(s ssh.Signer) bool { return slices.Equal(s.PublicKey().Marshal(), key.Marshal()) })
	if i < 0 {
		conn.Close()
		return nil, cmp.Or(err, errors.New("the agent does not hold it"))
	}
	return signers[i], nil
}
