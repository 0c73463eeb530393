// Package status holds the bridge's warnings, and decides when the status topic is published.
package status

import (
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"github.com/pulsegate/pulsegate/buffer/report"
)

// News goes up at once while it is rare, and otherwise this often.
const (
	newsEvery, newsBurst               = 30 * time.Second, 10
	meteredNewsEvery, meteredNewsBurst = 10 * time.Minute, 2
)

// Schedule serves one connection. It does no I/O: time is an argument.
type Schedule struct {
	State report.GatewayState // as last published
	Stale bool                // set it when the health may have changed

	gap     time.Duration
	summary string
	checked time.Time
	repeats []time.Time
	due     time.Time
	news    *rate.Limiter
}

// NewSchedule checks the health at most every gap, and first repeats the status after repeat.
// The broker may publish the last connection's will after our status: when we
// take the session over, or, in a cluster, when its keep-alive runs out.
func NewSchedule(started time.Time, gap, repeat, keepAlive time.Duration, willPending bool) *Schedule {
	s := &Schedule{gap: gap, news: rate.NewLimiter(rate.Every(newsEvery), newsBurst), repeats: []time.Time{started.Add(repeat)}}
	last := keepAlive*3/2 + 3*repeat
	for after := 3 * repeat; willPending && after < last; after *= 3 {
		s.repeats = append(s.repeats, started.Add(after))
	}
	s.repeats = append(s.repeats, started.Add(last))
	return s
}

// Meter spends less on statuses. Of the repeats it keeps the first, for a takeover, and the last.
func (s *Schedule) Meter() {
	s.news = rate.NewLimiter(rate.Every(meteredNewsEvery), meteredNewsBurst)
	s.repeats = []time.Time{s.repeats[0], s.repeats[len(s.repeats)-1]}
}

// Next returns when to call Check, for a gateway in this state.
func (s *Schedule) Next(state report.GatewayState) time.Time {
	switch check := s.checked.Add(s.gap); {
	case state != s.State:
		return time.Time{}
	case s.Stale && check.Before(s.due):
		return check
	}
	return s.due
}

// Check reports whether to publish now, and if so counts the status as published.
func (s *Schedule) Check(now time.Time, state report.GatewayState, health report.Health) (publish bool) {
	summary := summarize(health)
	due, news := state != s.State || !now.Before(s.due), summary != s.summary
	publish = due || news && s.news.AllowN(now, 1)
	s.checked, s.Stale = now, news && !publish
	if s.Stale {
		s.checked = now.Add(newsEvery / 3)
	}
	if !publish {
		return false
	}
	s.State, s.summary, s.due = state, summary, now.Add(time.Hour)
	for len(s.repeats) > 0 && !s.repeats[0].After(now) {
		s.repeats = s.repeats[1:]
	}
	if len(s.repeats) > 0 {
		s.due = s.repeats[0]
	}
	return true
}

// Refused has the status tried again soon.
func (s *Schedule) Refused(now time.Time) { s.due = now.Add(newsEvery) }

// summarize returns the part of the health whose change is worth a publish.
func summarize(h report.Health) string {
	codes := make([]string, len(h.Warnings))
	for i, warning := range h.Warnings {
		codes[i] = warning.Code
	}
	silences := make([]string, len(h.Silences))
	for i, silence := range h.Silences {
		silences[i] = silence.ID
	}
	d := h.Devices
	return fmt.Sprint(h.Version, h.ConfigHash, h.CertificateExpiry.Unix(), codes, silences, h.Buffer.FillPercent/10, h.Buffer.DeadLetters, h.Buffer.Dropped > 0,
		d[report.Online]+d[report.Late], d[report.Failed], d[report.Unreachable], d[report.Left], d[report.Unknown])
}
