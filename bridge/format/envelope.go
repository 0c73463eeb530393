package format

import (
	"bytes"
	"encoding/json"
	"unicode/utf8"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/report"
)

type envelope struct {
	ID      string      `json:"id"`
	Gateway string      `json:"gateway"`
	Time    report.Time `json:"time"`
	Topic   string      `json:"topic"`
	Text    *string     `json:"payload,omitempty"`
	Binary  []byte      `json:"payload_base64,omitempty"`
	extras
}

// AppendEnvelope appends the JSON object that wraps one message.
func AppendEnvelope(dst []byte, gateway string, it *Item) []byte {
	e := envelope{ID: it.ID(), Gateway: gateway, Time: report.Time{Time: it.Time}, Topic: it.Topic, extras: extrasOf(it)}
	if isText(it.Payload) {
		e.Text = new(string(it.Payload))
	} else {
		e.Binary = it.Payload
	}
	out := bytes.NewBuffer(dst)
	writeJSONLine(out, &e)
	return out.Bytes()[:out.Len()-1]
}

// Wrap replaces the item's payload by its envelope, built in scratch, and drops the properties that
// this now holds. An empty retained message stays as it is, so that it still clears its topic.
// Wrap returns the scratch space for the next call.
func Wrap(scratch []byte, gateway string, it *Item) []byte {
	if it.Retain && len(it.Payload) == 0 {
		return scratch
	}
	it.Payload = AppendEnvelope(scratch[:0], gateway, it)
	if p := it.Properties; p != nil {
		it.Properties = &message.Properties{Expires: p.Expires, Expiry: p.Expiry}
	}
	return it.Payload
}

// Control characters are valid UTF-8, but cost six bytes each in JSON.
func isText(payload []byte) bool {
	for _, c := range payload {
		if c < ' ' && c != '\n' && c != '\r' && c != '\t' {
			return false
		}
	}
	return utf8.Valid(payload)
}

func writeJSONLine[T envelope | batchHeader](out *bytes.Buffer, value *T) {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // neither these types nor a bytes.Buffer can fail
}
