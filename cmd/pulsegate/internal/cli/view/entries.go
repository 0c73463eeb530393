package view

import (
	"fmt"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
)

// Entry writes one verdict or event.
func (v View) Entry(e control.Entry) { v.entry(e, func(string) string { return "" }) }

// FleetEntry is Entry with the gateway's name.
func (v View) FleetEntry(e control.Entry) {
	v.entry(e, func(gateway string) string {
		if gateway == "" {
			return ""
		}
		return words.Name(gateway) + "/"
	})
}

func (v View) entry(e control.Entry, at func(gateway string) string) {
	if d := e.Verdict; d != nil {
		title := at(d.Gateway) + words.Name(d.Device) + ": " + words.Verdict(d.State, d.Cause)
		if d.Via != "" {
			title += " via " + words.Name(d.Via)
		}
		if d.TimeUncertain {
			title += " [time uncertain]"
		}
		v.dated(d.Decided, d.State, title, strings.Join(d.Evidence, " "))
		return
	}
	v.dated(e.Event.Time, report.Late, at(e.Event.Gateway)+words.Event(*e.Event), words.EventDetail(*e.Event))
}

func (v View) dated(t report.Time, state report.State, title, detail string) {
	fmt.Fprintf(v.out, "%s  %s\n", date(t), v.paint.State(state, title))
	if detail != "" {
		fmt.Fprintln(v.out, words.Hang(strings.Repeat(" ", len(time.DateTime)+2), detail))
	}
}

func date(t report.Time) string { return t.Local().Format(time.DateTime) }

// zonedDate is for a time that is acted on, or quoted to somebody elsewhere.
func zonedDate(t report.Time) string { return t.Local().Format(time.DateTime + " MST") }
