package link

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/eclipse/paho.golang/packets"

	"github.com/pulsegate/pulsegate/buffer/message"
)

// The identifiers up to this one are left to the libraries, for SUBSCRIBE and UNSUBSCRIBE.
const requestIDs = 1023

// Publish queues m without waiting for the network, and keeps no reference to
// it. Above QoS 0, an Ack with the returned id follows unless the link ends.
// The caller keeps within the Terms.
func (l *Link) Publish(m *message.Message) (id uint16, err error) {
	if bodySize(m, l.Version()) > MaxPacketSize-5 {
		l.fail(errors.New("a message is larger than MQTT can carry"))
	}
	if id, err = l.claimID(m.QoS); err != nil {
		l.fail(err)
		return 0, err
	}
	l.wire.Lock()
	defer l.wire.Unlock()
	l.wire.pending = appendPublish(l.wire.pending, m, id, l.Version())
	return id, nil
}

func (l *Link) claimID(qos byte) (uint16, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil || qos == 0 {
		return 0, l.err
	}
	for range math.MaxUint16 {
		if l.lastID = max(l.lastID+1, requestIDs+1); !l.flying.has(l.lastID) {
			l.flying.add(l.lastID)
			return l.lastID, nil
		}
	}
	return 0, errors.New("every packet identifier is in use")
}

// PacketSize returns the bytes that publishing m takes, as Maximum Packet Size counts them.
func (l *Link) PacketSize(m *message.Message) int { return 1 + withLength(bodySize(m, l.Version())) }

func bodySize(m *message.Message, version Version) int {
	size := fieldSize(len(m.Topic)) + len(m.Payload)
	if m.QoS > 0 {
		size += 2
	}
	if version == V5 {
		size += withLength(propertiesSize(m.Properties))
	}
	return size
}

func propertiesSize(p *message.Properties) (size int) {
	if p == nil {
		return 0
	}
	if p.UTF8 {
		size += 2
	}
	if p.Expires {
		size += 5
	}
	for _, length := range [...]int{len(p.ContentType), len(p.ResponseTopic), len(p.CorrelationData)} {
		if length > 0 {
			size += 1 + fieldSize(length)
		}
	}
	for _, u := range p.User {
		size += 1 + fieldSize(len(u.Name)) + fieldSize(len(u.Value))
	}
	return size
}

// A field is cut to the length that MQTT can announce, as the libraries do.
func fieldSize(length int) int { return 2 + min(length, math.MaxUint16) }

// withLength adds the variable byte integer that announces size bytes.
func withLength(size int) int {
	total := size + 1
	for ; size >= 128; size >>= 7 {
		total++
	}
	return total
}

// appendPublish follows section 3.3 of each version.
func appendPublish(dst []byte, m *message.Message, id uint16, version Version) []byte {
	first := packets.PUBLISH<<4 | m.QoS<<1
	if m.Retain {
		first |= 1
	}
	dst = appendField(binary.AppendUvarint(append(dst, first), uint64(bodySize(m, version))), m.Topic)
	if m.QoS > 0 {
		dst = binary.BigEndian.AppendUint16(dst, id)
	}
	if version != V5 {
		return append(dst, m.Payload...)
	}
	dst = binary.AppendUvarint(dst, uint64(propertiesSize(m.Properties)))
	if p := m.Properties; p != nil {
		if p.UTF8 {
			dst = append(dst, packets.PropPayloadFormat, 1)
		}
		if p.Expires {
			dst = binary.BigEndian.AppendUint32(append(dst, packets.PropMessageExpiry), p.Expiry)
		}
		dst = appendOptional(dst, packets.PropContentType, p.ContentType)
		dst = appendOptional(dst, packets.PropResponseTopic, p.ResponseTopic)
		dst = appendOptional(dst, packets.PropCorrelationData, p.CorrelationData)
		for _, u := range p.User {
			dst = appendField(appendField(append(dst, packets.PropUser), u.Name), u.Value)
		}
	}
	return append(dst, m.Payload...)
}

func appendOptional[T string | []byte](dst []byte, property byte, value T) []byte {
	if len(value) == 0 {
		return dst
	}
	return appendField(append(dst, property), value)
}

func appendField[T string | []byte](dst []byte, value T) []byte {
	value = value[:min(len(value), math.MaxUint16)]
	return append(binary.BigEndian.AppendUint16(dst, uint16(len(value))), value...)
}
