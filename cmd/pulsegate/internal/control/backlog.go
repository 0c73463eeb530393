package control

import (
	"encoding/json"
	"iter"
	"net/http"
	"unicode/utf8"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// HandleBuffer adds the buffer's requests to mux.
func HandleBuffer(mux *http.ServeMux, store *buffer.Store, c *clock.Clock) {
	handle(mux, "GET /buffer", func(r *http.Request) (Backlog, error) {
		summary, err := store.Summarize(r.Context())
		backlog := Backlog{
			Tally: tally(c, summary.Tally), DeadLetters: store.Stats().DeadLetters,
			Devices: []DeviceTally{}, SetAside: append([]string{}, store.AsideDatabases()...),
		}
		for _, device := range summary.Devices {
			backlog.Devices = append(backlog.Devices, DeviceTally{device.Device, tally(c, device.Tally)})
		}
		return backlog, err
	})
	handle(mux, "GET /buffer/count", func(*http.Request) (Counted, error) { return Counted{store.Stats().Messages}, nil })
	handleExport(mux, "GET /buffer/export", store.Backlog, func(r buffer.Record) Message { return export(c, r) })
	handleExport(mux, "GET /buffer/dead", store.DeadLetters, func(d buffer.DeadLetter) Message {
		m := export(c, d.Record)
		m.Reason, m.Died = d.Reason, report.WallTime(c, d.Died)
		return m
	})
	handleDeadLetters(mux, "POST /buffer/retry", store.RetryDeadLetters)
	handleDeadLetters(mux, "POST /buffer/drop", store.DropDeadLetters)
	handle(mux, "POST /buffer/import", func(r *http.Request) (Counted, error) {
		n, err := store.Import(r.Context(), r.FormValue("path"))
		return Counted{n}, err
	})
}

func handleExport[T any](mux *http.ServeMux, pattern string, all func() iter.Seq2[T, error], convert func(T) Message) {
	handleLines(mux, pattern, func(r *http.Request, lines *json.Encoder, _ func() error) error {
		bare := r.FormValue("payloads") == "false"
		for item, err := range all() {
			if err != nil {
				return err
			}
			m := convert(item)
			if bare {
				m.Payload, m.PayloadBase64, m.CorrelationData, m.UserProperties = nil, nil, nil, nil
			}
			if err := lines.Encode(m); err != nil {
				return err
			}
		}
		return nil
	})
}

func handleDeadLetters(mux *http.ServeMux, pattern string, act func(...buffer.ID) (int, error)) {
	handle(mux, pattern, func(r *http.Request) (Counted, error) {
		var ids []buffer.ID
		for _, text := range r.URL.Query()["id"] {
			id, err := buffer.ParseID(text)
			if err != nil {
				return Counted{}, err
			}
			ids = append(ids, id)
		}
		n, err := act(ids...)
		return Counted{int64(n)}, err
	})
}

func tally(c *clock.Clock, t buffer.Tally) Tally {
	return Tally{t.Messages, t.PayloadBytes, report.WallTime(c, t.Oldest), report.WallTime(c, t.Newest)}
}

// Message is one line of an export. Text has Payload, and anything else PayloadBase64.
type Message struct {
	ID              string      `json:"id"`
	Time            report.Time `json:"time"`
	TimeUncertain   bool        `json:"time_uncertain,omitempty"`
	Device          string      `json:"device,omitempty"`
	Topic           string      `json:"topic"`
	QoS             byte        `json:"qos"`
	Retain          bool        `json:"retain"`
	Payload         *string     `json:"payload,omitempty"`
	PayloadBase64   []byte      `json:"payload_base64,omitempty"`
	ContentType     string      `json:"content_type,omitempty"`
	ResponseTopic   string      `json:"response_topic,omitempty"`
	CorrelationData []byte      `json:"correlation_data,omitempty"`
	UserProperties  [][2]string `json:"user_properties,omitempty"`
	Expiry          *uint32     `json:"expiry_seconds,omitempty"`
	// A dead letter also says why and when it became one.
	Reason string      `json:"reason,omitempty"`
	Died   report.Time `json:"died,omitzero"`
}

func export(c *clock.Clock, r buffer.Record) Message {
	received, certain := c.Wall(r.Received)
	m := Message{
		ID: r.ID.String(), Time: report.Time{Time: received}, TimeUncertain: !certain,
		Device: r.Device, Topic: r.Topic, QoS: r.QoS, Retain: r.Retain,
	}
	if utf8.Valid(r.Payload) {
		m.Payload = new(string(r.Payload))
	} else {
		m.PayloadBase64 = r.Payload
	}
	if p := r.Properties; p != nil {
		m.ContentType, m.ResponseTopic, m.CorrelationData = p.ContentType, p.ResponseTopic, p.CorrelationData
		for _, user := range p.User {
			m.UserProperties = append(m.UserProperties, [2]string{user.Name, user.Value})
		}
		if p.Expires {
			m.Expiry = &p.Expiry
		}
	}
	return m
}
