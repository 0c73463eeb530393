package buffer

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/pulsegate/pulsegate/buffer/internal/batch"
	"github.com/pulsegate/pulsegate/buffer/internal/field"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// The first byte of a record's body.
const (
	kindMessage  = iota // a device's message
	kindReport          // a report's fields, rendered when it is read
	kindRendered        // a report that has become a message
)

func appendBody(dst []byte, kind byte, device string, m *message.Message) []byte {
	return message.Append(field.AppendBytes(append(dst, kind), device), m)
}

// appendRecordBody stores again a record that has been read.
func appendRecordBody(dst []byte, r *Record) []byte {
	if r.Own {
		return appendBody(dst, kindRendered, r.Device, &r.Message)
	}
	return appendBody(dst, kindMessage, r.Device, &r.Message)
}

// peek tells thinning what it needs to know of a body. The topic is nil unless it is retained.
func peek(body []byte) (qos0 bool, retainedTopic []byte) {
	r := field.Reader{Rest: body}
	if r.Byte() != kindMessage {
		return false, nil
	}
	r.Bytes()
	topic, qos, retain := message.Peek(r.Rest)
	if !retain {
		topic = nil
	}
	return qos == 0, topic
}

// decodeBody fills in the message, device and origin of a record that has its id.
func (s *Store) decodeBody(record *Record, body []byte) (err error) {
	r := field.Reader{Rest: body}
	kind := r.Byte()
	record.Own = kind != kindMessage
	if kind == kindReport {
		var fields report.Report
		err = json.Unmarshal(r.Rest, &fields)
		record.Message = fields.Render(s.clock, report.Origin{ID: record.ID.String(), Gateway: s.options.Gateway})
	} else {
		record.Device = string(r.Bytes())
		record.Message, _, err = message.Decode(r.Rest)
	}
	if err != nil {
		return fmt.Errorf("read message %v: %w", record.ID, err)
	}
	return nil
}

func (s *Store) decode(record *Record, lane Lane, b *batch.Batch, e batch.Entry) error {
	*record = Record{ID: ID{Stream: b.Stream, N: e.N}, Lane: lane, Position: Position(e.Position), Received: stampOf(b, e)}
	return s.decodeBody(record, e.Body)
}

func stampOf(b *batch.Batch, e batch.Entry) clock.Stamp {
	return clock.Stamp{Boot: b.Boot, At: clock.Instant(time.Duration(e.Micros) * time.Microsecond)}
}
