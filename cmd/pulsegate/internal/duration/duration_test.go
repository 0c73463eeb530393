package duration

import (
	"testing"
	"time"
)

func TestDurationsReadBackAsWritten(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0s": 0, "500ms": 500 * time.Millisecond, "1m30s": 90 * time.Second, "30d": 30 * day, "2w": 14 * day, "1y": 365 * day, "400d1ms": 400*day + time.Millisecond,
	} {
		if got, err := Parse(text); err != nil || got != want || Format(got) != text {
			t.Errorf("%s is %v, written as %s: %v", text, got, Format(got), err)
		}
	}
	for _, text := range []string{"", " ", "5", "1.5h", "-1s", "1s1m", "h", "293y", "99999999999999999999s"} {
		if got, err := Parse(text); err == nil {
			t.Errorf("%q is %v", text, got)
		}
	}
}
