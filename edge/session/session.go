// Package session holds what the broker keeps for a client from one connection
// to the next: its subscriptions, its queue, its QoS 2 state and its will.
package session

import (
	"container/list"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/edge/access"
	"github.com/pulsegate/pulsegate/edge/deadline"
	"github.com/pulsegate/pulsegate/edge/journal"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/shrink"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// With this much of its expiry left, the disk can wait to hear of a return.
	ampleExpiry = 24 * time.Hour

	// What each takes in memory, beyond its names.
	sessionMemory  = 768
	receivedMemory = 16
)

// Key holds the device's name, so that none can take another's session. Plain
// listeners have sessions of their own: a shared key must not reach those of the
// programs on the box. Nor may one user reach another's.
type Key struct {
	Device, ClientID string
	Login            string // the user, if it gave a password
	Plain            bool
}

// Conn is a session's connection.
type Conn interface {
	// Wake says that there is something to send.
	Wake()
}

// Session is one client's state. Only its methods change it.
type Session struct {
	Key
	Conn      Conn // nil while absent
	Expiry    time.Duration
	Will      *Will
	Certified bool
	client    access.Client

	table         *Table
	account       *ledger.Account
	memory, disk  int64 // what account is charged for it, without its queue
	willRecord    *willRecord
	number        uint64 // names its rows; zero if it ends with its connection
	subscriptions map[string]*Subscription
	subscribed    journal.SyncPoint // covers the last change to its stored subscriptions
	received      map[uint16]bool   // QoS 2 publishes that await PUBREL: true if they came on this connection
	peak          struct{ subscriptions, received int32 }
	queue         queue
	Refused       Refusal
	checkedBy     *access.Policy // the last that its subscriptions and queue passed

	left          clock.Stamp // while absent
	absenceStored bool
	ended         bool
	resumed       bool     // its client has come back to it at least once
	prospect      prospect // while absent
	timer         deadline.Timer
	absent        *list.Element

	// Its place among the targets of the message that is being published.
	matched uint64
	target  int
}

// Refusal names a publish that reached local subscribers, and was refused for the
// upstream. If the client sends it again, they must not get it twice.
type Refusal struct {
	PacketID uint16
	Sum      uint32            // of its payload
	Local    journal.SyncPoint // that makes their copies safe
}

// Account returns who is charged for s.
func (s *Session) Account() *ledger.Account { return s.account }

// Memory returns what s is charged, without its queue.
func (s *Session) Memory() int64 { return s.memory }

// charge adds to what s costs. Disk counts only if s is stored.
func (s *Session) charge(memory, disk int64) {
	s.memory += memory
	s.account.Add(ledger.SessionMemory, memory)
	s.chargeLeaked(memory)
	if s.Stored() {
		s.disk += disk
		s.account.Add(ledger.SessionDisk, disk)
	}
}

// moveTo charges s to another account, as when its client returns by another listener.
func (s *Session) moveTo(account *ledger.Account) {
	chargeAll := func(sign int64) {
		s.account.Add(ledger.Sessions, sign)
		s.account.Add(ledger.SessionMemory, sign*s.memory)
		s.account.Add(ledger.SessionDisk, sign*s.disk)
		for _, part := range [][]Delivery{s.queue.inFlight.Items(), s.queue.waiting.Items()} {
			for i := range part {
				s.chargeDelivery(&part[i], sign)
			}
		}
	}
	account.Inherit(s.account)
	chargeAll(-1)
	s.account = account
	chargeAll(1)
}

// Stored reports whether s outlasts its connection, and so has rows on disk.
func (s *Session) Stored() bool { return s.number != 0 }

// Client returns who s is to an access policy.
func (s *Session) Client() *access.Client { return &s.client }

// MayReceive reports whether s may be sent a topic that one of its subscriptions selects.
func (s *Session) MayReceive(name string) bool { return s.table.Policy.MayDeliver(&s.client, name) }

// AwaitSync asks for a sync, if s is stored.
func (s *Session) AwaitSync() journal.SyncPoint { return s.table.Journal.AwaitIf(s.Stored()) }

func (s *Session) hasStoredContent() bool {
	return s.Stored() && len(s.subscriptions)+len(s.received)+s.queue.len() > 0
}

// Terms are what an accepted CONNECT sets.
type Terms struct {
	Expiry    time.Duration
	Will      *Will
	Certified bool
	Client    access.Client
	Account   *ledger.Account
}

// Attach gives s to a connection.
func (s *Session) Attach(c Conn, terms Terms) {
	t := s.table
	changed := terms.Expiry != s.Expiry || terms.Certified != s.Certified || terms.Client != s.client || terms.Account != s.account
	wasAbsent, unhurried := s.absenceStored, s.absenceStored && s.timeLeft() > ampleExpiry
	returns := s.absent != nil

	s.Conn, s.Expiry, s.left, s.absenceStored, s.queue.resent = c, terms.Expiry, clock.Stamp{}, false, 0
	s.queue.awaitsSync, s.queue.caughtUp = false, 0
	s.endAbsence()
	s.resumed = s.resumed || returns // stored with its next change, so that reconnecting costs no flash
	if terms.Account != s.account {
		s.moveTo(terms.Account)
	}
	s.setCertified(terms.Certified)
	s.CancelWill() // [MQTT-3.1.3-9]
	if terms.Will != nil {
		s.setWill(terms.Will)
		s.cancelRestoredWills()
	}
	s.ApplyAccess(terms.Client)
	for id := range s.received {
		s.received[id] = false
	}
	if s.Will != nil {
		t.wills.connected(s)
	}
	switch {
	case changed, s.queue.waiting.Len() > 0, wasAbsent && !unhurried:
		s.store(t.Journal.State.Put)
	case wasAbsent:
		s.store(t.Journal.State.PutLazy)
	}
}

// SetExpiry changes how long s is kept once absent.
func (s *Session) SetExpiry(expiry time.Duration) {
	s.Expiry = expiry
	s.store(s.table.Journal.State.Put)
}

// Detach notes that s's connection has ended. If the gateway forced that, a queue
// that ends with it counts as dropped.
func (s *Session) Detach(forced bool) {
	s.Conn, s.left = nil, s.table.Timers.Stamp()
	s.table.wills.disconnected(s)
	switch {
	case s.Expiry == 0:
		s.Discard(forced)
		return
	case s.Will == nil:
	case s.Will.Delay == 0:
		s.publishWill()
	default:
		s.storeDelayedWill()
		s.storeAbsence()
	}
	s.Shrink()
	s.account.Leaving()
	s.beginAbsence()
}

func (s *Session) setCertified(certified bool) {
	switch counts := s.table.certified; {
	case certified == s.Certified:
	case certified:
		counts[s.Device]++
	case counts[s.Device] == 1:
		delete(counts, s.Device)
	default:
		counts[s.Device]--
	}
	s.Certified = certified
}

// Discard ends an absent session. Its queue counts as dropped if it expired, and
// not if the client itself wanted no more of it.
func (s *Session) Discard(expired bool) {
	t := s.table
	t.remove(s)
	s.ended = true
	s.account.Add(ledger.Sessions, -1)
	s.endAbsence()
	s.setCertified(false)
	for key := range s.subscriptions {
		s.Unsubscribe(key)
	}
	for id := range s.received {
		s.Release(id)
	}
	s.emptyQueue(expired)
	s.Shrink()
	s.deleteRow(sessionRow(s.number), s.rowSize())
	s.publishWill()
	s.charge(-s.memory, 0)
}

// Received reports whether a QoS 2 publish with that id awaits PUBREL, and
// whether it came on the present connection.
func (s *Session) Received(id uint16) (onThisConnection, known bool) {
	onThisConnection, known = s.received[id]
	return onThisConnection, known
}

// CheckReceive says why s cannot take another QoS 2 publish, if it cannot.
func (s *Session) CheckReceive() error {
	if len(s.received) < MaxInFlight {
		return nil
	}
	return s.checkRoom(receivedMemory, ledger.RowOverhead)
}

// PlanReceive adds to change what keeps a QoS 2 publish from being taken twice.
func (s *Session) PlanReceive(change *buffer.Change, id uint16) {
	change.Put(buffer.Sessions, receivedRow(s.number, id), []byte{})
}

// Receive notes that a QoS 2 publish awaits PUBREL.
func (s *Session) Receive(id uint16) {
	if s.received == nil {
		s.received = map[uint16]bool{}
	}
	if _, known := s.received[id]; !known {
		s.charge(receivedMemory, ledger.RowOverhead)
	}
	s.received[id] = s.Conn != nil
}

// Release undoes Receive.
func (s *Session) Release(id uint16) {
	s.received = shrink.Delete(s.received, id, &s.peak.received)
	s.charge(-receivedMemory, 0)
	s.deleteRow(receivedRow(s.number, id), ledger.RowOverhead)
}
