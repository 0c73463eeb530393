package web

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
)

// Over this span or a longer one, the reader is after the worst offenders.
const rankingSpan = 7 * 24 * time.Hour

// overview is all that the page shows. Its numeric times are Unix milliseconds.
type overview struct {
	Now int64 `json:"now"` // by the clock that dates the verdicts
	// End is where the timelines end. It differs from Now only while that clock is not set.
	End     int64  `json:"end"`
	Span    int64  `json:"span"` // seconds
	Fleet   bool   `json:"fleet"`
	Problem string `json:"problem,omitempty"`
	CutOff  bool   `json:"cut_off,omitempty"`
	Ranked  bool   `json:"ranked,omitempty"` // by the time lost

	Totals       totals                 `json:"totals"`
	Availability availability           `json:"availability"`
	Backlog      [][2]int64             `json:"backlog"`
	Incidents    list[history.Incident] `json:"incidents"`
	Silences     []report.Silence       `json:"silences"`
	Gateways     list[gatewayRow]       `json:"gateways"`
	Devices      list[deviceRow]        `json:"devices"`
	Outages      map[string][]mark      `json:"outages"` // of each gateway that a row names
}

type totals struct {
	Gateways int                  `json:"gateways"`
	Down     int                  `json:"down"`
	Messages int64                `json:"messages"`
	Reported report.Time          `json:"reported,omitzero"` // the oldest of the figures
	Devices  map[report.State]int `json:"devices"`
}

type list[Row any] struct {
	Rows    []Row `json:"rows"`
	Matches int   `json:"matches"`
}

type gatewayRow struct {
	Name      string        `json:"name"`
	Uplink    report.Uplink `json:"uplink"`
	NextSteps []string      `json:"next_steps,omitempty"`
	report.Health
	Site     history.Tally `json:"site"`  // of its devices together
	Tally    history.Tally `json:"tally"` // of its uplink
	Timeline []mark        `json:"timeline"`
}

type deviceRow struct {
	Verdict
	Silenced bool          `json:"silenced,omitempty"`
	Tally    history.Tally `json:"tally"`
	Timeline []mark        `json:"timeline"`
	lost     int64
}

func (s *Server) serveOverview(w http.ResponseWriter, r *http.Request) {
	problem := s.ping(r.Context())
	var view overview
	var err error
	if !s.walk(r, func() { view, err = s.overview(s.parseQuery(r)) }) {
		return
	}
	problem = cmp.Or(problem, err)
	if problem != nil {
		view.Problem, view.CutOff = problem.Error(), errors.Is(problem, ErrCutOff)
	}
	serveJSON(w, view)
}

// overview returns the present state even if it cannot read the history.
func (s *Server) overview(q query) (overview, error) {
	h := s.config.History
	view := overview{
		Now: time.Now().UnixMilli(), End: h.Now().UnixMilli(), Span: int64(q.span / time.Second), Fleet: h.Fleet(), Ranked: q.span >= rankingSpan,
		Totals: totals{Devices: map[report.State]int{}}, Outages: map[string][]mark{},
	}
	gateways := s.source.Gateways()
	if q.gateway != "" {
		gateways = slices.DeleteFunc(slices.Clone(gateways), func(g Gateway) bool { return g.Name != q.gateway })
	}
	var names []string
	for _, gateway := range gateways {
		view.Totals.add(gateway)
		names = append(names, gateway.Name)
	}
	summary, reportErr := s.reports.get(h, q.span)
	silences := h.Silences()
	view.Availability, view.Silences = summary.availability(q.gateway), silences.At(q.gateway)
	view.Gateways = chooseGateways(gateways, q, summary, view.Ranked)

	open := incidents{}
	chosen := shortlist[deviceRow]{size: q.devices, compare: compareRows}
	searchSites := view.Fleet && q.gateway == ""
	for v := range s.source.Devices {
		if q.gateway != "" && v.Gateway != q.gateway {
			continue
		}
		open.offer(v)
		if (q.state == "" || v.State == q.state) && (q.finds(v.Device) || searchSites && q.finds(v.Gateway)) {
			row := deviceRow{Verdict: v}
			if view.Ranked {
				row.lost = summary.lost[deviceKey{v.Gateway, v.Device}]
			}
			chosen.offer(row)
		}
	}
	view.Devices = list[deviceRow]{append([]deviceRow{}, chosen.sorted()...), chosen.offered}
	for i := range view.Devices.Rows {
		row := &view.Devices.Rows[i]
		row.Evidence, row.Silenced = nil, silences.CoverVerdict(row.Verdict)
	}
	var ended []history.Event
	var incidentErr error
	if len(names) == 1 { // a fleet's would cost a query for each site
		ended, incidentErr = h.EndedIncidents(names[0], q.span, endedIncidents)
	}
	view.Incidents = open.list(gateways, silences, ended)
	return view, cmp.Or(reportErr, incidentErr, h.View(q.span, func(past *history.View) error { return view.addTimelines(past, names) }))
}

func chooseGateways(gateways []Gateway, q query, summary *summary, ranked bool) list[gatewayRow] {
	chosen := shortlist[gatewayRow]{size: q.gateways, compare: func(a, b gatewayRow) int {
		order := gatewayUrgency(a) - gatewayUrgency(b)
		if ranked {
			order = cmp.Or(cmp.Compare(b.Site.Seconds.Lost(), a.Site.Seconds.Lost()), order)
		}
		return cmp.Or(order, compareNames(a.Name, b.Name))
	}}
	for _, g := range gateways {
		if len(gateways) == 1 || q.finds(g.Name) {
			chosen.offer(gatewayRow{Name: g.Name, Uplink: g.Uplink, NextSteps: g.NextSteps, Health: g.Health, Site: summary.sites[g.Name]})
		}
	}
	return list[gatewayRow]{append([]gatewayRow{}, chosen.sorted()...), chosen.offered}
}

func (view *overview) addTimelines(past *history.View, gateways []string) (err error) {
	view.End = past.To
	uplink := func(gateway string) (history.Tally, []mark, error) {
		timeline, err := past.Timeline(gateway, "")
		marks := coarsen(timeline.Stretches)
		view.Outages[gateway] = slices.DeleteFunc(slices.Clone(marks), func(m mark) bool { return m.State != history.Down })
		return timeline.Tally, marks, err
	}
	for i := range view.Gateways.Rows {
		row := &view.Gateways.Rows[i]
		row.Tally, row.Timeline, err = uplink(row.Name)
		if err != nil {
			return err
		}
	}
	for i := range view.Devices.Rows {
		row := &view.Devices.Rows[i]
		timeline, err := past.Timeline(row.Gateway, row.Device)
		if _, known := view.Outages[row.Gateway]; !known && err == nil {
			_, _, err = uplink(row.Gateway)
		}
		if err != nil {
			return err
		}
		row.Tally, row.Timeline = timeline.Tally, coarsen(timeline.Stretches)
	}
	curve, err := past.Backlog(gateways)
	view.Backlog = peaks(curve, past.To-past.From)
	return err
}

func (t *totals) add(gateway Gateway) {
	t.Gateways++
	if isOutage(gateway.Uplink) {
		t.Down++
	}
	t.Messages += gateway.Health.Buffer.Messages
	if !gateway.Reported.IsZero() && (t.Reported.IsZero() || gateway.Reported.Before(t.Reported.Time)) {
		t.Reported = gateway.Reported
	}
	for state, n := range gateway.Health.Devices {
		t.Devices[state] += n
	}
}
