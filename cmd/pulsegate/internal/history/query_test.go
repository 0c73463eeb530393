package history

import (
	"testing"
	"time"
)

func TestASpanWithOnlyAnEndHasItsFullLength(t *testing.T) {
	const day = 24 * time.Hour
	now := time.Now()
	for _, until := range []Bound{{}, {Ago: 90 * day}, {At: now.Add(-90 * day)}, {At: now.Add(29 * day)}, {At: now.Add(90 * day)}} {
		from, to, err := Query{Since: until.Earlier(30 * day), Until: until}.span(now.UnixMilli())
		if length := time.Duration(to-from) * time.Millisecond; err != nil || length != 30*day {
			t.Errorf("until %s it is %v, %v", until, length, err)
		}
	}
}
