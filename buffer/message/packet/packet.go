// Package packet holds the parts of MQTT's encoding that a server and a client
// share: the protocol level, the variable byte integer, and PUBLISH.
package packet

import (
	"encoding/binary"
	"errors"
	"math"
	"math/bits"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/buffer/message"
)

// Version is the protocol level in CONNECT.
type Version byte

// The protocol levels.
const (
	V31  Version = 3
	V311 Version = 4
	V5   Version = 5
)

func (v Version) String() string {
	return map[Version]string{V31: "3.1", V311: "3.1.1", V5: "5"}[v]
}

// MaxSize is the largest packet that MQTT can frame (MQTT 5.0, 2.1.4).
const MaxSize = 1 + 4 + 268_435_455

// ReadLength reads a variable byte integer (MQTT 5.0, 1.5.5). Its width is zero
// if it is wrong or not all there.
func ReadLength(data []byte, v Version) (value, width int, err error) {
	for i, b := range data {
		value |= int(b&0x7f) << (7 * i)
		switch {
		case b == 0 && i > 0 && v == V5:
			return 0, 0, errors.New("a length is not in its shortest form")
		case b < 0x80:
			return value, i + 1, nil
		case i == 3:
			return 0, 0, errors.New("a length has more than four bytes")
		}
	}
	return 0, 0, nil
}

// AppendLength appends a variable byte integer, which is encoding/binary's unsigned varint.
func AppendLength(dst []byte, n int) []byte { return binary.AppendUvarint(dst, uint64(n)) }

func lengthWidth(n int) int { return (bits.Len(uint(n)|1) + 6) / 7 }

// Publish is a PUBLISH packet, in either direction. It is encoded here because
// mochi and paho allocate for each field, and mochi leaves out properties that
// a server must forward.
type Publish struct {
	message.Message
	ID    uint16
	Alias uint16

	// Only from a server.
	Dup             bool
	Waited          uint32 // seconds to take off the expiry interval
	SubscriptionIDs []uint32
}

// Room for the usual properties, so that they stay on the stack.
const usualProperties = 96

// Size returns the length of the whole packet, as Maximum Packet Size counts it.
func (p *Publish) Size(v Version) int {
	var scratch [usualProperties]byte
	_, remaining := p.layOut(scratch[:0], v)
	return 1 + lengthWidth(remaining) + remaining
}

func (p *Publish) layOut(scratch []byte, v Version) (properties []byte, remaining int) {
	remaining = 2 + min(len(p.Topic), math.MaxUint16) + len(p.Payload)
	if p.QoS > 0 {
		remaining += 2
	}
	if v == V5 {
		properties = p.appendProperties(scratch)
		remaining += lengthWidth(len(properties)) + len(properties)
	}
	return properties, remaining
}

// AppendPublish encodes p (section 3.3 of each version), unless it would be larger than limit.
func AppendPublish(dst []byte, v Version, p *Publish, limit int) (_ []byte, fits bool) {
	var scratch [usualProperties]byte
	properties, remaining := p.layOut(scratch[:0], v)
	if 1+lengthWidth(remaining)+remaining > limit {
		return dst, false
	}
	first := packets.Publish<<4 | p.QoS<<1
	if p.Dup {
		first |= 0x08
	}
	if p.Retain {
		first |= 1
	}
	dst = appendString(AppendLength(append(dst, first), remaining), p.Topic)
	if p.QoS > 0 {
		dst = binary.BigEndian.AppendUint16(dst, p.ID)
	}
	if v == V5 {
		dst = append(AppendLength(dst, len(properties)), properties...)
	}
	return append(dst, p.Payload...), true
}

func (p *Publish) appendProperties(dst []byte) []byte {
	if p.Alias != 0 {
		dst = binary.BigEndian.AppendUint16(append(dst, packets.PropTopicAlias), p.Alias)
	}
	for _, id := range p.SubscriptionIDs {
		dst = AppendLength(append(dst, packets.PropSubscriptionIdentifier), int(id))
	}
	own := p.Properties
	if own == nil {
		return dst
	}
	if own.UTF8 {
		dst = append(dst, packets.PropPayloadFormat, 1)
	} else if own.Binary {
		dst = append(dst, packets.PropPayloadFormat, 0)
	}
	if own.Expires {
		dst = binary.BigEndian.AppendUint32(append(dst, packets.PropMessageExpiryInterval), own.Expiry-min(p.Waited, own.Expiry))
	}
	if own.ContentType != "" {
		dst = appendString(append(dst, packets.PropContentType), own.ContentType)
	}
	if own.ResponseTopic != "" {
		dst = appendString(append(dst, packets.PropResponseTopic), own.ResponseTopic)
	}
	if own.CorrelationData != nil {
		dst = appendString(append(dst, packets.PropCorrelationData), own.CorrelationData)
	}
	for _, user := range own.User {
		dst = appendString(appendString(append(dst, packets.PropUser), user.Name), user.Value)
	}
	return dst
}

// appendString cuts s to the length that MQTT can announce, as the libraries do.
func appendString[T string | []byte](dst []byte, s T) []byte {
	s = s[:min(len(s), math.MaxUint16)]
	return append(binary.BigEndian.AppendUint16(dst, uint16(len(s))), s...)
}
