package alert

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
)

// Together these keep a message within the 4,096 bytes that ntfy shows as text.
const (
	maxLines     = 8
	maxLineBytes = 230
)

// subject says in a few words what is wrong, and where.
func (p Problem) subject() string {
	cause := words.Code(p.Cause)
	switch p.Kind {
	case Monitor:
		return "The monitor cannot reach its broker"
	case Incident:
		return fmt.Sprintf("%s: %s cut off (%s)", p.Site, words.Plural(len(p.Members), "device"), cause)
	case Device:
		return fmt.Sprintf("%s/%s: %s", p.Site, p.Key, cause)
	default:
		return fmt.Sprintf("%s: %s", p.Site, cause)
	}
}

// text puts a notice into words. Many problems are counted, and only the widest listed.
func (n Notice) text(now time.Time) (title, body string) {
	began := func(p Problem) string {
		return fmt.Sprintf("%s, for %s. %s", p.subject(), words.Age(now.Sub(p.Since)), p.Summary)
	}
	ended := func(p Problem) string {
		return fmt.Sprintf("Ended after %s: %s", words.Age(p.Ended.Sub(p.Since)), p.subject())
	}
	switch {
	case len(n.Began) == 1 && len(n.Ended) == 0:
		title = n.Began[0].subject()
	case len(n.Began) == 0 && len(n.Ended) == 1:
		title = "Ended: " + n.Ended[0].subject()
	case len(n.Began) == 0:
		title = count(n.Ended) + " ended"
	case len(n.Ended) == 0:
		title = count(n.Began)
	default:
		title = fmt.Sprintf("%s began; %s ended", count(n.Began), words.Count(len(n.Ended)))
	}
	lines := slices.Concat(list(n.Began, began), list(n.Ended, ended))
	if earlier := len(n.Open) - len(n.Began); earlier > 0 {
		lines = append(lines, fmt.Sprintf("Still open from before: %s.", words.Count(earlier)))
	}
	return oneLine(title), strings.Join(lines, "\n")
}

func count(problems []Problem) string {
	sites := map[string]bool{}
	for _, p := range problems {
		sites[p.Site] = true
	}
	where := words.Plural(len(sites), "site")
	if len(sites) == 1 {
		where = cmp.Or(problems[0].Site, "the monitor")
	}
	return words.Plural(len(problems), "problem") + " at " + where
}

func list(problems []Problem, describe func(Problem) string) (lines []string) {
	for _, p := range problems[:min(len(problems), maxLines)] {
		lines = append(lines, oneLine(describe(p)))
	}
	if len(problems) > maxLines {
		lines = append(lines, fmt.Sprintf("And %s more.", words.Count(len(problems)-maxLines)))
	}
	return lines
}

// oneLine keeps a device's name from adding lines of its own, or filling the message.
func oneLine(text string) string { return words.Clip(words.Safe(text), maxLineBytes) }
