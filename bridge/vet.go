package bridge

import (
	"fmt"
	"math"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/pulsegate/pulsegate/bridge/cloud"
	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/message/topic"
)

// This file holds all that MQTT 5.0 lets a broker close the connection on, in a
// PUBLISH that is otherwise well formed. The window keeps to Receive Maximum, and the
// encoder to Maximum QoS and Retain Available.

// vet returns the refusal that m would meet, going by the specification, CONNACK and the profile.
func vet(m *message.Message, size int, l *cloud.Limits) *link.Refusal {
	refuse := func(code link.Code, format string, args ...any) *link.Refusal {
		return &link.Refusal{Foreseen: true, Code: code, Reason: fmt.Sprintf(format, args...)}
	}
	switch overLimit := l.CheckTopic(m.Topic); {
	case size > l.PacketSize: // 3.2.2.3.6
		return refuse(link.TooLarge, "%d bytes, and the limit is %d", size, l.PacketSize)
	case overLimit != nil:
		return refuse(link.TopicInvalid, "%v", overLimit)
	case !isTopicName(m.Topic):
		return refuse(link.TopicInvalid, "it is empty, or holds a wildcard or a control character")
	}
	return nil
}

// mend changes the properties that a broker may close on, so that the message itself
// can go. It reports whether it changed any. m's properties must be the caller's own copy.
func mend(m *message.Message) (changed bool) {
	p := m.Properties
	if p == nil {
		return false
	}
	escape := func(text *string) {
		if !isPortable(*text) {
			*text, changed = escaped(*text), true
		}
	}
	escape(&p.ContentType)
	for i := range p.User {
		escape(&p.User[i].Name)
		escape(&p.User[i].Value)
	}
	if p.ResponseTopic != "" && !isTopicName(p.ResponseTopic) { // 3.3.2.3.5
		p.ResponseTopic, changed = "", true
	}
	if p.UTF8 && !utf8.Valid(m.Payload) { // 3.3.2.3.2
		p.UTF8, changed = false, true
	}
	return changed
}

// isTopicName follows 3.3.2.1 and 4.7.3.
func isTopicName(name string) bool {
	return name != "" && strings.IndexByte(name, '+') < 0 && strings.IndexByte(name, '#') < 0 && isPortable(name)
}

// isPortable reports whether every receiver must take a string (1.5.4).
func isPortable(text string) bool {
	for i := range len(text) {
		if text[i] < ' ' || text[i] > '~' {
			return utf8.ValidString(text) && !strings.ContainsFunc(text, topic.Unportable)
		}
	}
	return true
}

// escaped writes each character that is not portable as JSON would, and cuts what then no longer fits a string.
func escaped(text string) string {
	var out []byte
	for _, r := range text {
		before := len(out)
		if topic.Unportable(r) {
			for _, unit := range utf16.AppendRune(nil, r) {
				out = fmt.Appendf(out, `\u%04x`, unit)
			}
		} else {
			out = utf8.AppendRune(out, r)
		}
		if len(out) > math.MaxUint16 {
			return string(out[:before])
		}
	}
	return string(out)
}
