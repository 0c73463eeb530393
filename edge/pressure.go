package edge

import (
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/edge/deadline"
)

// A slow subscriber loses its oldest messages and delays nobody. But when it is
// the outgoing rate that slows it, nothing may be dropped, so those who fill its
// queue are held instead.
const (
	// A publisher is held after adding this much to such queues, so heartbeats pass.
	pressureBytes = 8 << 10
	// A subscriber counts as slowed by the rate for this long after a turn that
	// it had to wait for, since between turns it may wait for acknowledgements.
	rationedTime = time.Second
)

// pressure holds the publishers that wait for a subscriber's queue to go down.
type pressure struct {
	held  []heldPublisher
	timer deadline.Timer
}

type heldPublisher struct {
	conn *conn
	by   *session
}

func (b *Broker) isPressed(s *session) bool {
	c, limits := s.conn, &b.settings.Limits
	if limits.OutgoingRate == 0 || c == nil || c.listed&inWriteLine == 0 && b.now >= c.rationedUntil {
		return false
	}
	waiting := s.outbox.waiting.Len()
	return waiting > limits.MaxQueued/2 || s.outbox.bytes > int64(limits.MaxQueuedBytes/2) || waiting > 0 && b.queuesHalfFull(s)
}

func (b *Broker) holdPublisher(c *conn) {
	b.pressure.held = append(b.pressure.held, heldPublisher{c, c.presses})
	c.presses, c.pressedBytes = nil, 0
	if !b.pressure.timer.IsSet() {
		b.timers.Set(&b.pressure.timer, b.after(0))
	}
}

func (b *Broker) relievePressure() {
	b.pressure.held = slices.DeleteFunc(b.pressure.held, func(p heldPublisher) bool {
		if p.conn.phase == connected && b.isPressed(p.by) {
			return false
		}
		b.resumeRead(p.conn)
		return true
	})
	if len(b.pressure.held) > 0 {
		b.timers.Set(&b.pressure.timer, b.after(0))
	}
}
