package keys

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

// heading matches what people write above a column of names, such as "Device ID".
var heading = regexp.MustCompile(`(?i)^(?:(?:devices?|clients?|host|psk|serial|names?|ids?|identity|identities|identifiers?|number|list|label)[\s_.:-]*)+$`)

// ParseNames reads a list of identities, one a line, as an editor or a
// spreadsheet saves it. It skips blank lines and comments, and returns the
// column's heading apart, if there is one.
func ParseNames(path, text string) (names []string, skipped string, err error) {
	for n, line := range strings.Split(text, "\n") {
		name := strings.TrimFunc(line, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`",;`, r) })
		switch {
		case name == "" || name[0] == '#':
			continue
		case strings.ContainsAny(name, ",;\t"):
			return nil, "", fmt.Errorf("%s:%d: it has several columns; put one name on each line", path, n+1)
		case heading.MatchString(name) && names == nil && skipped == "":
			skipped = name
			continue
		case heading.MatchString(name):
			return nil, "", fmt.Errorf("%s:%d: %q looks like a heading; remove it and any title above it, or give it as an argument if it is a device", path, n+1, name)
		case strings.Contains(name, ":"):
			return nil, "", fmt.Errorf("%s:%d: a name cannot hold a colon; `pulsegate key import` takes lines of identity:hex", path, n+1)
		}
		if err := CheckIdentity(name); err != nil {
			return nil, "", fmt.Errorf("%s:%d: %w", path, n+1, err)
		}
		names = append(names, name)
	}
	if names == nil {
		return nil, "", fmt.Errorf("%s holds no names; put one on each line", path)
	}
	return names, skipped, nil
}
