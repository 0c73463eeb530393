package status

import (
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
)

func TestNewsIsRationedAndTheLastOfItIsNotLost(t *testing.T) {
	start := time.Now()
	s := NewSchedule(start, time.Millisecond, time.Hour, time.Minute, false)
	var published []int
	check := func(now time.Time, online int) {
		if now.Before(s.Next(report.GatewayOnline)) {
			return
		}
		due := s.Check(now, report.GatewayOnline, report.Health{Devices: map[report.State]int{report.Online: online}})
		if due {
			published = append(published, online)
		}
	}
	for n := range 50 {
		s.Stale = true
		check(start.Add(time.Duration(n)*time.Second/10), n)
	}
	if len(published) != newsBurst+1 {
		t.Errorf("statuses: %v", published)
	}
	check(start.Add(2*newsEvery), 49)
	if published[len(published)-1] != 49 {
		t.Errorf("statuses: %v", published)
	}
}

// A monitor that starts later has only the retained status to go by.
func TestASilenceThatBeginsOrEndsIsNews(t *testing.T) {
	now := time.Now()
	s := NewSchedule(now, time.Millisecond, time.Hour, time.Minute, false)
	for i, health := range []report.Health{{}, {Silences: []report.Silence{{ID: "a"}}}, {}} {
		if !s.Check(now, report.GatewayOnline, health) || s.Check(now, report.GatewayOnline, health) {
			t.Errorf("status %d was not published exactly once", i)
		}
	}
}
