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
		"group is complete":     {Load{Opened: start, Awaited: start, Hurried: true, Unacked: 14}, now},
		"racing the upstream":   {Load{Opened: start, Awaited: start}, at(MaxWait)},
		"occasional":            {Load{Opened: start, Awaited: start, Budgeted: true}, now},
		"group is not":          {Load{Opened: start, Awaited: start, Hurried: true, Unacked: 13}, at(minLinger)},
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
		if got := s.Next(Load{Awaited: start, Hurried: true}, start).Sub(start); got != ms*time.Millisecond {
			t.Errorf("the pause is %v; want %d ms", got, ms)
		}
	}
}

func TestTrickleSharesCommitsAndNobodyWaitsASecond(t *testing.T) {
	for _, sync := range []time.Duration{time.Millisecond, 300 * time.Millisecond} {
		var s Schedule
		var load Load
		var commits int
		for now, next := start, start; now.Before(at(time.Minute)); now = now.Add(time.Millisecond) {
			for !now.Before(next) {
				load = Load{Awaited: Earlier(load.Awaited, next), Budgeted: true}
				next = next.Add(100 * time.Millisecond)
			}
			if !Due(s.Next(load, now), now) {
				continue
			}
			s.Begin(now, time.Time{}, true, false)
			now = now.Add(sync)
			s.Wrote(now)
			s.End(now, 1, false)
			if waited := now.Sub(load.Awaited); waited > MaxWait+5*time.Millisecond {
				t.Fatalf("with syncs of %v, one waited %v", sync, waited)
			}
			load, commits = Load{}, commits+1
		}
		if sync == time.Millisecond && commits > burst+72 {
			t.Errorf("%d commits in a minute", commits)
		}
	}
}
