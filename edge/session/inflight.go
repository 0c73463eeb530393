package session

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/edge/journal"
	"github.com/pulsegate/pulsegate/edge/ledger"
)

const (
	// MaxInFlight bounds the QoS 1 and 2 messages in flight, in each direction.
	MaxInFlight = 1024
	// Messages in flight cannot be dropped, so their bytes are bounded on their own.
	// The bound is lower when queues are filling, or a few subscribers that never
	// acknowledge would take the room of all.
	maxInFlightBytes     = 2 << 20
	reducedInFlightBytes = 32 << 10

	packetIDs = math.MaxUint16

	// A shorter queue never waits for the disk. In a longer one, each message has two rows.
	longQueue, takenPerCommit = 2 * MaxInFlight, journal.RowsPerCommit / 2
)

// PacketID is zero at QoS 0.
func (d *Delivery) PacketID() uint16 {
	if d.QoS == 0 {
		return 0
	}
	return uint16(d.sequence%packetIDs) + 1
}

// HasUnsent reports whether s has deliveries that its connection has not had.
func (s *Session) HasUnsent() bool { return s.queue.resent < s.queue.len() }

// Wait says why Next has nothing to send.
type Wait uint8

// What a queue may wait for.
const (
	ForClient Wait = iota // or it is empty
	ForSync
	ForTurn // it has done much work, and goes on in the next round
)

// Next returns the delivery to send now, after which the caller calls Sent.
func (s *Session) Next(window int) (*Delivery, Wait) {
	q := &s.queue
	if q.awaitsSync {
		q.awaitsSync, q.caughtUp = false, s.table.Timers.Now
	}
	for q.resent == q.inFlight.Len() {
		if q.waiting.Len() == 0 {
			return nil, ForClient
		}
		s.paceBacklog()
		switch d := q.waiting.Front(); {
		case q.taken >= takenPerCommit, d.replay() != nil && s.Stored() && s.table.Journal.Busy():
			return nil, ForSync
		case d.replay() != nil:
			searches := d.replay().selection == nil
			s.expand()
			if searches {
				return nil, ForTurn
			}
		case s.expired(d):
			q.taken++
			s.drop(q.removeWaiting(0), droppedExpired)
		case d.QoS == 0:
			return d, 0
		case !s.hasRoomInFlight(window):
			return nil, ForClient
		case s.gated(d):
			q.awaitsSync = true
			return nil, ForSync
		default:
			q.taken++
			q.markInFlight()
		}
	}
	switch d := &q.inFlight.Items()[q.resent]; {
	case q.resent >= window:
		return nil, ForClient
	case s.gated(d):
		return nil, ForSync
	default:
		return d, 0
	}
}

// paceBacklog keeps a long stored queue from emptying faster than its rows can be deleted.
// They would pile up for one commit, and all who publish would wait for it.
func (s *Session) paceBacklog() {
	switch q := &s.queue; {
	case !s.Stored() || q.waiting.Len() < longQueue || s.table.Journal.Failing():
		q.taken = 0
	case q.taken >= takenPerCommit && s.table.Journal.Settled(q.takenBefore):
		q.taken, q.takenBefore = 0, s.AwaitSync()
	}
}

// expired does not count the gateway's own delay, such as the wait for a sync,
// against a message whose subscriber is there and keeping up.
func (s *Session) expired(d *Delivery) bool {
	timers := s.table.Timers
	return d.Kept.Expired(timers) &&
		(s.queue.caughtUp == 0 || timers.Now.Sub(s.queue.caughtUp) > time.Duration(max(d.Kept.Properties.Expiry, 1))*time.Second)
}

// gate makes a QoS 2 delivery of a message that the broker already had wait for its row.
func (s *Session) gate(d *Delivery) {
	if d.QoS == 2 && s.Stored() {
		d.Kept.Gate = s.AwaitSync()
	}
}

// Sent notes that the delivery from Next went out, or was too large to. [MQTT-3.1.2-25]
func (s *Session) Sent(fits bool) {
	q := &s.queue
	switch inFlight := q.resent < q.inFlight.Len(); {
	case inFlight && fits:
		q.inFlight.Items()[q.resent].Dup = true
		q.resent++
	case inFlight:
		s.drop(q.removeInFlight(q.resent), DroppedTooLarge)
	case fits:
		s.finish(q.removeWaiting(0))
	default:
		s.drop(q.removeWaiting(0), DroppedTooLarge)
	}
	s.reviewSpareRoom()
	if !s.HasUnsent() {
		q.overflowing, q.senders = false, nil
	}
}

// gated keeps a QoS 2 message back until a crash could not repeat it.
func (s *Session) gated(d *Delivery) bool {
	j := s.table.Journal
	return d.QoS == 2 && (!j.Settled(d.Kept.Gate) || s.Stored() && !j.Synced(d.Kept.Gate))
}

func (s *Session) hasRoomInFlight(window int) bool {
	q := &s.queue
	bytes := q.inFlightBytes + int64(q.inFlight.Len())*2*ledger.RowOverhead
	return q.inFlight.Len() < window && q.hasFreeID() &&
		(bytes < reducedInFlightBytes || bytes < maxInFlightBytes && !s.sharedRoomHalfFull())
}

// hasFreeID is false while the next packet id could be one that is still in flight.
func (q *queue) hasFreeID() bool {
	return q.inFlight.Len() == 0 || q.waiting.Front().sequence-q.inFlight.Front().sequence < packetIDs
}

func (q *queue) markInFlight() {
	d := q.removeWaiting(0)
	q.inFlight.Push(d)
	q.inFlightBytes += d.Kept.Size + d.idBytes()
}

func (q *queue) removeInFlight(i int) Delivery {
	if i < q.resent {
		q.resent--
	}
	d := q.inFlight.Remove(i)
	q.inFlightBytes -= d.Kept.Size + d.idBytes()
	return d
}

// InFlight returns the delivery with that packet id and its place, or nil.
func (s *Session) InFlight(id uint16) (*Delivery, int) {
	items := s.queue.inFlight.Items()
	if len(items) == 0 {
		return nil, 0
	}
	first := &items[0]
	if first.PacketID() == id {
		return first, 0
	}
	sequence := first.sequence + (uint64(id)+packetIDs-uint64(first.PacketID()))%packetIDs
	i, found := slices.BinarySearchFunc(items, sequence, func(d Delivery, want uint64) int { return cmp.Compare(d.sequence, want) })
	if !found {
		return nil, 0
	}
	return &items[i], i
}

// MarkReleased notes a PUBREC. After PUBREL the client forgets the id, so the
// PUBLISH must never come again.
func (s *Session) MarkReleased(d *Delivery) {
	d.Released = true
	if s.Stored() {
		s.storeDelivery(s.table.Journal.State.Put, d)
	}
}

// Complete ends the delivery at that place in flight.
func (s *Session) Complete(place int) {
	s.finish(s.queue.removeInFlight(place))
	s.reviewSpareRoom()
}
