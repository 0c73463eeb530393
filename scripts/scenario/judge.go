package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	sim "github.com/pulsegate/pulsegate/edge/liveness/livenesstest"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// mistake is a way in which the verdicts on a device can be wrong.
type mistake string

const (
	falseBlame    mistake = "failed behind a dead element"
	ownLoss       mistake = "failed during a fault, for its own lost heartbeats"
	missedOutage  mistake = "not unreachable behind one"
	hidden        mistake = "a real failure hidden"
	blamedNetwork mistake = "a real failure first laid to the network"
	notBack       mistake = "not online in the end"
)

// cutsOff reports whether a fault lies between the gateway and a device.
func (f *injected) cutsOff(d *sim.Device) bool {
	switch {
	case f.box != nil:
		return d.Behind.Under(f.box)
	case f.device != nil:
		return d.Hub == f.device
	}
	return true
}

// covers reports whether a verdict is on a silence that the fault had a part in.
func (f *injected) covers(v sim.Verdict) bool { return v.Decided.At >= f.from && v.LastSeen.At < f.to }

func (g *generated) ownFault(d *sim.Device) *injected {
	if i := slices.IndexFunc(g.faults, func(f *injected) bool { return f.device == d }); i >= 0 {
		return g.faults[i]
	}
	return nil
}

func (g *generated) stateAt(d *sim.Device, at clock.Instant) (state report.State) {
	for _, v := range g.Told[d.Name] {
		if v.Decided.At < at {
			state = v.State
		}
	}
	return state
}

func (g *generated) was(d *sim.Device, state report.State, from, to clock.Instant) bool {
	return slices.ContainsFunc(g.Told[d.Name], func(v sim.Verdict) bool {
		return v.State == state && v.Decided.At >= from && v.Decided.At < to
	})
}

// cutOffBy returns the faults, other than the gateway's, that lie on a device's path.
func (g *generated) cutOffBy(d *sim.Device) []*injected {
	return slices.DeleteFunc(slices.Clone(g.faults), func(f *injected) bool { return !f.cutsOff(d) || f.box == nil && f.device == nil })
}

// judgeOwn scores the verdicts on a device that has really failed.
func (g *generated) judgeOwn(f *injected) mistake {
	d, above := f.device, g.cutOffBy(f.device)
	switch {
	case slices.ContainsFunc(above, func(other *injected) bool { return other.device != nil }):
		return "" // behind a hub that never returns, either word will do
	case g.stateAt(d, g.Now) != report.Failed:
		return hidden
	case len(above) > 0:
		return ""
	case g.stateAt(d, f.from.Add(longFault-10*time.Minute)) != report.Failed:
		return hidden
	case g.was(d, report.Unreachable, f.from, g.Now):
		return blamedNetwork
	}
	return ""
}

// judgeBehind scores the verdicts on a device that a fault has cut off.
func (g *generated) judgeBehind(f *injected, d *sim.Device) mistake {
	own, until := g.ownFault(d), g.Now
	if own != nil {
		until = own.from
	}
	forGood := slices.ContainsFunc(g.cutOffBy(d), func(other *injected) bool { return other.device != nil })
	blamed := slices.IndexFunc(g.Told[d.Name], func(v sim.Verdict) bool { return v.State == report.Failed && f.covers(v) && v.Decided.At < until })
	switch {
	case blamed >= 0 && lostItself(d, g.Told[d.Name][blamed]):
		return ownLoss
	case blamed >= 0:
		return falseBlame
	case own != nil || g.stateAt(d, f.from) == report.Failed:
	case f.long() && g.stateAt(d, min(f.to, g.Now)) != report.Unreachable:
		return missedOutage
	case !forGood && g.stateAt(d, f.to) != report.Online && !g.was(d, report.Online, f.to, g.Now):
		return notBack
	}
	return ""
}

// lostItself reports whether a verdict is on a sleeper that no fault had yet cost a heartbeat.
func lostItself(d *sim.Device, v sim.Verdict) bool {
	return d.Visits != 0 && !slices.ContainsFunc(d.Stopped, func(at clock.Instant) bool { return at > v.LastSeen.At && at <= v.Decided.At })
}

// incidentsOf returns the incidents that the devices cut off by f alone were put in.
func (g *generated) incidentsOf(f *injected) map[string]bool {
	ids := map[string]bool{}
	for _, d := range g.Devices {
		if above := g.cutOffBy(d); len(above) != 1 || above[0] != f || g.ownFault(d) != nil {
			continue
		}
		for _, v := range g.Told[d.Name] {
			if v.State == report.Unreachable && f.covers(v) {
				ids[v.Incident] = true
			}
		}
	}
	return ids
}

// hostsBehind counts the hosts behind a box as the gateway can, less those that
// have failed. Those behind a box that it can see count as that box.
func (g *generated) hostsBehind(box *sim.Box) (hosts, names int) {
	addresses := map[netip.Addr]bool{}
	for _, d := range g.Devices {
		if d.Hub == nil && d.Behind.Under(box) && g.ownFault(d) == nil {
			address := d.Host()
			for b := d.Behind; b != box; b = b.Above {
				if g.visible(b) {
					address = b.Address
				}
			}
			addresses[address] = true
			names++
		}
	}
	return len(addresses), names
}

func (g *generated) visible(box *sim.Box) bool {
	return (box.Kind != sim.Switch || g.named[box]) && !box.Hidden()
}

// whyUndecidable says why no observer on the gateway could tell a fault from
// failures of the devices themselves, if that is so.
func (g *generated) whyUndecidable(f *injected) string {
	box := f.box
	if box == nil || strings.HasSuffix(f.name, "carrier") {
		return ""
	}
	hosts, names := g.hostsBehind(box)
	visible := g.visible(box)
	answers := visible && !box.Deaf && (g.named[box] || box.Kind == sim.Router || box.Kind == sim.NAT && !box.Routed())
	switch {
	case answers || visible && names >= 2 || hosts >= 3:
		return ""
	case visible:
		return "one host, behind something that never answers"
	}
	return "one or two hosts or routers, behind something unseen"
}

// outcome is the score of some faults.
type outcome struct {
	faults, rightFaults   int
	devices, rightDevices int
	causes, oneIncident   int
	delays                []time.Duration
	mistakes              map[mistake]int
}

func (o *outcome) add(other *outcome) {
	o.faults, o.rightFaults = o.faults+other.faults, o.rightFaults+other.rightFaults
	o.devices, o.rightDevices = o.devices+other.devices, o.rightDevices+other.rightDevices
	o.causes, o.oneIncident = o.causes+other.causes, o.oneIncident+other.oneIncident
	o.delays = append(o.delays, other.delays...)
	if o.mistakes == nil {
		o.mistakes = map[mistake]int{}
	}
	for m, n := range other.mistakes {
		o.mistakes[m] += n
	}
}

// score judges the verdicts on one fault, and explains to log those that are wrong.
func (g *generated) score(f *injected, log io.Writer) *outcome {
	o := &outcome{faults: 1, mistakes: map[mistake]int{}}
	for _, d := range g.Devices {
		var m mistake
		switch {
		case d == f.device:
			m = g.judgeOwn(f)
		case f.cutsOff(d) && !slices.ContainsFunc(g.cutOffBy(d), func(other *injected) bool { return other != f && other.undecidable != "" }):
			m = g.judgeBehind(f, d)
		default:
			continue
		}
		o.devices++
		if m == "" {
			o.rightDevices++
			continue
		}
		o.mistakes[m]++
		if o.devices-o.rightDevices == 1 && f.undecidable == "" {
			g.explain(log, f, d, m)
		}
	}
	if o.rightDevices == o.devices {
		o.rightFaults++
	}
	if ids := g.incidentsOf(f); len(ids) > 0 {
		o.causes++
		if len(ids) == 1 {
			o.oneIncident++
		} else if f.undecidable == "" {
			g.explain(log, f, nil, "several incidents")
		}
	}
	if delay, ok := g.firstWord(f); ok {
		o.delays = append(o.delays, delay)
	}
	return o
}

// firstWord returns how long after a lasting fault it was first reported.
func (g *generated) firstWord(f *injected) (time.Duration, bool) {
	first := g.Now
	for _, d := range g.Devices {
		for _, v := range g.Told[d.Name] {
			about := d == f.device && v.State == report.Failed || f.box != nil && f.cutsOff(d) && v.State == report.Unreachable
			if about && v.Decided.At >= f.from {
				first = min(first, v.Decided.At)
			}
		}
	}
	return first.Sub(f.from), f.long() && first < g.Now
}

func (g *generated) explain(log io.Writer, f *injected, d *sim.Device, m mistake) {
	since := func(at clock.Instant) string { return fmt.Sprintf("%.1f s", at.Sub(f.from).Seconds()) }
	fmt.Fprintf(log, "Site %d, %.0f%% loss: %s: %s\n", g.seed, 100*g.Loss, f.name, m)
	for _, other := range g.faults {
		what := ""
		if other.box != nil {
			hosts, _ := g.hostsBehind(other.box)
			what = fmt.Sprintf("%s with %d hosts", other.box.Name, hosts)
		} else if other.device != nil {
			what = other.device.Name
		}
		fmt.Fprintf(log, "  %s to %s: %s %s\n", since(other.from), since(min(other.to, g.Now)), other.name, what)
	}
	for _, e := range g.Events {
		if e.Time.At > f.from.Add(-20*time.Minute) {
			fmt.Fprintf(log, "  %s: %s %s\n", since(e.Time.At), e.Incident, e.Message)
		}
	}
	if d == nil {
		return
	}
	fmt.Fprintf(log, "  %s, %s, every %v, behind %s\n", d.Name, g.habits[d], d.Period, d.Behind.Name)
	for _, v := range g.Told[d.Name] {
		if v.Decided.At > f.from.Add(-20*time.Minute) {
			fmt.Fprintf(log, "    %s: %s. %s\n", since(v.Decided.At), sim.Word(v), strings.Join(v.Evidence, " "))
		}
	}
}

// bystanders counts the devices that no fault touched, and the alarms on them after the first fault.
func (g *generated) bystanders(log io.Writer) (devices, alarmed int) {
	from := slices.MinFunc(g.faults, func(a, b *injected) int { return cmp.Compare(a.from, b.from) }).from
	for _, d := range g.Devices {
		if g.ownFault(d) != nil || slices.ContainsFunc(g.faults, func(f *injected) bool { return f.cutsOff(d) }) {
			continue
		}
		devices++
		if g.was(d, report.Failed, from, g.Now) || g.was(d, report.Unreachable, from, g.Now) {
			alarmed++
			g.explain(log, g.faults[0], d, "a bystander's alarm")
		}
	}
	return devices, alarmed
}

// scoreSites plays random sites, and returns how many targets were missed.
func scoreSites(out, log io.Writer, firstSeed uint64, count int) (missed int) {
	rows, all := map[string]*outcome{}, new(outcome)
	var bystanders, alarmed int
	for seed := firstSeed; seed < firstSeed+uint64(count); seed++ {
		g := generate(seed)
		for _, f := range g.faults {
			f.undecidable = g.whyUndecidable(f)
		}
		g.play()
		for _, f := range g.faults {
			o, name := g.score(f, log), f.name
			if f.undecidable != "" {
				name = "~ apart: " + f.undecidable
			} else {
				all.add(o)
			}
			rows[name] = cmp.Or(rows[name], new(outcome))
			rows[name].add(o)
		}
		devices, alarms := g.bystanders(log)
		bystanders, alarmed = bystanders+devices, alarmed+alarms
	}

	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer w.Flush()
	fmt.Fprintf(w, "Fault, on %d sites from seed %d\tfaults right\tdevices right\tone incident\tmedian delay\n", count, firstSeed)
	for _, name := range slices.Sorted(maps.Keys(rows)) {
		o, delay := rows[name], "-"
		if len(o.delays) > 0 {
			delay = fmt.Sprintf("%.1f s", slices.Sorted(slices.Values(o.delays))[len(o.delays)/2].Seconds())
		}
		fmt.Fprintf(w, "%s\t%d/%d\t%d/%d\t%d/%d\t%s\n", strings.TrimPrefix(name, "~ "), o.rightFaults, o.faults, o.rightDevices, o.devices, o.oneIncident, o.causes, delay)
	}
	fmt.Fprintln(w, "\nTarget\tmeasured")
	share := func(name string, right, of int, least float64) {
		met := float64(right) >= least*float64(of)
		fmt.Fprintf(w, "%s\t%d of %d\t%s\n", name, right, of, result(met))
		if !met {
			missed++
		}
	}
	share("99% of faults judged rightly on every device", all.rightFaults, all.faults, 0.99)
	share("99% of devices judged rightly", all.rightDevices, all.devices, 0.99)
	share("99% of causes are one incident", all.oneIncident, all.causes, 0.99)
	for _, m := range []mistake{falseBlame, ownLoss, hidden, blamedNetwork, missedOutage, notBack} {
		fmt.Fprintf(w, "%s\t%d\n", m, all.mistakes[m])
	}
	fmt.Fprintf(w, "alarms on devices that no fault touched, all under 8 hours old\t%d of %d\n\n", alarmed, bystanders)
	return missed
}
