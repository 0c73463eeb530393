// Package format writes and reads the forms in which a device's message goes
// upstream with its id and time. They are a contract, described in docs/formats.md.
package format

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/report"
)

// The user properties of MQTT 5 that only a gateway may set.
const (
	PropertyID        = "pg-id"
	PropertyTime      = "pg-time"
	PropertyUncertain = "pg-time-uncertain"
)

// Item is a message with what the gateway knows about it.
type Item struct {
	message.Message
	Stream    string
	N         uint64
	Time      time.Time // of receipt
	Uncertain bool      // the gateway's clock was never set
	// FirstID is set for a retained value that a batch restores. Stream and N are then only the batch's.
	FirstID string
}

// ID returns the message's own <stream>:<n>.
func (it *Item) ID() string { return string(it.appendID(nil)) }

func (it *Item) appendID(dst []byte) []byte {
	if it.FirstID != "" {
		return append(dst, it.FirstID...)
	}
	return strconv.AppendUint(append(append(dst, it.Stream...), ':'), it.N, 10)
}

// AppendStamps appends the user properties that carry the item's id and time.
func (it *Item) AppendStamps(dst []message.UserProperty) []message.UserProperty {
	// One allocation for both values: this runs for every message.
	text := it.appendID(make([]byte, 0, 64))
	split := len(text)
	both := string(strconv.AppendInt(text, it.Time.UnixMilli(), 10))
	dst = append(dst, message.UserProperty{Name: PropertyID, Value: both[:split]}, message.UserProperty{Name: PropertyTime, Value: both[split:]})
	if it.Uncertain {
		dst = append(dst, message.UserProperty{Name: PropertyUncertain, Value: "1"})
	}
	return dst
}

// WithoutStamps returns user less every pg-* property, so that a device cannot
// speak in the gateway's name. It does not change user.
func WithoutStamps(user []message.UserProperty) []message.UserProperty {
	reserved := func(p message.UserProperty) bool { return len(p.Name) >= 3 && strings.EqualFold(p.Name[:3], "pg-") }
	if !slices.ContainsFunc(user, reserved) {
		return user
	}
	return slices.DeleteFunc(slices.Clone(user), reserved)
}

// BatchTopic is where a gateway's batches go.
func BatchTopic(gateway string) string { return report.Root + "/" + gateway + "/batch" }

// extras is what few messages have.
type extras struct {
	FirstID         string      `json:"id,omitempty"` // an envelope's own field hides it
	Retain          bool        `json:"retain,omitempty"`
	Uncertain       bool        `json:"time_uncertain,omitempty"`
	UTF8            bool        `json:"utf8,omitempty"`
	Expiry          *uint32     `json:"expiry,omitempty"`
	ContentType     string      `json:"content_type,omitempty"`
	ResponseTopic   string      `json:"response_topic,omitempty"`
	CorrelationData []byte      `json:"correlation_data,omitempty"`
	User            [][2]string `json:"user_properties,omitempty"`
}

func extrasOf(it *Item) extras {
	e := extras{FirstID: it.FirstID, Retain: it.Retain, Uncertain: it.Uncertain}
	if p := it.Properties; p != nil {
		e.UTF8, e.ContentType, e.ResponseTopic, e.CorrelationData = p.UTF8, p.ContentType, p.ResponseTopic, p.CorrelationData
		if p.Expires {
			e.Expiry = &p.Expiry
		}
		for _, u := range p.User {
			e.User = append(e.User, [2]string{u.Name, u.Value})
		}
	}
	return e
}

func (e extras) apply(it *Item) {
	it.FirstID, it.Retain, it.Uncertain = e.FirstID, e.Retain, e.Uncertain
	if !e.UTF8 && e.Expiry == nil && e.ContentType == "" && e.ResponseTopic == "" && e.CorrelationData == nil && e.User == nil {
		return
	}
	p := &message.Properties{UTF8: e.UTF8, ContentType: e.ContentType, ResponseTopic: e.ResponseTopic, CorrelationData: e.CorrelationData}
	if e.Expiry != nil {
		p.Expires, p.Expiry = true, *e.Expiry
	}
	for _, u := range e.User {
		p.User = append(p.User, message.UserProperty{Name: u[0], Value: u[1]})
	}
	it.Properties = p
}
