package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/edge/liveness"
	sim "github.com/pulsegate/pulsegate/edge/liveness/livenesstest"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// Devices run this long before the first fault.
	settling = 4 * time.Hour
	// A long fault outlasts the slowest device's limit, and so does the time after the last is mended.
	longFault = 90 * time.Minute
)

// generated is a random site, with what goes wrong there.
type generated struct {
	*sim.Site
	seed   uint64
	named  map[*sim.Box]bool
	habits map[*sim.Device]string
	faults []*injected
}

// injected is one fault.
type injected struct {
	name     string
	box      *sim.Box    // what it strikes: a box,
	device   *sim.Device // or a device, or neither for the gateway itself
	from, to clock.Instant
	strike   func()
	mend     func() // nil if it is never mended
	// undecidable says why no evidence can settle it, if that is so.
	undecidable string
}

func (f *injected) long() bool { return f.to.Sub(f.from) >= longFault }

func generate(seed uint64) *generated {
	g := &generated{Site: sim.New(liveness.Config{}, seed), seed: seed, named: map[*sim.Box]bool{}, habits: map[*sim.Device]string{}}
	g.buildNetwork()
	for _, box := range g.Boxes {
		for range g.Random.IntN(7) + min(len(g.Boxes)-1, 1) {
			g.addDevice(box)
		}
	}
	for range g.Random.IntN(3) {
		g.addHub()
	}
	for len(g.Devices) < 2 {
		g.addDevice(g.LAN)
	}
	for _, box := range g.Boxes {
		if g.named[box] {
			g.name(box)
		}
	}
	g.Reconfigure()
	if g.Random.IntN(10) == 0 {
		g.Loss = oneOf(g.Site, 0.02, 0.1, 0.2)
	}
	for range 1 + g.Random.IntN(3) {
		g.addFault()
	}
	return g
}

func (g *generated) buildNetwork() {
	add := func(kind sim.Kind, above *sim.Box) *sim.Box {
		return g.Add(kind, fmt.Sprint("box", len(g.Boxes)), above)
	}
	if g.Random.IntN(2) == 0 {
		for range 2 + g.Random.IntN(3) {
			add(sim.Port, g.LAN)
		}
	}
	for range g.Random.IntN(5) {
		above := oneOf(g.Site, g.Boxes...)
		if above.Kind == sim.Proxy {
			continue
		}
		box := add(oneOf(g.Site, sim.Switch, sim.Switch, sim.Switch, sim.Router, sim.NAT, sim.Proxy), above)
		box.Deaf = g.Random.IntN(5) == 0
		g.named[box] = box.Kind == sim.Switch && !box.Hidden() && g.Random.IntN(3) == 0
	}
}

func (g *generated) name(box *sim.Box) {
	named := liveness.Equipment{Name: box.Name, Address: box.Address}
	for _, d := range g.Devices {
		if d.Hub == nil && d.Behind.Under(box) {
			named.Devices = append(named.Devices, d.Name)
		}
	}
	g.Config.Equipment = append(g.Config.Equipment, named)
}

func (g *generated) addDevice(behind *sim.Box) *sim.Device {
	d := g.Device(fmt.Sprint("d", len(g.Devices)), 0)
	h := oneOf(g.Site, quickHabits[0], quickHabits[0], oneOf(g.Site, quickHabits...), oneOf(g.Site, quickHabits...))
	h.adopt(g.Site, d)
	d.Behind, d.Deaf, d.WaitsForAck, g.habits[d] = behind, g.Random.IntN(5) == 0, g.Random.IntN(3) == 0 && d.Visits == 0, h.name
	if d.Visits != 0 {
		d.NextBeat = g.Now.Add(g.UpTo(d.Period))
	}
	return d
}

func (g *generated) addHub() {
	hub := g.Device(fmt.Sprint("hub", len(g.Devices)), 0)
	oneOf(g.Site, habits[0], habits[3]).adopt(g.Site, hub)
	hub.Behind, g.habits[hub] = oneOf(g.Site, g.Boxes...), "hub"
	for range 2 + g.Random.IntN(19) {
		d := g.Device(fmt.Sprint("child", len(g.Devices)), oneOf(g.Site, 30*time.Second, time.Minute, 5*time.Minute))
		d.Hub, d.Behind, d.Gap, g.habits[d] = hub, hub.Behind, jittered(g.Site, d, oneOf(g.Site, 0.01, 0.3)), "behind a hub"
		d.NextBeat = g.Now.Add(g.UpTo(d.Period))
	}
}

// addFault adds one that begins within ten minutes of the others.
func (g *generated) addFault() {
	f := &injected{from: g.Now.Add(settling + g.UpTo(10*time.Minute))}
	f.to = f.from.Add(oneOf(g.Site, longFault, longFault, between(g.Site, 3*time.Second, 3*time.Minute)))
	switch n := g.Random.IntN(10); {
	case n < 4:
		g.breakBox(f, oneOf(g.Site, g.Boxes...))
	case n < 9:
		g.breakDevice(f)
	default:
		g.breakGateway(f)
	}
	if !slices.ContainsFunc(g.faults, func(other *injected) bool { return other.box == f.box && other.device == f.device }) {
		g.faults = append(g.faults, f)
	}
}

func (g *generated) breakBox(f *injected, box *sim.Box) {
	f.box, f.name = box, string(box.Kind)+" dead"
	f.strike, f.mend = func() { box.Dead = true }, func() { box.Dead = false }
	if g.named[box] {
		f.name = "named " + f.name
	}
	switch n := g.Random.IntN(3); {
	case n == 0:
	case box.Kind == sim.Interface || box.Kind == sim.Port:
		f.name = string(box.Kind) + " without carrier"
		f.strike, f.mend = func() { g.Carrier(box, false) }, func() { g.Carrier(box, true) }
	case box.Kind == sim.Proxy && n == 1:
		f.name, f.strike, f.mend = "proxy killed", func() { g.KillProxy(box) }, func() { box.Killed = false }
	case box.Kind == sim.Proxy:
		f.name, f.strike, f.mend = "proxy frozen", func() { box.Frozen = true }, func() { box.Frozen = false }
	}
}

func (g *generated) breakDevice(f *injected) {
	d, what := oneOf(g.Site, g.Devices...), "device"
	if d.Hub != nil && g.Random.IntN(2) == 0 {
		d = d.Hub
	}
	switch {
	case g.habits[d] == "hub":
		what = "hub"
	case d.Hub != nil:
		what = "device behind a hub"
	case d.Visits != 0:
		what = "sleeper"
	}
	f.device, f.to = d, liveness.Forever
	f.name, f.strike = what+" without power", func() { d.Unpowered = true }
	switch n := g.Random.IntN(3); {
	case d.Hub != nil || d.Visits != 0:
	case n == 1:
		f.name, f.strike = what+" killed", d.Kill
	case n == 2:
		f.name, f.strike = what+" frozen", func() { d.Frozen = true }
	}
}

func (g *generated) breakGateway(f *injected) {
	length := between(g.Site, 3*time.Second, 2*time.Minute)
	f.to = f.from.Add(length)
	switch g.Random.IntN(3) {
	case 0:
		f.name, f.strike = "gateway frozen", func() { g.Stall(length) }
	case 1:
		f.name, f.strike = "gateway restarted", func() { g.Restart(length) }
	default:
		f.name, f.strike, f.mend = "gateway's disk paused", func() { g.PauseDisk(true) }, func() { g.PauseDisk(false) }
	}
}

// play runs the site from its start until all that will be mended has long been so.
func (g *generated) play() {
	type step struct {
		at clock.Instant
		do func()
	}
	var steps []step
	for _, f := range g.faults {
		steps = append(steps, step{f.from, f.strike})
		if f.mend != nil {
			steps = append(steps, step{f.to, f.mend})
		}
	}
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Compare(a.at, b.at) })
	for _, s := range steps {
		g.Run(max(s.at.Sub(g.Now), 0))
		s.do()
	}
	g.Run(longFault)
}
