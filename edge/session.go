package edge

import (
	"container/list"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/edge/access"
	"github.com/pulsegate/pulsegate/edge/deadline"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// A shorter absence is not written down, so reconnecting costs no flash.
	// After a crash, such a session's expiry starts again.
	notableAbsence = time.Hour
	// With this much of its expiry left, the disk can wait to hear of a return.
	ampleExpiry = 24 * time.Hour
)

// sessionKey holds the device's name, so that none can take another's session.
// Plain listeners have sessions of their own: a shared key must not reach those
// of the programs on the box.
type sessionKey struct {
	device, clientID string
	plain            bool
}

// session is what the broker keeps for a client from one connection to the next.
type session struct {
	sessionKey
	number uint64 // names its rows; zero if it ends with its connection
	conn   *conn  // nil while absent
	expiry time.Duration

	subscriptions map[string]*subscription
	indexBytes    int
	subscribed    epoch // covers the last change to its stored subscriptions
	// The QoS 2 publishes that await PUBREL: true if they came on this connection.
	received map[uint16]bool
	outbox   outbox

	will      *message.Message
	willDelay time.Duration
	willProof *credential // of the connection that left it, while it is delayed

	checkedBy  *access.Policy // the last that its subscriptions and queue passed
	unconfined bool
	certified  bool

	left          clock.Stamp // while absent
	absenceStored bool
	willRowSize   int64 // zero unless the will is stored
	timer         deadline.Timer
	idle          *list.Element

	// Its place among the targets of the message that is being published.
	matched uint64
	target  int
}

func (s *session) stored() bool { return s.number != 0 }

func (s *session) hasStoredContent() bool {
	return s.stored() && len(s.subscriptions)+len(s.received)+s.outbox.len() > 0
}

func (s *session) client() access.Client {
	return access.Client{Device: s.device, Unconfined: s.unconfined}
}

func (b *Broker) newSession(key sessionKey, stored bool) (*session, error) {
	for len(b.sessions) >= b.settings.Limits.MaxSessions || stored && !b.usage.fitsSessionRow(key.rowSize()) {
		oldest := b.idle.Front()
		if oldest == nil {
			return nil, because(packets.ErrQuotaExceeded, "limits.max_sessions, or the sessions' share of buffer.max_size, is reached")
		}
		b.discard(oldest.Value.(*session), true)
	}
	if !stored {
		return b.addSession(key, 0), nil
	}
	b.lastSession++
	return b.addSession(key, b.lastSession), nil
}

func (b *Broker) addSession(key sessionKey, number uint64) *session {
	s := &session{sessionKey: key, number: number}
	b.sessions[key] = s
	if s.stored() {
		s.timer.Fire = func() { b.checkAbsence(s) }
		b.usage.sessionRows += key.rowSize()
	}
	return s
}

// attach gives s to a connection whose CONNECT has been accepted.
func (b *Broker) attach(c *conn, s *session, expiry time.Duration) {
	certified, unconfined := c.port.config.Security == TLS, c.port.config.AccessAll
	changed := expiry != s.expiry || certified != s.certified || unconfined != s.unconfined
	unhurried := s.absenceStored && s.expiry-b.age(s.left) > ampleExpiry
	wasAbsent := s.absenceStored

	c.session, s.conn = s, c
	s.expiry, s.left, s.absenceStored, s.outbox.resent = expiry, clock.Stamp{}, false, 0
	b.timers.Stop(&s.timer)
	b.setIdle(s, false)
	b.setCertified(s, certified)
	b.forgetWill(s) // [MQTT-3.1.3-9]
	b.applyAccess(s, unconfined)
	for id := range s.received {
		s.received[id] = false
	}
	switch {
	case changed, s.outbox.waiting.Len() > 0, wasAbsent && !unhurried:
		b.storeSession(s, b.journal.state.Put)
	case wasAbsent:
		b.storeSession(s, b.journal.state.PutLazy)
	}

	b.stats.Connections++
	b.setPace(c)
	if b.observer != nil && topic.CheckLevel(s.device) == nil {
		c.presence = b.observer.Connected(Peer{
			Device: s.device, ClientID: s.clientID, Keepalive: c.keepalive,
			Local: c.socket.Local(), Remote: c.socket.Remote, Socket: c,
		}, b.now)
	}
}

// detach takes its session from a connection that is ending.
func (b *Broker) detach(c *conn) {
	s := c.session
	b.dropPace(c)
	b.stats.Connections--
	if c.presence != nil {
		c.presence.Closed(c.ending, b.now)
	}
	c.session, c.presence, s.conn, s.left = nil, nil, nil, b.clock.StampAt(b.now)
	if s.expiry == 0 {
		b.discard(s, false)
		return
	}
	if s.willDelay == 0 {
		b.publishWill(s)
	} else if s.will != nil {
		s.willProof = new(c.credential)
		b.storeWill(s)
		b.storeAbsence(s)
	}
	s.outbox.shrink()
	b.setIdle(s, s.outbox.len() == 0)
	b.scheduleAbsence(s)
}

func (b *Broker) scheduleAbsence(s *session) {
	next := s.expiry
	if s.will != nil {
		next = min(next, s.willDelay)
	}
	if !s.absenceStored {
		next = min(next, notableAbsence)
	}
	b.timers.Set(&s.timer, b.after(next-b.age(s.left)))
}

func (b *Broker) checkAbsence(s *session) {
	if b.overdue(s) {
		b.discard(s, true)
		return
	}
	away := b.age(s.left)
	if away >= s.willDelay {
		b.publishWill(s)
	}
	if away >= notableAbsence {
		b.storeAbsence(s)
	}
	b.scheduleAbsence(s)
}

// overdue reports whether an absent session has expired.
func (b *Broker) overdue(s *session) bool { return b.age(s.left) >= s.expiry }

func (b *Broker) setIdle(s *session, idle bool) {
	switch {
	case idle && s.idle == nil:
		s.idle = b.idle.PushBack(s)
	case !idle && s.idle != nil:
		b.idle.Remove(s.idle)
		s.idle = nil
	}
}

func (b *Broker) setCertified(s *session, certified bool) {
	switch {
	case certified == s.certified:
	case certified:
		b.certified[s.device]++
	case b.certified[s.device] == 1:
		delete(b.certified, s.device)
	default:
		b.certified[s.device]--
	}
	s.certified = certified
}

// discard ends an absent session. Its queue counts as dropped unless the client
// itself wanted no more of it.
func (b *Broker) discard(s *session, expired bool) {
	delete(b.sessions, s.sessionKey)
	b.timers.Stop(&s.timer)
	b.setIdle(s, false)
	b.setCertified(s, false)
	for _, sub := range s.subscriptions {
		b.unsubscribe(sub)
	}
	for id := range s.received {
		b.forgetReceived(s, id)
	}
	b.emptyOutbox(s, expired)
	if s.stored() {
		b.journal.state.Delete(buffer.Sessions, sessionRow(s.number))
		b.usage.sessionRows -= s.rowSize()
	}
	b.publishWill(s)
}

func (b *Broker) publishWill(s *session) {
	will := s.will
	b.forgetWill(s)
	if will != nil && b.settings.policy.MayPublish(s.client(), will.Topic) {
		b.enqueueOwn(ownMessage{Message: *will, willOf: s})
	}
}

func (b *Broker) forgetWill(s *session) {
	if s.willRowSize > 0 {
		b.usage.sessionRows -= s.willRowSize
		b.journal.state.Delete(buffer.Sessions, willRow(s.number))
	}
	s.will, s.willProof, s.willRowSize = nil, nil, 0
}
