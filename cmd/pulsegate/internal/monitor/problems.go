package monitor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/alert"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
)

// problems lists what is wrong. What was wrong at
// a site when it went out of reach stays so, since nobody has seen it mend.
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
	incidents := map[string][]*device{}
	for _, d := range g.devices {
		switch p := d.present; {
		case p.state != report.Failed && p.state != report.Unreachable, !d.visible(), d.unheard():
		case p.incident != "":
			incidents[p.incident] = append(incidents[p.incident], d)
		default:
			problems = append(problems, alert.Problem{
				ID: alert.ID{Site: g.name, Kind: alert.Device, Key: d.name}, Since: time.UnixMilli(p.since), Cause: string(p.cause),
				Summary: fmt.Sprintf("%s is %s.", d.name, words.Verdict(p.state, p.cause)), Silenced: silences.Cover(g.name, d.name),
			})
		}
	}
	for id, members := range incidents {
		problems = append(problems, g.incidentProblem(id, members, silences))
	}
	return problems
}

func (g *gateway) incidentProblem(id string, members []*device, silences history.Silences) alert.Problem {
	// A dead hub is a member too, but those behind it know the cause.
	example := slices.MaxFunc(members, func(a, b *device) int {
		return cmp.Or(cmp.Compare(a.present.via, b.present.via), cmp.Compare(b.present.since, a.present.since))
	}).present
	p := alert.Problem{
		ID: alert.ID{Site: g.name, Kind: alert.Incident, Key: id}, Since: time.UnixMilli(example.since), Cause: string(example.cause),
		Summary: words.Incident(len(members), example.cause, example.via),
	}
	if i := slices.IndexFunc(g.Incidents, func(e event) bool { return e.Incident == id }); i >= 0 {
		p.Summary = cmp.Or(g.Incidents[i].Message, p.Summary)
	}
	for _, d := range members {
		if !silences.Cover(g.name, d.name) {
			p.Members = append(p.Members, d.name)
		}
	}
	slices.Sort(p.Members)
	// Work on a hub or a named switch takes down all that is behind it.
	p.Silenced = len(p.Members) == 0 || example.via != "" && silences.Cover(g.name, example.via)
	return p
}
