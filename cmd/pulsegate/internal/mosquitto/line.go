package mosquitto

import (
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"

	"github.com/pulsegate/pulsegate/buffer/message/topic"
)

// Line is a line of a file that is neither blank nor a comment.
type Line struct {
	File        string
	Number      int
	Name, Value string
	Earlier     *Line // the same option in the same section
}

// String leaves out the value, which may be a secret.
func (l *Line) String() string { return fmt.Sprintf("%s:%d: %s", l.File, l.Number, l.Name) }

// Words returns the value's words, up to a comment. The first may be the
// wildcard #, and may be in quotes to hold spaces.
func (l *Line) Words() []string {
	first, rest := cutWord(l.Value)
	if quoted, after, closed := strings.Cut(strings.TrimPrefix(l.Value, `"`), `"`); closed && l.Value[0] == '"' && quoted != "" {
		first, rest = quoted, after
	}
	words := []string{first}
	for _, word := range strings.Fields(rest) {
		if word[0] == '#' {
			break
		}
		words = append(words, word)
	}
	return words
}

// Bool returns the value of a switch.
func (l *Line) Bool() (bool, error) {
	switch l.Words()[0] {
	case "true", "1":
		return true, nil
	case "false", "0":
		return false, nil
	}
	return false, fmt.Errorf("%s: it takes true or false", l)
}

// Int returns the value of a number.
func (l *Line) Int() (int64, error) {
	n, err := strconv.ParseInt(l.Words()[0], 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%s: it takes a whole number", l)
	}
	return n, nil
}

func cutWord(text string) (word, rest string) {
	end := strings.IndexAny(text+" ", " \t")
	return text[:end], strings.TrimSpace(text[end:])
}

func content(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		for i, line := range strings.Split(text, "\n") {
			line = strings.TrimSpace(line)
			if line != "" && line[0] != '#' && !yield(i+1, line) {
				return
			}
		}
	}
}

// lines reads a config or an ACL, where a line's first word is its name.
func lines(path, text string) iter.Seq[*Line] {
	return func(yield func(*Line) bool) {
		for number, line := range content(text) {
			name, value := cutWord(line)
			if !yield(&Line{File: path, Number: number, Name: name, Value: value}) {
				return
			}
		}
	}
}

// CheckName says why name cannot stand in a password or key file, and name a device.
func CheckName(name string) error {
	switch {
	case strings.Contains(name, ":"):
		return errors.New("it cannot hold a colon, which ends the name in the file")
	case name != strings.TrimSpace(name):
		return errors.New("it cannot start or end with a space")
	}
	return topic.CheckLevel(strings.ReplaceAll(name, "/", "_")) // the broker escapes a slash
}

// Entries reads a password or key file, whose lines are name:value. A line with
// no colon gets no Name, as it may be a secret on its own.
func Entries(path, text string) iter.Seq[*Line] {
	return func(yield func(*Line) bool) {
		for number, line := range content(text) {
			entry := &Line{File: path, Number: number}
			if fields := strings.Split(line, ":"); len(fields) > 1 {
				entry.Name, entry.Value = strings.TrimSpace(fields[0]), strings.TrimSpace(fields[1])
			}
			if !yield(entry) {
				return
			}
		}
	}
}
