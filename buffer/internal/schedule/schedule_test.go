package schedule

import (
	"testing"
	"time"
)

var start = time.Unix(1e9, 0)

func at(d time.Duration) time.Time { return start.Add(d) }

func TestNext(t *testing.T) {
	now := at(time.Millisecond)
	for name, test := range map[string]struct {
		load Load
		want time.Time
	}{
		"idle":                  {},
		"unhurried":             {Load{Opened: start, Oldest: start}, at(flushDelay)},
		"first record was sent": {Load{Opened: start, Oldest: now}, now.Add(flushDelay)},
		"a table changed":       {Load{Opened: start, Required: start, Oldest: now}, at(flushDelay)},
		"lazy":                  {Load{Lazy: start}, at(lazyAlone)},
		"pressure":              {Load{Opened: start, Pressure: true}, now},
		"group is complete":     {Load{Opened: start, Hurried: true, Unacked: 14}, now},
		"group is not":          {Load{Opened: start, Hurried: true, Unacked: 13}, at(minLinger)},
	} {
		var s Schedule
		s.Begin(start, time.Time{}, true, false)
		s.End(start, 16, false)
		if got := s.Next(test.load, now); !got.Equal(test.want) {
			t.Errorf("%s: due at %v; want %v", name, got, test.want)
		}
	}
}

func TestFailingDiskIsTriedLessAndLessOften(t *testing.T) {
	var s Schedule
	for _, ms := range []time.Duration{250, 500, 1000, 2000, 4000, 4000} {
		s.End(start, 1, true)
		if got := s.Next(Load{Hurried: true}, start).Sub(start); got != ms*time.Millisecond {
			t.Errorf("the pause is %v; want %d ms", got, ms)
		}
	}
}
