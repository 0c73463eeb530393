package edge

import (
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/edge/session"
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

type heldPublisher struct {
	conn *conn
	by   *session.Session
}

// needsBackpressure reports whether the outgoing rate keeps s from catching up.
func (b *Broker) needsBackpressure(s *session.Session) bool {
	c := connOf(s)
	return b.settings.Limits.OutgoingRate > 0 && c != nil && (c.listed&inWriteLine != 0 || b.timers.Now < c.throttledUntil) && s.HalfFull()
}

func (b *Broker) holdPublisher(c *conn) {
	b.flow.backpressure = append(b.flow.backpressure, heldPublisher{c, c.congests})
	c.congests, c.congestingBytes = nil, 0
	b.timers.Ensure(&b.flow.backpressureTimer, 0)
}

func (b *Broker) releaseBackpressure() {
	b.flow.backpressure = slices.DeleteFunc(b.flow.backpressure, func(p heldPublisher) bool {
		if p.conn.phase == connected && b.needsBackpressure(p.by) {
			return false
		}
		b.resumeRead(p.conn)
		return true
	})
	if len(b.flow.backpressure) > 0 {
		b.timers.After(&b.flow.backpressureTimer, 0)
	}
}
