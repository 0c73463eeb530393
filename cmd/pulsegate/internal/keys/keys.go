// Package keys reads and edits files of pre-shared keys. The format is that of
// Mosquitto's psk_file: one identity:hex a line, and comments that start with #.
// No error quotes a line, because a mistyped line may hold a key anywhere.
package keys

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/mosquitto"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/textfile"
)

const (
	// Size is that of a generated key, and the least that is strong. It is also
	// the most that a minimal mbedTLS takes.
	Size = 16
	// RFC 4279, 5.3 has clients support identities of 128 bytes, and OpenSSL stops at 256.
	maxIdentity = 256
	maxKey      = 512
)

// Set maps identities to their keys.
type Set map[string][]byte

// Generate returns a new random key.
func Generate() []byte {
	key := make([]byte, Size)
	for key[0] == 0 { // libmosquitto before 1.4.15 drops leading zeros
		_, _ = rand.Read(key)
	}
	return key
}

// CheckIdentity says why identity cannot be given a key, if it cannot.
func CheckIdentity(identity string) error {
	err := mosquitto.CheckName(identity)
	if len(identity) > maxIdentity {
		err = fmt.Errorf("it is longer than %d bytes", maxIdentity)
	}
	if err == nil {
		return nil
	}
	return fmt.Errorf("%q cannot name a device: %w", identity, err)
}

// ParseHex reads a key as people write them: in either case, perhaps spaced,
// perhaps after 0x.
func ParseHex(text string) ([]byte, error) {
	digits := strings.TrimPrefix(strings.ToLower(strings.Join(strings.Fields(text), "")), "0x")
	key, err := hex.DecodeString(evenDigits(digits))
	switch {
	case err != nil:
		return nil, errors.New("the key must be written in hex (0-9, a-f)")
	case len(key) == 0:
		return nil, errors.New("the key is empty")
	case len(key) > maxKey:
		return nil, fmt.Errorf("the key is longer than %d bytes", maxKey)
	}
	return key, nil
}

// evenDigits reads an odd count as Mosquitto and its clients do: a zero byte for
// each leading "00", and then the rest as a number.
func evenDigits(digits string) string {
	if len(digits)%2 == 0 {
		return digits
	}
	if number := strings.TrimLeft(digits, "0"); len(number)%2 == 1 {
		return "0" + digits
	}
	return digits[1:]
}

// LeadingZerosNote warns of the keys that an old client would use wrongly, if there are any.
func (s Set) LeadingZerosNote() string {
	var identities []string
	for identity, key := range s {
		if key[0] == 0 {
			identities = append(identities, identity)
		}
	}
	if identities == nil {
		return ""
	}
	who := fmt.Sprintf("The key of %q starts", slices.Min(identities))
	if len(identities) > 1 {
		who = fmt.Sprintf("The keys of %q and %d more start", slices.Min(identities), len(identities)-1)
	}
	return who + " with 00. libmosquitto before 1.4.15 drops those bytes. If such a device is refused, " +
		"the log says so: then remove the leading 00 from its key here."
}

// Read returns the keys in a file that must exist.
func Read(path string) (Set, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	return parse(path, text)
}

// Load returns the gateway's keys: none, until the file is made.
func Load(path string) (Set, error) {
	keys, err := Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Set{}, nil
	}
	return keys, err
}

// ReadOne returns a client's key from a file that holds either the bare hex or
// lines of identity:hex. With no identity given, a file of one line names it.
func ReadOne(path, identity string) (string, []byte, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return "", nil, err
	}
	if !strings.Contains(text, ":") {
		key, err := ParseHex(text)
		if err != nil {
			return "", nil, fmt.Errorf("%s: %w", path, err)
		}
		return identity, key, nil
	}
	set, err := parse(path, text)
	if err != nil {
		return "", nil, err
	}
	for name, key := range set {
		if name == identity || identity == "" && len(set) == 1 {
			return name, key, nil
		}
	}
	if identity == "" {
		return "", nil, fmt.Errorf("%s holds %d keys; name the identity to use", path, len(set))
	}
	return "", nil, fmt.Errorf("%s has no key for %q", path, identity)
}

func parse(path, text string) (Set, error) {
	const usualLine = len("device-name:\n") + 2*Size
	set, number := make(Set, len(text)/usualLine), 0
	for line := range strings.Lines(text) {
		number++
		if err := set.addLine(line); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, number, err)
		}
	}
	return set, nil
}

func (s Set) addLine(line string) error {
	identity, digits, _ := splitLine(line)
	if identity == "" && digits == "" {
		return nil
	}
	if identity == "" {
		return errors.New("expected identity:hex")
	}
	key, err := ParseHex(digits)
	if err != nil {
		return err
	}
	if earlier := s[identity]; earlier != nil && !bytes.Equal(earlier, key) {
		return fmt.Errorf("%q already has a different key further up; remove one of the two", identity)
	}
	s[strings.Clone(identity)] = key // or it would keep the whole text in memory
	return nil
}

// splitLine returns nothing for a blank line or a comment, and no identity for a line that lacks one.
func splitLine(line string) (identity, digits, comment string) {
	line = strings.TrimSpace(line)
	identity, rest, ok := strings.Cut(line, ":")
	switch {
	case strings.HasPrefix(line, "#"):
		return "", "", ""
	case !ok || identity == "":
		return "", line, ""
	}
	digits, comment, _ = strings.Cut(rest, "#")
	return strings.TrimSpace(identity), digits, comment
}
