package monitor

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pulsegate/pulsegate/bridge/format"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/buffer/report"
)

// allows keeps a gateway from using the monitor's rights to forge reports or
// commands, to speak for the broker, or to nest batches.
func (u *unpacker) allows(gateway, name string) bool {
	if strings.HasPrefix(name, "$") || !portable(name) {
		return false
	}
	if strings.HasPrefix(name, report.Root+"/") {
		rest, own := strings.CutPrefix(name, report.Root+"/"+gateway+"/")
		kind, _, _ := strings.Cut(rest, "/")
		if !own || slices.Contains([]string{"status", "events", "devices", "batch", "cmd"}, kind) {
			return false
		}
	}
	return slices.ContainsFunc(u.filters, func(filter string) bool { return topic.Match(filter, name) })
}

// stamped returns the message as the raw format would have sent it, less any
// property over which a broker would close the connection, again and again.
func stamped(item *format.Item) message.Message {
	var p message.Properties
	if item.Properties != nil {
		p = *item.Properties
	}
	p.UTF8 = p.UTF8 && utf8.Valid(item.Payload)
	if !portable(p.ContentType) {
		p.ContentType = ""
	}
	if !portable(p.ResponseTopic) || strings.ContainsAny(p.ResponseTopic, "+#") {
		p.ResponseTopic = ""
	}
	if len(p.CorrelationData) > maxString {
		p.CorrelationData = nil
	}
	p.User = slices.DeleteFunc(item.AppendStamps(format.WithoutStamps(p.User)), func(u message.UserProperty) bool {
		return !portable(u.Name) || !portable(u.Value)
	})
	m := item.Message
	m.Properties = &p
	return m
}

// wrapped returns the message as the envelope format would have sent it.
func wrapped(gateway string, item format.Item) message.Message {
	if item.Properties != nil {
		p := *item.Properties
		p.User = format.WithoutStamps(p.User)
		item.Properties = &p
	}
	format.Wrap(nil, gateway, &item)
	return stamped(&item)
}

const maxString = 65535 // MQTT 5.0, 1.5.4

func portable(text string) bool {
	return len(text) <= maxString && !strings.ContainsFunc(text, topic.Unportable)
}
