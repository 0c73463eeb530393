package web

import (
	"slices"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

func TestThinningKeepsPeaksAndTheirEnds(t *testing.T) {
	const day = clock.Instant(24 * time.Hour)
	var s series
	for now := clock.Instant(0); now < 10*day; now = now.Add(2 * time.Second) {
		value := int64(now/1e9) % 7
		if now == 5*day {
			value = 9000
		} else if now > 5*day && now < 6*day {
			value = 0
		}
		s.add(now, value)
		if len(s) > maxPoints {
			t.Fatalf("%d points after %v", len(s), time.Duration(now))
		}
	}
	peak := slices.IndexFunc(s, func(p point) bool { return p.value == 9000 })
	if peak < 0 || s[peak].at.Sub(5*day).Abs() > 3*time.Hour || s[peak+1].at.Sub(5*day) > 3*time.Hour {
		t.Errorf("the peak is point %d of %d, or has moved or spread", peak, len(s))
	}
	if oldest := (10 * day).Sub(s[0].at); oldest < longestSpan || oldest > longestSpan+6*time.Hour {
		t.Errorf("it reaches back %v", oldest)
	}
}
