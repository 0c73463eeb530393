// Package kept holds a message that outlives its packet. Queues and the retained
// store share one copy of it.
package kept

import (
	"bytes"
	"time"

	"github.com/pulsegate/pulsegate/buffer/field"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/edge/deadline"
	"github.com/pulsegate/pulsegate/edge/journal"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// What a message takes in memory beyond its own bytes.
const (
	Overhead             = 136
	propertiesOverhead   = 128
	userPropertyOverhead = 32
)

// Message is a message and when it came.
type Message struct {
	message.Message
	Received clock.Stamp
	Size     int64
	Sender   uint32 // a hash of the publisher's name; zero after a restart

	// The queues' own notes.
	Deliveries, StoredDeliveries int32
	SharerDeliveries             int32
	Sharer                       *ledger.Account   // a device that is charged once for its several deliveries
	Row                          uint64            // where it is stored, while it has stored deliveries
	RowPlanned                   uint64            // the publication that last planned to store it
	Gate                         journal.SyncPoint // a QoS 2 delivery does not start before this
}

// New copies m's payload. Its topic and properties must not change.
func New(m *message.Message, received clock.Stamp) *Message {
	return &Message{Received: received, Size: sizeOf(m), Message: message.Message{
		Topic: m.Topic, Payload: bytes.Clone(m.Payload), QoS: m.QoS, Retain: m.Retain, Properties: m.Properties,
	}}
}

func sizeOf(m *message.Message) int64 {
	size := len(m.Topic) + len(m.Payload)
	if p := m.Properties; p != nil {
		size += len(p.ContentType) + len(p.ResponseTopic) + len(p.CorrelationData)
		for _, user := range p.User {
			size += len(user.Name) + len(user.Value) + userPropertyOverhead
		}
	}
	return int64(size)
}

// Memory returns what m takes.
func (m *Message) Memory() int64 { return memory(m.Size, m.Properties) }

// MemoryOf returns what m would take if it were kept.
func MemoryOf(m *message.Message) int64 { return memory(sizeOf(m), m.Properties) }

// The allocator rounds sizes up by about a sixteenth.
func memory(size int64, p *message.Properties) int64 {
	if p != nil {
		size += propertiesOverhead
	}
	return Overhead + size + size/16
}

// Expires reports whether m has an expiry interval.
func (m *Message) Expires() bool { return m.Properties != nil && m.Properties.Expires }

// Expired reports whether that has passed.
func (m *Message) Expired(timers *deadline.Schedule) bool {
	return m.Expires() && timers.Age(m.Received) > time.Duration(m.Properties.Expiry)*time.Second
}

// Append appends m's stored form.
func (m *Message) Append(dst []byte) []byte {
	return message.Append(field.AppendUvarints(dst, uint64(m.Received.Boot), uint64(m.Received.At)), &m.Message)
}

// Read undoes Append, and returns nil if the row is damaged.
func Read(value *field.Reader) *Message {
	received, m := clock.Stamp{Boot: clock.BootID(value.Uvarint()), At: clock.Instant(value.Uvarint())}, message.Read(value)
	if value.Failed {
		return nil
	}
	if p := m.Properties; p != nil {
		p.CorrelationData = bytes.Clone(p.CorrelationData) // or it would keep the whole row
	}
	return New(&m, received)
}
