package main

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

// storm does things to a gateway at random, and samples it once a second.
type storm struct {
	t       rig.T
	gateway *rig.Gateway
	link    *rig.Proxy
	fleet   *rig.Fleet
	random  *rand.Rand
	began   time.Time

	linkDown              bool
	kills, flaps, reloads int
}

func newStorm(t rig.T, f flags, g *rig.Gateway, link *rig.Proxy, fleet *rig.Fleet) *storm {
	return &storm{t: t, gateway: g, link: link, fleet: fleet, random: rand.New(rand.NewPCG(f.Seed, 0)), began: time.Now()}
}

// Mean seconds between one fault and the next of its kind.
const (
	killEvery   = 15
	flapEvery   = 15
	mendEvery   = 5
	reloadEvery = 8
	printEvery  = 30
)

func (s *storm) blow(d time.Duration, kills bool) (samples []sample) {
	defer s.link.Restore()
	for end := time.Now().Add(d); time.Now().Before(end); {
		time.Sleep(time.Second)
		if !s.gateway.Running() {
			s.t.Fatalf("the gateway ended by itself")
		}
		latest := takeSample(s.gateway)
		if samples = append(samples, latest); len(samples)%printEvery == 0 {
			fmt.Printf("%6v  %v  %d waiting, %d arrived\n",
				time.Since(s.began).Round(time.Second), latest, s.gateway.Status().Buffer.Messages, s.fleet.Totals().Arrived)
		}
		s.flap()
		if s.due(reloadEvery) {
			s.reload()
		}
		if kills && (s.due(killEvery) || s.kills == 0 && time.Until(end) < d/2) {
			s.gateway.Kill()
			s.gateway.Start()
			s.kills++
		}
	}
	return samples
}

func (s *storm) due(every int) bool { return s.random.IntN(every) == 0 }

func (s *storm) flap() {
	switch {
	case s.linkDown && s.due(mendEvery):
		s.link.Restore()
		s.linkDown = false
	case !s.linkDown && s.due(flapEvery):
		s.flaps++
		s.linkDown = true
		if s.flaps%2 == 0 {
			s.link.Cut()
		} else {
			s.link.Blackhole()
		}
	}
}

// reload changes a limit and a key that no device of the fleet depends on.
func (s *storm) reload() {
	s.reloads++
	g := s.gateway
	g.Options.Config = fmt.Sprintf("[limits]\nmax_message = \"%dKiB\"", 64+s.reloads%64)
	g.Reload()
	if s.reloads%2 == 1 {
		g.Run("key", "add", "visitor")
	} else {
		g.Run("key", "revoke", "visitor")
	}
}
