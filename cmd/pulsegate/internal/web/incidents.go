package web

import (
	"cmp"
	"maps"
	"slices"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
)

// The page shows so many incidents that are open, so many that have ended, and so many members of each.
const (
	openIncidents  = 20
	endedIncidents = 3
	shownMembers   = 100
)

type incident struct {
	history.Event
	Silenced bool `json:"silenced,omitempty"`
}

// incidents gathers the open ones from the verdicts on their members, which a
// monitor has even if it missed the event.
type incidents struct {
	silences history.Silences
	open     map[[2]string]*incident
}

func newIncidents(silences history.Silences) incidents {
	return incidents{silences, map[[2]string]*incident{}}
}

func (in incidents) offer(v Verdict) {
	if v.Incident == "" || v.State != report.Failed && v.State != report.Unreachable {
		return
	}
	key := [2]string{v.Gateway, v.Incident}
	if in.open[key] == nil {
		in.open[key] = &incident{history.Event{Origin: report.Origin{Gateway: v.Gateway}, Incident: v.Incident, From: v.Since}, true}
	}
	one := in.open[key]
	one.Members = append(one.Members, v.Device)
	one.Silenced = one.Silenced && in.silences.Cover(v.Gateway, v.Device)
	if v.Via != "" { // a dead hub is a member too, but those behind it know the cause
		one.Cause, one.Via = string(v.Cause), v.Via
	}
	if v.Since.Before(one.From.Time) {
		one.From = v.Since
	}
}

// list returns the open incidents, the largest first, and then the ended ones.
func (in incidents) list(gateways []Gateway, ended []history.Event) list[incident] {
	for _, g := range gateways {
		for _, e := range g.Incidents {
			if one := in.open[[2]string{g.Name, e.Incident}]; one != nil {
				one.Message, one.Evidence = e.Message, e.Evidence
			}
		}
	}
	open := slices.SortedFunc(maps.Values(in.open), func(a, b *incident) int {
		return cmp.Or(len(b.Members)-len(a.Members), compareNames(a.Gateway, b.Gateway), cmp.Compare(a.Incident, b.Incident))
	})
	result := list[incident]{Rows: []incident{}, Matches: len(open)}
	for _, one := range open[:min(len(open), openIncidents)] {
		one.Count = int64(len(one.Members))
		one.Message = cmp.Or(one.Message, words.Incident(len(one.Members), report.Cause(one.Cause), one.Via))
		result.Rows = append(result.Rows, *one)
	}
	for _, e := range ended {
		result.Rows = append(result.Rows, incident{Event: e})
	}
	for i := range result.Rows {
		members := result.Rows[i].Members
		slices.SortFunc(members, compareNames)
		result.Rows[i].Members = members[:min(len(members), shownMembers)]
	}
	return result
}
