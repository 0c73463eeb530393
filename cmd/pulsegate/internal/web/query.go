package web

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
)

// The server filters, sorts and cuts the lists, so that what a phone loads and
// draws does not grow with the fleet.
const (
	defaultDevices  = 50
	defaultGateways = 10
	maxRows         = 500
)

// query is what the reader asked to see.
type query struct {
	gateway           string
	search            string // in lower case
	state             report.State
	span              time.Duration
	devices, gateways int
}

func (s *Server) parseQuery(r *http.Request) query {
	number := func(name string, usual, most int) int {
		n, err := strconv.Atoi(r.FormValue(name))
		if err != nil || n < 1 {
			return usual
		}
		return min(n, most)
	}
	q := query{
		gateway:  r.FormValue("gateway"),
		search:   strings.ToLower(strings.TrimSpace(r.FormValue("search"))),
		state:    report.State(r.FormValue("state")),
		span:     time.Duration(number("span", 0, int(history.Retention/time.Second))) * time.Second,
		devices:  number("devices", defaultDevices, maxRows),
		gateways: number("gateways", defaultGateways, maxRows),
	}
	if q.span == 0 {
		q.span = s.usualSpan()
	}
	return q
}

// usualSpan is a day, or less for a young record. A monitor's reaches back before its start.
func (s *Server) usualSpan() time.Duration {
	h := s.config.History
	began, _ := h.Began() // the failure is reported by the read that follows
	for _, span := range []time.Duration{time.Minute, 10 * time.Minute, time.Hour} {
		if (began.IsZero() || h.Now().Sub(began) < span) && (!h.Fleet() || span >= time.Hour) {
			return span
		}
	}
	return 24 * time.Hour
}

func (q query) finds(name string) bool {
	return q.search == "" || strings.Contains(strings.ToLower(name), q.search)
}
