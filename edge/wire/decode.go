package wire

import (
	"bytes"
	"encoding/binary"
	"strings"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/buffer/message/packet"
)

var errTrailing = malformed("bytes after the end")

// Decoder decodes frames, one at a time. The zero Decoder is ready.
type Decoder struct {
	// A packets.Packet is 800 bytes, so there is just this one.
	packet packets.Packet
}

func (d *Decoder) start(v Version, f Frame) *packets.Packet {
	d.packet = packets.Packet{}
	d.packet.ProtocolVersion = byte(v)
	d.packet.FixedHeader = packets.FixedHeader{Type: f.Type, Qos: f.QoS, Remaining: len(f.Body)}
	return &d.packet
}

// Publish is a PUBLISH packet, in either direction.
type Publish = packet.Publish

// Publish decodes a PUBLISH into p, whose topic and payload then point into the
// frame. The topic is valid text, and is empty only if there is an alias.
func (d *Decoder) Publish(v Version, f Frame, p *Publish) error {
	// MQTT 5's properties lead what 3.1.1 calls the payload. Most messages have
	// none, and mochi would allocate to find that out.
	pk := &d.packet
	pk.ProtocolVersion, pk.FixedHeader.Qos, pk.PacketID = byte(V311), f.QoS, 0
	if err := pk.PublishDecode(f.Body); err != nil {
		return err
	}
	*p = Publish{ID: pk.PacketID}
	p.Topic, p.Payload, p.QoS, p.Retain = pk.TopicName, pk.Payload, f.QoS, f.Retain
	if v == V5 {
		if err := d.publishProperties(p); err != nil {
			return err
		}
	}
	switch {
	case p.QoS > 0 && p.ID == 0:
		return packets.ErrProtocolViolationNoPacketID
	case p.Topic == "" && p.Alias == 0:
		return packets.ErrProtocolViolationNoTopic
	}
	return nil
}

func (d *Decoder) publishProperties(p *Publish) error {
	seen, payload, err := d.properties(packets.Publish, p.Payload)
	p.Payload = payload
	if err != nil || seen == 0 {
		return err
	}
	p.Alias = d.packet.Properties.TopicAlias
	switch {
	case seen.has(packets.PropTopicAlias) && p.Alias == 0:
		return packets.ErrTopicAliasInvalid
	case seen.has(packets.PropSubscriptionIdentifier):
		return packets.ErrProtocolViolationSurplusSubID
	}
	p.Properties, err = messageProperties(&d.packet.Properties, seen)
	return err
}

// properties decodes the list at the start of data into d.packet, if it is not empty.
func (d *Decoder) properties(packetType byte, data []byte) (seen propertySet, rest []byte, err error) {
	seen, rest, err = scanProperties(data)
	if err != nil || seen == 0 {
		return 0, rest, err
	}
	d.packet.Properties = packets.Properties{}
	if _, err := d.packet.Properties.Decode(packetType, bytes.NewBuffer(data)); err != nil {
		return 0, nil, malformed(err.Error())
	}
	return seen, rest, nil
}

// reason decodes the optional reason code and properties that end a packet.
// mochi ignores a DISCONNECT's reason code when no properties follow it.
func (d *Decoder) reason(v Version, packetType byte, tail []byte) (reason byte, seen propertySet, err error) {
	if v == V5 && len(tail) > 0 {
		reason, tail = tail[0], tail[1:]
		if len(tail) > 0 {
			seen, tail, err = d.properties(packetType, tail)
			if err != nil {
				return 0, 0, err
			}
		}
	}
	switch {
	case len(tail) > 0:
		return 0, 0, errTrailing
	case reason != 0 && strings.IndexByte(clientReasons[packetType], reason) < 0:
		return 0, 0, packets.ErrProtocolViolationInvalidReason
	}
	return reason, seen, nil
}

// The reason codes besides success that a client may send (MQTT 5.0, 2.4).
var clientReasons = map[byte]string{
	packets.Puback:     "\x10\x80\x83\x87\x90\x91\x97\x99",
	packets.Pubrec:     "\x10\x80\x83\x87\x90\x91\x97\x99",
	packets.Pubrel:     "\x92",
	packets.Pubcomp:    "\x92",
	packets.Disconnect: "\x04\x80\x81\x82\x83\x90\x93\x94\x95\x96\x97\x98\x99",
}

// Ack decodes a PUBACK, PUBREC, PUBREL or PUBCOMP.
func (d *Decoder) Ack(v Version, f Frame) (id uint16, reason byte, err error) {
	if len(f.Body) < 2 {
		return 0, 0, packets.ErrMalformedPacketID
	}
	id = binary.BigEndian.Uint16(f.Body)
	if id == 0 {
		return 0, 0, packets.ErrProtocolViolationNoPacketID
	}
	reason, _, err = d.reason(v, f.Type, f.Body[2:])
	return id, reason, err
}

// Disconnect is a DISCONNECT packet.
type Disconnect struct {
	KeepWill      bool
	SetsExpiry    bool
	SessionExpiry time.Duration
}

// Disconnect decodes a DISCONNECT.
func (d *Decoder) Disconnect(v Version, f Frame) (Disconnect, error) {
	reason, seen, err := d.reason(v, f.Type, f.Body)
	result := Disconnect{KeepWill: reason != 0} // [MQTT-3.14.4-3]
	if seen.has(packets.PropSessionExpiryInterval) {
		result.SetsExpiry, result.SessionExpiry = true, seconds(d.packet.Properties.SessionExpiryInterval)
	}
	return result, err
}

// Subscribe decodes a SUBSCRIBE. The filters are valid text that points into
// the frame.
func (d *Decoder) Subscribe(v Version, f Frame) (id uint16, filters []packets.Subscription, err error) {
	if err := scanSubscribe(v, f.Body); err != nil {
		return 0, nil, err
	}
	pk := d.start(v, f)
	return filtersOf(pk, pk.SubscribeDecode(f.Body), pk.SubscribeValidate)
}

// scanSubscribe checks the options bytes: mochi panics on a missing one, and
// ignores reserved bits.
func scanSubscribe(v Version, body []byte) (err error) {
	rest, reserved := skip(body, 2), byte(0xfc)
	if v == V5 {
		reserved = 0xc0
		_, rest, err = scanProperties(rest)
		if err != nil {
			return err
		}
	}
	for len(rest) > 0 {
		rest = skip(rest, stringSize(rest))
		switch {
		case len(rest) == 0:
			return malformed("a filter has no options")
		case rest[0]&reserved != 0:
			return malformed("reserved subscription options are set")
		case rest[0]>>4 == 3:
			return Violation("retain handling is 3")
		}
		rest = rest[1:]
	}
	return nil
}

// Unsubscribe decodes an UNSUBSCRIBE, as Subscribe does.
func (d *Decoder) Unsubscribe(v Version, f Frame) (id uint16, filters []packets.Subscription, err error) {
	if v == V5 {
		if _, _, err := scanProperties(skip(f.Body, 2)); err != nil {
			return 0, nil, err
		}
	}
	pk := d.start(v, f)
	return filtersOf(pk, pk.UnsubscribeDecode(f.Body), pk.UnsubscribeValidate)
}

func filtersOf(pk *packets.Packet, decodeErr error, validate func() packets.Code) (uint16, []packets.Subscription, error) {
	if decodeErr != nil {
		return 0, nil, decodeErr
	}
	if code := validate(); Failed(code.Code) {
		return 0, nil, code
	}
	return pk.PacketID, pk.Filters, nil
}
