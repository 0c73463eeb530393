package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
)

// Trouble comes last, next to the prompt, where a long list leaves it on screen.
var calmestFirst = []report.State{report.Online, report.Left, report.Unknown, report.Late, report.Unreachable, report.Failed}

// Devices writes one line a device.
func (v View) Devices(verdicts []control.Verdict) {
	if len(verdicts) == 0 {
		fmt.Fprintln(v.out, "No device has been seen yet. `pulsegate key add NAME` admits one.")
		return
	}
	slices.SortStableFunc(verdicts, func(a, b control.Verdict) int {
		return cmp.Or(cmp.Compare(slices.Index(calmestFirst, a.State), slices.Index(calmestFirst, b.State)), cmp.Compare(a.Incident, b.Incident))
	})
	t := new(table)
	t.add("DEVICE", "STATE", "FOR", "LAST SEEN", "EVERY")
	counts := map[report.State]int{}
	for _, d := range verdicts {
		counts[d.State]++
		row := t.add(words.Name(d.Device), words.Verdict(d.State, d.Cause), v.age(d.Since), v.ago(d.LastSeen), period(d))
		row[1].state = d.State
	}
	v.table(t)
	v.incidents(verdicts)
	fmt.Fprintf(v.out, "\n%s.\n`pulsegate devices NAME` gives the evidence.\n", words.Devices(counts))
}

// incidents writes a line for each, from verdicts that are in order of incident.
func (v View) incidents(verdicts []control.Verdict) {
	var members []control.Verdict
	for _, d := range verdicts {
		if d.State == report.Unreachable && d.Incident != "" {
			members = append(members, d)
		}
	}
	if len(members) > 0 {
		fmt.Fprintln(v.out)
	}
	for len(members) > 0 {
		first := members[0]
		n := slices.IndexFunc(members, func(d control.Verdict) bool { return d.Incident != first.Incident })
		if n < 0 {
			n = len(members)
		}
		v.field("Incident", "", words.Incident(n, first.Cause, first.Via))
		members = members[n:]
	}
}

func period(d control.Verdict) string {
	switch p := time.Duration(d.PeriodMS) * time.Millisecond; {
	case p == 0:
		return "-"
	case p < 10*time.Second:
		return p.Round(100 * time.Millisecond).String()
	default:
		return words.Age(p.Round(time.Second))
	}
}

// Device writes one device's verdict, the evidence for it, and its history.
func (v View) Device(d control.Device) {
	v.field("Device", "", d.Device)
	v.field("State", d.State, fmt.Sprintf("%s for %s, since %s", words.Verdict(d.State, d.Cause), v.age(d.Since), date(d.Since)))
	if d.Via != "" {
		v.field("Via", "", d.Via+", in incident "+d.Incident)
	}
	seen := v.ago(d.LastSeen)
	if d.PeriodMS > 0 {
		seen += "; it sends a heartbeat every " + period(d.Verdict)
	}
	v.field("Last seen", "", seen)
	label := "Evidence"
	for _, sentence := range d.Evidence {
		v.field(label, "", sentence)
		label = ""
	}
	if len(d.History) > 0 {
		fmt.Fprintln(v.out, "\nHistory")
	}
	for _, past := range d.History {
		v.dated(past.Since, past.State, words.Verdict(past.State, past.Cause), strings.Join(past.Evidence, " "))
	}
}
