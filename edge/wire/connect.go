package wire

import (
	"bytes"
	"cmp"
	"math"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/message/packet"
)

// Mosquitto's bridges set this bit in an MQTT 3 protocol level.
const bridgeFlag = 0x80

// Connect is a CONNECT packet. It shares no memory with the frame.
type Connect struct {
	Version            Version
	ClientID           string
	Username, Password string // empty if absent
	Clean              bool
	Keepalive          time.Duration
	Will               *message.Message
	WillDelay          time.Duration
	Bridge             bool // it wants no echo of its own messages, and retain flags as published

	// MQTT 5 only. Those that are absent have their default.
	SessionExpiry  time.Duration
	ReceiveMaximum int
	MaxPacket      int
	TopicAliases   int
}

// Connect decodes and checks a CONNECT. On an error, the result's Version says
// in which protocol to refuse it, and is zero if the peer does not speak MQTT.
func (d *Decoder) Connect(f Frame) (Connect, error) {
	version, err := protocolOf(f.Body)
	refused := Connect{Version: version}
	if err != nil {
		return refused, err
	}
	if version != V31 && f.Flagged {
		return Connect{}, malformed("reserved flags are set")
	}
	if version == V31 {
		f.Body = tidyConnect31(f.Body)
	}
	pk := d.start(version, f)
	if err := pk.ConnectDecode(f.Body); err != nil {
		return refused, malformed(err.Error())
	}
	params, properties := &pk.Connect, &pk.Properties
	seen, willSeen, err := scanConnect(f.Body, version, params)
	err = cmp.Or(err, checkConnect(pk, seen))
	if err != nil {
		return refused, err
	}
	c := Connect{
		Version:        version,
		ClientID:       strings.Clone(params.ClientIdentifier),
		Username:       string(params.Username),
		Password:       string(params.Password),
		Clean:          params.Clean,
		Bridge:         pk.ProtocolVersion&bridgeFlag != 0,
		Keepalive:      seconds(uint32(params.Keepalive)),
		WillDelay:      seconds(params.WillProperties.WillDelayInterval),
		SessionExpiry:  seconds(properties.SessionExpiryInterval),
		ReceiveMaximum: int(cmp.Or(properties.ReceiveMaximum, math.MaxUint16)),
		MaxPacket:      int(min(cmp.Or(properties.MaximumPacketSize, packet.MaxSize), packet.MaxSize)),
		TopicAliases:   int(properties.TopicAliasMaximum),
	}
	if params.WillFlag {
		c.Will = &message.Message{
			Topic: strings.Clone(params.WillTopic), Payload: bytes.Clone(params.WillPayload),
			QoS: params.WillQos, Retain: params.WillRetain,
		}
		c.Will.Properties, err = messageProperties(&params.WillProperties, willSeen)
	}
	return c, err
}

func seconds(n uint32) time.Duration { return time.Duration(n) * time.Second }

func protocolOf(body []byte) (Version, error) {
	size := stringSize(body)
	if size >= len(body) {
		return 0, packets.ErrMalformedProtocolName
	}
	switch name, level := string(body[2:size]), Version(body[size]); {
	case name == "MQTT" && (level&^bridgeFlag == V311 || level == V5), name == "MQIsdp" && level&^bridgeFlag == V31:
		return level &^ bridgeFlag, nil
	case name == "MQTT" || name == "MQIsdp":
		return V311, packets.ErrUnsupportedProtocolVersion // [MQTT-3.1.2-2]
	}
	return 0, packets.ErrProtocolViolationProtocolName
}

// tidyConnect31 returns a copy without what only MQTT 3.1 allows: flags that
// mean nothing, and a user name or password that is announced but absent.
func tidyConnect31(body []byte) []byte {
	const cleanFlag, willFlag, willFlags, passwordFlag, usernameFlag = 0x02, 0x04, 0x3c, 0x40, 0x80
	at := stringSize(body) + 1
	if at >= len(body) {
		return body
	}
	keep, fields := byte(cleanFlag), 1
	if body[at]&willFlag != 0 {
		keep, fields = cleanFlag|willFlags, 3
	}
	rest := skip(body, at+3)
	for range fields {
		rest = skip(rest, stringSize(rest))
	}
	for _, flag := range []byte{usernameFlag, passwordFlag} {
		if body[at]&flag == 0 || len(rest) < 2 || stringSize(rest) > len(rest) {
			break
		}
		keep, rest = keep|flag, rest[stringSize(rest):]
	}
	tidy := bytes.Clone(body[:len(body)-len(rest)])
	tidy[at] &= keep
	return tidy
}

// scanConnect walks a CONNECT that mochi has decoded, for the property lists
// and for bytes after its end.
func scanConnect(body []byte, v Version, params *packets.ConnectParams) (seen, willSeen propertySet, err error) {
	rest := skip(body, stringSize(body)+4) // name, level, flags and keepalive
	skipString := func(present bool) {
		if present {
			rest = skip(rest, stringSize(rest))
		}
	}
	if v == V5 {
		seen, rest, err = scanProperties(rest)
		if err != nil {
			return 0, 0, err
		}
	}
	skipString(true)
	if v == V5 && params.WillFlag {
		willSeen, rest, err = scanProperties(rest)
		if err != nil {
			return 0, 0, err
		}
	}
	skipString(params.WillFlag)
	skipString(params.WillFlag)
	skipString(params.UsernameFlag)
	skipString(params.PasswordFlag)
	if len(rest) > 0 {
		return 0, 0, errTrailing
	}
	return seen, willSeen, nil
}

// checkConnect stands in for mochi's ConnectValidate, which refuses an empty
// will payload and an empty password. Both are legal.
func checkConnect(pk *packets.Packet, seen propertySet) error {
	params := &pk.Connect
	switch {
	case pk.ReservedBit != 0:
		return malformed("the reserved flag is set")
	case params.WillQos > 2:
		return malformed("the will's QoS is 3")
	case !params.WillFlag && (params.WillQos != 0 || params.WillRetain):
		return malformed("will flags without a will")
	case !utf8.Valid(params.Username) || bytes.IndexByte(params.Username, 0) >= 0:
		return packets.ErrMalformedUsername
	case Version(pk.ProtocolVersion) == V311 && params.PasswordFlag && !params.UsernameFlag:
		return malformed("a password without a user name") // [MQTT-3.1.2-22]
	case seen.has(packets.PropAuthenticationMethod):
		return packets.ErrBadAuthenticationMethod // [MQTT-4.12.0-1]
	case seen.has(packets.PropAuthenticationData):
		return Violation("authentication data without a method")
	}
	return nil
}
