// Package login checks passwords against the hashes that Mosquitto writes. It
// does so away from its caller's goroutine, and slows whoever is guessing.
package login

import (
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/crypto/argon2"
)

// Users maps user names to the hashes of their passwords.
type Users map[string]Hash

// Hash is a password's hash as it stands in a password file:
//
//	$6$salt$hash                             SHA-512, from Mosquitto 1
//	$7$iterations$salt$hash                  PBKDF2 with SHA-512, from 2.0
//	$argon2id$v=19$m=KiB,t=N,p=N$salt$hash   from 2.1
type Hash string

// A hash that costs more would keep every other login waiting, or not fit the box.
const (
	maxIterations   = 10_000_000
	maxArgon2KiB    = 256 << 10
	maxArgon2Passes = 100
)

const (
	saltSize    = 12 // the only one that Mosquitto 2.0 reads
	minHashSize = 16
)

var errFormat = errors.New("the hash is damaged or cut short")

// NewHash returns a PBKDF2 hash, which Mosquitto can read too.
func NewHash(password string, iterations int) (Hash, error) {
	salt := make([]byte, saltSize)
	_, _ = rand.Read(salt)
	sum, err := pbkdf2.Key(sha512.New, password, salt, iterations, sha512.Size)
	encode := base64.StdEncoding.EncodeToString
	return Hash(fmt.Sprintf("$7$%d$%s$%s", iterations, encode(salt), encode(sum))), err
}

// Check says why no password can match h, if none can. It never quotes h.
func (h Hash) Check() error {
	_, err := h.parse()
	return err
}

// Scheme names the way in which h was made.
func (h Hash) Scheme() string {
	parsed, _ := h.parse()
	return parsed.scheme
}

// Memory returns the most that checking one of these passwords takes. Only Argon2 takes any to speak of.
func (u Users) Memory() (most int64) {
	for _, h := range u {
		parsed, _ := h.parse()
		most = max(most, parsed.memory)
	}
	return most
}

// Matches reports whether h was made from password. It can take seconds.
func (h Hash) Matches(password string) bool {
	parsed, err := h.parse()
	return err == nil && subtle.ConstantTimeCompare(parsed.derive(password, parsed.salt, len(parsed.sum)), parsed.sum) == 1
}

type parsedHash struct {
	scheme    string
	derive    func(password string, salt []byte, size int) []byte
	salt, sum []byte
	memory    int64
}

func (h Hash) parse() (p parsedHash, err error) {
	fields := strings.Split(string(h), "$")
	if len(fields) < 2 || fields[0] != "" {
		return p, errors.New("the password is not hashed; `mosquitto_passwd -U FILE` hashes a file of plain ones")
	}
	switch kind := fields[1]; {
	case kind == "6" && len(fields) == 4:
		p.scheme, p.derive = "sha512", saltedSHA512
	case kind == "7" && len(fields) == 5:
		p, err = parsePBKDF2(fields[2])
	case kind == "argon2id" && len(fields) == 6 && fields[2] == "v=19":
		p, err = parseArgon2(fields[3])
	case kind == "6", kind == "7", kind == "argon2id":
		err = errFormat
	default:
		err = errors.New("the hash is not of a kind that Mosquitto writes: $6$, $7$ or $argon2id$")
	}
	if err != nil {
		return parsedHash{}, err
	}
	var saltErr, sumErr error
	p.salt, saltErr = decodeBase64(fields[len(fields)-2])
	p.sum, sumErr = decodeBase64(fields[len(fields)-1])
	whole := len(p.sum) == sha512.Size || p.scheme == "argon2id" && len(p.sum) >= minHashSize
	if saltErr != nil || sumErr != nil || len(p.salt) == 0 || !whole {
		return parsedHash{}, errFormat
	}
	return p, nil
}

// Argon2's fields have no padding, and the others' have.
func decodeBase64(text string) ([]byte, error) {
	return base64.RawStdEncoding.DecodeString(strings.TrimRight(text, "="))
}

func saltedSHA512(password string, salt []byte, _ int) []byte {
	sum := sha512.Sum512(append([]byte(password), salt...))
	return sum[:]
}

func parsePBKDF2(cost string) (parsedHash, error) {
	iterations, err := strconv.Atoi(cost)
	if err != nil || iterations < 1 || iterations > maxIterations {
		return parsedHash{}, fmt.Errorf("the hash's iterations must be from 1 to %d", maxIterations)
	}
	return parsedHash{scheme: "sha512-pbkdf2", derive: func(password string, salt []byte, size int) []byte {
		sum, _ := pbkdf2.Key(sha512.New, password, salt, iterations, size) // nil matches nothing
		return sum
	}}, nil
}

// Mosquitto's Argon2 takes 46 MiB, so a small box has room for one at a time.
var argon2Turn sync.Mutex

func parseArgon2(cost string) (parsedHash, error) {
	var kib, passes uint32
	var lanes uint8
	if _, err := fmt.Sscanf(cost, "m=%d,t=%d,p=%d", &kib, &passes, &lanes); err != nil || passes == 0 || lanes == 0 {
		return parsedHash{}, errFormat
	}
	if kib > maxArgon2KiB || passes > maxArgon2Passes {
		return parsedHash{}, fmt.Errorf("the hash asks for more than %d MiB or %d passes", maxArgon2KiB>>10, maxArgon2Passes)
	}
	return parsedHash{scheme: "argon2id", memory: int64(kib) << 10, derive: func(password string, salt []byte, size int) []byte {
		argon2Turn.Lock()
		defer argon2Turn.Unlock()
		defer debug.FreeOSMemory() // or the next would be allocated beside it
		return argon2.IDKey([]byte(password), salt, passes, kib, lanes, uint32(size))
	}}, nil
}
