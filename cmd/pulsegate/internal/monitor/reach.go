package monitor

import (
	"cmp"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// A gateway sends its status hourly. Two missed mean that it has gone and that
	// its will was lost, as when the broker restarts.
	longestSilence = 2*time.Hour + 10*time.Minute
	// After the broker comes back, so long is left for the gateways to find it.
	gatewaysReconnect = 3 * time.Minute
	// A gateway that returns sends its verdicts first. Devices that have none are
	// shown as they were only after those have had time to arrive.
	settle           = time.Second
	settleCatchingUp = 15 * time.Second
)

// The causes of a gateway's being unreachable.
const (
	connectionLost = "connection_lost"
	noStatus       = "no_status"
)

func (f *fleet) applyStatus(status report.Status, retained bool, now time.Time) error {
	g, err := f.gateway(status.Gateway, now)
	if err != nil {
		return err
	}
	f.unsaved.noteGateway(g)
	g.statusOverdue = false
	from := connection{status.Instance, status.Connection}
	if status.State == report.GatewayLost {
		f.applyWill(g, from, retained, now)
		return nil
	}
	g.Connections = append(slices.DeleteFunc(g.Connections, func(c connection) bool { return c == from }), from)
	g.Connections = slices.Delete(g.Connections, 0, max(len(g.Connections)-maxConnections, 0))
	repeated := retained && g.Announced && status.Time.Equal(g.Reported.Time)
	if repeated && g.Cause == noStatus {
		return nil // it is the very status that went stale
	}
	if !repeated {
		g.Heard, g.Forgotten = now, 0
	}
	if !retained {
		g.Skew = skewOf(status, now)
	}
	news := !g.Announced || status.State != g.State || status.Health != nil && differs(g.Health, status.Health)
	before := g.Health
	g.Will, g.Reported, g.Health = time.Time{}, status.Time, cmp.Or(status.Health, g.Health)
	if news {
		since := now
		if retained && !status.Time.IsZero() && status.Time.Before(now) {
			since = status.Time.Time
		}
		f.setState(g, status.State, "", since, now)
	}
	if status.Health == nil || repeated {
		return nil
	}
	f.statuses = append(f.statuses, status)
	f.clashes.stale = f.clashes.stale || before == nil || !slices.Equal(before.DeviceTopics, g.Health.DeviceTopics)
	if before == nil || before.Roster != g.Health.Roster {
		return f.noteRoster(g, now)
	}
	return nil
}

// applyWill does not believe a will at once. The broker sends one whenever it
// gives up on a connection, which may be after the gateway has made another.
func (f *fleet) applyWill(g *gateway, from connection, retained bool, now time.Time) {
	switch known := slices.Index(g.Connections, from); {
	case isAway(g.State):
	case known >= 0 && known < len(g.Connections)-1:
	case retained && !g.Announced:
		f.setState(g, report.GatewayLost, connectionLost, now, now)
	case g.Will.IsZero():
		g.Will = now
	}
}

// noteReport takes a live report as a sign of life, from a gateway whose status
// is refused or lost. It cannot undo a will, which may have overtaken it.
func (f *fleet) noteReport(g *gateway, now time.Time) {
	g.Heard, g.statusOverdue = now, false
	if g.Cause == noStatus {
		f.setState(g, report.GatewayOnline, "", now, now)
	}
}

// differs reports whether the health has changed in a way that is worth a line.
func differs(old, health *report.Health) bool {
	return old == nil || old.Version != health.Version || old.ConfigHash != health.ConfigHash ||
		!slices.EqualFunc(old.Warnings, health.Warnings, func(a, b report.Warning) bool { return a.Code == b.Code })
}

func (f *fleet) setState(g *gateway, state report.GatewayState, cause string, since, now time.Time) {
	was, notes := g.State, remarks{Initial: !g.Announced}
	if g.Announced {
		notes.Previous = string(was)
	}
	if isAway(state) != isAway(was) || !g.Announced {
		g.Since = since
	}
	g.State, g.Cause, g.Will, g.Announced = state, cause, time.Time{}, true
	if isAway(state) {
		g.Lost, g.Skew = g.Since, 0 // it may return from another boot
	}
	f.unsaved.noteGateway(g)
	view := g.view()
	if state != was && !isAway(state) && !isAway(was) {
		view.Since = report.Time{Time: since} // the uplink is as old as it was, but the state is new
	}
	f.changes = append(f.changes, change{gateway: &view, remarks: notes})

	switch {
	case isAway(state):
		g.unmaskAt = time.Time{}
		f.mask(g)
	case isAway(was):
		g.Returning, g.unmaskAt = true, now.Add(settleCatchingUp)
	}
	if state == report.GatewayOnline {
		g.settleBy(now.Add(settle))
	}
}

// noteConnection says that the monitor has just reached the broker. It could
// hear nothing before, so waits that were running start again.
func (f *fleet) noteConnection(sessionKept bool, now time.Time) {
	f.connected = now
	for _, g := range f.gateways {
		g.statusOverdue, g.replayed, g.expected = g.statusOverdue || !sessionKept, 0, len(g.devices)
		if !g.unmaskAt.IsZero() {
			g.unmaskAt = now.Add(settle)
		}
	}
}

// lostAt returns when g is to be called unreachable if nothing more is heard, and why.
func (f *fleet) lostAt(g *gateway) (time.Time, string) {
	switch {
	case !g.Will.IsZero():
		return clock.Later(g.Will, f.connected).Add(f.grace), connectionLost
	case g.statusOverdue:
		return f.connected.Add(gatewaysReconnect), noStatus
	}
	return clock.Later(g.Heard.Add(longestSilence), f.connected.Add(gatewaysReconnect)), noStatus
}

// advance does what has come due, and returns when to call it again.
func (f *fleet) advance(now time.Time) (next time.Time, err error) {
	next = earlier(now.Add(longestSilence), f.announceClashes(now))
	for _, g := range f.gateways {
		if isAway(g.State) {
			continue
		}
		lost, cause := f.lostAt(g)
		if !lost.After(now) {
			f.setState(g, report.GatewayLost, cause, cmp.Or(g.Will, now), now)
			continue
		}
		next = earlier(next, lost)
		switch {
		case g.unmaskAt.After(now):
			next = earlier(next, g.unmaskAt)
		case !g.unmaskAt.IsZero():
			g.Returning, g.unmaskAt = false, time.Time{}
			f.unsaved.noteGateway(g)
			if err := f.unmask(g); err != nil {
				return next, err
			}
		}
	}
	return next, nil
}

func earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}
