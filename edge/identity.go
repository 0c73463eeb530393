package edge

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/edge/access"
	"github.com/pulsegate/pulsegate/edge/login"
	"github.com/pulsegate/pulsegate/edge/session"
)

// Bytes in a client id, a user name or a device's name. They are kept for a
// month, and the name becomes part of a topic.
const maxNameLength = 1024

// credential is what a handshake and a CONNECT proved.
type credential struct {
	identity string // a PSK identity, or the name in a certificate
	key      []byte
	shared   bool
	username string     // as it was sent, if the listener has a use for it
	hash     login.Hash // of the password that it logged in with
}

// login returns the user name, if a password has proved it.
func (c *credential) login() string {
	if c.hash == "" {
		return ""
	}
	return c.username
}

func (s *settings) isShared(name string) bool { return slices.Contains(s.Shared, name) }

// ownNames returns the names of devices that have a key or password of their own.
func (s *settings) ownNames() map[string]bool {
	names := map[string]bool{}
	for identity := range s.Keys {
		names[topic.EscapeLevel(identity)] = true
	}
	for _, l := range s.Listeners {
		if l.Access != access.Own {
			continue
		}
		for user := range l.Users {
			names[topic.EscapeLevel(user)] = true
		}
	}
	for _, name := range s.Shared {
		delete(names, topic.EscapeLevel(name))
	}
	return names
}

// provenName is empty where the client id names the device. A user names it
// only where topics depend on the name: elsewhere a whole fleet may be one user.
func (s *settings) provenName(c *conn) string {
	proof := &c.credential
	switch user := proof.login(); {
	case proof.identity != "" && !proof.shared:
		return proof.identity
	case c.port.config.Access == access.Own && !s.isShared(user):
		return user
	}
	return ""
}

// identify says who a client is, and so which session and topics are its own.
func (s *settings) identify(c *conn, clientID string) (session.Key, access.Client, error) {
	l, proof, proven := c.port.config, &c.credential, s.provenName(c)
	name := cmp.Or(proven, clientID)
	key := session.Key{Device: topic.EscapeLevel(name), ClientID: clientID, Login: proof.login(), Plain: l.Security == Plain}
	client := access.Client{Device: key.Device, User: proof.identity, ID: clientID, Listener: l.Address, Mode: l.Access}
	if l.Users != nil {
		client.User = proof.login()
	} else if l.TrustUsername {
		client.User = proof.username
	}

	switch namesTopics := l.Access == access.Own; {
	case proven == "" && clientID != proof.login() && s.named[key.Device]:
		return key, client, errNameTaken(clientID)
	case max(len(key.Device), len(clientID)) > maxNameLength:
		return key, client, packets.ErrClientIdentifierTooLong
	case !namesTopics && proven == "": // any client id will do
	case namesTopics && strings.ContainsAny(name, "+#"), topic.CheckLevel(key.Device) != nil:
		return key, client, because(packets.ErrClientIdentifierNotValid, fmt.Sprintf("%q cannot name a device: it cannot hold +, # or control characters", name))
	}
	return key, client, nil
}

func errNameTaken(clientID string) error {
	return because(packets.ErrNotAuthorized, fmt.Sprintf("the client id %q is a device with a key, password or certificate of its own", clientID))
}

// revoked reports whether a key or password is no longer good on any listener.
func (s *settings) revoked(proof credential) bool {
	hasPassword := func(l Listener) bool { return l.Users[proof.username] == proof.hash }
	return proof.key != nil && !bytes.Equal(s.Keys[proof.identity], proof.key) ||
		proof.hash != "" && !slices.ContainsFunc(s.Listeners, hasPassword)
}

// revokedSince returns the identities and users whose key or password old had, and s has not.
func (s *settings) revokedSince(old *settings) (identities, users map[string]bool) {
	identities, users = map[string]bool{}, map[string]bool{}
	for identity, key := range old.Keys {
		if s.revoked(credential{identity: identity, key: key}) {
			identities[identity] = true
		}
	}
	for _, l := range old.Listeners {
		for user, hash := range l.Users {
			if s.revoked(credential{username: user, hash: hash}) {
				users[user] = true
			}
		}
	}
	return identities, users
}

// stillAdmits says why c could not have come as far now, if it could not.
func (s *settings) stillAdmits(c *conn) error {
	switch l, proof := c.port.config, c.credential; {
	case proof.hash != "" && l.Users[proof.username] != proof.hash:
		return errors.New("its password was revoked or replaced")
	case s.revoked(proof):
		return errors.New("its key was revoked or replaced")
	case proof.identity != "" && proof.shared != s.isShared(proof.identity):
		return errors.New("its identity entered or left keys.shared")
	case c.session != nil && l.Users != nil && proof.hash == "" && (proof.username != "" || !l.Anonymous):
		return errors.New("its listener now asks for a password")
	}
	return nil
}

// reidentify applies new settings to a connected client.
func (s *settings) reidentify(c *conn) error {
	key, client, err := s.identify(c, c.session.ClientID)
	if err == nil && key != c.session.Key {
		err = errors.New("its device now has another name")
	}
	if err == nil {
		c.session.ApplyAccess(client)
	}
	return err
}

// evictUnproven ends the sessions that took a name by their client id, now that
// a certificate has proved it.
func (b *Broker) evictUnproven(name string) {
	if b.settings.named[topic.EscapeLevel(name)] {
		return
	}
	for _, s := range b.sessions.NamedByClientID(name) {
		if s.Certified || s.Login == name {
			continue
		}
		s.RevokeWill()
		if s.Conn != nil {
			b.revoke(connOf(s), errors.New("its name now has a certificate"))
		}
		if b.sessions.Get(s.Key) == s {
			s.Discard(true)
		}
	}
}
