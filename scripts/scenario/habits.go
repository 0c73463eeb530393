package main

import (
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness"
	sim "github.com/pulsegate/pulsegate/edge/liveness/livenesstest"
)

const day = 24 * time.Hour

// A habit is one way in which healthy devices behave.
type habit struct {
	name string
	// adopt makes a new device behave so.
	adopt func(*sim.Site, *sim.Device)
	// daily, if set, is something that the device does every day, for some time.
	daily func(*sim.Site, *sim.Device) (length time.Duration)
}

func oneOf[T any](s *sim.Site, choices ...T) T { return choices[s.Random.IntN(len(choices))] }

func between(s *sim.Site, least, most time.Duration) time.Duration { return least + s.UpTo(most-least) }

// jittered returns gaps that are evenly spread around a device's period.
func jittered(s *sim.Site, d *sim.Device, share float64) func() time.Duration {
	period := float64(d.Period)
	return func() time.Duration { return time.Duration(period * (1 + share*(2*s.Random.Float64()-1))) }
}

func onChange(s *sim.Site, mean, most time.Duration) func() time.Duration {
	return func() time.Duration { return min(time.Duration(s.Random.ExpFloat64()*float64(mean)), most) }
}

func connected(share float64) func(*sim.Site, *sim.Device) {
	return func(s *sim.Site, d *sim.Device) {
		d.Period = oneOf(s, 10*time.Second, 30*time.Second, time.Minute, 5*time.Minute)
		d.Keepalive = oneOf(s, 15*time.Second, 30*time.Second, time.Minute, time.Minute)
		d.Gap = jittered(s, d, share)
		d.Redial = func() time.Duration { return between(s, 2*time.Second, 30*time.Second) }
	}
}

// sleeping devices lose a share of their heartbeats, as over a radio.
func sleeping(share, loss float64) func(*sim.Site, *sim.Device) {
	return func(s *sim.Site, d *sim.Device) {
		d.Period = oneOf(s, time.Minute, 5*time.Minute, 10*time.Minute)
		d.Visits = oneOf(s, edge.EndedByDisconnect, edge.EndedByEOF, sim.Vanishes)
		one := jittered(s, d, share)
		d.Gap = func() time.Duration {
			gap := one()
			for s.Random.Float64() < loss {
				gap += one()
			}
			return gap
		}
	}
}

var habits = []habit{
	{name: "regular", adopt: connected(0.002)},
	{name: "regular, ±30%", adopt: connected(0.3)},
	{name: "on change: mean 60 s, at most 300 s", adopt: func(s *sim.Site, d *sim.Device) {
		connected(0)(s, d)
		d.Gap = onChange(s, time.Minute, 5*time.Minute)
	}},
	{name: "no heartbeats", adopt: func(s *sim.Site, d *sim.Device) {
		connected(0)(s, d)
		d.Period = 0
	}},
	{name: "sleeping", adopt: sleeping(0.01, 0)},
	{name: "sleeping, ±30%", adopt: sleeping(0.3, 0)},
	{name: "sleeping, 2% lost", adopt: sleeping(0.01, 0.02)},
	// Those below are too slow for a site's faults, and are only run for their false alarms.
	{name: "sleeping, ±30%, 10% lost", adopt: sleeping(0.3, 0.1)},
	{name: "on change: mean 10 min, no limit", adopt: func(s *sim.Site, d *sim.Device) {
		connected(0)(s, d)
		d.Gap = onChange(s, 10*time.Minute, day)
	}},
	{name: "sleeping, on change: mean 1 h", adopt: func(s *sim.Site, d *sim.Device) {
		sleeping(0, 0)(s, d)
		d.Gap = onChange(s, time.Hour, 10*day)
	}},
	{name: "pauses daily for 1 to 3 min", adopt: connected(0.002), daily: func(s *sim.Site, d *sim.Device) time.Duration {
		d.Frozen = true
		return between(s, time.Minute, 3*time.Minute)
	}},
	{name: "restarts daily, in 20 to 60 s", adopt: connected(0.002), daily: func(s *sim.Site, d *sim.Device) time.Duration {
		d.Kill()
		return between(s, 20*time.Second, time.Minute)
	}},
	{name: "switched off for 10 h each night", adopt: connected(0.002), daily: func(s *sim.Site, d *sim.Device) time.Duration {
		d.Unpowered = true
		return between(s, 590*time.Minute, 610*time.Minute)
	}},
}

// quickHabits are those that generated sites draw on.
var quickHabits = habits[:7]

// falseAlarmsAllowed is a day's, for each device, after its first two days.
const falseAlarmsAllowed = 0.05

// scoreHabits runs healthy devices of each habit, and returns how many habits missed the target.
func scoreHabits(out io.Writer, seed uint64, devices, days int) (missed int) {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer w.Flush()
	fmt.Fprintf(w, "Habit, %d devices for %d days\tfalse alarms a day, after two days\tin the first two, for each\tprobes a day\n", devices, days)
	for i, h := range habits {
		var early, later, probes int
		for n := range devices {
			r := runHabit(h, seed<<20+uint64(i*devices+n), days)
			early, later, probes = early+r.early, later+r.later, probes+r.probes
		}
		rate := float64(later) / float64(devices*(days-2))
		fmt.Fprintf(w, "%s\t%.3f\t%.1f\t%.1f\t%s\n", h.name, rate, float64(early)/float64(devices), float64(probes)/float64(devices*(days-2)), result(rate < falseAlarmsAllowed))
		if rate >= falseAlarmsAllowed {
			missed++
		}
	}
	fmt.Fprintln(w)
	return missed
}

func result(met bool) string {
	if met {
		return "met"
	}
	return "MISSED"
}

type habitRun struct{ early, later, probes int }

// runHabit has the gateway restart once a week, so that what is learned must last.
func runHabit(h habit, seed uint64, days int) (r habitRun) {
	s := sim.New(liveness.Config{}, seed)
	d := s.Device("device", 0)
	h.adopt(s, d)
	d.Connect()
	settled := s.Now.Add(2 * day)
	for i := range days {
		midnight := s.Now.Add(day)
		if i == 2 {
			d.Probed = 0
		}
		s.Run(between(s, 2*time.Hour, 2*time.Hour+10*time.Minute))
		if h.daily != nil {
			s.Run(h.daily(s, d))
			d.Revive()
		}
		s.Run(time.Hour)
		if i%7 == 6 {
			s.Restart(20 * time.Second)
		}
		s.Run(midnight.Sub(s.Now))
	}
	for _, v := range s.Told[d.Name] {
		switch {
		case v.State != report.Failed && v.State != report.Unreachable:
		case v.Decided.At < settled:
			r.early++
		default:
			r.later++
		}
	}
	r.probes = d.Probed
	return r
}
