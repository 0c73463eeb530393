// Package textfile reads the files that people edit by hand.
package textfile

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A key file for 100,000 devices is a quarter of this.
const maxSize = 32 << 20

// Read returns a file's text, decoded as its byte order mark says. Every line ends in LF alone.
func Read(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxSize+1))
	if err != nil {
		return "", err
	}
	if len(text) > maxSize {
		return "", fmt.Errorf("%s is larger than %d MiB; is it the right file?", path, maxSize>>20)
	}
	lines := strings.ReplaceAll(strings.ReplaceAll(string(text), "\r\n", "\n"), "\r", "\n")
	return strings.ReplaceAll(lines, "\n\ufeff", "\n"), nil // where files were joined
}

// Secret returns the password in a file.
func Secret(path string) (string, error) {
	text, err := Read(path)
	return SecretIn(text), err
}

// SecretIn returns a password file's text without the line end that editors add.
func SecretIn(text string) string { return strings.TrimRight(text, "\r\n") }
