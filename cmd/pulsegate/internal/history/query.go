package history

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer/glob"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/duration"
)

// Query chooses a part of the history. Its zero value leaves nothing out.
type Query struct {
	Since, Until      Bound
	Gateways, Devices string // patterns
}

// span returns the ends of q in Unix milliseconds, or what is wrong with q. Neither is later than now.
func (q Query) span(now int64) (from, to int64, err error) {
	from, to = now-Retention.Milliseconds(), min(q.Until.resolve(now), now)
	if !q.Since.IsZero() {
		from = q.Since.resolve(now)
	}
	switch {
	case from > now:
		err = fmt.Errorf("--since %s is in the future; the history ends at %s", q.Since, time.UnixMilli(now).Format(time.RFC3339))
	case from >= to && !q.Since.IsZero() && !q.Until.IsZero():
		err = fmt.Errorf("the span from %s to %s is empty; give a --since that comes before --until", q.Since, q.Until)
	}
	return min(from, to), to, cmp.Or(err, checkPattern(q.Gateways), checkPattern(q.Devices))
}

// Bound is one end of a span: an age, which the history's own clock turns into
// a time, or a date.
type Bound struct {
	Ago time.Duration
	At  time.Time
}

// IsZero reports whether b was left out.
func (b Bound) IsZero() bool { return b.Ago == 0 && b.At.IsZero() }

// Earlier returns the bound that lies d before b, or before now if b is still to come.
func (b Bound) Earlier(d time.Duration) Bound {
	if b.At.IsZero() || b.At.After(time.Now()) {
		return Bound{Ago: b.Ago + d}
	}
	return Bound{At: b.At.Add(-d)}
}

func (b Bound) resolve(now int64) int64 {
	if b.At.IsZero() {
		return now - b.Ago.Milliseconds()
	}
	return b.At.UnixMilli()
}

var dateLayouts = []string{
	time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02 15:04:05Z07:00",
	time.DateTime, "2006-01-02T15:04:05", "2006-01-02 15:04", "2006-01-02T15:04", time.DateOnly, "2006-01",
}

// UnmarshalText takes an age such as 30d, or a date, in local time unless it has a zone.
func (b *Bound) UnmarshalText(text []byte) error {
	*b = Bound{}
	if len(text) == 0 {
		return nil
	}
	for _, layout := range dateLayouts {
		if at, err := time.ParseInLocation(layout, string(text), time.Local); err == nil {
			b.At = at
			return nil
		}
	}
	ago, err := duration.Parse(string(text))
	if err != nil {
		return fmt.Errorf(`%q is no age or date; write it as "30d", "12h", "2027-01-31" or "2027-01-31 14:00"`, text)
	}
	b.Ago = max(ago, time.Millisecond)
	return nil
}

// String returns what UnmarshalText takes, on any machine.
func (b Bound) String() string {
	switch {
	case b.IsZero():
		return ""
	case b.At.IsZero():
		return duration.Format(b.Ago)
	}
	return b.At.Format(time.RFC3339Nano)
}

func checkPattern(pattern string) error {
	if glob.Check(pattern) != nil {
		return fmt.Errorf("%q is no pattern; write it like 'pump-*', and a literal [ as \\[", pattern)
	}
	return nil
}

var escapePattern = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)

// Literal returns the pattern that matches only name.
func Literal(name string) string { return escapePattern.Replace(name) }

// matches also takes a name that is given as it is, whatever characters it holds.
func matches(pattern, name string) bool {
	return pattern == "" || pattern == name || glob.Match(pattern, name)
}
