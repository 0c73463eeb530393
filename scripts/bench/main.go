// Command bench runs Pulsegate and a tuned Mosquitto in turn on the same loads,
// and compares their medians. docs/performance.md gives the method.
package main

import (
	"fmt"
	"os"
	"path"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/alecthomas/kong"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

type flags struct {
	Rows    []string `arg:"" optional:"" default:"*" help:"Rows to run, as patterns such as 'ingest*'."`
	List    bool     `help:"List the rows."`
	Repeats int      `default:"3" help:"Runs of each broker in each row."`
	Seed    uint64   `default:"1" help:"Seed of the payloads."`
	Alone   bool     `help:"Leave Mosquitto out."`
	Profile string   `placeholder:"DIR" type:"path" help:"Record each timed part of Pulsegate with perf, into DIR/ROW.BROKER.perf."`
}

func (f *flags) Validate() error {
	if f.Repeats < 1 {
		return fmt.Errorf("--repeats is %d, and must be at least 1", f.Repeats)
	}
	for _, pattern := range f.Rows {
		if !slices.ContainsFunc(rows(), func(r row) bool { return r.matches(pattern) }) {
			return fmt.Errorf("no row matches %q: see --list", pattern)
		}
	}
	return nil
}

func (r row) matches(pattern string) bool {
	matched, _ := path.Match(pattern, r.name) // a bad pattern matches nothing
	return matched
}

func main() {
	var f flags
	kong.Parse(&f, kong.Description("Measure Pulsegate beside Mosquitto. The exit code is 1 if a run lost a message or broke."))
	chosen := slices.DeleteFunc(rows(), func(r row) bool { return !slices.ContainsFunc(f.Rows, r.matches) })
	if f.List {
		for _, r := range chosen {
			fmt.Printf("%-22s %s\n", r.name, r.title)
		}
		return
	}
	if !rig.Scope(func(t rig.T) { bench(t, f, chosen) }) {
		os.Exit(1)
	}
}

func bench(t rig.T, f flags, chosen []row) {
	rig.Binary(t)
	rig.RaiseFileLimit(t, idleDevices+1000)
	fmt.Printf("%s, %s, %d cores; median (least to most) of %d runs\n", runtime.Version(), runtime.GOARCH, runtime.NumCPU(), f.Repeats)
	// The load takes one core at most, and does not spin for work on the others.
	runtime.GOMAXPROCS(1)

	began := time.Now()
	var outcomes []outcome
	for _, r := range chosen {
		measured := runRow(t, f, r)
		printRow(os.Stdout, r, measured)
		for _, target := range r.targets {
			o := target.judge(r, measured)
			fmt.Println("  " + o.String())
			outcomes = append(outcomes, o)
		}
	}
	printSummary(os.Stdout, outcomes)
	fmt.Printf("\nTook %v.\n", time.Since(began).Round(time.Second))
}

// runRow takes the brokers in turn, so that a slow spell of the machine hits all.
func runRow(t rig.T, f flags, r row) samples {
	measured := samples{}
	var mu sync.Mutex
	runOnce := func(c contender) {
		run := &trial{flags: f, row: r, contender: c, figures: map[figure]float64{}}
		passed := rig.Scope(func(t rig.T) { run.T = t; r.load(run) })
		if !passed {
			t.Errorf("%s: a run of %s failed, and gives no figures", r.name, c.name)
			return
		}
		mu.Lock()
		defer mu.Unlock()
		for figure, value := range run.figures {
			measured.add(c, figure, value)
		}
	}
	var runs sync.WaitGroup
	for range f.Repeats {
		for _, c := range r.contenders {
			switch {
			case f.Alone && c.isMosquitto():
			case r.atOnce:
				runs.Go(func() { runOnce(c) })
			default:
				runOnce(c)
			}
		}
	}
	runs.Wait()
	return measured
}
