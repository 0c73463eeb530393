package edge

import (
	"cmp"
	"crypto/rand"
	"fmt"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/edge/access"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/session"
	"github.com/pulsegate/pulsegate/edge/wire"
)

func (b *Broker) handleConnect(c *conn, f wire.Frame) error {
	request, err := b.reader.decoder.Connect(f)
	c.version, c.bridge = request.Version, request.Bridge
	if err != nil {
		return err
	}
	err = b.logins.check(c, &request)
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
	key, client, err := b.settings.identify(c, request.ClientID)
	if err != nil {
		return err
	}
	if b.settings.provenName(c) == "" && key.Login != key.ClientID && b.sessions.HasCertified(key.Device) {
		return errNameTaken(key.ClientID)
	}
	will, err := b.acceptWill(c, &client, &request)
	if err != nil {
		return fmt.Errorf("its will's topic: %w", err)
	}
	expiry := min(request.SessionExpiry, limits.SessionExpiry)
	if c.version != wire.V5 && !request.Clean {
		expiry = limits.SessionExpiry
	} else if expiry < request.SessionExpiry {
		answer.SessionExpiry = expiry
	}

	certified := c.port.config.Security == TLS && c.credential.identity != "" && !c.credential.shared
	if certified {
		b.evictUnproven(c.credential.identity)
	}
	account := b.ledger.Account(b.settings.owner(c, key.Device))
	if old := b.sessions.Get(key); old != nil && old.Conn != nil {
		if err := b.takeOver(c, connOf(old)); err != nil {
			return err
		}
	} else if err := account.Check(ledger.Connections, 1); err != nil {
		return b.refuseConnect(key, err)
	}
	if b.wills.MustWait(account) {
		return errTurnOver
	}
	s, resumed, safe, err := b.sessions.Open(session.Request{
		Key: key, Account: account, Clean: request.Clean, Stored: expiry > 0, Memory: connectedMemory + c.streamMemory() + will.Memory(),
	})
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
	b.attach(c, s, session.Terms{Expiry: expiry, Will: will, Certified: certified, Client: client, Account: account})
	b.sender.reply(c, reply{kind: packets.Connack, packet: answer.Encode(c.version), after: safe})
	return nil
}

// acceptWill returns the will to keep, if there is one.
func (b *Broker) acceptWill(c *conn, who *access.Client, request *wire.Connect) (*session.Will, error) {
	if request.Will == nil {
		return nil, nil
	}
	err := checkTopicName(request.Will.Topic)
	if err == nil {
		err = b.authorise(c, who, access.Publish, request.Will.Topic)
	}
	switch {
	case c.isNotTold(err):
		return nil, nil
	case err != nil:
		return nil, err
	default:
		return &session.Will{Message: *request.Will, Delay: request.WillDelay, Keepalive: request.Keepalive, Identity: c.credential.identity}, nil
	}
}

func (b *Broker) attach(c *conn, s *session.Session, terms session.Terms) {
	c.session = s
	s.Attach(c, terms)
	c.chargeTo(terms.Account)
	c.account.Add(ledger.Connections, 1)
	b.rates.apply(c)
	if topic.CheckLevel(s.Device) == nil {
		peer := Peer{
			Device: s.Device, ClientID: s.ClientID, Keepalive: c.keepalive,
			Local: c.socket.Local(), Remote: c.socket.Remote, Socket: c,
			Proven: b.settings.provenName(c) != "", TTL: c.socket.FirstTTL(),
			Credential: topic.EscapeLevel(cmp.Or(c.credential.login(), c.credential.identity)), Certificate: c.fingerprint(),
		}
		if terms.Will != nil {
			peer.Will = &terms.Will.Message
		}
		c.presence = b.observer.Connected(peer, b.timers.Now)
	}
}

// detach takes its session from a connection that is ending.
func (b *Broker) detach(c *conn) {
	s := c.session
	if c.rate != nil {
		c.rate.Release()
	}
	c.account.Add(ledger.Connections, -1)
	if c.presence != nil {
		c.presence.Closed(c.ending, b.timers.Now)
	}
	c.session, c.presence, c.rate = nil, nil, nil
	s.Detach(c.ending == EndedByGateway)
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
