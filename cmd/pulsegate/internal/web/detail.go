package web

import (
	"net/http"
	"slices"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
)

const shownGaps = 200

// detail is what the dialog shows of one device, or of an uplink.
type detail struct {
	Verdicts []Verdict             `json:"verdicts"` // none for an uplink, or a device that is no longer known
	Tally    history.Tally         `json:"tally"`
	Gaps     list[history.Stretch] `json:"gaps"` // the times when it was not known to work, newest first
	End      int64                 `json:"end"`
}

func (s *Server) serveDetail(w http.ResponseWriter, r *http.Request) {
	q, device := s.parseQuery(r), r.FormValue("device")
	d := detail{Verdicts: []Verdict{}}
	if device != "" {
		d.Verdicts = append(d.Verdicts, s.source.History(q.gateway, device)...)
	}
	err := s.config.History.View(q.span, func(past *history.View) error {
		timeline, err := past.Timeline(q.gateway, device)
		gaps := slices.DeleteFunc(timeline.Stretches, func(s history.Stretch) bool {
			noRecord := s.State == history.Unobserved && s.Cause == ""
			// Every start and stop leaves some milliseconds between its steps.
			step := s.To-s.From < 1000 && (s.Owner == history.Unknown || s.State == report.Unknown || s.State == history.Off && s.Cause == "")
			return s.Owner == history.Online || noRecord || step
		})
		slices.Reverse(gaps)
		d.Tally, d.End = timeline.Tally, past.To
		d.Gaps = list[history.Stretch]{append([]history.Stretch{}, gaps[:min(len(gaps), shownGaps)]...), len(gaps)}
		return err
	})
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	serveJSON(w, d)
}
