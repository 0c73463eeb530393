package edge

import (
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/edge/access"
	"github.com/pulsegate/pulsegate/edge/session"
	"github.com/pulsegate/pulsegate/edge/wire"
)

// The cause of a refusal is an error that holds its MQTT 5 reason code.

func noRoom(err error) error { return because(packets.ErrQuotaExceeded, err.Error()) }

// authorise says why a client may not use a topic or filter that is well formed.
func (b *Broker) authorise(c *conn, who *access.Client, action access.Action, wanted string) error {
	if b.settings.tooDeep(wanted) {
		b.log.Warn("refused a topic with more levels than limits.max_topic_levels", "device", who.Device)
		code := packets.ErrTopicNameInvalid
		if action == access.Subscribe {
			code = packets.ErrTopicFilterInvalid
		}
		return because(code, "a topic has more levels than limits.max_topic_levels")
	}
	if !b.settings.policy.May(who, action, wanted) {
		b.noteRefusal(c, who, action, wanted)
		return because(packets.ErrNotAuthorized, "the device may not "+action.String()+" to that topic")
	}
	return nil
}

// isNotTold reports whether a refusal is one that Mosquitto keeps from a client.
// Devices that were made for it would try again for ever, and deliver nothing.
func (c *conn) isNotTold(cause error) bool {
	return cause != nil && c.port.config.Access == access.Rules && wire.ReasonOf(cause) == packets.ErrNotAuthorized.Code
}

// refuseConnect tells the observer that the device's absence is not its own fault.
func (b *Broker) refuseConnect(key session.Key, shortage error) error {
	b.observer.Refused(key.Device, b.timers.Now)
	return noRoom(shortage)
}

// evict closes a connection at once, for the room that it holds.
func (b *Broker) evict(c *conn, why error) {
	if c.phase < closing {
		b.log.Warn("closed a connection to make room", "device", c.name(), "from", c.socket.Remote, "reason", why)
	}
	b.end(c, EndedByGateway, noRoom(why))
	if c.phase == closing {
		c.replies = replyQueue{}
		b.writeLast(c)
	}
	if c.phase != handshaking {
		b.release(c)
	}
}

// closePending closes a connection that never finished CONNECT.
func (b *Broker) closePending(c *conn, why error) {
	b.stats.ConnectRefusals++
	b.log.Info("closed a connection before CONNECT", "from", c.socket.Remote, "reason", why)
	b.end(c, EndedByNetwork, nil)
}

// fail closes a connection for something that the client did, or asked for.
func (b *Broker) fail(c *conn, cause error) {
	if c.phase == connected {
		b.log.Warn("closed a client's connection", "device", c.name(), "from", c.socket.Remote, "reason", cause)
	} else if c.phase < connected {
		b.stats.ConnectRefusals++
		b.log.Warn("refused a connection", "identity", c.name(), "from", c.socket.Remote, "reason", cause)
		out := b.sender.output(c)
		out.bytes = wire.AppendRefusal(out.bytes, c.version, wire.ReasonOf(cause))
	}
	b.end(c, EndedByGateway, cause)
}

func (s *settings) tooDeep(name string) bool {
	return strings.Count(name, "/") >= s.Limits.MaxTopicLevels
}

func (s *settings) admitsCommand(name string) bool {
	return checkTopicName(name) == nil && !s.tooDeep(name) && !s.policy.Reserved(name)
}

// noteRefusal logs what was refused, and what would allow it.
func (b *Broker) noteRefusal(c *conn, who *access.Client, action access.Action, wanted string) {
	b.stats.AccessRefusals++
	wanted = strings.Clone(wanted) // it points into the read buffer
	ifShared := *who
	ifShared.Device = topic.EscapeLevel(who.ID)
	switch {
	case action == access.Publish && b.settings.policy.Reserved(wanted):
		b.log.Warn("refused a topic that only the gateway may publish to", "device", who.Device, "topic", wanted)
	case b.settings.policy.Denies(who, wanted):
		b.log.Warn("refused a topic that a rule denies", "device", who.Device, "user", who.User, "action", action.String(), "topic", wanted)
	case b.settings.policy.May(&ifShared, action, wanted) && (c.credential.key != nil || c.credential.hash != ""):
		b.log.Warn("refused a topic that is named after the client id: if many devices use this identity, add it to keys.shared",
			"device", who.Device, "client_id", who.ID, "action", action.String(), "topic", wanted,
			"allow_with", access.Suggest(who, action, wanted))
	default:
		b.log.Warn("refused a topic that is not the device's own",
			"device", who.Device, "action", action.String(), "topic", wanted, "allow_with", access.Suggest(who, action, wanted))
	}
}

// refuse turns a publish down. Before MQTT 5 an acknowledgement can only mean
// yes, so there the connection closes instead.
func (b *Broker) refuse(c *conn, p *wire.Publish, cause error) error {
	switch {
	case p.QoS == 0:
	case c.version != wire.V5 && !c.isNotTold(cause):
		return cause
	default:
		b.sender.reply(c, reply{kind: ackKinds[p.QoS], id: p.ID, reason: wire.ReasonOf(cause)})
	}
	return nil
}

// because gives a reason code words of our own, for the log.
func because(code packets.Code, why string) error {
	return packets.Code{Code: code.Code, Reason: why}
}

// revoke ends a connection that is no longer trusted, and neither is its will.
func (b *Broker) revoke(c *conn, why error) {
	b.log.Warn("closed a connection that is no longer admitted", "device", c.name(), "from", c.socket.Remote, "reason", why)
	if c.session != nil {
		c.session.RevokeWill()
	}
	b.end(c, EndedByRevocation, packets.ErrNotAuthorized)
}
