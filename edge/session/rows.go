package session

import (
	"encoding/binary"
	"encoding/hex"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/field"
	"github.com/pulsegate/pulsegate/edge/access"
	"github.com/pulsegate/pulsegate/edge/ledger"
)

// This file writes the broker's rows and load.go reads them. The layouts are in
// docs/internals/broker.md. A session's own row sorts before its other rows, and messages
// sort before deliveries, so one pass in key order rebuilds everything.

const (
	numberWidth = 16 // hexadecimal digits

	subscriptionMark  = "/s/"
	receivedMark      = "/r/"
	willMark          = "/w/"
	connectedWillMark = "w"
	messageMark       = "m"
	deliveryMark      = "q"
)

// The flags of a session, a subscription and a delivery.
const (
	accessAllFlag = 1 << iota
	certifiedFlag
	plainFlag
	accessRulesFlag
	sharedFlag
	unresumedFlag
)

const (
	noLocalFlag = 1 << iota
	retainAsPublishedFlag
)

const (
	retainFlag = 1 << iota
	maybeSentFlag
	releasedFlag
	replayFlag
)

// putFunc is one of a Change's ways to set a key.
type putFunc func(table buffer.Table, key string, value []byte)

func rowKey(mark string, numbers ...uint64) string {
	key := append(make([]byte, 0, 1+2*numberWidth), mark...)
	for _, n := range numbers {
		var raw [8]byte
		binary.BigEndian.PutUint64(raw[:], n)
		key = hex.AppendEncode(key, raw[:])
	}
	return string(key)
}

func sessionRow(session uint64) string            { return rowKey("", session) }
func willRow(session uint64) string               { return sessionRow(session) + willMark }
func messageRow(row uint64) string                { return rowKey(messageMark, row) }
func deliveryRow(session, sequence uint64) string { return rowKey(deliveryMark, session, sequence) }

func subscriptionRow(session uint64, filter string) string {
	return sessionRow(session) + subscriptionMark + filter
}

func receivedRow(session uint64, id uint16) string {
	return sessionRow(session) + rowKey(receivedMark, uint64(id))
}

func (k Key) rowSize() int64 {
	return int64(len(k.Device) + len(k.ClientID) + 3*len(k.Login) + ledger.RowOverhead)
}

func subscriptionRowSize(filter string) int64 { return int64(len(filter) + ledger.RowOverhead) }

func flagIf(set bool, flag uint64) uint64 {
	if set {
		return flag
	}
	return 0
}

func (s *Session) store(put putFunc) {
	if !s.Stored() {
		return
	}
	// A connected client may be sent all that it has; an absent one, no more.
	sentBelow := s.queue.nextSequence
	if s.Conn == nil {
		sentBelow = 0
		if flight := s.queue.inFlight.Items(); len(flight) > 0 {
			sentBelow = flight[len(flight)-1].sequence + 1
		}
	}
	s.table.row = s.appendRow(s.table.row[:0], sentBelow)
	put(buffer.Sessions, sessionRow(s.number), s.table.row)
}

func (s *Session) appendRow(dst []byte, sentBelow uint64) []byte {
	return s.appendIdentity(field.AppendUvarints(dst, s.flags(), uint64(s.Expiry/time.Millisecond), uint64(s.left.Boot), uint64(s.left.At), sentBelow))
}

func (s *Session) flags() uint64 {
	return flagIf(s.client.Mode == access.All, accessAllFlag) | flagIf(s.client.Mode == access.Rules, accessRulesFlag) |
		flagIf(s.Certified, certifiedFlag) | flagIf(s.Plain, plainFlag) | flagIf(s.account.Shared, sharedFlag) |
		flagIf(!s.resumed, unresumedFlag)
}

// appendIdentity ends a row.
func (s *Session) appendIdentity(row []byte) []byte {
	return append(row, strings.Join([]string{s.Device, s.ClientID, s.Login, s.client.User, s.client.Listener, s.account.Source}, "\x00")...)
}

// storeAbsence writes down when s left. If that is lost, s only expires later.
func (s *Session) storeAbsence() {
	if !s.absenceStored {
		s.absenceStored = true
		s.store(s.table.Journal.State.PutLazy)
	}
}

func (s *Session) checkRoom(memory, disk int64) error {
	if err := s.account.Check(ledger.SessionMemory, memory); err != nil {
		return err
	}
	return s.checkRow(disk)
}

func (s *Session) checkRow(size int64) error {
	if !s.Stored() {
		return nil
	}
	return s.account.Check(ledger.SessionDisk, size)
}

func (s *Session) deleteRow(key string, size int64) {
	if s.Stored() {
		s.charge(0, -size)
		s.account.AddUnwritten(1, len(key))
		s.table.Journal.State.Delete(buffer.Sessions, key)
	}
}

func (o Options) appendTo(dst []byte) []byte {
	return field.AppendUvarints(dst, flagIf(o.NoLocal, noLocalFlag)|flagIf(o.RetainAsPublished, retainAsPublishedFlag), uint64(o.QoS), uint64(o.ID))
}

func (sub *Subscription) store() {
	if s := sub.session; s.Stored() {
		s.subscribed = s.table.Journal.Open()
		s.account.AddUnwritten(1, len(sub.group.key))
		s.table.row = sub.appendTo(s.table.row[:0])
		s.table.Journal.State.Put(buffer.Sessions, subscriptionRow(s.number, sub.group.key), s.table.row)
	}
}

func (s *Session) storeDelivery(put putFunc, d *Delivery) {
	var matched via
	if d.via != nil {
		matched = *d.via
	}
	s.table.row = field.AppendUvarints(s.table.row[:0],
		flagIf(d.Retain, retainFlag)|flagIf(s.Conn != nil, maybeSentFlag)|flagIf(d.Released, releasedFlag)|flagIf(d.replay() != nil, replayFlag),
		uint64(d.QoS), d.Kept.Row, uint64(len(matched.ids)))
	for _, id := range matched.ids {
		s.table.row = field.AppendUvarints(s.table.row, uint64(id))
	}
	s.table.row = append(s.table.row, matched.share...)
	put(buffer.Queues, deliveryRow(s.number, d.sequence), s.table.row)
}
