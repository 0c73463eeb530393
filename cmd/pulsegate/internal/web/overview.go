package web

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
)

// The server filters, sorts and cuts the lists, so that what a phone loads and
// draws does not grow with the fleet.
const (
	defaultDevices  = 50
	defaultGateways = 10
	maxRows         = 500
)

// spans are those that the page chooses from until its reader does.
var spans = []time.Duration{time.Minute, 10 * time.Minute, time.Hour, 24 * time.Hour}

// overview is all that the page shows. Its numeric times are Unix milliseconds.
type overview struct {
	Now     int64  `json:"now"`
	Started int64  `json:"started"`
	Span    int64  `json:"span"` // seconds
	Fleet   bool   `json:"fleet"`
	Problem string `json:"problem,omitempty"`

	Totals   totals               `json:"totals"`
	Backlog  [][2]int64           `json:"backlog"`
	Gateways list[gatewayRow]     `json:"gateways"`
	Devices  list[deviceRow]      `json:"devices"`
	Outages  map[string][]stretch `json:"outages"` // of each gateway that a row names
}

type totals struct {
	Gateways int                  `json:"gateways"`
	Down     int                  `json:"down"`
	Messages int64                `json:"messages"`
	Devices  map[report.State]int `json:"devices"`
}

type list[Row any] struct {
	Rows    []Row `json:"rows"`
	Matches int   `json:"matches"`
}

type gatewayRow struct {
	Name   string        `json:"name"`
	Uplink report.Uplink `json:"uplink"`
	report.Health
}

type deviceRow struct {
	Verdict
	Timeline []stretch `json:"timeline"`
}

// stretch is a time that a device spent in one state, or that an uplink was down.
type stretch struct {
	From  int64        `json:"from"`
	To    int64        `json:"to"`
	State report.State `json:"state,omitempty"`
	Cause string       `json:"cause,omitempty"`
}

// query is what the reader asked to see.
type query struct {
	gateway           string
	search            string // in lower case
	state             report.State
	span              time.Duration
	devices, gateways int
}

func parseQuery(r *http.Request) query {
	number := func(name string, usual, most int) int {
		n, err := strconv.Atoi(r.FormValue(name))
		if err != nil || n < 1 {
			return usual
		}
		return min(n, most)
	}
	return query{
		gateway:  r.FormValue("gateway"),
		search:   strings.ToLower(strings.TrimSpace(r.FormValue("search"))),
		state:    report.State(r.FormValue("state")),
		span:     time.Duration(number("span", 0, int(longestSpan/time.Second))) * time.Second,
		devices:  number("devices", defaultDevices, maxRows),
		gateways: number("gateways", defaultGateways, maxRows),
	}
}

func (q query) finds(name string) bool {
	return q.search == "" || strings.Contains(strings.ToLower(name), q.search)
}

func (s *Server) serveOverview(w http.ResponseWriter, r *http.Request) {
	problem := s.ping(r.Context())
	select {
	case s.walking <- struct{}{}:
	case <-r.Context().Done():
		return
	}
	view := s.overview(parseQuery(r))
	<-s.walking
	if problem != nil {
		view.Problem = problem.Error()
	}
	serveJSON(w, view)
}

func (s *Server) overview(q query) overview {
	gateways, now := s.sample()
	span := cmp.Or(q.span, spanFor(now.at.Sub(s.history.started), s.config.Fleet))
	view := overview{
		Now: now.wall.UnixMilli(), Started: now.millis(s.history.started), Span: int64(span / time.Second),
		Fleet: s.config.Fleet, Totals: totals{Devices: map[report.State]int{}}, Outages: map[string][]stretch{},
	}
	if q.gateway != "" {
		gateways = slices.DeleteFunc(slices.Clone(gateways), func(g Gateway) bool { return g.Name != q.gateway })
	}
	if len(gateways) > 0 {
		view.Backlog = s.history.backlog(q.gateway, now, span)
	}
	showOutages := func(gateway string) {
		if view.Outages[gateway] == nil {
			view.Outages[gateway] = s.history.outages(gateway, now, span)
		}
	}

	chosenGateways := shortlist[Gateway]{size: q.gateways, compare: compareGateways}
	for _, gateway := range gateways {
		view.Totals.add(gateway)
		if len(gateways) == 1 || q.finds(gateway.Name) {
			chosenGateways.offer(gateway)
		}
	}
	view.Gateways = list[gatewayRow]{Rows: []gatewayRow{}, Matches: chosenGateways.offered}
	for _, gateway := range chosenGateways.sorted() {
		view.Gateways.Rows = append(view.Gateways.Rows, gatewayRow{gateway.Name, gateway.Uplink, gateway.Health})
		showOutages(gateway.Name)
	}

	chosen := shortlist[Verdict]{size: q.devices, compare: compareDevices}
	for verdict := range s.source.Devices {
		if (q.gateway == "" || verdict.Gateway == q.gateway) && (q.state == "" || verdict.State == q.state) &&
			(q.finds(verdict.Device) || s.config.Fleet && q.finds(verdict.Gateway)) {
			chosen.offer(verdict)
		}
	}
	view.Devices = list[deviceRow]{Rows: []deviceRow{}, Matches: chosen.offered}
	for _, verdict := range chosen.sorted() {
		verdict.Evidence = nil
		past := s.source.History(verdict.Gateway, verdict.Device)
		view.Devices.Rows = append(view.Devices.Rows, deviceRow{verdict, timeline(past, now.wall, span)})
		showOutages(verdict.Gateway)
	}
	return view
}

// spanFor fits the span to a young record. A monitor's reaches back before its start.
func spanFor(running time.Duration, fleet bool) time.Duration {
	for _, span := range spans {
		if running < span && (!fleet || span >= time.Hour) {
			return span
		}
	}
	return spans[len(spans)-1]
}

func (t *totals) add(gateway Gateway) {
	t.Gateways++
	if isOutage(gateway.Uplink) {
		t.Down++
	}
	t.Messages += gateway.Health.Buffer.Messages
	for state, n := range gateway.Health.Devices {
		t.Devices[state] += n
	}
}

// timeline lays verdicts end to end over the last span. A verdict may date its
// onset before that of the one that it replaces, and then covers it.
func timeline(verdicts []Verdict, now time.Time, span time.Duration) []stretch {
	stretches := []stretch{}
	end, start := now.UnixMilli(), now.Add(-span).UnixMilli()
	for _, verdict := range slices.Backward(verdicts) {
		from := cmp.Or(verdict.Since, verdict.Decided).UnixMilli()
		if from >= end && len(stretches) > 0 {
			continue
		}
		from = min(from, end) // a gateway's clock may be ahead of the monitor's
		stretches = append(stretches, stretch{from, end, verdict.State, string(verdict.Cause)})
		end = from
		if end <= start {
			break
		}
	}
	slices.Reverse(stretches)
	return stretches
}
