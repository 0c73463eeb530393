package main

import (
	"slices"
	"testing"
)

func TestTrendTellsALeakFromWarmUpAndSpikes(t *testing.T) {
	for name, c := range map[string]struct {
		value func(second int) int
		grew  bool
	}{
		"flat":    {func(int) int { return 100 }, false},
		"warm-up": {func(second int) int { return min(second, 100) }, false},
		"spikes":  {func(second int) int { return 100 + second%10/9*second }, false},
		"leak":    {func(second int) int { return 100 + second/20 }, true},
	} {
		var samples []sample
		for second := range 800 {
			value := float64(c.value(second))
			samples = append(samples, slices.Repeat(sample{value}, len(gauges)))
		}
		for _, trend := range trends(samples) {
			if trend.grew() != c.grew {
				t.Errorf("%s: %v; want grew = %v", name, trend, c.grew)
			}
		}
	}
}
