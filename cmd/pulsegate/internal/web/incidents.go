package web

import (
	"cmp"
	"maps"
	"slices"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
)

// The page shows so many incidents that are open, so many that have ended, and so many members of each.
const (
	openIncidents  = 20
	endedIncidents = 3
	shownMembers   = 100
)

// incidents are the verdicts on the members of each that is open.
type incidents map[[2]string][]Verdict

func (in incidents) offer(v Verdict) {
	if v.Incident != "" && v.State.IsDown() {
		key := [2]string{v.Gateway, v.Incident}
		in[key] = append(in[key], v)
	}
}

// list returns the open incidents, the largest first, and then the ended ones.
func (in incidents) list(gateways []Gateway, silences history.Silences, ended []history.Event) list[history.Incident] {
	open := slices.SortedFunc(maps.Values(in), func(a, b []Verdict) int {
		return cmp.Or(len(b)-len(a), compareNames(a[0].Gateway, b[0].Gateway), cmp.Compare(a[0].Incident, b[0].Incident))
	})
	result := list[history.Incident]{Rows: []history.Incident{}, Matches: len(open)}
	for _, members := range open[:min(len(open), openIncidents)] {
		var events []history.Event
		if i := slices.IndexFunc(gateways, func(g Gateway) bool { return g.Name == members[0].Gateway }); i >= 0 {
			events = gateways[i].Incidents
		}
		result.Rows = append(result.Rows, silences.Incident(members, events))
	}
	for _, e := range ended {
		result.Rows = append(result.Rows, history.Incident{Event: e})
	}
	for i := range result.Rows {
		members := result.Rows[i].Members
		slices.SortFunc(members, compareNames)
		result.Rows[i].Members = members[:min(len(members), shownMembers)]
	}
	return result
}
