package edge

import (
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/edge/deadline"
	"github.com/pulsegate/pulsegate/edge/session"
	"github.com/pulsegate/pulsegate/edge/throttle"
)

// A slow subscriber loses its oldest messages and delays nobody. But when it is
// the outgoing rate that slows it, nothing may be dropped, so those who fill its
// queue are held instead.
const (
	// A publisher is held after adding this much to such queues, so heartbeats pass.
	backpressureBytes = 8 << 10
	// A subscriber counts as slowed by the rate for this long after a turn that
	// it had to wait for, since between turns it may wait for acknowledgements.
	throttledTime = time.Second
)

// backpressure holds those publishers.
type backpressure struct {
	conns    *connections
	timers   *deadline.Schedule
	outgoing *throttle.Line[*conn]

	held  []heldPublisher
	timer deadline.Timer
}

type heldPublisher struct {
	conn *conn
	by   *session.Session
}

// congested reports whether the outgoing rate keeps s from catching up.
func (bp *backpressure) congested(s *session.Session) bool {
	c := connOf(s)
	return bp.outgoing.Limited() && c != nil && (c.listed&inWriteLine != 0 || bp.timers.Now < c.throttledUntil) && s.HalfFull()
}

func (bp *backpressure) hold(c *conn) {
	bp.held = append(bp.held, heldPublisher{c, c.congests})
	c.congests, c.congestingBytes = nil, 0
	bp.timers.Ensure(&bp.timer, 0)
	bp.conns.pauseRead(c)
}

func (bp *backpressure) release() {
	bp.held = slices.DeleteFunc(bp.held, func(p heldPublisher) bool {
		if p.conn.phase == connected && bp.congested(p.by) {
			return false
		}
		bp.conns.resumeRead(p.conn)
		return true
	})
	if len(bp.held) > 0 {
		bp.timers.After(&bp.timer, 0)
	}
}
