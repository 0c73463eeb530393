package monitor

import (
	"cmp"
	"math"
	"slices"

	"github.com/pulsegate/pulsegate/buffer/glob"
	"github.com/pulsegate/pulsegate/buffer/report"
)

// roamer is one device that several gateways know. Those that it has left go on
// judging it, so only the word of the one that heard it last counts.
type roamer struct {
	sightings []*device
	holder    *device
}

func (d *device) visible() bool { return d.roamer == nil || d.roamer.holder == d }

func (f *fleet) joinRoamer(d *device) {
	if !glob.MatchAny(f.roaming, d.name) {
		return
	}
	if f.roamers[d.name] == nil {
		f.roamers[d.name] = &roamer{}
	}
	d.roamer = f.roamers[d.name]
	d.roamer.sightings = append(d.roamer.sightings, d)
}

// leaveRoamer reports whether another gateway still knows the device.
func (f *fleet) leaveRoamer(d *device) bool {
	r := d.roamer
	if r == nil {
		return false
	}
	r.sightings = slices.DeleteFunc(r.sightings, func(other *device) bool { return other == d })
	if len(r.sightings) == 0 {
		delete(f.roamers, d.name)
		return false
	}
	if r.holder == d {
		r.elect()
		f.changes = append(f.changes, change{verdict: newStored(r.holder.shown()), remarks: remarks{Previous: string(d.state()), Derived: true}})
	}
	return true
}

func (r *roamer) elect() {
	holder := slices.MaxFunc(r.sightings, func(a, b *device) int {
		return cmp.Or(cmp.Compare(a.lastHeard(), b.lastHeard()), cmp.Compare(a.present.since, b.present.since))
	})
	if r.holder != nil {
		r.holder.gateway.counts = nil
	}
	r.holder, holder.gateway.counts = holder, nil
}

// lastHeard is how recently d's gateway is known to have heard it. An online
// verdict is not sent again at each heartbeat, so its own last_seen is old.
func (d *device) lastHeard() int64 {
	switch {
	case !d.present.isGood():
		return d.present.lastSeen
	case d.unheard():
		return max(d.present.lastSeen, d.gateway.Unheard[d.name].UnixMilli())
	case d.masked:
		return max(d.present.lastSeen, d.gateway.lastContact().UnixMilli())
	}
	return math.MaxInt64
}

// announce says that v is now so of d, unless another gateway knows better.
func (f *fleet) announce(d *device, v *storedVerdict, notes remarks) {
	var movedFrom string
	if r := d.roamer; r != nil {
		former := r.holder
		r.elect()
		if former != nil && former != r.holder {
			movedFrom = former.gateway.name
		}
		switch {
		case r.holder != d && r.holder == former:
			return
		case r.holder != d:
			v = newStored(r.holder.shown())
		case former != nil && former != d:
			notes.Previous = string(former.state())
		}
	}
	f.changes = append(f.changes, change{verdict: v, movedFrom: movedFrom, remarks: notes})
}

// followRoamer merges the histories of one device at several gateways. It drops
// what a gateway said after the device had come online at another.
func followRoamer(histories []verdict) []verdict {
	slices.SortStableFunc(histories, func(a, b verdict) int { return a.Decided.Compare(b.Decided.Time) })
	var holder string
	return slices.DeleteFunc(histories, func(v verdict) bool {
		if v.State == report.Online || holder == "" {
			holder = v.Gateway
		}
		return v.Gateway != holder
	})
}
