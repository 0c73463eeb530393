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
func (w *sender) sendAtOnce(s *session.Session, m message.Message, d *session.Delivery) bool {
	c := connOf(s)
	behind := s.HasUnsent() || c.holdsMessages() || c.unwritten() >= writeChunk || c.socket.Backlog() > 0
	if behind || w.sentAtOnce >= maxSentAtOnce || w.rate.Limited() {
		return false
	}
	before := c.unwritten()
	fits := w.encode(c, &m, d)
	w.sentAtOnce += c.unwritten() - before
	if !fits {
		w.sentAtOnce = maxSentAtOnce // finding that out can cost as much as a copy
		w.stats.noteDropped(session.DroppedTooLarge, s.Device, w.timers.Stamp())
	}
	return true
}

// encodeQueue encodes deliveries until c has fill bytes of output, and reports
// whether that is why it stopped.
func (w *sender) encodeQueue(c *conn, fill int) (more bool) {
	s := c.session
	for !c.holdsMessages() && s.HasUnsent() {
		if c.unwritten() >= fill {
			return true
		}
		d, wait := s.Next(c.window)
		switch {
		case d == nil:
			if wait == session.ForSync {
				w.conns.awaitingSync.add(c)
			}
			return wait == session.ForTurn
		case int64(c.unwritten())+d.Kept.Size > smallOutput && !w.transfers.hasRoom(c, ledger.Output, c.unwritten()+int(d.Kept.Size)):
			if c.unwritten() == 0 {
				w.transfers.awaitOutputRoom(c)
			}
			return c.unwritten() > 0
		case d.Released:
			w.reply(c, reply{kind: packets.Pubrel, id: d.PacketID(), after: s.AwaitSync()})
			s.Sent(true)
		default:
			s.Sent(w.encode(c, &d.Kept.Message, d))
		}
	}
	return false
}

// encode appends a PUBLISH to c's output, unless the client takes none so large.
func (w *sender) encode(c *conn, m *message.Message, d *session.Delivery) (fits bool) {
	p := wire.Publish{Message: *m, ID: d.PacketID(), Dup: d.Dup, SubscriptionIDs: d.SubscriptionIDs()}
	p.QoS, p.Retain = d.QoS, d.Retain
	if d.Kept != nil && d.Kept.Expires() {
		p.Waited = uint32(w.timers.Age(d.Kept.Received) / time.Second)
	}
	out := w.output(c)
	if c.aliases != nil && c.aliases.allowed > 0 {
		fits = c.aliases.encode(out, p, c.maxPacket)
	}
	if !fits {
		out.bytes, fits = packet.AppendPublish(out.bytes, c.version, &p, c.maxPacket)
	}
	if fits {
		w.coalescer.answered = true
		w.stats.PublishesSent++
		w.stats.PacketsSent++
	}
	return fits
}
