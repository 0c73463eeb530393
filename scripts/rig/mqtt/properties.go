package mqtt

import (
	"encoding/binary"
	"iter"
)

// Properties are MQTT 5 properties as they are on the wire, without their length.
type Properties []byte

// Property identifiers, from section 2.2.2.2 of MQTT 5.0.
const (
	PayloadFormat         = 0x01
	MessageExpiry         = 0x02
	ContentType           = 0x03
	ResponseTopic         = 0x08
	CorrelationData       = 0x09
	SubscriptionID        = 0x0B
	SessionExpiry         = 0x11
	AssignedClientID      = 0x12
	ServerKeepAlive       = 0x13
	AuthMethod            = 0x15
	AuthData              = 0x16
	RequestProblemInfo    = 0x17
	WillDelay             = 0x18
	RequestResponseInfo   = 0x19
	ResponseInfo          = 0x1A
	ServerReference       = 0x1C
	ReasonString          = 0x1F
	ReceiveMaximum        = 0x21
	TopicAliasMaximum     = 0x22
	TopicAlias            = 0x23
	MaximumQoS            = 0x24
	RetainAvailable       = 0x25
	UserProperty          = 0x26
	MaximumPacketSize     = 0x27
	WildcardsAvailable    = 0x28
	SubscriptionIDsUsable = 0x29
	SharedAvailable       = 0x2A
)

// widths holds the size of each fixed-width number. Other properties are text,
// but for SubscriptionID and UserProperty.
var widths = [256]int{
	PayloadFormat: 1, RequestProblemInfo: 1, RequestResponseInfo: 1, MaximumQoS: 1, RetainAvailable: 1,
	WildcardsAvailable: 1, SubscriptionIDsUsable: 1, SharedAvailable: 1,
	ServerKeepAlive: 2, ReceiveMaximum: 2, TopicAliasMaximum: 2, TopicAlias: 2,
	MessageExpiry: 4, SessionExpiry: 4, WillDelay: 4, MaximumPacketSize: 4,
}

// WithNumber returns p with a numeric property added.
func (p Properties) WithNumber(id byte, value uint32) Properties {
	if id == SubscriptionID {
		return binary.AppendUvarint(p.with(id), uint64(value))
	}
	return append(p.with(id), binary.BigEndian.AppendUint32(nil, value)[4-widths[id]:]...)
}

// WithText returns p with a string or binary property added.
func (p Properties) WithText(id byte, value string) Properties {
	return AppendString(p.with(id), value)
}

// WithUser returns p with a user property added.
func (p Properties) WithUser(key, value string) Properties {
	return AppendString(p.WithText(UserProperty, key), value)
}

func (p Properties) with(id byte) Properties { return append(p[:len(p):len(p)], id) }

// Number returns the first numeric property with this id.
func (p Properties) Number(id byte) (value uint32, ok bool) {
	for found := range p.each(id) {
		return found.number, true
	}
	return 0, false
}

// Text returns the first string or binary property with this id, or "".
func (p Properties) Text(id byte) string {
	for found := range p.each(id) {
		return string(found.text)
	}
	return ""
}

// User returns the value of the first user property with this key, or "".
func (p Properties) User(key string) string {
	for found := range p.each(UserProperty) {
		if string(found.key) == key {
			return string(found.text)
		}
	}
	return ""
}

type property struct {
	number    uint32
	key, text []byte
}

func (p Properties) each(want byte) iter.Seq[property] {
	return func(yield func(property) bool) {
		for f := (fields{rest: p}); len(f.rest) > 0; {
			var found property
			id := f.take(1)[0]
			switch {
			case widths[id] > 0:
				for _, b := range f.take(widths[id]) {
					found.number = found.number<<8 | uint32(b)
				}
			case id == SubscriptionID:
				found.number = uint32(f.varint())
			case id == UserProperty:
				found.key, found.text = f.prefixed(), f.prefixed()
			default:
				found.text = f.prefixed()
			}
			if f.err != nil || id == want && !yield(found) {
				return
			}
		}
	}
}

func (p Properties) appendTo(dst []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(p))), p...)
}
