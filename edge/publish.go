package edge

import (
	"errors"
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/edge/access"
	"github.com/pulsegate/pulsegate/edge/wire"
)

// Topic aliases on one connection, in each direction.
const maxAliases = 32

// aliases last as long as their connection.
type aliases struct {
	incoming map[uint16]string
	outgoing map[string]uint16
	allowed  int // by the client, for outgoing
}

// topicRoute is where a topic's messages go. Each connection remembers its last
// one, so a heartbeat is not checked, copied or looked up again.
type topicRoute struct {
	name     string
	groups   []*group
	version  uint64 // of the index that gave groups
	lane     buffer.Lane
	upstream bool
}

var (
	errTopicForbidden = because(packets.ErrNotAuthorized, "the device may not publish to that topic")
	errTopicTooDeep   = because(packets.ErrTopicNameInvalid, "a topic has more levels than limits.max_topic_levels")
)

func (b *Broker) handlePublish(c *conn, f wire.Frame) error {
	var p wire.Publish
	if err := b.decoder.Publish(c.version, f, &p); err != nil {
		return err
	}
	if p.Alias != 0 {
		if err := c.resolveAlias(&p); err != nil {
			return err
		}
	}
	s := c.session
	counted, repeated := false, false
	if p.QoS == 2 {
		counted, repeated = s.received[p.ID]
	}
	// Some clients, such as mqtt.js, ignore Receive Maximum. At QoS 1 that leaves
	// nothing to keep but replies, and too many of those hold the client's reads.
	if p.QoS == 2 && !counted && c.unreleased >= maxInFlight && c.version == wire.V5 {
		return packets.ErrReceiveMaximum
	}
	if repeated { // [MQTT-4.3.3-10]
		b.awaitRelease(c, p.ID)
		b.reply(c, reply{kind: packets.Pubrec, id: p.ID, after: b.awaitIfStored(s)})
		return nil
	}

	if p.QoS == 2 && len(s.received) >= maxInFlight && s.stored() && !b.usage.fitsSessionRow(rowOverhead) {
		return b.refuse(c, &p, because(packets.ErrQuotaExceeded, "too many QoS 2 messages await PUBREL"))
	}

	if p.Topic != c.lastTopic.name {
		if err := checkTopicName(p.Topic); err != nil {
			return err
		}
		if err := b.authorise(c, p.Topic); err != nil {
			return b.refuse(c, &p, err)
		}
		c.lastTopic = b.upstreamRoute(strings.Clone(p.Topic))
	}
	p.Topic = c.lastTopic.name
	result, err := b.publish(&p.Message, &c.lastTopic, origin{session: s, packetID: p.ID})
	if errors.Is(err, buffer.ErrBusy) {
		return err
	}
	b.stats.PublishesReceived++
	if result.pressed != nil {
		if c.pressedBytes += len(f.Body); c.pressedBytes >= pressureBytes {
			c.presses = result.pressed
		}
	}
	if c.presence != nil {
		c.presence.Published(c.lastTopic.name, b.now)
	}
	switch {
	case err != nil:
		b.log.Warn("refused a message that cannot be kept", "device", s.device, "topic", c.lastTopic.name, "reason", err)
		return b.refuse(c, &p, because(packets.ErrQuotaExceeded, err.Error()))
	case p.QoS == 1:
		b.reply(c, reply{kind: packets.Puback, id: p.ID, after: b.whenSafe(result)})
	case p.QoS == 2:
		b.awaitRelease(c, p.ID)
		b.reply(c, reply{kind: packets.Pubrec, id: p.ID, after: b.whenSafe(result)})
	}
	return nil
}

func (c *conn) resolveAlias(p *wire.Publish) error {
	if p.Alias > maxAliases {
		return packets.ErrTopicAliasInvalid
	}
	if c.aliases == nil {
		c.aliases = &aliases{}
	}
	known := c.aliases.incoming[p.Alias]
	switch {
	case p.Topic == "" && known == "":
		return wire.Violation("a topic alias was never set")
	case p.Topic == "":
		p.Topic = known
	case c.aliases.incoming == nil:
		c.aliases.incoming = map[uint16]string{p.Alias: strings.Clone(p.Topic)}
	default:
		c.aliases.incoming[p.Alias] = strings.Clone(p.Topic)
	}
	return nil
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

func (b *Broker) tooDeep(name string) bool {
	return strings.Count(name, "/") >= b.settings.Limits.MaxTopicLevels
}

func (b *Broker) authorise(c *conn, name string) error {
	switch {
	case b.tooDeep(name):
		b.log.Warn("refused a topic with more levels than limits.max_topic_levels", "device", c.name())
		return errTopicTooDeep
	case !b.settings.policy.MayPublish(c.session.client(), name):
		b.noteRefusal(c, c.session.sessionKey, "publish", name)
		return errTopicForbidden
	}
	return nil
}

// noteRefusal logs what was refused, and what would allow it.
func (b *Broker) noteRefusal(c *conn, key sessionKey, verb, wanted string) {
	b.stats.AccessRefusals++
	wanted = strings.Clone(wanted) // it points into the read buffer
	policy, asClientID := b.settings.policy, access.Client{Device: key.clientID}
	ownIfShared := verb == "publish" && policy.MayPublish(asClientID, wanted) ||
		verb == "subscribe" && policy.MaySubscribe(asClientID, wanted)
	switch {
	case verb == "publish" && policy.Reserved(wanted):
		b.log.Warn("refused a topic that only the gateway may publish to", "device", key.device, "topic", wanted)
	case ownIfShared && c.credential.key != nil:
		b.log.Warn("refused a topic that is named after the client id: if many devices use this identity, add it to keys.shared",
			"device", key.device, "client_id", key.clientID, "action", verb, "topic", wanted,
			"allow_with", access.Suggest(key.device, verb, wanted))
	default:
		b.log.Warn("refused a topic that is not the device's own",
			"device", key.device, "action", verb, "topic", wanted, "allow_with", access.Suggest(key.device, verb, wanted))
	}
}

// refuse turns a publish down. Before MQTT 5 an acknowledgement can only mean
// yes, so there the connection closes instead.
func (b *Broker) refuse(c *conn, p *wire.Publish, cause error) error {
	switch {
	case p.QoS == 0:
	case c.version != wire.V5:
		return cause
	case p.QoS == 1:
		b.reply(c, reply{kind: packets.Puback, id: p.ID, reason: wire.ReasonOf(cause)})
	default:
		b.reply(c, reply{kind: packets.Pubrec, id: p.ID, reason: wire.ReasonOf(cause)})
	}
	return nil
}

func (b *Broker) awaitRelease(c *conn, id uint16) {
	if !c.session.received[id] {
		b.noteReceived(c.session, id, true)
		c.unreleased++
	}
}

func (b *Broker) noteReceived(s *session, id uint16, onThisConnection bool) {
	if s.received == nil {
		s.received = map[uint16]bool{}
	}
	if _, known := s.received[id]; !known && s.stored() {
		b.usage.sessionRows += rowOverhead
	}
	s.received[id] = onThisConnection
}

// handleRelease ends a QoS 2 exchange. PUBCOMP waits for the disk: if a crash
// brought the id back, its next use would be taken for a repeat.
func (b *Broker) handleRelease(c *conn, f wire.Frame) error {
	id, _, err := b.decoder.Ack(c.version, f)
	if err != nil {
		return err
	}
	s := c.session
	answer := reply{kind: packets.Pubcomp, id: id, after: b.awaitIfStored(s)}
	if counted, known := s.received[id]; known {
		answer.frees = counted
		b.forgetReceived(s, id)
	} else if !s.stored() {
		// In a lasting session it is a PUBREL whose PUBCOMP was lost. The message
		// has arrived, and a client told otherwise might send it again.
		answer.reason = packets.ErrPacketIdentifierNotFound.Code
	}
	b.reply(c, answer)
	return nil
}

func (b *Broker) forgetReceived(s *session, id uint16) {
	delete(s.received, id)
	if s.stored() {
		b.journal.state.Delete(buffer.Sessions, receivedRow(s.number, id))
		b.usage.sessionRows -= rowOverhead
	}
}

func (b *Broker) awaitIfStored(s *session) epoch {
	if !s.stored() {
		return 0
	}
	return b.journal.await()
}
