package web

import (
	"net/http"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
)

func (s *Server) serveReport(w http.ResponseWriter, r *http.Request) {
	var whole history.Report
	var err error
	if !s.walk(r, func() {
		q := s.parseQuery(r)
		whole, err = s.config.History.Report(history.Query{Since: history.Bound{Ago: q.span}, Gateways: history.Literal(q.gateway)})
	}) {
		return
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/csv; charset=utf-8")
	w.Header().Set("Content-Disposition", `attachment; filename="availability.csv"`)
	_ = whole.WriteCSV(w, false) // it fails only when the reader has gone
}
