package wire

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/message/packet"
	"github.com/pulsegate/pulsegate/buffer/message/topic"
)

// propertySet says which properties a packet has. mochi cannot tell most absent
// ones from zero.
type propertySet uint64

func (s propertySet) has(id byte) bool { return s&(1<<id) != 0 }

// scanProperties checks the property list at the start of data, and returns
// what follows it. mochi accepts repeats, forbidden values and a last property
// that runs past the list's end (MQTT 5.0, 2.2.2).
func scanProperties(data []byte) (seen propertySet, rest []byte, err error) {
	size, width, _ := packet.ReadLength(data, V5)
	if width == 0 || size > len(data)-width {
		return 0, nil, packets.ErrMalformedProperties
	}
	for list := data[width : width+size]; len(list) > 0; {
		id := list[0]
		n := valueSize(id, list[1:])
		if n == 0 || n >= len(list) {
			return 0, nil, packets.ErrMalformedProperties
		}
		if seen.has(id) && id != packets.PropUser {
			return 0, nil, Violation("a property is repeated")
		}
		if !valueAllowed(id, list[1:1+n]) {
			return 0, nil, Violation("a property's value is out of range")
		}
		seen |= 1 << id
		list = list[1+n:]
	}
	return seen, data[width+size:], nil
}

// valueSize is zero for a property that no client may send.
func valueSize(id byte, value []byte) int {
	switch id {
	case packets.PropPayloadFormat, packets.PropRequestProblemInfo, packets.PropRequestResponseInfo:
		return 1
	case packets.PropReceiveMaximum, packets.PropTopicAliasMaximum, packets.PropTopicAlias:
		return 2
	case packets.PropMessageExpiryInterval, packets.PropSessionExpiryInterval,
		packets.PropWillDelayInterval, packets.PropMaximumPacketSize:
		return 4
	case packets.PropSubscriptionIdentifier:
		_, width, _ := packet.ReadLength(value, V5)
		return width
	case packets.PropContentType, packets.PropResponseTopic, packets.PropCorrelationData, packets.PropReasonString,
		packets.PropAuthenticationMethod, packets.PropAuthenticationData, packets.PropServerReference:
		return stringSize(value)
	case packets.PropUser:
		name := stringSize(value)
		return name + stringSize(skip(value, name))
	}
	return 0
}

func valueAllowed(id byte, value []byte) bool {
	switch id {
	case packets.PropPayloadFormat, packets.PropRequestProblemInfo, packets.PropRequestResponseInfo:
		return value[0] <= 1
	case packets.PropReceiveMaximum, packets.PropMaximumPacketSize, packets.PropSubscriptionIdentifier:
		return slices.Max(value) > 0
	}
	return true
}

// stringSize is the size of the length-prefixed field at the start of data. It
// is more than len(data) if the field is cut short.
func stringSize(data []byte) int {
	if len(data) < 2 {
		return 2
	}
	return 2 + int(binary.BigEndian.Uint16(data))
}

func skip(data []byte, n int) []byte { return data[min(n, len(data)):] }

// messageProperties copies out of p what travels with a message.
func messageProperties(p *packets.Properties, seen propertySet) (*message.Properties, error) {
	if seen&^(1<<packets.PropTopicAlias|1<<packets.PropWillDelayInterval) == 0 {
		return nil, nil
	}
	if seen.has(packets.PropResponseTopic) && topic.CheckName(p.ResponseTopic) != nil {
		return nil, Violation("the response topic is not a topic name")
	}
	kept := &message.Properties{
		Binary:        seen.has(packets.PropPayloadFormat) && p.PayloadFormat == 0,
		UTF8:          p.PayloadFormat == 1,
		Expires:       seen.has(packets.PropMessageExpiryInterval),
		Expiry:        p.MessageExpiryInterval,
		ContentType:   strings.Clone(p.ContentType),
		ResponseTopic: strings.Clone(p.ResponseTopic),
	}
	if seen.has(packets.PropCorrelationData) {
		kept.CorrelationData = append([]byte{}, p.CorrelationData...)
	}
	kept.User = slices.Grow(kept.User, len(p.User))
	for _, user := range p.User {
		kept.User = append(kept.User, message.UserProperty{Name: strings.Clone(user.Key), Value: strings.Clone(user.Val)})
	}
	return kept, nil
}
