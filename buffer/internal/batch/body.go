package batch

import (
	"github.com/pulsegate/pulsegate/buffer/field"
	"github.com/pulsegate/pulsegate/buffer/message"
)

// The first byte of a record's body.
const (
	KindMessage  = iota // a device's message
	KindReport          // a report's fields, rendered when it is read
	KindRendered        // a report that has become a message
	KindGrouped         // the message of a device in a group
)

// AppendBody appends the body of a device's message, or of a rendered report.
func AppendBody(dst []byte, rendered bool, device, group string, m *message.Message) []byte {
	switch {
	case rendered:
		dst = append(dst, KindRendered)
	case group != "":
		dst = field.AppendBytes(append(dst, KindGrouped), group)
	default:
		dst = append(dst, KindMessage)
	}
	return message.Append(field.AppendBytes(dst, device), m)
}

// Split takes a body apart. For a report, rest is its fields; otherwise it is the message.
func Split(body []byte) (kind byte, device, group, rest []byte) {
	r := field.Reader{Rest: body}
	kind = r.Byte()
	if kind == KindGrouped {
		kind, group = KindMessage, r.Bytes()
	}
	if kind != KindReport {
		device = r.Bytes()
	}
	return kind, device, group, r.Rest
}

// Peek tells thinning what it needs to know of a body. The topic is nil unless it is retained.
func Peek(body []byte) (qos0 bool, retainedTopic []byte) {
	kind, _, _, rest := Split(body)
	if kind != KindMessage {
		return false, nil
	}
	head := message.Peek(rest)
	if head.Retain {
		retainedTopic = head.Topic
	}
	return head.QoS == 0, retainedTopic
}
