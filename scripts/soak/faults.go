package main

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

// faults does things to a site at random, and samples it once a second.
type faults struct {
	*site
	operator *operator
	fleet    *rig.Fleet
	random   *rand.Rand
	began    time.Time

	linkDown              bool
	kills, flaps, reloads int
}

func newFaults(s *site, seed uint64, fleet *rig.Fleet) *faults {
	return &faults{site: s, operator: &operator{site: s}, fleet: fleet, random: rand.New(rand.NewPCG(seed, 0)), began: time.Now()}
}

// Mean seconds between one fault and the next of its kind.
const (
	killEvery   = 15
	flapEvery   = 15
	mendEvery   = 5
	reloadEvery = 8
	workEvery   = 6
	meterEvery  = 60
	printEvery  = 30
)

func (f *faults) inject(d time.Duration, kills bool) (samples []sample) {
	defer f.link.Restore()
	defer f.meter(false)
	for end := time.Now().Add(d); time.Now().Before(end); {
		time.Sleep(time.Second)
		if !f.gateway.Running() {
			f.t.Fatalf("the gateway ended by itself")
		}
		latest := takeSample(f.site)
		samples = append(samples, latest)
		if len(samples)%printEvery == 0 {
			fmt.Printf("%6v  %v  %d waiting, %d arrived\n",
				time.Since(f.began).Round(time.Second), latest, f.gateway.Status().Buffer.Messages, f.fleet.Totals().Arrived)
		}
		f.flap()
		if f.due(reloadEvery) {
			f.reload()
		}
		if f.due(workEvery) {
			f.operator.work()
		}
		if f.due(meterEvery) {
			f.meter(f.gateway.Options.UpstreamConfig == "")
		}
		if kills && (f.due(killEvery) || f.kills == 0 && time.Until(end) < d/2) {
			f.gateway.Kill()
			f.gateway.Start()
			f.kills++
		}
	}
	return samples
}

func (f *faults) due(every int) bool { return f.random.IntN(every) == 0 }

func (f *faults) flap() {
	switch {
	case f.linkDown && f.due(mendEvery):
		f.link.Restore()
		f.linkDown = false
	case !f.linkDown && f.due(flapEvery):
		f.flaps++
		f.linkDown = true
		if f.flaps%2 == 0 {
			f.link.Cut()
		} else {
			f.link.Blackhole()
		}
	}
}

// reload changes a limit and a key that no device of the fleet depends on.
func (f *faults) reload() {
	f.reloads++
	g := f.gateway
	g.Options.Config = f.tables + fmt.Sprintf("[limits]\nmax_message = \"%dKiB\"", 64+f.reloads%64)
	g.Reload()
	if f.reloads%2 == 1 {
		g.Run("key", "add", "visitor")
	} else {
		g.Run("key", "revoke", "visitor")
	}
}

func (f *faults) meter(on bool) {
	f.gateway.Options.UpstreamConfig = ""
	if on {
		f.gateway.Options.UpstreamConfig = "metered = true"
	}
	f.gateway.Reload()
}
