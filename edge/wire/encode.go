package wire

import (
	"bytes"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
)

// Pingresp is the whole PINGRESP packet.
const Pingresp = "\xd0\x00"

// AppendAck encodes a PUBACK, PUBREC, PUBREL or PUBCOMP.
func AppendAck(dst []byte, v Version, packetType byte, id uint16, reason byte) []byte {
	first := packetType << 4
	if packetType == packets.Pubrel {
		first |= 2
	}
	if v == V5 && reason != 0 {
		return append(dst, first, 3, byte(id>>8), byte(id), reason)
	}
	return append(dst, first, 2, byte(id>>8), byte(id))
}

// Connack accepts a connection. All but SessionPresent is for MQTT 5.
type Connack struct {
	SessionPresent bool
	AssignedID     string
	SessionExpiry  time.Duration // if it is not what the client asked for
	ReceiveMaximum uint16
	TopicAliases   uint16
	MaxPacket      int
}

// Encode returns the packet.
func (c Connack) Encode(v Version) []byte {
	pk := packets.Packet{SessionPresent: c.SessionPresent && v != V31} // 3.1 has no such flag
	pk.Properties = packets.Properties{
		AssignedClientID:          c.AssignedID,
		SessionExpiryInterval:     uint32(c.SessionExpiry / time.Second),
		SessionExpiryIntervalFlag: c.SessionExpiry != 0,
		ReceiveMaximum:            c.ReceiveMaximum,
		TopicAliasMaximum:         c.TopicAliases,
		MaximumPacketSize:         uint32(c.MaxPacket),
	}
	var out bytes.Buffer
	_ = prepare(&pk, v, packets.Connack).ConnackEncode(&out) // it cannot fail
	return out.Bytes()
}

// The return codes of MQTT 3 that have a counterpart among the reason codes.
var returnCodes = map[byte]packets.Code{
	packets.ErrUnsupportedProtocolVersion.Code: packets.Err3UnsupportedProtocolVersion,
	packets.ErrClientIdentifierNotValid.Code:   packets.Err3ClientIdentifierNotValid,
	packets.ErrQuotaExceeded.Code:              packets.Err3ServerUnavailable,
	packets.ErrNotAuthorized.Code:              packets.Err3NotAuthorized,
}

// AppendRefusal encodes the CONNACK that refuses a connection, if v has one for
// that reason.
func AppendRefusal(dst []byte, v Version, reason byte) []byte {
	if v == V5 {
		return append(dst, packets.Connack<<4, 3, 0, reason, 0)
	}
	if code, ok := returnCodes[reason]; ok && v != 0 {
		return append(dst, packets.Connack<<4, 2, 0, code.Code)
	}
	return dst
}

// AppendDisconnect encodes the server's DISCONNECT, which only MQTT 5 has.
func AppendDisconnect(dst []byte, v Version, reason byte) []byte {
	if v != V5 {
		return dst
	}
	return append(dst, packets.Disconnect<<4, 2, reason, 0)
}

// Suback returns a SUBACK. It may change reasons.
func Suback(v Version, id uint16, reasons []byte) []byte {
	for i, reason := range reasons {
		if v != V5 && Failed(reason) {
			reasons[i] = packets.ErrUnspecifiedError.Code
		}
	}
	var out bytes.Buffer
	_ = prepare(&packets.Packet{PacketID: id, ReasonCodes: reasons}, v, packets.Suback).SubackEncode(&out) // it cannot fail
	return out.Bytes()
}

// Unsuback returns an UNSUBACK.
func Unsuback(v Version, id uint16, reasons []byte) []byte {
	var out bytes.Buffer
	_ = prepare(&packets.Packet{PacketID: id, ReasonCodes: reasons}, v, packets.Unsuback).UnsubackEncode(&out) // it cannot fail
	return out.Bytes()
}

func prepare(pk *packets.Packet, v Version, packetType byte) *packets.Packet {
	pk.ProtocolVersion, pk.FixedHeader.Type = byte(v), packetType
	return pk
}
