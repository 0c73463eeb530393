package edge

import (
	"cmp"
	"slices"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Why a message was dropped, as the `dropped` event gives it.
const (
	droppedOverflow = "queue_overflow"
	droppedExpired  = "message_expired"
	droppedSession  = "session_expired"
	droppedTooLarge = "too_large_for_subscriber"
	droppedAccess   = "access_revoked"
	droppedWill     = "will_not_buffered"
)

// Rough costs beyond a thing's own bytes, so that many small ones count too.
const (
	rowOverhead          = 48
	levelOverhead        = 64 // in the retained tree
	keptOverhead         = 160
	deliveryOverhead     = 32
	userPropertyOverhead = 32
)

// All queues together take this much memory, or twice one queue's limit if that is more.
const queueMemory = 64 << 20

// usage is how much memory and disk the broker's state takes. Of the room on
// disk, sessions may take a quarter and retained messages half; queues have
// whatever those leave.
type usage struct {
	room                                 int64
	sessionRows, retainedRows, queueRows int64
	retainedMemory, queueMemory          int64
	indexMemory                          int
}

func (u *usage) fitsSessionRow(size int64) bool { return u.sessionRows+size <= u.room/4 }

func (u *usage) queueRoom() int64 { return max(u.room-u.sessionRows-u.retainedRows, u.room/4) }

func (b *Broker) queueMemoryLimit() int64 {
	return max(queueMemory, 2*int64(b.settings.Limits.MaxQueuedBytes))
}

// queuesHalfFull is about the memory and disk that s shares with others.
func (b *Broker) queuesHalfFull(s *session) bool {
	return b.usage.queueMemory > b.queueMemoryLimit()/2 || s.stored() && b.usage.queueRows > b.usage.queueRoom()/2
}

// account adds a delivery to the totals, or with -1 takes it out.
func (b *Broker) account(s *session, d *delivery, sign int64) {
	ids := d.idBytes()
	s.outbox.bytes += sign * (d.size + ids)
	b.stats.Queued += sign
	b.usage.queueMemory += sign * (deliveryOverhead + ids)
	if firstOrLast(&d.holders, sign) {
		b.stats.QueuedBytes += sign * d.size
		b.usage.queueMemory += sign * (d.size + keptOverhead)
	}
	if s.stores(d) {
		b.usage.queueRows += sign * (rowOverhead + ids)
		if firstOrLast(&d.storedHolders, sign) {
			b.usage.queueRows += sign * (d.size + rowOverhead)
		}
	}
}

func firstOrLast(holders *int, sign int64) bool {
	before := *holders
	*holders += int(sign)
	return before == 0 || *holders == 0
}

// trimQueue drops the oldest of what waits for s, down to its limits.
func (b *Broker) trimQueue(s *session) {
	limits, box := &b.settings.Limits, &s.outbox
	for box.waiting.Len() > limits.MaxQueued || box.waiting.Len() > 1 && box.bytes-box.flightBytes > int64(limits.MaxQueuedBytes) {
		b.overflow(s)
	}
}

func (b *Broker) overflow(s *session) {
	d := s.outbox.waiting.Pop()
	if b.expired(d.kept) {
		b.drop(s, d, droppedExpired)
		return
	}
	if !s.outbox.overflowing {
		s.outbox.overflowing = true
		b.log.Warn("a subscriber's queue is full, so its oldest messages are dropped",
			"device", s.device, "client_id", s.clientID, "connected", s.conn != nil)
	}
	b.drop(s, d, droppedOverflow)
}

// trimQueues keeps all queues together within memory and disk. It goes a little
// further than it must, since it looks at every session.
func (b *Broker) trimQueues() {
	u := &b.usage
	if limit := b.queueMemoryLimit(); u.queueMemory > limit {
		b.trimLongest(false, func() bool { return u.queueMemory <= limit-limit/32 })
	}
	if limit := u.queueRoom(); u.queueRows > limit {
		b.trimLongest(true, func() bool { return u.queueRows <= limit-limit/32 })
	}
}

// trimLongest cuts the longest queues down to a level that falls until there is
// enough room, so that a short queue does not pay for a long one.
func (b *Broker) trimLongest(storedOnly bool, enough func() bool) {
	weight := func(s *session) int64 {
		return s.outbox.bytes - s.outbox.flightBytes + int64(s.outbox.waiting.Len())*rowOverhead
	}
	var queues []*session
	for _, s := range b.sessions {
		if s.outbox.waiting.Len() > 0 && (s.stored() || !storedOnly) {
			queues = append(queues, s)
		}
	}
	if len(queues) == 0 {
		return
	}
	level := weight(slices.MaxFunc(queues, func(x, y *session) int { return cmp.Compare(weight(x), weight(y)) }))
	for level > 0 {
		level -= level/32 + 1
		for _, s := range queues {
			for weight(s) > level {
				b.overflow(s)
				b.setIdle(s, s.conn == nil && s.outbox.len() == 0)
				if enough() {
					return
				}
			}
		}
	}
}

func (b *Broker) noteDropped(cause string, received clock.Stamp) {
	b.stats.Dropped++
	b.store.NoteDropped(cause, 1, received, received)
}
