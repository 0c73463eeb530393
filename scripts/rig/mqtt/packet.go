package mqtt

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// The first byte of each packet, with the flags that the specification fixes.
const (
	TypeConnect     = 0x10
	TypeConnack     = 0x20
	TypePublish     = 0x30
	TypePuback      = 0x40
	TypePubrec      = 0x50
	TypePubrel      = 0x62
	TypePubcomp     = 0x70
	TypeSubscribe   = 0x82
	TypeSuback      = 0x90
	TypeUnsubscribe = 0xA2
	TypeUnsuback    = 0xB0
	TypePingreq     = 0xC0
	TypePingresp    = 0xD0
	TypeDisconnect  = 0xE0
)

const (
	flagRetain   = 0x01
	flagDup      = 0x08
	firstFailure = 0x80 // reason codes from here on are refusals
)

// ErrMalformed is returned for a packet that breaks the format.
var ErrMalformed = errors.New("malformed MQTT packet")

// Refusal is a reason code by which the broker said no.
type Refusal struct {
	Packet byte // TypeConnack, TypePuback, TypePubrec, TypeSuback or TypeDisconnect
	Code   byte
}

func (r Refusal) Error() string {
	return fmt.Sprintf("the broker refused with code %#02x in packet %#02x", r.Code, r.Packet)
}

// Message is an application message, in either direction.
type Message struct {
	Topic      string
	Payload    []byte
	QoS        byte
	Retain     bool
	Dup        bool
	ID         uint16 // of a received message
	Properties Properties
}

// AppendPacket frames body as one packet.
func AppendPacket(dst []byte, header byte, body []byte) []byte {
	return append(binary.AppendUvarint(append(dst, header), uint64(len(body))), body...)
}

// AppendString adds s behind its two-byte length.
func AppendString(dst []byte, s string) []byte {
	return append(binary.BigEndian.AppendUint16(dst, uint16(len(s))), s...)
}

func appendPublishBody(dst []byte, m *Message, id uint16, v5 bool) []byte {
	dst = AppendString(dst, m.Topic)
	if m.QoS > 0 {
		dst = binary.BigEndian.AppendUint16(dst, id)
	}
	if v5 {
		dst = m.Properties.appendTo(dst)
	}
	return append(dst, m.Payload...)
}

func publishHeader(m *Message) byte {
	return TypePublish | m.QoS<<1 | flagIf(m.Retain, flagRetain) | flagIf(m.Dup, flagDup)
}

func flagIf(set bool, flag byte) byte {
	if set {
		return flag
	}
	return 0
}

// DecodePublish reads a PUBLISH, whose payload and properties stay within body.
// It saves an allocation if the topic is likelyTopic.
func DecodePublish(header byte, body []byte, v5 bool, likelyTopic string) (Message, error) {
	m := Message{QoS: header >> 1 & 3, Retain: header&flagRetain != 0, Dup: header&flagDup != 0}
	f := fields{rest: body}
	if topic := f.prefixed(); string(topic) == likelyTopic {
		m.Topic = likelyTopic
	} else {
		m.Topic = string(topic)
	}
	if m.QoS > 0 {
		m.ID = f.uint16()
	}
	if v5 {
		m.Properties = f.properties()
	}
	m.Payload = f.rest
	return m, f.err
}

// fields takes a packet's body apart. Past the end it yields zeros and sets err.
type fields struct {
	rest []byte
	err  error
}

func (f *fields) take(n int) []byte {
	if n > len(f.rest) {
		f.rest, f.err = nil, ErrMalformed
		return make([]byte, min(n, 4))
	}
	taken := f.rest[:n:n]
	f.rest = f.rest[n:]
	return taken
}

func (f *fields) uint16() uint16         { return binary.BigEndian.Uint16(f.take(2)) }
func (f *fields) prefixed() []byte       { return f.take(int(f.uint16())) }
func (f *fields) properties() Properties { return f.take(f.varint()) }

func (f *fields) varint() int {
	value, size := binary.Uvarint(f.rest)
	if size <= 0 || size > 4 {
		f.rest, f.err = nil, ErrMalformed
		return 0
	}
	f.rest = f.rest[size:]
	return int(value)
}

// reason reads a reason code that may be left out when it is zero.
func (f *fields) reason() byte {
	if len(f.rest) == 0 {
		return 0
	}
	return f.take(1)[0]
}
