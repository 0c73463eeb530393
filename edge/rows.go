package edge

import (
	"encoding/binary"
	"encoding/hex"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message"
)

// This file writes the broker's rows and load.go reads them. The layouts are in
// docs/broker.md. A session's own row sorts before its other rows, and messages
// sort before deliveries, so one pass in key order rebuilds everything.

const (
	numberWidth = 16 // hexadecimal digits

	subscriptionMark = "/s/"
	receivedMark     = "/r/"
	willMark         = "/w/"
	messageMark      = "m"
	deliveryMark     = "q"
)

// The flags of a session, a subscription and a delivery.
const (
	unconfinedFlag = 1 << iota
	certifiedFlag
	plainFlag
)

const (
	noLocalFlag = 1 << iota
	retainAsPublishedFlag
)

const (
	retainFlag = 1 << iota
	maybeSentFlag
	releasedFlag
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

func (k sessionKey) rowSize() int64 { return int64(len(k.device) + len(k.clientID) + rowOverhead) }

func subscriptionRowSize(filter string) int64 { return int64(len(filter) + rowOverhead) }

func appendNumbers(dst []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		dst = binary.AppendUvarint(dst, n)
	}
	return dst
}

func flagIf(set bool, flag uint64) uint64 {
	if set {
		return flag
	}
	return 0
}

func (b *Broker) storeSession(s *session, put putFunc) {
	if !s.stored() {
		return
	}
	// A connected client may be sent all that it has; an absent one, no more.
	sentBelow := s.outbox.nextSequence
	if s.conn == nil {
		sentBelow = 0
		if flight := s.outbox.flight.Items(); len(flight) > 0 {
			sentBelow = flight[len(flight)-1].sequence + 1
		}
	}
	b.row = appendNumbers(b.row[:0], flagIf(s.unconfined, unconfinedFlag)|flagIf(s.certified, certifiedFlag)|flagIf(s.plain, plainFlag),
		uint64(s.expiry/time.Millisecond), uint64(s.left.Boot), uint64(s.left.At), sentBelow)
	b.row = append(append(append(b.row, s.device...), 0), s.clientID...)
	put(buffer.Sessions, sessionRow(s.number), b.row)
}

// storeAbsence writes down when s left. If that is lost, s only expires later.
func (b *Broker) storeAbsence(s *session) {
	if !s.absenceStored {
		s.absenceStored = true
		b.storeSession(s, b.journal.state.PutLazy)
	}
}

// storeWill keeps a will that is waiting out its delay, if there is room.
func (b *Broker) storeWill(s *session) {
	b.row = message.Append(appendNumbers(b.row[:0], uint64(s.willDelay/time.Millisecond)), s.will)
	if size := int64(len(b.row) + rowOverhead); b.usage.fitsSessionRow(size) {
		s.willRowSize = size
		b.usage.sessionRows += size
		b.journal.state.Put(buffer.Sessions, willRow(s.number), b.row)
	}
}

func (b *Broker) storeSubscription(sub *subscription) {
	if s := sub.session; s.stored() {
		s.subscribed = b.journal.open
		b.row = appendNumbers(b.row[:0], flagIf(sub.noLocal, noLocalFlag)|flagIf(sub.retainAsPublished, retainAsPublishedFlag),
			uint64(sub.qos), uint64(sub.id))
		b.journal.state.Put(buffer.Sessions, subscriptionRow(s.number, sub.group.key), b.row)
	}
}

func (b *Broker) storeMessage(put putFunc, table buffer.Table, key string, k *kept) {
	b.row = message.Append(appendNumbers(b.row[:0], uint64(k.received.Boot), uint64(k.received.At)), &k.Message)
	put(table, key, b.row)
}

func (b *Broker) storeDelivery(put putFunc, s *session, d *delivery) {
	var matched via
	if d.via != nil {
		matched = *d.via
	}
	b.row = appendNumbers(b.row[:0],
		flagIf(d.retain, retainFlag)|flagIf(s.conn != nil, maybeSentFlag)|flagIf(d.released, releasedFlag),
		uint64(d.qos), d.row, uint64(len(matched.ids)))
	for _, id := range matched.ids {
		b.row = appendNumbers(b.row, uint64(id))
	}
	b.row = append(b.row, matched.share...)
	put(buffer.Queues, deliveryRow(s.number, d.sequence), b.row)
}
