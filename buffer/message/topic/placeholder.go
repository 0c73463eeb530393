package topic

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Ours are a word in braces, and Mosquitto's are %u and %c. The likes of %c3%a9
// and {8f2a-77} are ordinary text.
var placeholder = regexp.MustCompile(`\{[A-Za-z_]+\}|%[uc]\b`)

// CheckPlaceholders refuses a placeholder in text that is not among those that
// are filled in. Left as text, it would silently match nothing.
func CheckPlaceholders(text string, filled ...string) error {
	for _, found := range placeholder.FindAllString(text, -1) {
		switch {
		case slices.Contains(filled, found):
		case len(filled) == 0:
			return fmt.Errorf("%s is not filled in here, nor is any other placeholder", found)
		default:
			return fmt.Errorf("%s is not filled in here; this takes only %s", found, strings.Join(filled, ", "))
		}
	}
	return nil
}

var levelEscapes = strings.NewReplacer("/", "%2F", "+", "%2B", "#", "%23")

// EscapeLevel returns name as one level of a topic, so that "hall/lamp" cannot
// reach into the topics of "hall".
func EscapeLevel(name string) string { return levelEscapes.Replace(name) }
