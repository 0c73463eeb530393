package batch

import (
	"github.com/pulsegate/pulsegate/buffer/internal/field"
	"github.com/pulsegate/pulsegate/buffer/message"
)

// The first byte of a record's body.
const (
	KindMessage  = iota // a device's message
	KindReport          // a report's fields, rendered when it is read
	KindRendered        // a report that has become a message
)

// AppendBody appends the body of a message or a rendered report.
func AppendBody(dst []byte, kind byte, device string, m *message.Message) []byte {
	return message.Append(field.AppendBytes(append(dst, kind), device), m)
}

// Peek tells thinning what it needs to know of a body. The topic is nil unless it is retained.
func Peek(body []byte) (qos0 bool, retainedTopic []byte) {
	r := field.Reader{Rest: body}
	if r.Byte() != KindMessage {
		return false, nil
	}
	r.Bytes()
	topic, qos, retain := message.Peek(r.Rest)
	if !retain {
		topic = nil
	}
	return qos == 0, topic
}
