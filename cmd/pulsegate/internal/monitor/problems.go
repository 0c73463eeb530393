package monitor

import (
	"cmp"
	"fmt"
	"maps"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/alert"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
)

// problems lists what is wrong. What was wrong at a site when it went out of reach
// stays so, since nobody has seen it mend.
func (m *Monitor) problems(now time.Time) []alert.Problem {
	silences, cutOff := m.history.Silences(), m.reports.Problem()
	m.mu.Lock()
	defer m.mu.Unlock()
	var problems []alert.Problem
	if cutOff == nil {
		m.cutOff = time.Time{}
	} else {
		m.cutOff = cmp.Or(m.cutOff, now)
		problems = append(problems, alert.Problem{
			ID: alert.ID{Kind: alert.Monitor}, Since: m.cutOff, Cause: "cut_off", Summary: "The monitor is cut off from its broker: " + cutOff.Error(),
		})
	}
	for _, g := range m.fleet.gateways {
		problems = append(problems, m.fleet.siteProblems(g, silences, now)...)
		problems = append(problems, g.deviceProblems(silences)...)
	}
	for i := range problems {
		problems[i].Since = earlier(problems[i].Since, now)
	}
	return problems
}

func (f *fleet) siteProblems(g *gateway, silences history.Silences, now time.Time) (problems []alert.Problem) {
	silenced := silences.Cover(g.name, "")
	if isAway(g.State) {
		summary := fmt.Sprintf("The gateway %s is out of reach (%s).", g.name, words.Code(g.Cause))
		if g.State == report.GatewayStopped {
			summary = fmt.Sprintf("The gateway %s is stopped.", g.name)
		}
		problems = append(problems, alert.Problem{
			ID: alert.ID{Site: g.name, Kind: alert.Gateway}, Since: g.Since, Cause: g.uplink().Cause, Summary: summary, Silenced: silenced,
		})
	}
	warned := map[string]time.Time{}
	for _, w := range g.warnings() {
		if _, listed := warned[w.Code]; !listed {
			warned[w.Code] = cmp.Or(g.Warned[w.Code], now)
			problems = append(problems, alert.Problem{
				ID: alert.ID{Site: g.name, Kind: alert.Warning, Key: w.Code}, Since: warned[w.Code], Cause: w.Code, Summary: w.Message, Silenced: silenced,
			})
		}
	}
	if !maps.Equal(warned, g.Warned) {
		g.Warned = warned
		f.unsaved.noteGateway(g)
	}
	return problems
}

func (g *gateway) deviceProblems(silences history.Silences) (problems []alert.Problem) {
	incidents := map[string][]verdict{}
	for _, d := range g.devices {
		if d.present.isGood() || d.present.state == report.Left || d.present.cause == report.Revoked || !d.visible() {
			continue
		}
		v := d.judged()
		p := alert.Problem{ID: alert.ID{Site: g.name, Kind: alert.Device, Key: d.name}, Silenced: silences.CoverVerdict(v)}
		switch {
		case v.State == report.Unknown, d.unheard():
			p.Hidden = true
		case v.Incident != "":
			p.Hidden, incidents[v.Incident] = true, append(incidents[v.Incident], v)
		default:
			p.Since, p.Cause, p.Summary = v.Since.Time, string(v.Cause), fmt.Sprintf("%s is %s.", d.name, words.Verdict(v.State, v.Cause))
		}
		problems = append(problems, p)
	}
	for _, members := range incidents {
		incident := silences.Incident(members, g.Incidents)
		problems = append(problems, alert.Problem{
			ID: alert.ID{Site: g.name, Kind: alert.Incident, Key: incident.Incident}, Since: incident.From.Time, Cause: incident.Cause,
			Summary: incident.Message, Members: incident.Members, Silenced: incident.Silenced,
		})
	}
	return problems
}
