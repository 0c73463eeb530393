// Package glob matches the names of devices and gateways against patterns, as a shell does.
package glob

import (
	"path"
	"slices"
	"strings"
)

// A shell negates a class with "!". To path.Match that is one more member, so [!a] would match a.
var negation = strings.NewReplacer(`\\`, `\\`, `\[`, `\[`, "[!", "[^")

// Match reports whether name matches pattern. A bad pattern matches nothing.
func Match(pattern, name string) bool {
	matched, _ := match(pattern, name)
	return matched
}

// MatchAny reports whether name matches one of the patterns.
func MatchAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return Match(pattern, name) })
}

// Check returns an error if pattern is malformed.
func Check(pattern string) error {
	_, err := match(pattern, "")
	return err
}

func match(pattern, name string) (bool, error) {
	if strings.Contains(pattern, "[!") {
		pattern = negation.Replace(pattern)
	}
	return path.Match(pattern, name)
}
