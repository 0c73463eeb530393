package config

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/textfile"
)

// choose returns what a word stands for.
func choose[T any](l *loader, key, word string, meanings map[string]T) T {
	meaning, ok := meanings[word]
	if !ok {
		words := slices.Sorted(maps.Keys(meanings))
		for i := range words {
			words[i] = strconv.Quote(words[i])
		}
		l.refuse(key, "%q is not %s", word, english.WordSeries(words, "or"))
	}
	return meaning
}

func within[N int | Size | Duration](l *loader, key string, value, least, most N) N {
	if value < least {
		l.refuse(key, "%v is too little; the least is %v", value, least)
	} else if value > most {
		l.refuse(key, "%v is too much; the most is %v", value, most)
	}
	return value
}

func (l *loader) address(key, address string) bool {
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		l.refuse(key, `%q is not host:port; write ":8883" for every interface, or "127.0.0.1:8883" for one`, address)
	}
	return err == nil
}

// text returns what is in the file that a key names, and whether there is one.
func (l *loader) text(key, path string) (string, bool) {
	if path == "" {
		return "", false
	}
	text, err := textfile.Read(l.resolve(path))
	if !l.check(key, err) {
		return "", false
	}
	l.digests[key] = sha256.Sum256([]byte(text))
	return text, true
}

// content is text for a file that is of no use when it is empty.
func (l *loader) content(key, path string) []byte {
	text, found := l.text(key, path)
	if !found {
		return nil
	}
	if strings.TrimSpace(text) == "" {
		l.check(key, fmt.Errorf("%s is empty", l.resolve(path)))
		return nil
	}
	return []byte(text)
}

// secret returns a setting that is given either at key or in the file at key_file.
func (l *loader) secret(key string, inline Secret, path string) string {
	if path == "" {
		return string(inline)
	}
	if inline != "" {
		l.refuse(key, "set this or %s_file, not both", key)
	}
	return textfile.SecretIn(string(l.content(key+"_file", path)))
}

// stepwise returns a function that adds one setting to c. Each part judges its
// own settings as a whole, so adding them one by one finds the line to blame.
func stepwise[C any](l *loader, c *C, judge func(C) error) func(key string, add func()) {
	return func(key string, add func()) {
		before, problems := *c, len(l.problems)
		add()
		if len(l.problems) > problems || !l.check(key, judge(*c)) {
			*c = before
		}
	}
}
