package edge

import (
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/message/packet"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/session"
	"github.com/pulsegate/pulsegate/edge/wire"
)

// Each subscriber that is sent a message at once has a copy of its own until the
// round's end. Past this much, they share one in their queues.
const maxSentAtOnce = 1 << 20

// holdsMessages is true while a CONNACK or SUBACK has yet to go out before them.
func (c *conn) holdsMessages() bool { return c.replies.blocking > 0 || c.filters.done > 0 }

// sendAtOnce writes a QoS 0 message straight to a subscriber that is keeping up,
// with no copy and no queue.
func (b *Broker) sendAtOnce(s *session.Session, m message.Message, d *session.Delivery) bool {
	c := connOf(s)
	if s.HasUnsent() || c.holdsMessages() || c.unwritten() >= writeChunk || b.conns.sentAtOnce >= maxSentAtOnce ||
		c.socket.Backlog() > 0 || b.settings.Limits.OutgoingRate > 0 {
		return false
	}
	before := c.unwritten()
	fits := b.encode(c, &m, d)
	b.conns.sentAtOnce += c.unwritten() - before
	if !fits {
		b.conns.sentAtOnce = maxSentAtOnce // finding that out can cost as much as a copy
		b.stats.noteDropped(session.DroppedTooLarge, s.Device, b.timers.Stamp())
	}
	return true
}

// encodeQueue encodes deliveries until c has fill bytes of output, and reports
// whether that is why it stopped.
func (b *Broker) encodeQueue(c *conn, fill int) (more bool) {
	s := c.session
	for !c.holdsMessages() && s.HasUnsent() {
		if c.unwritten() >= fill {
			return true
		}
		d, wait := s.Next(c.window)
		switch {
		case d == nil:
			if wait == session.ForSync {
				b.conns.awaitingSync.add(c)
			}
			return wait == session.ForTurn
		case int64(c.unwritten())+d.Kept.Size > smallOutput && !b.hasRoom(c, ledger.Output, c.unwritten()+int(d.Kept.Size)):
			if c.unwritten() == 0 {
				b.awaitOutputRoom(c)
			}
			return c.unwritten() > 0
		case d.Released:
			b.reply(c, reply{kind: packets.Pubrel, id: d.PacketID(), after: s.AwaitSync()})
			s.Sent(true)
		default:
			s.Sent(b.encode(c, &d.Kept.Message, d))
		}
	}
	return false
}

// encode appends a PUBLISH to c's output, unless the client takes none so large.
func (b *Broker) encode(c *conn, m *message.Message, d *session.Delivery) (fits bool) {
	p := wire.Publish{Message: *m, ID: d.PacketID(), Dup: d.Dup, SubscriptionIDs: d.SubscriptionIDs()}
	p.QoS, p.Retain = d.QoS, d.Retain
	if d.Kept != nil && d.Kept.Expires() {
		p.Waited = uint32(b.timers.Age(d.Kept.Received) / time.Second)
	}
	out := b.output(c)
	if c.aliases != nil && c.aliases.allowed > 0 {
		fits = c.aliases.encode(out, p, c.maxPacket)
	}
	if !fits {
		out.bytes, fits = packet.AppendPublish(out.bytes, c.version, &p, c.maxPacket)
	}
	if fits {
		b.coalescer.answered = true
		b.stats.PublishesSent++
		b.stats.PacketsSent++
	}
	return fits
}

// handleAck takes a subscriber's PUBACK, PUBREC or PUBCOMP.
func (b *Broker) handleAck(c *conn, f wire.Frame) error {
	id, reason, err := b.reader.decoder.Ack(c.version, f)
	if err != nil {
		return err
	}
	s := c.session
	d, place := s.InFlight(id)
	if d == nil {
		// It may be for a delivery from before a crash.
		if f.Type == packets.Pubrec && !wire.Failed(reason) {
			b.reply(c, reply{kind: packets.Pubrel, id: id, reason: packets.ErrPacketIdentifierNotFound.Code})
		}
		return nil
	}
	switch {
	case (f.Type == packets.Puback) != (d.QoS == 1), f.Type == packets.Pubcomp && !d.Released:
		return wire.Violation(packets.PacketNames[f.Type] + " does not fit the message that it names")
	case f.Type == packets.Pubrec && !wire.Failed(reason):
		s.MarkReleased(d)
		b.reply(c, reply{kind: packets.Pubrel, id: id, after: s.AwaitSync()})
	default:
		b.journal.AwaitIf(s.Stored() && b.router.IsCommand(d.Kept)) // until that is on disk, a crash would run it again
		s.Complete(place)
		if s.HasUnsent() {
			b.conns.writable.add(c)
		}
	}
	return nil
}
