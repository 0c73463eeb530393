// Package passwords reads and edits files in the format of Mosquitto's
// password_file: one user:hash a line. No error quotes a hash or a password.
package passwords

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/mosquitto"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/textfile"
	"github.com/pulsegate/pulsegate/edge/login"
)

const (
	// 130 random bits cannot be guessed however cheap the hash is, and a cheap
	// one lets a fleet log in at once after a restart.
	generatedIterations = 101
	// What a person chose can be guessed from a stolen file.
	chosenIterations = 20_000
)

// ErrExists says that Add would replace a password.
var ErrExists = errors.New("it already has a password")

// Generate returns a new random password and its hash.
func Generate() (string, login.Hash, error) {
	password := rand.Text()
	hash, err := login.NewHash(password, generatedIterations)
	return password, hash, err
}

// Hash returns the hash of a password that a person chose.
func Hash(password string) (login.Hash, error) {
	if password == "" || strings.ContainsAny(password, "\x00\n") {
		return "", errors.New("the password has to be one line of text, and not empty")
	}
	return login.NewHash(password, chosenIterations)
}

// Parse returns the users in a file's text, and the lines that let nobody in. Of
// two lines for one user the later counts, as in Mosquitto.
func Parse(path, text string) (users login.Users, unusable []error) {
	users = login.Users{}
	for entry := range mosquitto.Entries(path, text) {
		hash := login.Hash(entry.Value)
		switch err := hash.Check(); {
		case entry.Name == "":
			unusable = append(unusable, fmt.Errorf("%s:%d: expected user:hash", path, entry.Number))
		case err != nil:
			unusable = append(unusable, fmt.Errorf("%s: %w", entry, err))
		default:
			users[entry.Name] = hash
		}
	}
	return users, unusable
}

// Read returns the users in a file, all of whose lines have to be usable.
func Read(path string) (login.Users, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	users, unusable := Parse(path, text)
	if len(unusable) > 0 {
		return nil, unusable[0]
	}
	return users, nil
}

// Add gives a user a password, and makes the file if there is none.
func Add(path, stateDir, user string, hash login.Hash, replace bool) error {
	return textfile.Edit(path, stateDir, func(text string) (string, error) {
		rest, removed := without(text, []string{user})
		if len(removed) > 0 && !replace {
			return "", ErrExists
		}
		return fmt.Sprintf("%s%s:%s\n", rest, user, hash), nil
	})
}

// Revoke removes users from each file that has them. If one is in no file, it
// removes none.
func Revoke(files []string, stateDir string, users []string) error {
	var found, toEdit []string
	for _, path := range files {
		text, err := textfile.Read(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if _, removed := without(text, users); len(removed) > 0 {
			found, toEdit = append(found, removed...), append(toEdit, path)
		}
	}
	for _, user := range users {
		if !slices.Contains(found, user) {
			return fmt.Errorf("%q is not a user, so nothing was revoked; `pulsegate user list` shows who is", user)
		}
	}
	for _, path := range toEdit {
		err := textfile.Edit(path, stateDir, func(text string) (string, error) {
			rest, _ := without(text, users)
			return rest, nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// without returns a file's text less the lines of some users, and which it had.
func without(text string, users []string) (rest string, removed []string) {
	theirs := map[int]bool{}
	for entry := range mosquitto.Entries("", text) {
		if slices.Contains(users, entry.Name) {
			theirs[entry.Number], removed = true, append(removed, entry.Name)
		}
	}
	var kept strings.Builder
	for i, line := range slices.Collect(strings.Lines(text)) {
		if !theirs[i+1] {
			kept.WriteString(strings.TrimSuffix(line, "\n") + "\n")
		}
	}
	return kept.String(), removed
}
