package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// detectors are the gateway and what it is compared with.
var detectors = []struct {
	name   string
	alarms func(trial) []time.Time
}{
	{"Pulsegate", trial.failures},
	{"keepalive", func(t trial) []time.Time { return t.wills }},
	{"1.5 periods", func(t trial) []time.Time { return t.timeouts(1.5) }},
	{"2.5 periods", func(t trial) []time.Time { return t.timeouts(2.5) }},
}

// row is the trials that share a truth.
type row struct {
	truth  string
	trials []trial
}

func rows(trials []trial) []row {
	byTruth := map[string][]trial{}
	for _, t := range trials {
		byTruth[t.truth()] = append(byTruth[t.truth()], t)
	}
	var all []row
	for _, truth := range slices.SortedFunc(maps.Keys(byTruth), func(a, b string) int {
		return cmp.Compare(strings.ToLower(a), strings.ToLower(b))
	}) {
		all = append(all, row{truth, byTruth[truth]})
	}
	return all
}

// printScores prints every table, and returns how many targets were missed.
func printScores(out io.Writer, trials []trial, verbose bool) int {
	scored := slices.DeleteFunc(slices.Clone(trials), func(t trial) bool { return t.plan.undecidable })
	apart := slices.DeleteFunc(slices.Clone(trials), func(t trial) bool { return !t.plan.undecidable })
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer w.Flush()
	printConfusion(w, "Verdicts", scored)
	printConfusion(w, "What no evidence can settle", apart)
	printDetectors(w, scored)
	missed := printTargets(w, scored)
	for _, t := range scored {
		if p, bound := t.promised(); verbose && (!t.right() || bound && p.took > p.bound) {
			fmt.Fprintf(w, "\n%s: %s; times are from the start of the trouble\n", t.device, t.truth())
			if t.fault != unharmed {
				fmt.Fprintf(w, "  %.1f s: struck\n", t.struck.Sub(t.troubled).Seconds())
			}
			for _, v := range t.verdicts {
				fmt.Fprintf(w, "  %.1f s: %s. %s\n", v.Decided.Sub(t.troubled).Seconds(), word(v), strings.Join(v.Evidence, " "))
			}
		}
	}
	return missed
}

func printConfusion(w io.Writer, title string, trials []trial) {
	columns := []string{"online", "left", "crashed", "hung", "silent", "lan_down", "segment_silent", "group_silent"}
	fmt.Fprintf(w, "%s\t%s\tother\tright\n", title, strings.Join(columns, "\t"))
	for _, r := range rows(trials) {
		counts, right := make([]int, len(columns)+1), 0
		for _, t := range r.trials {
			if column := slices.Index(columns, word(t.outcome())); column >= 0 {
				counts[column]++
			} else {
				counts[len(columns)]++
			}
			if t.right() {
				right++
			}
		}
		fmt.Fprint(w, r.truth)
		for _, n := range counts {
			if n == 0 {
				fmt.Fprint(w, "\t.")
			} else {
				fmt.Fprint(w, "\t", n)
			}
		}
		fmt.Fprintf(w, "\t%d/%d\n", right, len(r.trials))
	}
	fmt.Fprintln(w)
}

func printDetectors(w io.Writer, trials []trial) {
	table := func(title string, fatal bool, cell func([]trial, func(trial) []time.Time) string) {
		fmt.Fprint(w, title)
		for _, d := range detectors {
			fmt.Fprint(w, "\t", d.name)
		}
		for _, r := range rows(trials) {
			if r.trials[0].fault.fatal() == fatal {
				fmt.Fprint(w, "\n", r.truth)
				for _, d := range detectors {
					fmt.Fprint(w, "\t", cell(r.trials, d.alarms))
				}
			}
		}
		fmt.Fprint(w, "\n\n")
	}
	table("Seconds from fault to alarm, median / worst", true, delays)
	table("Alarms on living devices", false, func(trials []trial, alarms func(trial) []time.Time) string {
		return fmt.Sprint(countFalse(trials, alarms))
	})
}

func delays(trials []trial, alarms func(trial) []time.Time) string {
	var took []time.Duration
	for _, t := range trials {
		if delay, ok := t.delay(alarms(t)); ok {
			took = append(took, delay)
		}
	}
	if len(took) == 0 {
		return "none"
	}
	slices.Sort(took)
	text := fmt.Sprintf("%.1f / %.1f", took[len(took)/2].Seconds(), took[len(took)-1].Seconds())
	if missed := len(trials) - len(took); missed > 0 {
		text += fmt.Sprintf(" (%d missed)", missed)
	}
	return text
}

func countFalse(trials []trial, alarms func(trial) []time.Time) (n int) {
	for _, t := range trials {
		n += len(t.falseAlarms(alarms(t)))
	}
	return n
}

func printTargets(w io.Writer, trials []trial) (missed int) {
	fmt.Fprintln(w, "Target\tmeasured")
	target := func(met bool, name, format string, args ...any) {
		if !met {
			missed++
		}
		fmt.Fprintf(w, "%s\t%s\t%s\n", name, fmt.Sprintf(format, args...), result(met))
	}
	var faulted, right, knowable, named int
	var blameless, lossy []trial
	promises := map[string][]promise{}
	for _, t := range trials {
		// The crowds that merely lose packets would make any share look good.
		if t.fault != unharmed || t.plan.happen != nil {
			faulted++
			if t.right() {
				right++
			}
		}
		if t.causeIsKnowable() {
			knowable++
			if t.outcome().Cause == causes[t.fault] {
				named++
			}
		}
		if t.plan.happen != nil {
			blameless = append(blameless, t)
		} else if t.plan.lossy {
			lossy = append(lossy, t)
		}
		if p, ok := t.promised(); ok {
			promises[p.name] = append(promises[p.name], p)
		}
	}
	if faulted > 0 {
		target(right*100 >= faulted*99, "99% right on device against network", "%d of %d", right, faulted)
	}
	if knowable > 0 {
		target(named == knowable, "the right cause of a failure on a clean link", "%d of %d", named, knowable)
	}
	if len(blameless) > 0 {
		wrong := countFalse(blameless, trial.failures)
		target(wrong == 0, "no failed for an uplink, LAN or gateway fault", "%d on %d devices", wrong, len(blameless))
	}
	if len(lossy) > 0 {
		ours, fixed := countFalse(lossy, trial.failures), countFalse(lossy, detectors[2].alarms)
		target(ours*10 <= fixed, "under loss, a tenth of the false alarms of 1.5 periods", "%d against %d", ours, fixed)
	}
	for _, name := range slices.Sorted(maps.Keys(promises)) {
		worst := slices.MaxFunc(promises[name], func(a, b promise) int { return cmp.Compare(a.took-a.bound, b.took-b.bound) })
		target(worst.took <= worst.bound, fmt.Sprintf("%s: within %v", name, worst.bound),
			"%.1f s, the worst of %d", worst.took.Seconds(), len(promises[name]))
	}
	return missed
}
