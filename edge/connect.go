package edge

import (
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/edge/access"
	"github.com/pulsegate/pulsegate/edge/wire"
)

const (
	// QoS 1 and 2 messages in flight, in each direction.
	maxInFlight = 1024
	// Bytes in a client id or a device's name. Both are kept for a month, and
	// the name becomes part of a topic.
	maxNameLength = 1024
)

func (b *Broker) handleConnect(c *conn, f wire.Frame) error {
	request, err := b.decoder.Connect(f)
	c.version, c.bridge = request.Version, request.Bridge
	if err != nil {
		return err
	}
	limits := &b.settings.Limits
	answer := wire.Connack{ReceiveMaximum: maxInFlight, TopicAliases: maxAliases, MaxPacket: limits.MaxMessage}
	if request.ClientID == "" {
		if c.version == wire.V31 || c.version == wire.V311 && !request.Clean {
			return because(packets.ErrClientIdentifierNotValid, "the client id is empty") // [MQTT-3.1.3-8]
		}
		request.ClientID = "auto-" + rand.Text()[:16]
		answer.AssignedID = request.ClientID
	}
	key, err := b.identify(c, request.ClientID)
	if err != nil {
		return err
	}
	if request.Will != nil {
		if err := b.checkWill(c, key, request.Will.Topic); err != nil {
			return err
		}
	}
	expiry := min(request.SessionExpiry, limits.SessionExpiry)
	if c.version != wire.V5 && !request.Clean {
		expiry = limits.SessionExpiry
	} else if expiry < request.SessionExpiry {
		answer.SessionExpiry = expiry
	}

	if c.port.config.Security == TLS {
		b.evictNamesakes(key.device)
	}
	if old := b.sessions[key]; old != nil && old.conn != nil {
		if err := b.takeOver(c, old.conn); err != nil {
			return err
		}
	} else if b.stats.Connections >= limits.MaxConnections {
		return b.noRoomFor(key, because(packets.ErrQuotaExceeded, "limits.max_connections is reached"))
	}
	var safe epoch
	s := b.sessions[key]
	switch {
	case s == nil:
	case !request.Clean && !b.overdue(s):
		answer.SessionPresent = true
	case expiry > 0 && s.stored() && !s.hasStoredContent():
		b.publishWill(s) // it is as good as new, and keeping its row costs no flash
	default:
		if s.hasStoredContent() {
			safe = b.journal.await() // or a crash would bring it back
		}
		b.discard(s, !request.Clean)
		s = nil
	}
	if s == nil {
		if s, err = b.newSession(key, expiry > 0); err != nil {
			return b.noRoomFor(key, err)
		}
	}

	b.leaveLobby(c)
	c.phase, c.keepalive, c.lastHeard = connected, request.Keepalive, b.now
	c.window, c.maxPacket = min(request.ReceiveMaximum, maxInFlight), request.MaxPacket
	if request.TopicAliases > 0 {
		c.aliases = &aliases{allowed: min(request.TopicAliases, maxAliases)}
	}
	b.timers.Stop(&c.timer)
	if c.keepalive > 0 {
		b.timers.Set(&c.timer, b.after(c.keepalive*3/2))
	}
	b.attach(c, s, expiry)
	s.will, s.willDelay = request.Will, request.WillDelay
	b.reply(c, reply{kind: packets.Connack, packet: answer.Encode(c.version), after: safe})
	return nil
}

// noRoomFor tells the observer that the device's absence is not its own fault.
func (b *Broker) noRoomFor(key sessionKey, err error) error {
	if b.observer != nil {
		b.observer.Refused(key.device, b.now)
	}
	return err
}

// identify names the device, and so its session.
func (b *Broker) identify(c *conn, clientID string) (sessionKey, error) {
	key := sessionKey{device: clientID, clientID: clientID, plain: c.port.config.Security == Plain}
	switch {
	case c.credential.namesDevice():
		key.device = c.credential.identity
	case b.settings.hasOwnKey(clientID) || b.certified[clientID] > 0:
		return key, because(packets.ErrNotAuthorized, fmt.Sprintf("the client id %q is a device with a key or certificate of its own", clientID))
	}
	if len(key.device) > maxNameLength || len(clientID) > maxNameLength {
		return key, packets.ErrClientIdentifierTooLong
	}
	// Where no topic depends on the name, any client id will do.
	if err := topic.CheckLevel(key.device); err != nil && (c.credential.namesDevice() || !c.port.config.AccessAll) {
		return key, because(packets.ErrClientIdentifierNotValid, fmt.Sprintf("%q cannot name a device: %v", key.device, err))
	}
	return key, nil
}

func (b *Broker) checkWill(c *conn, key sessionKey, name string) error {
	if err := checkTopicName(name); err != nil {
		return err
	}
	switch {
	case b.tooDeep(name):
		return because(packets.ErrTopicNameInvalid, "the will's topic has more levels than limits.max_topic_levels")
	case !b.settings.policy.MayPublish(access.Client{Device: key.device, Unconfined: c.port.config.AccessAll}, name):
		b.noteRefusal(c, key, "publish", name)
		return because(packets.ErrNotAuthorized, "the device may not publish to its will's topic")
	}
	return nil
}

// evictNamesakes ends the sessions that took a name by their client id, now that
// a certificate has proved it.
func (b *Broker) evictNamesakes(name string) {
	for _, plain := range []bool{false, true} {
		key := sessionKey{name, name, plain}
		s := b.sessions[key]
		if s == nil || s.certified || b.settings.hasOwnKey(name) {
			continue
		}
		if b.forgetWill(s); s.conn != nil {
			b.expel(s.conn, errors.New("its name now has a certificate"))
		}
		if b.sessions[key] == s {
			b.discard(s, true)
		}
	}
}

func (b *Broker) handleDisconnect(c *conn, f wire.Frame) error {
	request, err := b.decoder.Disconnect(c.version, f)
	if err != nil {
		return err
	}
	s := c.session
	if expiry := min(request.SessionExpiry, b.settings.Limits.SessionExpiry); request.SetsExpiry && expiry != s.expiry {
		if s.expiry == 0 {
			return packets.ErrProtocolViolationZeroNonZeroExpiry
		}
		s.expiry = expiry
		b.storeSession(s, b.journal.state.Put)
	}
	if !request.KeepWill {
		s.will = nil
	}
	b.end(c, EndedByDisconnect, nil)
	return nil
}
