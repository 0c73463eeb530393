package session

import (
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/fifo"
	"github.com/pulsegate/pulsegate/edge/access"
	"github.com/pulsegate/pulsegate/edge/journal"
	"github.com/pulsegate/pulsegate/edge/kept"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Why a message was dropped, as the `dropped` event gives it.
const (
	DroppedTooLarge = "too_large_for_subscriber"
	droppedOverflow = "queue_overflow"
	droppedExpired  = "message_expired"
	droppedSession  = "session_expired"
	droppedAccess   = "access_revoked"
)

// What a delivery takes in memory, with the spare room of its queue.
const deliveryOverhead = 48

// Delivery is one message on its way to one session.
type Delivery struct {
	Kept *kept.Message // nil while a QoS 0 message is still in its packet
	via  *via
	// sequence rises within a session, for QoS 1 and 2. The packet id follows
	// from it, so sending a stored message needs no write.
	sequence uint64
	QoS      byte
	Retain   bool
	Dup      bool // it has been sent before
	Released bool // PUBREC has come, so PUBREL is what is sent
	shares   bool // its device is charged once for this and others of the same message
}

// via describes the subscriptions that a delivery matched, if there is anything to say.
type via struct {
	ids    []uint32
	share  string // the shared subscription's whole filter
	replay *replay
}

// SubscriptionIDs returns the identifiers of the subscriptions that d matched.
func (d *Delivery) SubscriptionIDs() []uint32 {
	if d.via == nil {
		return nil
	}
	return d.via.ids
}

// idBytes is what those take. Unlike d's message, they are shared with nobody.
func (d *Delivery) idBytes() int64 { return 4 * int64(len(d.SubscriptionIDs())) }

// queue holds a session's deliveries, first in, first out.
type queue struct {
	inFlight      fifo.Queue[Delivery] // sent, and not yet acknowledged
	waiting       fifo.Queue[Delivery]
	resent        int // how many in flight were sent on this connection
	nextSequence  uint64
	bytes         int64
	inFlightBytes int64
	spare         int // room that it may keep, as part of Table.spare
	overflowing   bool
	senders       *senders // while it overflows
	// When it last had nothing to wait for but the gateway itself.
	caughtUp   clock.Instant
	awaitsSync bool
	// Messages taken from a long queue, and the point that covers those before them.
	taken       int32
	takenBefore journal.SyncPoint
}

func (q *queue) len() int { return q.inFlight.Len() + q.waiting.Len() }

// Shrink frees the room that s's queue does not use.
func (s *Session) Shrink() {
	s.queue.inFlight.Shrink()
	s.queue.waiting.Shrink()
	s.setSpare(0)
}

func (s *Session) setSpare(room int) {
	const deliverySize = 32
	if more := room - s.queue.spare; more != 0 {
		s.table.spare, s.queue.spare = s.table.spare+more, room
		s.charge(int64(more)*deliverySize, 0)
	}
}

// Busy subscribers would spend half their time growing their queues again after
// each burst. So while memory is plentiful, all queues together may keep room for this
// many deliveries.
const maxSpare = 1 << 18

// reviewSpareRoom follows the removal of a delivery.
func (s *Session) reviewSpareRoom() {
	t, q := s.table, &s.queue
	room := q.inFlight.Cap() + q.waiting.Cap()
	switch {
	case room <= q.spare || q.len() >= room/4:
	case t.spare+room-q.spare <= maxSpare && room <= 4*MaxInFlight && s.account.Room(ledger.Memory) > t.Ledger.Share()*3/4:
		s.setSpare(room)
	default:
		s.Shrink()
	}
}

// Prepare numbers a delivery, and adds to change what keeps it through a crash.
// If the change is refused, a gap in the numbers is all that remains.
func (s *Session) Prepare(change *buffer.Change, d *Delivery) {
	if d.QoS == 0 {
		return
	}
	d.sequence = s.queue.nextSequence
	s.queue.nextSequence++
	s.persist(change, d)
}

func (s *Session) persist(change *buffer.Change, d *Delivery) {
	if d.QoS == 0 || !s.Stored() {
		return
	}
	if t, m := s.table, d.Kept; m.StoredDeliveries == 0 && m.RowPlanned != t.published {
		t.lastRow++
		m.Row, m.RowPlanned, t.row = t.lastRow, t.published, m.Append(t.row[:0])
		change.PutNew(buffer.Queues, messageRow(m.Row), t.row)
	}
	s.storeDelivery(change.PutNew, d)
}

// Enqueue adds a prepared delivery.
func (s *Session) Enqueue(d Delivery) {
	q := &s.queue
	s.chargeDelivery(&d, 1)
	q.waiting.Push(d)
	if q.senders != nil {
		q.senders.add(d.Kept)
	}
	if s.Conn == nil {
		return
	}
	if q.waiting.Len() == 1 {
		q.caughtUp = s.table.Timers.Now
	}
	s.Conn.Wake()
}

// chargeDelivery adds a delivery to the totals, or with -1 takes it out.
func (s *Session) chargeDelivery(d *Delivery, sign int64) {
	t, m, ids := s.table, d.Kept, d.idBytes()
	s.queue.bytes += sign * (m.Size + ids)
	t.counts.Queued += sign
	own, total := sign, countHolder(&m.Deliveries, sign)
	t.counts.QueuedBytes += total * m.Size

	if sign > 0 {
		d.shares = s.account.Used(ledger.Sessions) > 1 && (m.SharerDeliveries == 0 || m.Sharer == s.account)
	}
	if d.shares {
		own, m.Sharer = countHolder(&m.SharerDeliveries, sign), s.account
	}
	each, once := sign*(deliveryOverhead+ids), m.Memory()
	s.account.AddShared(ledger.QueueMemory, each+own*once, each+total*once)
	if d.QoS > 0 && s.Stored() {
		each, once = sign*(ledger.RowOverhead+ids), m.Size+ledger.RowOverhead
		s.account.AddShared(ledger.QueueDisk, each+sign*once, each+countHolder(&m.StoredDeliveries, sign)*once)
	}
}

// countHolder adds sign, and returns it for the first or last holder, else zero.
func countHolder(holders *int32, sign int64) int64 {
	before := *holders
	*holders += int32(sign)
	return int64(min(*holders, 1) - min(before, 1))
}

// finish forgets a delivery that has left the queue.
func (s *Session) finish(d Delivery) {
	s.chargeDelivery(&d, -1)
	if d.replay() != nil {
		s.endReplay(&d)
	}
	if d.QoS == 0 || !s.Stored() {
		return
	}
	s.deleteQueueRow(queueRow{s.number, d.sequence})
	if d.Kept.StoredDeliveries == 0 {
		s.deleteQueueRow(queueRow{number: d.Kept.Row})
	}
}

func (s *Session) drop(d Delivery, cause string) {
	s.table.Dropped(cause, s.Device, d.Kept.Received)
	s.finish(d)
}

// emptyQueue ends the deliveries of a session that is ending. Those of a shared
// subscription go to another member.
func (s *Session) emptyQueue(expired bool) {
	heirs := handover{}
	for _, part := range []*fifo.Queue[Delivery]{&s.queue.inFlight, &s.queue.waiting} {
		for part.Len() > 0 {
			d := part.Pop()
			heir := heirs.heir(s.table, &d)
			if heir != nil {
				heir.Deliver(d.Kept, false)
			}
			if heir != nil || !expired || d.Released || d.replay() != nil {
				s.finish(d)
			} else {
				s.drop(d, droppedSession)
			}
		}
	}
}

// ApplyAccess takes from s whatever it may no longer read. An absent session
// waits until it returns, since it may come by another listener.
func (s *Session) ApplyAccess(client access.Client) {
	policy, q := s.table.Policy, &s.queue
	if s.checkedBy == policy && s.client == client {
		return
	}
	s.checkedBy, s.client = policy, client
	for key, sub := range s.subscriptions {
		if !policy.MaySubscribe(s.Client(), sub.group.filter) {
			s.table.Log.Warn("removed a subscription that access no longer allows", "device", s.Device, "topic", key)
			s.Unsubscribe(key)
		}
	}
	for i := q.inFlight.Len() - 1; i >= q.resent; i-- {
		if d := &q.inFlight.Items()[i]; !d.Released && !policy.MayRead(s.Client(), d.Kept.Topic) {
			s.drop(q.removeInFlight(i), droppedAccess)
		}
	}
	for range q.waiting.Len() {
		d := q.waiting.Pop()
		if d.replay() != nil || policy.MayRead(s.Client(), d.Kept.Topic) {
			q.waiting.Push(d)
		} else {
			s.drop(d, droppedAccess)
		}
	}
}
