package monitor

import "time"

// A box that starts with empty state has a new roster, and says nothing of the
// devices that only the box before it knew. Their retained verdicts stay on the
// broker, and must not be believed.

var replaced = []string{"The gateway's box was replaced, or lost its state, and has not heard this device since."}

func (d *device) unheard() bool {
	_, ok := d.gateway.Unheard[d.name]
	return ok
}

// isForeign reports whether v comes from another roster than the one that g has now.
func (g *gateway) isForeign(v verdict) bool {
	return g.Health != nil && g.Health.Roster != "" && v.Roster != g.Health.Roster
}

// checkRoster takes d's new verdict. A live one is believed, as it may have overtaken its box's first status.
func (f *fleet) checkRoster(d *device, v verdict, retained bool, now time.Time) {
	if retained && d.gateway.isForeign(v) {
		f.setUnheard(d, now)
	} else {
		f.setUnheard(d, time.Time{})
	}
}

// setUnheard takes the zero time for a device that has been heard.
func (f *fleet) setUnheard(d *device, since time.Time) {
	g := d.gateway
	if d.unheard() == !since.IsZero() { // it is so already, and the first date stands
		return
	}
	if g.Unheard == nil {
		g.Unheard = map[string]time.Time{}
	}
	if since.IsZero() {
		delete(g.Unheard, d.name)
	} else {
		g.Unheard[d.name] = since
	}
	g.counts = nil
	f.unsaved.noteGateway(g)
}

// noteRoster looks at every device again, because g has another roster.
func (f *fleet) noteRoster(g *gateway, now time.Time) error {
	for _, d := range g.sortedDevices() {
		verdicts, err := f.history(d)
		if err != nil {
			return err
		}
		previous, was := d.state(), d.unheard()
		switch {
		case !g.isForeign(verdicts[len(verdicts)-1].verdict):
			f.setUnheard(d, time.Time{})
		case d.masked:
			f.setUnheard(d, g.Lost)
		default:
			f.setUnheard(d, now)
		}
		if d.unheard() != was && !d.masked {
			f.announce(d, newStored(d.shown()), remarks{Previous: string(previous), Derived: true})
		}
	}
	return nil
}
