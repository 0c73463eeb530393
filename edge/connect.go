package edge

import (
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/session"
	"github.com/pulsegate/pulsegate/edge/wire"
)

// Bytes in a client id or a device's name. Both are kept for a month, and the
// name becomes part of a topic.
const maxNameLength = 1024

func (b *Broker) handleConnect(c *conn, f wire.Frame) error {
	request, err := b.reader.decoder.Connect(f)
	c.version, c.bridge = request.Version, request.Bridge
	if err != nil {
		return err
	}
	limits := &b.settings.Limits
	answer := wire.Connack{ReceiveMaximum: session.MaxInFlight, TopicAliases: maxAliases, MaxPacket: limits.MaxMessage}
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
		err = checkTopicName(request.Will.Topic)
		if err == nil {
			err = b.authorise(c, key, "publish", request.Will.Topic)
		}
		if err != nil {
			return fmt.Errorf("its will's topic: %w", err)
		}
	}
	expiry := min(request.SessionExpiry, limits.SessionExpiry)
	if c.version != wire.V5 && !request.Clean {
		expiry = limits.SessionExpiry
	} else if expiry < request.SessionExpiry {
		answer.SessionExpiry = expiry
	}

	if c.port.config.Security == TLS {
		b.evictUnproven(key.Device)
	}
	if old := b.sessions.Get(key); old != nil && old.Conn != nil {
		if err := b.takeOver(c, connOf(old)); err != nil {
			return err
		}
	} else if err := b.ledger.Check(ledger.Connections, 1); err != nil {
		return b.refuseConnect(key, err)
	}
	s, resumed, safe, err := b.sessions.Open(key, request.Clean, expiry > 0)
	if err != nil {
		return b.refuseConnect(key, err)
	}
	answer.SessionPresent = resumed

	b.leaveAdmission(c)
	c.phase, c.keepalive, c.lastHeard = connected, request.Keepalive, b.timers.Now
	c.window, c.maxPacket = min(request.ReceiveMaximum, session.MaxInFlight), request.MaxPacket
	if request.TopicAliases > 0 {
		c.aliases = &aliases{allowed: min(request.TopicAliases, maxAliases)}
	}
	b.timers.Stop(&c.timer)
	if c.keepalive > 0 {
		b.timers.After(&c.timer, c.keepalive*3/2)
	}
	terms := session.Terms{Expiry: expiry, Certified: c.port.config.Security == TLS, Unconfined: c.port.config.AccessAll}
	if request.Will != nil {
		terms.Will = &session.Will{Message: *request.Will, Delay: request.WillDelay, Identity: c.credential.identity, Key: c.credential.key}
	}
	b.attach(c, s, terms)
	b.reply(c, reply{kind: packets.Connack, packet: answer.Encode(c.version), after: safe})
	return nil
}

func (b *Broker) attach(c *conn, s *session.Session, terms session.Terms) {
	c.session = s
	s.Attach(c, terms)
	b.ledger.Add(ledger.Connections, 1)
	b.applyDeviceRate(c)
	if topic.CheckLevel(s.Device) == nil {
		c.presence = b.observer.Connected(Peer{
			Device: s.Device, ClientID: s.ClientID, Keepalive: c.keepalive,
			Local: c.socket.Local(), Remote: c.socket.Remote, Socket: c,
		}, b.timers.Now)
	}
}

// detach takes its session from a connection that is ending.
func (b *Broker) detach(c *conn) {
	s := c.session
	if c.rate != nil {
		c.rate.Release()
	}
	b.ledger.Add(ledger.Connections, -1)
	if c.presence != nil {
		c.presence.Closed(c.ending, b.timers.Now)
	}
	c.session, c.presence, c.rate = nil, nil, nil
	s.Detach()
}

// identify names the device, and so its session.
func (b *Broker) identify(c *conn, clientID string) (session.Key, error) {
	key := session.Key{Device: clientID, ClientID: clientID, Plain: c.port.config.Security == Plain}
	switch {
	case c.credential.namesDevice():
		key.Device = c.credential.identity
	case b.settings.hasOwnKey(clientID) || b.sessions.HasCertified(clientID):
		return key, because(packets.ErrNotAuthorized, fmt.Sprintf("the client id %q is a device with a key or certificate of its own", clientID))
	}
	if len(key.Device) > maxNameLength || len(clientID) > maxNameLength {
		return key, packets.ErrClientIdentifierTooLong
	}
	// Where no topic depends on the name, any client id will do.
	if err := topic.CheckLevel(key.Device); err != nil && (c.credential.namesDevice() || !c.port.config.AccessAll) {
		return key, because(packets.ErrClientIdentifierNotValid, fmt.Sprintf("%q cannot name a device: %v", key.Device, err))
	}
	return key, nil
}

// evictUnproven ends the sessions that took a name by their client id, now that
// a certificate has proved it.
func (b *Broker) evictUnproven(name string) {
	for _, plain := range []bool{false, true} {
		key := session.Key{Device: name, ClientID: name, Plain: plain}
		s := b.sessions.Get(key)
		if s == nil || s.Certified || b.settings.hasOwnKey(name) {
			continue
		}
		s.CancelWill()
		if s.Conn != nil {
			b.revoke(connOf(s), errors.New("its name now has a certificate"))
		}
		if b.sessions.Get(key) == s {
			s.Discard(true)
		}
	}
}

func (b *Broker) handleDisconnect(c *conn, f wire.Frame) error {
	request, err := b.reader.decoder.Disconnect(c.version, f)
	if err != nil {
		return err
	}
	s := c.session
	if expiry := min(request.SessionExpiry, b.settings.Limits.SessionExpiry); request.SetsExpiry && expiry != s.Expiry {
		if s.Expiry == 0 {
			return packets.ErrProtocolViolationZeroNonZeroExpiry
		}
		s.SetExpiry(expiry)
	}
	if !request.KeepWill {
		s.CancelWill()
	}
	b.end(c, EndedByDisconnect, nil)
	return nil
}
