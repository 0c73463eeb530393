package monitor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/web"
)

// source shows the fleet to the page and the metrics.
type source struct{ *Monitor }

func (m *Monitor) listen() (err error) {
	config := m.config.HTTP
	config.History, config.Log, config.Counters = m.history, m.config.Log, m.counters()
	m.server, err = web.Listen(config, source{m})
	if errors.Is(err, web.ErrNeedsPassword) {
		return fmt.Errorf("--http %w; give --http-password-file, or listen on 127.0.0.1", err)
	} else if err != nil {
		return fmt.Errorf("--http: %w", err)
	}
	m.config.Log.Info("serving the status page", "url", "http://"+m.server.Addr().String()+"/")
	return nil
}

func (m *Monitor) counters() []web.Counter {
	var counters []web.Counter
	add := func(name, help string, value func() float64) {
		counters = append(counters, web.Counter{Name: "monitor_" + name, Help: help, Value: value})
	}
	read := func(n *atomic.Int64) func() float64 { return func() float64 { return float64(n.Load()) } }
	add("reports_total", "Messages received on the reports' topics.", read(&m.received))
	add("ignored_total", "Those that were no reports, or were past a limit.", read(&m.ignored))
	if w := m.webhook; w != nil {
		add("webhook_backlog", "Calls that wait for the webhook.", w.backlog)
		add("webhook_failures_total", "Calls that failed and are retried.", read(&w.failures))
		add("webhook_dropped_total", "Calls that were rejected, or made way for newer ones.", read(&w.dropped))
	}
	if u := m.unpack; u != nil {
		add("unpacked_total", "Messages republished from batches.", read(&u.republished))
		add("unpack_skipped_total", "Unreadable batches, and messages on topics that may not be unpacked.", read(&u.skipped))
	}
	return counters
}

func (s source) Ping(context.Context) error {
	if err := s.reports.Problem(); err != nil {
		return fmt.Errorf("%w: %w", web.ErrCutOff, err)
	}
	for _, sender := range s.alerts {
		if err := sender.Failure(); err != nil {
			return err
		}
	}
	if s.unpack != nil {
		return s.unpack.batches.Problem()
	}
	return nil
}

func (s source) Gateways() []web.Gateway {
	s.mu.Lock()
	defer s.mu.Unlock()
	gateways := make([]web.Gateway, 0, len(s.fleet.gateways))
	for _, g := range s.fleet.gateways {
		gateways = append(gateways, web.Gateway{
			Name: g.name, Uplink: g.uplink(), Health: g.health(), Reported: g.Reported, Incidents: slices.Clone(g.Incidents),
		})
	}
	return gateways
}

func (s source) Devices(yield func(verdict) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range s.fleet.gateways {
		for _, d := range g.devices {
			if d.visible() && !yield(d.shown()) {
				return
			}
		}
	}
}

func (s source) History(gateway, name string) []verdict {
	s.mu.Lock()
	defer s.mu.Unlock()
	g := s.fleet.gateways[gateway]
	if g == nil || g.devices[name] == nil {
		return nil
	}
	history, err := s.fleet.shownHistory(g.devices[name])
	if err != nil {
		s.config.Log.Error("cannot read a device's history", "error", err)
	}
	return history
}

// shownHistory is d's history as it is shown: across gateways if it roams, and ending
// with what the monitor says now.
func (f *fleet) shownHistory(d *device) ([]verdict, error) {
	sightings := []*device{d}
	if d.roamer != nil {
		sightings, d = d.roamer.sightings, d.roamer.holder
	}
	var shown []verdict
	for _, sighting := range sightings {
		history, err := f.history(sighting)
		if err != nil {
			return nil, err
		}
		for _, k := range history {
			shown = append(shown, k.verdict)
		}
	}
	if len(sightings) > 1 {
		shown = followRoamer(shown)
	}
	if d.masked || d.unheard() || shown[len(shown)-1].Gateway != d.gateway.name {
		shown = append(shown, d.shown())
	}
	return shown, nil
}

// uplink is g's uplink as it looks from the broker.
func (g *gateway) uplink() report.Uplink {
	uplink := report.Uplink{State: report.UplinkUp, Since: report.Time{Time: g.Since}}
	switch {
	case isAway(g.State):
		uplink.State, uplink.Cause = report.UplinkDown, cmp.Or(g.Cause, string(g.State))
	case g.State == report.GatewayCatchingUp:
		uplink.Detail = "catching up"
	}
	return uplink
}

// health is what g last reported, with its devices counted as they are shown.
func (g *gateway) health() report.Health {
	if g.counts == nil {
		g.counts = map[report.State]int{}
		for _, d := range g.devices {
			if d.visible() {
				g.counts[d.state()]++
			}
		}
	}
	health := *cmp.Or(g.Health, &report.Health{})
	health.Warnings = g.warnings()
	health.Devices = g.counts
	return health
}

// warnings are g's own, and the monitor's about it.
func (g *gateway) warnings() []report.Warning {
	warnings := []report.Warning{}
	if g.Health != nil {
		warnings = append(warnings, g.Health.Warnings...)
	}
	if missing := g.missing(); missing > 0 {
		warnings = append(warnings, report.Warning{Code: "verdicts_missing", Message: fmt.Sprintf(
			"the broker has given no verdict for %s; let it retain and queue more (in Mosquitto, max_queued_messages), or on AWS IoT Core see --topics", words.Plural(missing, "device"))})
	}
	if n := len(g.Unheard); n > 0 {
		warnings = append(warnings, report.Warning{Code: "devices_not_returned", Message: fmt.Sprintf(
			"The box was replaced, and the new one has not heard %s that the old one knew. To retire one, run `pulsegate devices forget -f NAME` on the gateway.", words.Plural(n, "device"))})
	}
	if g.clash != nil {
		warnings = append(warnings, report.Warning{Code: string(topicClash), Message: g.clash.message()})
	}
	return warnings
}

// missing is how many more devices g reports than the monitor has verdicts for.
func (g *gateway) missing() int {
	if g.Health == nil {
		return 0
	}
	reported := 0
	for _, n := range g.Health.Devices {
		reported += n
	}
	return reported - (len(g.devices) - len(g.Unheard)) - g.Forgotten
}
