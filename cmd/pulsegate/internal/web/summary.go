package web

import (
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
)

// summary is what the page needs of a report on every device.
type summary struct {
	whole   availability
	sites   map[string]history.Tally
	lost    map[deviceKey]int64
	expires time.Time
}

type deviceKey struct{ gateway, device string }

type availability struct {
	history.Tally
	Began report.Time `json:"began"`
	Cut   report.Time `json:"cut,omitzero"`
}

func (s *summary) availability(gateway string) availability {
	chosen := s.whole
	if gateway != "" {
		chosen.Tally = s.sites[gateway]
	}
	return chosen
}

// reports holds a summary for each of the spans last asked for. Server.walk guards it.
type reports map[time.Duration]*summary

const (
	// The page has so many spans to choose from.
	keptReports = 8
	// A report is made again only after this many times what it took, so open pages cost a twentieth of a core.
	reportRest = 20
)

// get returns an empty summary with its error.
func (r reports) get(h *history.History, span time.Duration) (*summary, error) {
	began := time.Now()
	if kept := r[span]; kept != nil && began.Before(kept.expires) {
		return kept, nil
	}
	whole, err := h.Report(history.Query{Since: history.Bound{Ago: span}})
	s := &summary{whole: availability{whole.Total, whole.Began, whole.Cut}, sites: map[string]history.Tally{}, lost: map[deviceKey]int64{}}
	for _, site := range whole.Sites {
		s.sites[site.Gateway] = site.Tally
	}
	for _, d := range whole.Devices {
		if lost := d.Seconds.Lost(); lost > 0 {
			s.lost[deviceKey{d.Gateway, d.Device}] = lost
		}
	}
	if len(r) >= keptReports {
		clear(r)
	}
	if err == nil {
		r[span], s.expires = s, time.Now().Add(reportRest*time.Since(began))
	}
	return s, err
}
