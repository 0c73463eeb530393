package main

import (
	"fmt"
	"slices"
	"strings"
)

// gauge is something that must not grow with time.
type gauge struct {
	name string
	read func(*site) float64
	// It may rise by this share and this amount: the number of devices that are
	// connected wanders, and so does the collector's heap.
	share, amount float64
}

var gauges = []gauge{
	{"MB resident", func(s *site) float64 { return float64(s.gateway.RSS()) / 1e6 }, 0.10, 1},
	{"goroutines", func(s *site) float64 { return s.gateway.Metric("go_goroutines") }, 0.03, 5},
	{"descriptors", func(s *site) float64 { return float64(s.gateway.Descriptors()) }, 0.02, 5},
	{"MB for the monitor", func(s *site) float64 { return float64(s.monitor.RSS()) / 1e6 }, 0.10, 4},
}

// sample has one value for each gauge.
type sample []float64

func takeSample(of *site) (s sample) {
	for _, gauge := range gauges {
		s = append(s, gauge.read(of))
	}
	return s
}

func (s sample) String() string {
	var parts []string
	for i, gauge := range gauges {
		parts = append(parts, fmt.Sprintf("%.0f %s", s[i], gauge.name))
	}
	return strings.Join(parts, ", ")
}

// trend compares a gauge's median over the second quarter of a life, when it has
// warmed up, with that over the last quarter.
type trend struct {
	gauge
	early, late float64
}

func trends(samples []sample) (all []trend) {
	quarter := max(len(samples)/4, 1)
	for i, gauge := range gauges {
		all = append(all, trend{gauge, median(samples[quarter:2*quarter], i), median(samples[len(samples)-quarter:], i)})
	}
	return all
}

func median(samples []sample, gauge int) float64 {
	var values []float64
	for _, s := range samples {
		values = append(values, s[gauge])
	}
	slices.Sort(values)
	return values[len(values)/2]
}

func (t trend) allowed() float64 { return t.early*(1+t.share) + t.amount }
func (t trend) grew() bool       { return t.late > t.allowed() }

func (t trend) String() string {
	return fmt.Sprintf("%s: %.1f early, %.1f late, %.1f allowed", t.name, t.early, t.late, t.allowed())
}
