package link

import (
	"encoding/binary"
	"math"

	"github.com/eclipse/paho.golang/packets"

	"github.com/pulsegate/pulsegate/buffer/message"
)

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

// appendPublish5 appends a PUBLISH of MQTT 5 (3.3). The library's encoder makes
// 400 bytes of garbage for each.
func appendPublish5(dst []byte, m *message.Message, id uint16) []byte {
	first := packets.PUBLISH<<4 | m.QoS<<1
	if m.Retain {
		first |= 1
	}
	dst = appendField(binary.AppendUvarint(append(dst, first), uint64(bodySize(m, V5))), m.Topic)
	if m.QoS > 0 {
		dst = binary.BigEndian.AppendUint16(dst, id)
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
