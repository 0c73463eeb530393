package edge

import (
	"errors"
	"hash/crc32"
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/edge/access"
	"github.com/pulsegate/pulsegate/edge/router"
	"github.com/pulsegate/pulsegate/edge/session"
	"github.com/pulsegate/pulsegate/edge/wire"
)

// ackKinds has the answer to a PUBLISH, by its QoS.
var ackKinds = [...]byte{1: packets.Puback, 2: packets.Pubrec}

func (b *Broker) handlePublish(c *conn, f wire.Frame) error {
	var p wire.Publish
	if err := b.reader.decoder.Publish(c.version, f, &p); err != nil {
		return err
	}
	if p.Alias != 0 {
		if c.aliases == nil {
			c.aliases = new(aliases)
		}
		if err := c.aliases.resolve(&p); err != nil {
			return err
		}
	}
	s := c.session
	counted, repeated := false, false
	if p.QoS == 2 {
		counted, repeated = s.Received(p.ID)
	}
	// Some clients, such as mqtt.js, ignore Receive Maximum. At QoS 1 that leaves
	// nothing to keep but replies, and too many of those hold the client's reads.
	if p.QoS == 2 && !counted && c.unreleased >= session.MaxInFlight && c.version == wire.V5 {
		return packets.ErrReceiveMaximum
	}
	if repeated { // [MQTT-4.3.3-10]
		c.awaitRelease(p.ID)
		b.sender.reply(c, reply{kind: packets.Pubrec, id: p.ID, after: s.AwaitSync()})
		return nil
	}

	if p.QoS == 2 {
		if err := s.CheckReceive(); err != nil {
			return b.refuse(c, &p, noRoom(err))
		}
	}

	if p.Topic != c.lastTopic.Topic {
		if err := checkTopicName(p.Topic); err != nil {
			return err
		}
		if err := b.authorise(c, s.Client(), access.Publish, p.Topic); err != nil {
			return b.refuse(c, &p, err)
		}
		c.lastTopic = b.router.RouteOf(strings.Clone(p.Topic))
	}
	p.Topic = c.lastTopic.Topic
	result, err := b.publishFrom(c, &p, f.Dup)
	b.reader.work += result.Work
	if errors.Is(err, buffer.ErrBusy) {
		return err
	}
	b.stats.PublishesReceived++
	if result.Congested != nil {
		c.congestingBytes += len(f.Body)
		if c.congestingBytes >= backpressureBytes {
			c.congests = result.Congested
		}
	}
	if c.presence != nil {
		c.presence.Published(c.lastTopic.Topic, p.Payload, b.timers.Now)
	}
	switch {
	case err != nil:
		b.log.Warn("refused a message that cannot be kept", "device", s.Device, "topic", c.lastTopic.Topic, "reason", err)
		return b.refuse(c, &p, noRoom(err))
	case p.QoS == 0:
		return nil
	case p.QoS == 2:
		c.awaitRelease(p.ID)
	}
	safe := b.journal.AwaitPublish(result.Unsynced, &c.pace, c.replies.Len(), b.timers.Now)
	b.sender.reply(c, reply{kind: ackKinds[p.QoS], id: p.ID, receipt: result.Receipt, after: safe})
	return nil
}

// publishFrom lets local subscribers have a message even if the buffer refuses it.
// An MQTT 3 client then sends it again, and that copy is only for the upstream.
func (b *Broker) publishFrom(c *conn, p *wire.Publish, dup bool) (router.Outcome, error) {
	s := c.session
	from := router.Origin{Session: s, Account: c.account, PacketID: p.ID}
	from.UpstreamOnly = dup && s.Refused.PacketID == p.ID && s.Refused.Sum == crc32.ChecksumIEEE(p.Payload)
	needsDisk := from.UpstreamOnly && !b.journal.Synced(s.Refused.Local)
	if needsDisk && b.journal.Failing() {
		return router.Outcome{}, buffer.ErrUnavailable
	}
	result, err := b.router.Publish(&p.Message, &c.lastTopic, from)
	if needsDisk {
		result.Unsynced, result.Receipt = true, buffer.Receipt{}
	}
	switch {
	case err == nil && s.Refused.PacketID == p.ID:
		s.Refused = session.Refusal{}
	case !c.lastTopic.Upstream || from.UpstreamOnly:
	case errors.Is(err, buffer.ErrFull), errors.Is(err, buffer.ErrUnavailable):
		local := c.lastTopic
		local.Upstream = false
		copies, localErr := b.router.Publish(&p.Message, &local, router.Origin{Session: s, Account: c.account})
		if errors.Is(localErr, buffer.ErrBusy) {
			return result, localErr
		}
		if localErr == nil && c.version != wire.V5 {
			s.Refused = session.Refusal{PacketID: p.ID, Sum: crc32.ChecksumIEEE(p.Payload)}
			if copies.Unsynced {
				s.Refused.Local = b.journal.Open()
			}
		}
	}
	return result, err
}

// checkTopicName also refuses the characters that a receiver may close its
// connection on: one such message would cut off a subscriber for good.
func checkTopicName(name string) error {
	if err := topic.CheckName(name); err != nil {
		return wire.Violation("bad topic name: " + err.Error())
	}
	for i := range len(name) {
		if name[i] < ' ' || name[i] > '~' {
			if strings.ContainsFunc(name, topic.Unportable) {
				return because(packets.ErrMalformedPacket, "a topic holds a control character")
			}
			break
		}
	}
	return nil
}

func (c *conn) awaitRelease(id uint16) {
	if counted, _ := c.session.Received(id); !counted {
		c.session.Receive(id)
		c.unreleased++
	}
}

// handleRelease ends a QoS 2 exchange. PUBCOMP waits for the disk: if a crash
// brought the id back, its next use would be taken for a repeat.
func (b *Broker) handleRelease(c *conn, f wire.Frame) error {
	id, _, err := b.reader.decoder.Ack(c.version, f)
	if err != nil {
		return err
	}
	s := c.session
	answer := reply{kind: packets.Pubcomp, id: id, after: s.AwaitSync()}
	if counted, known := s.Received(id); known {
		answer.frees = counted
		s.Release(id)
	} else if !s.Stored() {
		// In a lasting session it is a PUBREL whose PUBCOMP was lost. The message
		// has arrived, and a client told otherwise might send it again.
		answer.reason = packets.ErrPacketIdentifierNotFound.Code
	}
	b.sender.reply(c, answer)
	return nil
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
			b.sender.reply(c, reply{kind: packets.Pubrel, id: id, reason: packets.ErrPacketIdentifierNotFound.Code})
		}
		return nil
	}
	switch {
	case (f.Type == packets.Puback) != (d.QoS == 1), f.Type == packets.Pubcomp && !d.Released:
		return wire.Violation(packets.PacketNames[f.Type] + " does not fit the message that it names")
	case f.Type == packets.Pubrec && !wire.Failed(reason):
		s.MarkReleased(d)
		b.sender.reply(c, reply{kind: packets.Pubrel, id: id, after: s.AwaitSync()})
	default:
		b.journal.AwaitIf(s.Stored() && b.router.IsCommand(d.Kept)) // until that is on disk, a crash would run it again
		s.Complete(place)
		if s.HasUnsent() {
			b.conns.writable.add(c)
		}
	}
	return nil
}
