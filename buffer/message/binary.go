package message

import (
	"encoding/binary"
	"errors"

	"github.com/pulsegate/pulsegate/buffer/field"
)

// The first byte of a stored message. docs/internals/buffer-format.md has the whole layout.
const (
	qosBits       = 0b11
	retainBit     = 1 << 2
	propertiesBit = 1 << 3
	utf8Bit       = 1 << 4
	expiresBit    = 1 << 5
	binaryBit     = 1 << 6
	unusedBits    = 1 << 7
)

// Append appends the stored form of m to dst. The form marks its own end.
func Append(dst []byte, m *Message) []byte {
	p := m.Properties
	flags := m.QoS&qosBits | bitIf(m.Retain, retainBit)
	if p != nil {
		flags |= propertiesBit | bitIf(p.UTF8, utf8Bit) | bitIf(p.Binary, binaryBit) | bitIf(p.Expires, expiresBit)
	}
	dst = append(dst, flags)
	dst = field.AppendBytes(dst, m.Topic)
	dst = field.AppendBytes(dst, m.Payload)
	if p == nil {
		return dst
	}
	dst = binary.AppendUvarint(dst, uint64(p.Expiry))
	dst = field.AppendBytes(dst, p.ContentType)
	dst = field.AppendBytes(dst, p.ResponseTopic)
	dst = field.AppendBytes(dst, p.CorrelationData)
	dst = binary.AppendUvarint(dst, uint64(len(p.User)))
	for _, user := range p.User {
		dst = field.AppendBytes(dst, user.Name)
		dst = field.AppendBytes(dst, user.Value)
	}
	return dst
}

// Decode reads one message from the start of src, and returns what follows it.
func Decode(src []byte) (m Message, rest []byte, err error) {
	r := field.Reader{Rest: src}
	m = Read(&r)
	if r.Failed {
		return Message{}, nil, errors.New("malformed stored message")
	}
	return m, r.Rest, nil
}

// Read undoes Append. Payload and CorrelationData share r's memory, and are nil when empty.
func Read(r *field.Reader) Message {
	flags := r.Byte()
	m := Message{QoS: flags & qosBits, Retain: flags&retainBit != 0, Topic: string(r.Bytes()), Payload: r.Bytes()}
	if flags&propertiesBit != 0 {
		p := &Properties{
			Binary: flags&binaryBit != 0, UTF8: flags&utf8Bit != 0, Expires: flags&expiresBit != 0, Expiry: uint32(r.Uvarint()),
			ContentType: string(r.Bytes()), ResponseTopic: string(r.Bytes()), CorrelationData: r.Bytes(),
		}
		for n := r.Uvarint(); n > 0 && !r.Failed; n-- {
			p.User = append(p.User, UserProperty{Name: string(r.Bytes()), Value: string(r.Bytes())})
		}
		m.Properties = p
	}
	if m.QoS > 2 || flags&unusedBits != 0 {
		r.Fail()
	}
	return m
}

// Head is the start of a stored message. It shares that one's memory.
type Head struct {
	Topic, Payload []byte
	QoS            byte
	Retain         bool
}

// Peek reads a stored message's Head, and allocates nothing.
func Peek(src []byte) Head {
	r := field.Reader{Rest: src}
	flags := r.Byte()
	return Head{Topic: r.Bytes(), Payload: r.Bytes(), QoS: flags & qosBits, Retain: flags&retainBit != 0}
}

func bitIf(set bool, bit byte) byte {
	if set {
		return bit
	}
	return 0
}
