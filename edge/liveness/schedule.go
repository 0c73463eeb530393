package liveness

import (
	"time"

	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// schedule is the course that a device's silence takes.
type schedule struct {
	due      clock.Instant // it should have been heard
	late     clock.Instant // probing starts
	deadline clock.Instant // it is judged, if the evidence is clear
	patience clock.Instant // it is judged, whatever the evidence
}

var unscheduled = schedule{Forever, Forever, Forever, Forever}

// schedule returns the course of the silence since the device was last seen or
// last excused.
func (d *device) schedule() schedule {
	e := d.story()
	from := max(d.lastSeen(), e.rejoined)
	if from < e.excused || e.gaveUp() {
		from = max(from, e.recovered())
	}
	if d.relay != nil {
		if r := d.relay.story(); from < r.excused {
			from = r.recovered()
		}
	}
	return d.scheduleFrom(from)
}

// missed reports whether the device is overdue, whatever its excuse.
func (d *device) missed(now clock.Instant) bool {
	e := d.story()
	if d.conn == nil && !d.visitor() && !d.betweenVisits() {
		// It should be connected. If it closed the connection itself, the LAN worked.
		return e.ending != edge.EndedByDisconnect && e.ending != edge.EndedByGateway && (!e.abrupt() || e.gaveUp())
	}
	return now >= d.scheduleFrom(max(d.lastSeen(), e.rejoined)).late
}

func (d *device) scheduleFrom(from clock.Instant) schedule {
	r, e := &d.rhythm, d.story()
	var due, limit, patience time.Duration
	switch {
	case d.beating && r.every() != 0:
		due, limit, patience = r.due(), r.limit(), r.patientLimit()
	case d.conn == nil && d.betweenVisits() && e.ending != 0 && e.ending != edge.EndedByDisconnect:
		due = r.widest()
		limit, patience = due*3/2, due*3/2
	case d.conn == nil || d.visitor():
		due = max(withoutPeriod, 2*r.widest()) * 2 / 3
		limit, patience = due*3/2, due*3/2
	case d.beating && r.widest() != 0:
		// One gap is too little to go by: the first may be any part of a period.
		due = max(withoutPeriod, mostPeriods*r.widest())
		limit, patience = due*3/2, due*3/2
	default:
		return unscheduled // its keepalive will end the connection
	}
	return schedule{from.Add(due), from.Add(due + slack(due)), from.Add(limit + margin), from.Add(patience + margin)}
}

// keepaliveProbing returns when to start probing a connection whose keepalive
// is running out. Once the broker has closed it, nothing more can be learned.
func (c *Conn) keepaliveProbing() clock.Instant {
	keepalive := c.keepaliveTime()
	if keepalive == 0 {
		return Forever
	}
	return c.lastHeard().Add(max(keepalive+min(time.Second, keepalive/8), keepalive*3/2-probesToConvince*fastestProbe))
}
