package edge

import (
	"math"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/fifo"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// kept is a message that outlives its packet. All who hold it share one copy,
// in memory and on disk.
type kept struct {
	message.Message
	received clock.Stamp
	order    uint64
	size     int64

	holders       int // deliveries
	storedHolders int
	row           uint64 // where it is stored, while it has stored holders
	rowPlanned    uint64 // the publication that last planned to store it
	gate          epoch  // a QoS 2 delivery does not start before this
}

func newKept(m message.Message, received clock.Stamp, order uint64) *kept {
	size := len(m.Topic) + len(m.Payload)
	if p := m.Properties; p != nil {
		size += len(p.ContentType) + len(p.ResponseTopic) + len(p.CorrelationData)
		for _, user := range p.User {
			size += len(user.Name) + len(user.Value) + userPropertyOverhead
		}
	}
	return &kept{Message: m, received: received, order: order, size: int64(size)}
}

func (k *kept) expires() bool { return k.Properties != nil && k.Properties.Expires }

func (b *Broker) expired(k *kept) bool {
	return k.expires() && b.age(k.received) > time.Duration(k.Properties.Expiry)*time.Second
}

// delivery is one message on its way to one session.
type delivery struct {
	*kept
	via *via
	// sequence rises within a session, for QoS 1 and 2. The packet id follows
	// from it, so sending a stored message needs no write.
	sequence uint64
	qos      byte
	retain   bool
	dup      bool // it has been sent before
	released bool // PUBREC has come, so PUBREL is what is sent
}

// via describes the subscriptions that a delivery matched, if there is anything to say.
type via struct {
	ids   []uint32
	share string // the shared subscription's whole filter
}

// idBytes is what d's subscription identifiers take. Unlike its message, they
// are shared with nobody.
func (d *delivery) idBytes() int64 {
	if d.via == nil {
		return 0
	}
	return 4 * int64(len(d.via.ids))
}

const packetIDs = math.MaxUint16

func (d *delivery) packetID() uint16 { return uint16(d.sequence%packetIDs) + 1 }

// outbox holds a session's deliveries, first in, first out.
type outbox struct {
	flight       fifo.Queue[delivery] // sent, and not yet acknowledged
	waiting      fifo.Queue[delivery]
	resent       int // how many in flight were sent on this connection
	nextSequence uint64
	bytes        int64
	flightBytes  int64
	overflowing  bool
}

func (o *outbox) len() int { return o.flight.Len() + o.waiting.Len() }

func (o *outbox) shrink() {
	o.flight.Shrink()
	o.waiting.Shrink()
}

func (s *session) stores(d *delivery) bool { return d.qos > 0 && s.stored() }

// prepare numbers a delivery, and adds to change what keeps it through a crash.
// If the change is refused, a gap in the numbers is all that remains.
func (b *Broker) prepare(change *buffer.Change, s *session, d *delivery) {
	if d.qos == 0 {
		return
	}
	d.sequence = s.outbox.nextSequence
	s.outbox.nextSequence++
	if !s.stored() {
		return
	}
	if d.storedHolders == 0 && d.rowPlanned != b.published {
		b.lastRow++
		d.row, d.rowPlanned = b.lastRow, b.published
		b.storeMessage(change.PutNew, buffer.Queues, messageRow(d.row), d.kept)
	}
	b.storeDelivery(change.PutNew, s, d)
}

// enqueue adds a prepared delivery.
func (b *Broker) enqueue(s *session, d delivery) {
	b.account(s, &d, 1)
	s.outbox.waiting.Push(d)
	if s.conn != nil {
		b.dirty.add(s.conn, inDirty)
	} else {
		b.setIdle(s, false)
	}
}

// enqueueKept delivers a message that the broker already has.
func (b *Broker) enqueueKept(s *session, d delivery) {
	b.published++
	b.prepare(&b.journal.state, s, &d)
	if d.qos == 2 && s.stored() {
		d.gate = b.journal.await()
	}
	b.enqueue(s, d)
	b.trimQueue(s)
}

// finish forgets a delivery that has left its outbox.
func (b *Broker) finish(s *session, d delivery) {
	b.account(s, &d, -1)
	if !s.stores(&d) {
		return
	}
	b.journal.state.Delete(buffer.Queues, deliveryRow(s.number, d.sequence))
	if d.storedHolders == 0 {
		b.journal.state.Delete(buffer.Queues, messageRow(d.row))
	}
}

func (b *Broker) drop(s *session, d delivery, cause string) {
	b.noteDropped(cause, d.received)
	b.finish(s, d)
}

// emptyOutbox ends the deliveries of a session that is ending. Those of a shared
// subscription go to another member, unless that could deliver QoS 2 twice.
func (b *Broker) emptyOutbox(s *session, expired bool) {
	for _, queue := range []*fifo.Queue[delivery]{&s.outbox.flight, &s.outbox.waiting} {
		for queue.Len() > 0 {
			d := queue.Pop()
			if b.passOn(d) || !expired || d.released {
				b.finish(s, d)
			} else {
				b.drop(s, d, droppedSession)
			}
		}
	}
}

func (b *Broker) passOn(d delivery) bool {
	if d.via == nil || d.qos == 2 && d.dup { // [MQTT-4.8.2-5]
		return false
	}
	g, ok := b.groups.Get(d.via.share)
	if !ok {
		return false
	}
	sub := g.pick(d.QoS)
	if sub == nil {
		return false
	}
	next := sub.deliveryOf(&d.Message)
	next.kept = d.kept
	b.enqueueKept(sub.session, next)
	return true
}
