// Package topic holds the rules for MQTT topic names and filters (MQTT 5.0, 4.7).
package topic

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// CheckName says why name cannot be published to, if it cannot.
func CheckName(name string) error {
	if strings.ContainsAny(name, "+#") {
		return errors.New("a topic name cannot hold the wildcards + or #")
	}
	return checkText(name)
}

// CheckFilter says why filter cannot be subscribed to, if it cannot.
func CheckFilter(filter string) error {
	for rest, more := filter, true; more; {
		var level string
		level, rest, more = strings.Cut(rest, "/")
		if len(level) > 1 && strings.ContainsAny(level, "+#") {
			return errors.New("a wildcard must be a whole level")
		}
		if level == "#" && more {
			return errors.New("the wildcard # must be the last level")
		}
	}
	return checkText(filter)
}

// MaxLevel is the length of the longest name of a device or gateway.
const MaxLevel = 1024

// CheckLevel says why name cannot stand as one level of a topic, as the names
// of devices and gateways do.
func CheckLevel(name string) error {
	if len(name) > MaxLevel {
		return fmt.Errorf("it is longer than %d bytes", MaxLevel)
	}
	if strings.ContainsAny(name, "/+#") {
		return errors.New("it cannot hold /, + or #")
	}
	// Brokers may close the connection on these (MQTT 5.0, 1.5.4).
	if strings.ContainsFunc(name, Unportable) {
		return errors.New("it cannot hold control characters")
	}
	return checkText(name)
}

// Unportable reports whether a receiver may refuse a string that holds r.
func Unportable(r rune) bool {
	return unicode.IsControl(r) || unicode.Is(unicode.Noncharacter_Code_Point, r)
}

func checkText(s string) error {
	switch {
	case s == "":
		return errors.New("it is empty")
	case len(s) > 65535:
		return errors.New("it is longer than 65,535 bytes")
	case !utf8.ValidString(s) || strings.ContainsRune(s, 0):
		return errors.New("it must be UTF-8 with no NUL")
	}
	return nil
}

// Match reports whether filter selects name. When name is itself a filter, it
// reports whether filter selects everything that name does.
func Match(filter, name string) bool {
	if hiddenFrom(filter, name) {
		return false
	}
	for {
		want, filterRest, filterMore := strings.Cut(filter, "/")
		if want == "#" {
			return true
		}
		level, nameRest, nameMore := strings.Cut(name, "/")
		if level == "#" || want != "+" && want != level {
			return false
		}
		if !filterMore || !nameMore {
			return !nameMore && (!filterMore || filterRest == "#")
		}
		filter, name = filterRest, nameRest
	}
}

// Overlap reports whether some topic name is selected by both filters.
func Overlap(a, b string) bool {
	if hiddenFrom(a, b) || hiddenFrom(b, a) {
		return false
	}
	for {
		aLevel, aRest, aMore := strings.Cut(a, "/")
		bLevel, bRest, bMore := strings.Cut(b, "/")
		if aLevel == "#" || bLevel == "#" {
			return true
		}
		if aLevel != bLevel && aLevel != "+" && bLevel != "+" {
			return false
		}
		if !aMore || !bMore {
			return aMore == bMore || aRest == "#" || bRest == "#"
		}
		a, b = aRest, bRest
	}
}

// A filter that starts with a wildcard does not see topics that start with $.
func hiddenFrom(filter, name string) bool {
	return strings.HasPrefix(name, "$") && filter != "" && (filter[0] == '+' || filter[0] == '#')
}
