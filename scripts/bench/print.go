package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
)

func printRow(w io.Writer, r row, s samples) {
	fmt.Fprintf(w, "\n%s: %s\n", r.name, r.title)
	columns := slices.DeleteFunc(slices.Clone(allFigures), func(f figure) bool {
		return !slices.ContainsFunc(r.contenders, func(c contender) bool { return s[series{c, f}] != nil })
	})
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	for _, f := range columns {
		fmt.Fprint(table, "\t", f.unit)
	}
	for _, c := range r.contenders {
		if !slices.ContainsFunc(columns, func(f figure) bool { return s[series{c, f}] != nil }) {
			continue
		}
		fmt.Fprint(table, "\n  ", c.name)
		for _, f := range columns {
			median, _ := s.median(c, f)
			fmt.Fprint(table, "\t", number(median))
			if values := s[series{c, f}]; len(values) > 1 && f != brokerBusy && f != loadBusy {
				fmt.Fprintf(table, " (%s to %s)", number(values[0]), number(values[len(values)-1]))
			}
		}
	}
	fmt.Fprintln(table)
	_ = table.Flush()
}

// printSummary writes a Markdown table.
func printSummary(w io.Writer, outcomes []outcome) {
	fmt.Fprintln(w, "\n| Row | Figure | Pulsegate | Best Mosquitto | Advantage | Target | Result |\n|---|---|--:|--:|--:|---|---|")
	for _, o := range outcomes {
		theirs, advantage := o.comparison()
		cells := []string{o.row, o.figure.unit, number(o.ours), theirs, advantage, o.wanted(), string(o.verdict)}
		fmt.Fprintf(w, "| %s |\n", strings.Join(cells, " | "))
	}
}

func (o outcome) comparison() (theirs, advantage string) {
	if len(o.peers) == 0 || o.verdict == notMeasured {
		return "", ""
	}
	return fmt.Sprintf("%s (%s)", number(o.theirs), strings.TrimPrefix(o.best.name, "mosquitto-")),
		fmt.Sprintf("%.2fx", o.figure.advantage(o.ours, o.theirs))
}

func (o outcome) String() string {
	text := fmt.Sprintf("%s: %s %s", o.verdict, number(o.ours), o.figure.unit)
	if theirs, advantage := o.comparison(); theirs != "" {
		text += fmt.Sprintf(" against %s: %s", theirs, advantage)
	}
	return text + "; the target is " + o.wanted()
}

// number shows three significant digits, which is all that a run can support.
func number(value float64) string {
	if value == 0 {
		return "0"
	}
	digits := int(math.Floor(math.Log10(math.Abs(value)))) + 1
	if digits <= 3 {
		return fmt.Sprintf("%.*f", min(3-digits, 2), value)
	}
	unit := math.Pow10(digits - 3)
	return humanize.Commaf(math.Round(value/unit) * unit)
}
