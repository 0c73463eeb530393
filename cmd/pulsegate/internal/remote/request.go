// Package remote carries control requests from an operator to gateways through
// the upstream broker, which it does not trust. Server is the gateway's end, and
// Call the operator's. docs/internals/remote.md gives the protocol and its reasons.
package remote

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/pulsegate/pulsegate/buffer/glob"
	"github.com/pulsegate/pulsegate/buffer/report"
)

// Each kind of signature has its own, so that none can pass for another.
const (
	statementNamespace = "pulsegate-remote"
	addressNamespace   = "pulsegate-remote-address"
	helloNamespace     = "pulsegate-remote-hello"
	answerNamespace    = "pulsegate-remote-answer"
)

const maxRequest = 64 << 10

func topicOf(gateway, kind string) string { return report.Root + "/" + gateway + "/remote/" + kind }

// signedData is what OpenSSH signs for a message (PROTOCOL.sshsig), which no login can be made to match.
func signedData(namespace string, message []byte) []byte {
	hash := sha512.Sum512(message)
	return append([]byte("SSHSIG"), ssh.Marshal(struct {
		Namespace, Reserved, Algorithm string
		Hash                           []byte
	}{namespace, "", "sha512", hash[:]})...)
}

// statement is what the operator signs, once for all gateways.
type statement struct {
	ID       string     `json:"id"`
	Issued   time.Time  `json:"issued"`
	Expires  time.Time  `json:"expires"`
	Patterns []string   `json:"patterns"`
	Route    string     `json:"route"` // of the control socket, as "GET /status"
	Query    url.Values `json:"query"`
	// RunKey signs each gateway's address. It lives only as long as the command.
	RunKey ed25519.PublicKey `json:"run_key"`
}

func matches(patterns []string, gateway string) bool {
	return slices.Contains(patterns, gateway) || glob.MatchAny(patterns, gateway)
}

// request is a signed statement, addressed to one gateway.
type request struct {
	Key, Statement, Signature []byte
	Gateway, Challenge        string
	AddressSignature          []byte
}

func (r request) address() []byte {
	r.AddressSignature = nil
	return signedData(addressNamespace, ssh.Marshal(r))
}

// digest names a request's exact bytes, in its answer.
type digest = [sha256.Size]byte

// order is a signed statement that can still be addressed.
type order struct {
	request
	runKey ed25519.PrivateKey
}

func sign(s statement, signer ssh.Signer) (o order, err error) {
	s.ID = rand.Text()
	s.RunKey, o.runKey, err = ed25519.GenerateKey(nil)
	if err != nil {
		return o, err
	}
	o.Statement, err = json.Marshal(s)
	if err != nil {
		return o, err
	}
	if len(o.Statement) > maxRequest-4<<10 { // the rest is for the keys and signatures
		return o, fmt.Errorf("the command takes %d bytes, and a request holds %d KiB; split it", len(o.Statement), maxRequest>>10-4)
	}
	data := signedData(statementNamespace, o.Statement)
	var signature *ssh.Signature
	if rsa, ok := signer.(ssh.AlgorithmSigner); ok && signer.PublicKey().Type() == ssh.KeyAlgoRSA {
		signature, err = rsa.SignWithAlgorithm(rand.Reader, data, ssh.KeyAlgoRSASHA512)
	} else {
		signature, err = signer.Sign(rand.Reader, data)
	}
	if err != nil {
		return o, fmt.Errorf("sign the request: %w", err)
	}
	o.Key, o.Signature = signer.PublicKey().Marshal(), ssh.Marshal(signature)
	return o, nil
}

func (o order) to(gateway, challenge string) []byte {
	r := o.request
	r.Gateway, r.Challenge = gateway, challenge
	r.AddressSignature = ed25519.Sign(o.runKey, r.address())
	return ssh.Marshal(r)
}

// verified is a request that an authorised operator addressed to this gateway.
type verified struct {
	statement
	operator  Operator
	challenge string
}

var (
	errMalformed     = errors.New("it is not a request")
	errNotAuthorized = errors.New("the key that signed it is not in this gateway's remote.authorized_keys")
	errBadSignature  = errors.New("its signature is wrong")
	errMisaddressed  = errors.New("it is for another gateway")
)

func verify(payload []byte, gateway string, operators []Operator) (v verified, err error) {
	var r request
	var signature ssh.Signature
	if len(payload) > maxRequest || ssh.Unmarshal(payload, &r) != nil || ssh.Unmarshal(r.Signature, &signature) != nil {
		return v, errMalformed
	}
	i := slices.IndexFunc(operators, func(o Operator) bool { return slices.Equal(o.key.Marshal(), r.Key) })
	if i < 0 {
		return v, errNotAuthorized
	}
	v.operator, v.challenge = operators[i], r.Challenge
	const withSHA1 = ssh.KeyAlgoRSA
	if signature.Format == withSHA1 || v.operator.key.Verify(signedData(statementNamespace, r.Statement), &signature) != nil {
		return v, errBadSignature
	}
	if json.Unmarshal(r.Statement, &v.statement) != nil || len(v.RunKey) != ed25519.PublicKeySize || len(v.ID) > 64 {
		return v, errMalformed
	}
	if !ed25519.Verify(v.RunKey, r.address(), r.AddressSignature) {
		return v, errBadSignature
	}
	if r.Gateway != gateway || !matches(v.Patterns, gateway) {
		return v, errMisaddressed
	}
	return v, nil
}
