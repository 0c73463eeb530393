// Scenario scores the gateway's verdicts against faults whose truth is known.
// By default it runs the real binary over TCP and TLS-PSK in network namespaces,
// so it needs root. -generate, -habits and -arrivals run the judge alone, in
// simulated time. It exits with 1 if a target is missed.
package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"path"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

type options struct {
	seed    uint64
	period  time.Duration
	crowd   int
	verbose bool
}

func main() {
	var o options
	flag.Uint64Var(&o.seed, "seed", 1, "seed of all timing; the kernel chooses which packets are lost")
	flag.DurationVar(&o.period, "period", 10*time.Second, "the devices' heartbeat period")
	flag.IntVar(&o.crowd, "crowd", 2000, "healthy devices on the lossy LAN")
	flag.BoolVar(&o.verbose, "v", false, "print the verdicts on each device that was judged wrongly or late")
	only := flag.String("sites", "*", "run only the sites whose names match this pattern")
	arrivals := flag.String("arrivals", "", "score the period learner on this CSV of arrival_ms,device")
	generated := flag.Int("generate", 0, "score this many random sites, with one to three faults each")
	perHabit := flag.Int("habits", 0, "count the false alarms on this many healthy devices of each habit")
	days := flag.Int("days", 30, "how long -habits runs")
	flag.Parse()

	if *generated > 0 || *perHabit > 0 {
		if simulate(o, *generated, *perHabit, max(*days, 3)) > 0 {
			os.Exit(1)
		}
		return
	}

	if *arrivals != "" {
		if err := scoreArrivals(os.Stdout, *arrivals); err != nil {
			fmt.Fprintln(os.Stderr, "scenario:", err)
			os.Exit(1)
		}
		return
	}
	var chosen []plan
	for _, p := range plans(o) {
		if matched, _ := path.Match(*only, p.name); matched {
			chosen = append(chosen, p)
		}
	}
	if len(chosen) == 0 {
		fmt.Fprintf(os.Stderr, "scenario: no site matches %q\n", *only)
		os.Exit(2)
	}
	if !rig.Scope(func(t rig.T) { run(t, o, chosen) }) {
		os.Exit(1)
	}
}

// simulate returns how many targets were missed.
func simulate(o options, sites, perHabit, days int) (missed int) {
	log := io.Discard
	if o.verbose {
		log = os.Stdout
	}
	if sites > 0 {
		missed += scoreSites(os.Stdout, log, o.seed, sites)
	}
	if perHabit > 0 {
		missed += scoreHabits(os.Stdout, o.seed, perHabit, days)
	}
	return missed
}

// run plays every site at once, each with a gateway and a LAN of its own.
func run(t rig.T, o options, chosen []plan) {
	rig.Binary(t)
	fmt.Printf("Seed %d, period %v, keepalive %v: %d sites, about %v.\n\n", o.seed, o.period, keepalive, len(chosen), o.length())
	var (
		mu     sync.Mutex
		trials []trial
		sites  sync.WaitGroup
	)
	for _, p := range chosen {
		sites.Go(func() {
			played := rig.Scope(func(t rig.T) {
				results := newSite(t, o, p).play()
				mu.Lock()
				defer mu.Unlock()
				trials = append(trials, results...)
			})
			if !played {
				t.Errorf("site %s did not run to its end", p.name)
			}
		})
	}
	sites.Wait()
	if missed := printScores(os.Stdout, trials, o.verbose); missed > 0 {
		t.Errorf("%d targets were missed", missed)
	}
}
