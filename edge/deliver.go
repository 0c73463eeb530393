package edge

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/edge/wire"
)

// Messages in flight cannot be dropped, so their bytes are bounded on their own.
// The bound is lower when queues are filling, or a few subscribers that never
// acknowledge would take the room of all.
const (
	maxFlightBytes     = 2 << 20
	crowdedFlightBytes = 32 << 10
)

// sendAtOnce writes a QoS 0 message straight to a subscriber that is keeping up,
// with no copy and no queue.
func (b *Broker) sendAtOnce(s *session, m *message.Message, d *delivery) bool {
	c := s.conn
	if s.outbox.len() > s.outbox.resent || c.prefaces > 0 || c.pending() >= writeChunk ||
		c.socket.Backlog() > 0 || b.settings.Limits.OutgoingRate > 0 {
		return false
	}
	if !b.encode(c, m, d, 0) {
		b.noteDropped(droppedTooLarge, b.clock.StampAt(b.now))
	}
	return true
}

// pump encodes deliveries until c has fill bytes of output, and reports whether
// that is why it stopped.
func (b *Broker) pump(c *conn, fill int) (more bool) {
	s := c.session
	box := &s.outbox
	for c.prefaces == 0 && box.resent < box.len() {
		switch {
		case c.pending() >= fill:
			return true
		case box.resent < box.flight.Len():
			if box.resent >= c.window || !b.passesGate(c, &box.flight.Items()[box.resent]) {
				return false
			}
			b.sendInFlight(c)
		case b.expired(box.waiting.Front().kept):
			b.drop(s, box.waiting.Pop(), droppedExpired)
		case box.waiting.Front().qos == 0:
			d := box.waiting.Pop()
			if b.encodeKept(c, &d) {
				b.finish(s, d)
			} else {
				b.drop(s, d, droppedTooLarge)
			}
		case b.mayTakeOff(c) && b.passesGate(c, box.waiting.Front()):
			box.takeOff()
			b.sendInFlight(c)
		default:
			return false
		}
	}
	box.overflowing = false
	return false
}

func (b *Broker) mayTakeOff(c *conn) bool {
	box := &c.session.outbox
	bytes := box.flightBytes + int64(box.flight.Len())*2*rowOverhead
	return box.flight.Len() < c.window && box.hasIDFor(box.waiting.Front()) &&
		(bytes < crowdedFlightBytes || bytes < maxFlightBytes && !b.queuesHalfFull(c.session))
}

// hasIDFor is false while d's packet id could be one that is still in flight.
func (o *outbox) hasIDFor(d *delivery) bool {
	return o.flight.Len() == 0 || d.sequence-o.flight.Front().sequence < packetIDs
}

func (o *outbox) takeOff() {
	d := o.waiting.Pop()
	o.flight.Push(d)
	o.flightBytes += d.size + d.idBytes()
}

// land takes the i'th delivery out of flight.
func (o *outbox) land(i int) delivery {
	if i < o.resent {
		o.resent--
	}
	d := o.flight.Remove(i)
	o.flightBytes -= d.size + d.idBytes()
	return d
}

// find returns the place in flight of the delivery with that packet id.
func (o *outbox) find(id uint16) (int, bool) {
	if o.flight.Len() == 0 {
		return 0, false
	}
	first := o.flight.Front()
	if first.packetID() == id {
		return 0, true
	}
	sequence := first.sequence + (uint64(id)+packetIDs-uint64(first.packetID()))%packetIDs
	return slices.BinarySearchFunc(o.flight.Items(), sequence, func(d delivery, want uint64) int {
		return cmp.Compare(d.sequence, want)
	})
}

// passesGate keeps a QoS 2 message back until a crash could not repeat it.
func (b *Broker) passesGate(c *conn, d *delivery) bool {
	reached := b.journal.settled
	if c.session.stored() {
		reached = b.journal.synced
	}
	if d.qos < 2 || d.gate <= reached {
		return true
	}
	b.awaiting.add(c, inAwaiting)
	return false
}

// sendInFlight sends the first delivery in flight that this connection has not had.
func (b *Broker) sendInFlight(c *conn) {
	s := c.session
	d := &s.outbox.flight.Items()[s.outbox.resent]
	if d.released {
		b.reply(c, reply{kind: packets.Pubrel, id: d.packetID(), after: b.awaitIfStored(s)})
	} else if !b.encodeKept(c, d) {
		b.drop(s, s.outbox.land(s.outbox.resent), droppedTooLarge) // [MQTT-3.1.2-25]
		return
	}
	d.dup = true
	s.outbox.resent++
}

func (b *Broker) encodeKept(c *conn, d *delivery) bool {
	var waited time.Duration
	if d.expires() {
		waited = b.age(d.received)
	}
	return b.encode(c, &d.Message, d, waited)
}

// encode appends a PUBLISH to c's output, unless the client takes none so large.
func (b *Broker) encode(c *conn, m *message.Message, d *delivery, waited time.Duration) (fits bool) {
	p := wire.Publish{Message: *m, Dup: d.dup, Waited: uint32(waited / time.Second)}
	p.QoS, p.Retain = d.qos, d.retain
	if d.qos > 0 {
		p.ID = d.packetID()
	}
	if d.via != nil {
		p.SubscriptionIDs = d.via.ids
	}
	out := b.output(c)
	if c.aliases != nil && c.aliases.allowed > 0 {
		fits = c.aliases.encode(out, p, c.maxPacket)
	}
	if !fits {
		out.bytes, fits = wire.AppendPublish(out.bytes, c.version, &p, c.maxPacket)
	}
	if fits {
		b.dozer.answered = true
		b.stats.PublishesSent++
		b.stats.PacketsSent++
	}
	return fits
}

// encode uses an alias if it can. They go to the first topics that are sent.
func (a *aliases) encode(out *output, p wire.Publish, limit int) (fits bool) {
	alias, known := a.outgoing[p.Topic]
	switch {
	case known:
		p.Topic, p.Alias = "", alias
	case len(a.outgoing) < a.allowed:
		p.Alias = uint16(len(a.outgoing) + 1)
	default:
		return false
	}
	if out.bytes, fits = wire.AppendPublish(out.bytes, wire.V5, &p, limit); fits && !known {
		if a.outgoing == nil {
			a.outgoing = map[string]uint16{}
		}
		a.outgoing[strings.Clone(p.Topic)] = p.Alias
	}
	return fits
}

// handleAck takes a subscriber's PUBACK, PUBREC or PUBCOMP.
func (b *Broker) handleAck(c *conn, f wire.Frame) error {
	id, reason, err := b.decoder.Ack(c.version, f)
	if err != nil {
		return err
	}
	s := c.session
	i, found := s.outbox.find(id)
	if !found {
		// It may be for a delivery from before a crash.
		if f.Type == packets.Pubrec && !wire.Failed(reason) {
			b.reply(c, reply{kind: packets.Pubrel, id: id, reason: packets.ErrPacketIdentifierNotFound.Code})
		}
		return nil
	}
	d := &s.outbox.flight.Items()[i]
	switch {
	case (f.Type == packets.Puback) != (d.qos == 1), f.Type == packets.Pubcomp && !d.released:
		return wire.Violation(packets.PacketNames[f.Type] + " does not fit the message that it names")
	case f.Type == packets.Pubrec && !wire.Failed(reason):
		// After PUBREL the client forgets the id, so PUBLISH must never come again.
		if d.released = true; s.stored() {
			b.storeDelivery(b.journal.state.Put, s, d)
		}
		b.reply(c, reply{kind: packets.Pubrel, id: id, after: b.awaitIfStored(s)})
	default:
		b.finish(s, s.outbox.land(i))
		if s.outbox.resent < s.outbox.len() {
			b.dirty.add(c, inDirty)
		}
	}
	return nil
}
