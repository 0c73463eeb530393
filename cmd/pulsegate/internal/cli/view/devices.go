package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
)

// A name longer than the column pushes its own line out, and no other.
const widestName = 20

func nameColumn[T any](rows []T, name func(T) string) int {
	width := len("DEVICE")
	for _, row := range rows {
		width = max(width, utf8.RuneCountInString(words.Safe(name(row))))
	}
	return min(width, widestName)
}

// Trouble comes last, next to the prompt, where a long list leaves it on screen.
var calmestFirst = []report.State{report.Online, report.Left, report.Unknown, report.Late, report.Unreachable, report.Failed}

// Devices writes one line a device.
func (v View) Devices(verdicts []control.Verdict) {
	if len(verdicts) == 0 {
		fmt.Fprintln(v.out, "No device has been seen yet. `pulsegate key add NAME` admits one.")
		return
	}
	slices.SortStableFunc(verdicts, func(a, b control.Verdict) int {
		return cmp.Compare(slices.Index(calmestFirst, a.State), slices.Index(calmestFirst, b.State))
	})
	width := nameColumn(verdicts, func(d control.Verdict) string { return d.Device })
	const row = "%-*s  %s  %-7s  %-11s  %s\n"
	fmt.Fprintf(v.out, row, width, "DEVICE", fmt.Sprintf("%-28s", "STATE"), "FOR", "LAST SEEN", "EVERY")
	counts := map[report.State]int{}
	for _, d := range verdicts {
		counts[d.State]++
		state := v.paint.State(d.State, fmt.Sprintf("%-28s", words.Verdict(d.State, d.Cause)))
		fmt.Fprintf(v.out, row, width, words.Safe(d.Device), state, v.age(d.Since), v.ago(d.LastSeen), period(d))
	}
	fmt.Fprintf(v.out, "\n%s.\n`pulsegate devices NAME` gives the evidence.\n", words.Devices(counts))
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

// Entry writes one verdict or event.
func (v View) Entry(e control.Entry) {
	if d := e.Verdict; d != nil {
		v.dated(d.Decided, d.State, words.Safe(d.Device)+": "+words.Verdict(d.State, d.Cause), strings.Join(d.Evidence, " "))
		return
	}
	v.dated(e.Event.Time, report.Late, words.Code(e.Event.Type), e.Event.Message)
}

func (v View) dated(t report.Time, state report.State, title, detail string) {
	fmt.Fprintf(v.out, "%s  %s\n", date(t), v.paint.State(state, title))
	if detail != "" {
		fmt.Fprintln(v.out, words.Hang(strings.Repeat(" ", len(time.DateTime)+2), detail))
	}
}

func date(t report.Time) string { return t.Local().Format(time.DateTime) }
