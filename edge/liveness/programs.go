package liveness

import (
	"time"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// programs counts the devices of a source: those that share an address, or are behind a hub.
type programs struct {
	heard   clock.Instant // the last word from any
	nextDue clock.Instant
	missed  clock.Instant // when the latest of those that are overdue became so
	// The value of heard when a device that stays connected was last found missing, with nothing heard since.
	doubted clock.Instant
	overdue int32 // since heard
	dueThen int32 // overdue too, and were due just when the last word came
	closed  int32 // their connections, at about the time of heard
	open    int32
	dark    bool // they have all stopped
}

func (s *source) countProgram(d *device, now clock.Instant) {
	p, f := &s.programs, &d.finding
	if d.conn != nil && !d.status.Gone() {
		p.open++
	}
	switch {
	case d.status.Gone() || f.certain:
	case !f.overdue:
		p.nextDue = min(p.nextDue, d.nextDue())
	case d.hasClosed():
		if p.closedWith(d) {
			p.closed, p.doubted = p.closed+1, p.heard
		}
	default:
		p.missed = max(p.missed, f.late)
		notBack := d.conn == nil && !d.sleeps() && now >= d.grace.until && d.grace.ended > p.heard
		switch {
		case d.dueBy() > p.heard || notBack:
			p.overdue++
			if !d.sleeps() {
				p.doubted = p.heard
			}
		case f.late > p.heard:
			p.dueThen++
		}
	}
}

// closedWith reports whether nothing has been heard since a device closed its connection.
func (p *programs) closedWith(d *device) bool { return d.ended.at.Add(time.Second) > p.heard }

// mayShare reports whether the others have yet to show that they did not stop with a device.
func (p *programs) mayShare(d *device) bool {
	if d.hasClosed() {
		return p.open == 0 && p.closedWith(d)
	}
	return d.dueBy() > p.heard || d.finding.late > p.heard && p.overdue > 0
}

// allStopped reports whether enough of a source's devices have stopped to speak for the rest.
func (s *source) allStopped(now clock.Instant) bool {
	p, closed := &s.programs, int32(0)
	if p.open == 0 {
		closed = p.closed
	}
	if s.isGateway() {
		return closed >= 3 // its programs have nothing in common, unless a proxy there brought them all
	}
	stopped := closed + p.overdue
	if p.overdue > 0 {
		stopped += p.dueThen
	}
	return closed >= 2 || stopped >= 3 || stopped == 2 && p.nextDue.Sub(now) > witnessWait
}
