package rig

import (
	"context"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/pulsegate/pulsegate/buffer/report"
)

// Status is what `pulsegate status --json` promises.
type Status struct {
	Gateway  string               `json:"gateway"`
	Version  string               `json:"version"`
	Uplink   report.Uplink        `json:"uplink"`
	Buffer   report.BufferHealth  `json:"buffer"`
	Devices  map[report.State]int `json:"devices"`
	Warnings []report.Warning     `json:"warnings"`
}

// Warns reports whether there is a warning with this code.
func (s Status) Warns(code string) bool {
	return slices.ContainsFunc(s.Warnings, func(w report.Warning) bool { return w.Code == code })
}

// Verdict and Event are reports as they are published.
type (
	Verdict = report.Verdict[report.Time]
	Event   = report.Event[report.Time]
)

// Status asks the running gateway for its state.
func (g *Gateway) Status() Status {
	g.t.Helper()
	return Decode[Status](g.t, []byte(g.Run("status", "--json")))
}

// WaitStatus returns the first status that is wanted.
func (g *Gateway) WaitStatus(what string, wanted func(Status) bool) (status Status) {
	g.t.Helper()
	if !Poll(Patience, func() bool { status = g.Status(); return wanted(status) }) {
		g.t.Fatalf("waited %v for %s; the status is %+v", Patience, what, status)
	}
	return status
}

// WaitUplink waits until the uplink is up, or down.
func (g *Gateway) WaitUplink(state report.UplinkState) Status {
	g.t.Helper()
	return g.WaitStatus("the uplink to be "+string(state), func(s Status) bool { return s.Uplink.State == state })
}

// Devices returns the gateway's verdicts by device name.
func (g *Gateway) Devices() map[string]Verdict {
	g.t.Helper()
	byName := map[string]Verdict{}
	for _, verdict := range Decode[[]Verdict](g.t, []byte(g.Run("devices", "--json"))) {
		byName[verdict.Device] = verdict
	}
	return byName
}

// Get fetches a path from the gateway's HTTP address.
func (g *Gateway) Get(path string) (code int, body string) {
	g.t.Helper()
	client := http.Client{Timeout: Patience, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(_ context.Context, _, address string) (net.Conn, error) { return g.Options.Host.Dial(address) },
	}}
	response, err := client.Get("http://" + g.HTTP.Addr() + path)
	Check(g.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	Check(g.t, err)
	return response.StatusCode, string(text)
}

// Metric returns the value of one series, named with its labels as /metrics has it.
func (g *Gateway) Metric(series string) float64 {
	g.t.Helper()
	_, text := g.Get("/metrics")
	_, rest, found := strings.Cut(text, "\n"+series+" ")
	if !found {
		g.t.Fatalf("/metrics has no %s", series)
	}
	value, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
	Check(g.t, err)
	return value
}
