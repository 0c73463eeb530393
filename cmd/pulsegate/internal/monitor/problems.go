package monitor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
)

// ProblemKind says what a Problem is about.
type ProblemKind string

// The kinds of problem.
const (
	DeviceProblem   ProblemKind = "device"
	IncidentProblem ProblemKind = "incident"
	GatewayProblem  ProblemKind = "gateway" // it is out of reach, or stopped
	WarningProblem  ProblemKind = "warning"
	MonitorProblem  ProblemKind = "monitor" // it is cut off from its broker
)

// Problem is something that is wrong now.
type Problem struct {
	Site string // empty for the monitor itself
	Kind ProblemKind
	// Key stays the same while the problem lasts: a device's name, an incident's id or a warning's code.
	Key      string
	Since    time.Time
	Cause    string
	Members  []string // of an incident: those that are down and not silenced
	Summary  string   // one sentence, not escaped
	Silenced bool
}

// Problems lists what is wrong, in order of site, kind and key. What was wrong at
// a site when it went out of reach stays so, since nobody has seen it mend.
func (m *Monitor) Problems(now time.Time) []Problem {
	silences, cutOff := m.history.Silences(), m.reports.Problem()
	m.mu.Lock()
	defer m.mu.Unlock()
	var problems []Problem
	if cutOff == nil {
		m.cutOff = time.Time{}
	} else {
		m.cutOff = cmp.Or(m.cutOff, now)
		problems = append(problems, Problem{
			Kind: MonitorProblem, Since: m.cutOff, Cause: "cut_off", Summary: "The monitor is cut off from its broker: " + cutOff.Error(),
		})
	}
	for _, g := range m.fleet.gateways {
		problems = append(problems, m.fleet.siteProblems(g, silences, now)...)
		problems = append(problems, g.deviceProblems(silences)...)
	}
	for i := range problems {
		problems[i].Since = earlier(problems[i].Since, now)
	}
	slices.SortFunc(problems, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.Site, b.Site), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Key, b.Key))
	})
	return problems
}

func (f *fleet) siteProblems(g *gateway, silences history.Silences, now time.Time) (problems []Problem) {
	silenced := silences.Cover(g.name, "")
	if isAway(g.State) {
		summary := fmt.Sprintf("The gateway %s is out of reach (%s).", g.name, words.Code(g.Cause))
		if g.State == report.GatewayStopped {
			summary = fmt.Sprintf("The gateway %s is stopped.", g.name)
		}
		problems = append(problems, Problem{
			Site: g.name, Kind: GatewayProblem, Since: g.Since, Cause: g.uplink().Cause, Summary: summary, Silenced: silenced,
		})
	}
	warned := map[string]time.Time{}
	for _, w := range g.warnings() {
		if _, listed := warned[w.Code]; !listed {
			warned[w.Code] = cmp.Or(g.Warned[w.Code], now)
			problems = append(problems, Problem{
				Site: g.name, Kind: WarningProblem, Key: w.Code, Since: warned[w.Code], Cause: w.Code, Summary: w.Message, Silenced: silenced,
			})
		}
	}
	if !maps.Equal(warned, g.Warned) {
		g.Warned = warned
		f.unsaved.noteGateway(g)
	}
	return problems
}

func (g *gateway) deviceProblems(silences history.Silences) (problems []Problem) {
	incidents := map[string][]*device{}
	for _, d := range g.devices {
		switch p := d.present; {
		case p.state != report.Failed && p.state != report.Unreachable, !d.visible(), d.unheard():
		case p.incident != "":
			incidents[p.incident] = append(incidents[p.incident], d)
		default:
			problems = append(problems, Problem{
				Site: g.name, Kind: DeviceProblem, Key: d.name, Since: time.UnixMilli(p.since), Cause: string(p.cause),
				Summary: fmt.Sprintf("%s is %s.", d.name, words.Verdict(p.state, p.cause)), Silenced: silences.Cover(g.name, d.name),
			})
		}
	}
	for id, members := range incidents {
		problems = append(problems, g.incidentProblem(id, members, silences))
	}
	return problems
}

func (g *gateway) incidentProblem(id string, members []*device, silences history.Silences) Problem {
	// A dead hub is a member too, but those behind it know the cause.
	example := slices.MaxFunc(members, func(a, b *device) int {
		return cmp.Or(cmp.Compare(a.present.via, b.present.via), cmp.Compare(b.present.since, a.present.since))
	}).present
	p := Problem{
		Site: g.name, Kind: IncidentProblem, Key: id, Since: time.UnixMilli(example.since), Cause: string(example.cause),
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
