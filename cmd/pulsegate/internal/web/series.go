package web

import (
	"sort"
	"time"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// Points are merged until they are about a hundredth of their age apart,
	// which a chart of any span cannot show.
	detail = 100
	// A week thinned in that way leaves fewer than 1,700.
	maxPoints = 2048
)

// series is a count over time. Each value holds until the next.
type series []point

type point struct {
	at    clock.Instant
	value int64
}

func (s *series) add(at clock.Instant, value int64) {
	if n := len(*s); n > 0 && ((*s)[n-1].value == value || (*s)[n-1].at > at) {
		return
	}
	if len(*s) == maxPoints {
		*s = s.thinned(at)
	}
	*s = append(*s, point{at, value})
}

// thinned keeps, of each run of close points, the peak and the last. It reuses s.
func (s series) thinned(now clock.Instant) series {
	kept := s[:0]
	for rest := s.since(now.Add(-longestSpan)); len(rest) > 0; {
		peak, run := rest[0], 1
		width := max(min(now.Sub(peak.at), longestSpan)/detail, samplePeriod+time.Second)
		for ; run < len(rest) && rest[run].at.Sub(peak.at) < width; run++ {
			peak.value = max(peak.value, rest[run].value)
		}
		last := rest[run-1]
		kept = append(kept, peak)
		if last.value != peak.value {
			kept = append(kept, last)
		}
		rest = rest[run:]
	}
	return kept
}

// since returns the points after from, and the one that held at from.
func (s series) since(from clock.Instant) series {
	after := sort.Search(len(s), func(i int) bool { return s[i].at > from })
	return s[max(after-1, 0):]
}
