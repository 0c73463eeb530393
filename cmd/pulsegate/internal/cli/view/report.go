package view

import (
	"fmt"
	"math"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
)

// A screenful.
const worstRows = 25

// Report writes availability, with the most time lost first.
func (v View) Report(r history.Report, bySite, all bool) {
	v.field("Span", "", zonedDate(r.From)+" to "+zonedDate(r.To))
	if r.Began.After(r.From.Time) {
		v.field("", "", fmt.Sprintf("The history begins at %s. Time before that is unknown.", date(r.Began)))
	}
	if !r.Cut.IsZero() {
		v.field("", "", fmt.Sprintf("Some of the history up to %s was dropped for room. That time is unknown.", date(r.Cut)))
	}
	if len(r.Sites) == 0 {
		v.field("Devices", "", "none in that span")
		return
	}
	v.field("Devices", "", words.Count(len(r.Devices))+"; "+summary(r.Total))
	if uplink := r.Sites[0].Uplink; !r.Fleet && !bySite && uplink.Availability != nil {
		v.field("Uplink", "", summary(uplink))
	}
	shown := func(n int) int {
		if all {
			return n
		}
		return min(n, worstRows)
	}
	if r.Fleet || bySite {
		t := new(table)
		t.add(append([]string{"SITE", "DEVICES", "UPLINK"}, tallyHeadings...)...)
		for _, s := range r.Sites[:shown(len(r.Sites))] {
			t.add(append([]string{words.Name(s.Gateway), words.Count(s.Devices), percent(s.Uplink.Availability)}, tallyCells(s.Tally)...)...)
		}
		v.worst(t, len(r.Sites), "site")
	}
	if !bySite && len(r.Devices) > 0 {
		t := new(table)
		t.add(append([]string{"NAME"}, tallyHeadings...)...)
		for _, d := range r.Devices[:shown(len(r.Devices))] {
			name := words.Name(d.Device)
			if r.Fleet {
				name = words.Name(d.Gateway) + "/" + name
			}
			t.add(append([]string{name}, tallyCells(d.Tally)...)...)
		}
		v.worst(t, len(r.Devices), "device")
	}
	fmt.Fprintln(v.out)
	v.Say("DEVICE, NETWORK and GATEWAY are the time lost to each. Availability leaves out maintenance, time after leaving, and time that nobody observed.")
}

func (v View) worst(t *table, total int, noun string) {
	fmt.Fprintln(v.out)
	v.table(t)
	if rest := total - (len(t.rows) - 1); rest > 0 {
		fmt.Fprintf(v.out, "%s lost less; --all lists them.\n", words.Plural(rest, "other "+noun))
	}
}

var tallyHeadings = []string{"AVAILABLE", "OUTAGES", "DEVICE", "NETWORK", "GATEWAY", "MAINT", "LEFT", "UNKNOWN"}

func tallyCells(t history.Tally) []string {
	s := t.Seconds
	cells := []string{percent(t.Availability), words.Count(t.Outages)}
	for _, n := range []int64{s.Device, s.Network, s.Gateway, s.Maintenance, s.Left, s.Unknown} {
		cells = append(cells, length(n))
	}
	return cells
}

// length takes sums over many devices, which may be more than a Duration holds.
func length(n int64) string {
	const day = 24 * 60 * 60
	switch {
	case n == 0:
		return "-"
	case n >= 100*day:
		return words.Count(n/day) + "d"
	}
	return words.Age(seconds(n))
}

// percent rounds down, so that only a span with no loss reads 100%.
func percent(ratio *float64) string {
	switch {
	case ratio == nil:
		return "-"
	case *ratio == 1:
		return "100%"
	}
	return fmt.Sprintf("%.2f%%", math.Floor(math.Round(*ratio*1e6)/100)/100)
}

func summary(t history.Tally) string {
	if t.Availability == nil {
		return "no time to judge by"
	}
	return percent(t.Availability) + " available, with " + words.Plural(t.Outages, "outage")
}
