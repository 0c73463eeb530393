package monitor

import (
	"fmt"
	"slices"
	"time"
	"unique"

	"github.com/pulsegate/pulsegate/buffer/report"
)

const maxHistory = 32

// device is one device at one gateway.
type device struct {
	name    string
	gateway *gateway
	roamer  *roamer // nil unless it may move between gateways
	present summary
	// held counts the newest verdicts, which came while the gateway was out of
	// reach and are announced when it returns.
	held     int
	masked   bool // it is shown as gateway_unreachable
	replayed bool // the present verdict came as a retained message
}

// summary is as much of a verdict as lists need. Its times are Unix milliseconds, by a clock that can be believed.
type summary struct {
	state                    report.State
	cause                    report.Cause
	via, incident            string
	since, decided, lastSeen int64
}

func summarise(v verdict) summary {
	return summary{v.State, v.Cause, v.Via, v.Incident, v.Since.UnixMilli(), v.Decided.UnixMilli(), v.LastSeen.UnixMilli()}.interned()
}

func (s summary) interned() summary {
	s.state, s.cause = unique.Make(s.state).Value(), unique.Make(s.cause).Value()
	return s
}

func (s summary) isGood() bool { return s.state == report.Online || s.state == report.Late }

// show makes v the present verdict.
func (d *device) show(v verdict, now time.Time) {
	d.present, d.gateway.counts = summarise(d.gateway.Skew.verdict(v, now)), nil
}

func (d *device) state() report.State {
	if d.masked || d.unheard() {
		return report.Unknown
	}
	return d.present.state
}

var outOfReach = []string{"Its gateway is out of reach, so nothing can be said until that returns."}

// judged returns what d's gateway last said of it.
func (d *device) judged() verdict {
	return verdict{
		Origin: report.Origin{Gateway: d.gateway.name}, Device: d.name, State: d.present.state, Cause: d.present.cause,
		Via: d.present.via, Incident: d.present.incident,
		Since: report.UnixMilli(d.present.since), Decided: report.UnixMilli(d.present.decided), LastSeen: report.UnixMilli(d.present.lastSeen), Evidence: []string{},
	}
}

// shown returns what the monitor says of d now.
func (d *device) shown() verdict {
	v := d.judged()
	unknown := func(cause report.Cause, since time.Time, evidence []string) {
		v.State, v.Cause, v.Via, v.Incident, v.Evidence = report.Unknown, cause, "", "", evidence
		v.Since, v.Decided = report.Time{Time: since}, report.Time{Time: since}
	}
	switch {
	case d.masked:
		unknown(report.GatewayUnreachable, d.gateway.Lost, outOfReach)
	case d.unheard():
		unknown(report.GatewayReplaced, d.gateway.Unheard[d.name], replaced)
	}
	if v.State == report.Unknown && d.present.isGood() {
		v.LastSeen = report.UnixMilli(d.lastHeard())
	}
	return v
}

func (f *fleet) applyVerdict(k *storedVerdict, retained bool, now time.Time) error {
	v := k.verdict
	g, err := f.gateway(v.Gateway, now)
	if err != nil {
		return err
	}
	if retained {
		g.replayed++
		g.statusOverdue = g.statusOverdue || !g.Announced // its status was cleared, and its verdicts left
	} else {
		f.noteReport(g, now)
	}
	d := g.devices[v.Device]
	if d == nil {
		return f.addDevice(g, k, retained, now)
	}
	if retained && summarise(v) == d.present {
		return nil // every subscription replays the whole fleet; this spares the store
	}
	history, err := f.history(d)
	if err != nil {
		return err
	}
	place, known := locate(history, v, retained || d.replayed, now)
	switch {
	case known: // a resend may bring corrected times
		history[place] = k
		if place == len(history)-1 && !v.TimeUncertain && !v.Decided.After(now) {
			d.show(v, now)
		}
		f.record(d, history)
	case place == 0 && len(history) == maxHistory: // too old to tell from a resend
	case place < len(history):
		f.record(d, slices.Insert(history, place, k))
		if place > len(history)-d.held {
			d.held++
		} else if !d.masked {
			f.changes = append(f.changes, change{verdict: k, remarks: remarks{Superseded: true}})
		}
	default:
		previous := d.state()
		d.held, d.replayed = d.held+1, retained
		f.checkRoster(d, v, retained, now)
		d.show(v, now)
		f.record(d, append(history, k))
		if !isAway(g.State) {
			return f.release(d, previous)
		}
	}
	return nil
}

func (f *fleet) addDevice(g *gateway, k *storedVerdict, retained bool, now time.Time) error {
	v := k.verdict
	if f.devices >= f.maxDevices {
		return fmt.Errorf("the monitor already follows %d devices; raise --max-devices", f.maxDevices)
	}
	d := &device{name: v.Device, gateway: g, replayed: retained, masked: isAway(g.State)}
	f.enrol(d)
	d.show(v, now)
	f.record(d, []*storedVerdict{k})
	f.checkRoster(d, v, retained, now)
	if d.masked && !d.unheard() && (!retained || v.State != report.Online) {
		d.held = 1
	}
	if d.masked || d.unheard() {
		k = newStored(d.shown())
	}
	f.announce(d, k, remarks{Initial: retained, Derived: d.masked})
	return nil
}

func (f *fleet) enrol(d *device) {
	d.gateway.devices[d.name] = d
	f.devices++
	f.clashes.stale = true
	f.joinRoamer(d)
}

// locate returns where v belongs in history, and whether it is there already.
// Within a stream the ids give the order. Between streams, messages come in
// order unless one was a retained replay; only then are clocks believed.
func locate(history []*storedVerdict, v verdict, replay bool, now time.Time) (place int, known bool) {
	same := func(old *storedVerdict) bool {
		return v.ID != "" && old.ID == v.ID || old.Roster == v.Roster && old.State == v.State && old.Cause == v.Cause && old.Since.Equal(v.Since.Time) &&
			(v.ID == "" || old.ID == history[len(history)-1].ID)
	}
	if i := slices.IndexFunc(history, same); i >= 0 {
		return i, true
	}
	given, numbered := parseID(v.ID)
	newer := func(old *storedVerdict) bool {
		if kept, ok := parseID(old.ID); ok && numbered && kept.stream == given.stream {
			return kept.n > given.n
		}
		return replay && !v.TimeUncertain && !old.TimeUncertain && old.Decided.After(v.Decided.Time) && !old.Decided.After(now)
	}
	if i := slices.IndexFunc(history, newer); i >= 0 {
		return i, false
	}
	return len(history), false
}

func (f *fleet) history(d *device) ([]*storedVerdict, error) {
	if history, ok := f.unsaved.histories[d]; ok {
		return history, nil
	}
	return f.store.history(d.gateway.name, d.name)
}

func (f *fleet) record(d *device, history []*storedVerdict) {
	f.unsaved.noteDevice(d, history[max(len(history)-maxHistory, 0):])
}

// release shows d as its gateway judged it, and announces what was held back.
func (f *fleet) release(d *device, previous report.State) error {
	d.masked, d.gateway.counts = false, nil
	if d.held == 0 || d.unheard() {
		d.held = 0
		f.announce(d, newStored(d.shown()), remarks{Previous: string(previous), Derived: true})
		return nil
	}
	history, err := f.history(d)
	if err != nil {
		return err
	}
	for _, v := range history[max(len(history)-d.held, 0):] {
		f.announce(d, v, remarks{Previous: string(previous)})
		previous = v.State
	}
	d.held = 0
	f.record(d, history)
	return nil
}

func (f *fleet) mask(g *gateway) {
	g.counts = nil
	for _, d := range g.sortedDevices() {
		if !d.masked {
			d.masked = true
			f.announce(d, newStored(d.shown()), remarks{Previous: string(d.present.state), Derived: true})
		}
	}
}

func (f *fleet) unmask(g *gateway) error {
	for _, d := range g.sortedDevices() {
		if d.masked {
			if err := f.release(d, report.Unknown); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *fleet) forgetDevice(at address, now time.Time) {
	if g := f.gateways[at.gateway]; g != nil && g.devices[at.device] != nil {
		f.remove(g.devices[at.device], now, false)
		g.Forgotten++
		f.unsaved.noteGateway(g)
	}
}

func (f *fleet) remove(d *device, now time.Time, derived bool) {
	delete(d.gateway.devices, d.name)
	f.devices--
	f.clashes.stale = true
	f.setUnheard(d, time.Time{})
	d.gateway.counts = nil
	f.unsaved.noteDevice(d, nil)
	if !f.leaveRoamer(d) {
		gone := forgotten{Gateway: d.gateway.name, Device: d.name, Time: report.Time{Time: now}}
		f.changes = append(f.changes, change{forgotten: &gone, remarks: remarks{Derived: derived}})
	}
}
