package command

import (
	"bytes"
	"maps"
	"time"

	"github.com/pulsegate/pulsegate/bridge/format"
	"github.com/pulsegate/pulsegate/buffer/message"
)

const (
	// An echo that has not come in this much connected time will not come.
	echoTimeout = 30 * time.Second
	maxEchoes   = 1 << 16
)

// echoes counts our own publishes that the broker may send back. MQTT 3.1.1 cannot ask
// it not to, and some brokers ignore that option of MQTT 5.
type echoes struct {
	awaited map[digest]echo
	swept   time.Time
}

type echo struct {
	count int
	until time.Time
}

// echoOf includes the id, where there is one, so that no other client's message passes for ours.
func echoOf(m *message.Message) digest {
	name := m.Topic
	if m.Properties != nil {
		for _, property := range m.Properties.User {
			if property.Name == format.PropertyID {
				name += "\x00" + property.Value
			}
		}
	}
	return digestOf(name, m.Payload)
}

func (e *echoes) expect(d digest, now time.Time) {
	if now.Sub(e.swept) > echoTimeout/3 {
		e.sweep(now)
	}
	if len(e.awaited) < maxEchoes {
		e.awaited[d] = echo{e.awaited[d].count + 1, now.Add(echoTimeout)}
	}
}

func (e *echoes) sweep(now time.Time) {
	e.swept = now
	maps.DeleteFunc(e.awaited, func(_ digest, awaited echo) bool { return now.After(awaited.until) })
}

// take reports whether a message was awaited, and counts it off.
func (e *echoes) take(d digest, now time.Time) bool {
	awaited := e.awaited[d]
	if awaited.count > 1 {
		e.awaited[d] = echo{awaited.count - 1, awaited.until}
	} else {
		delete(e.awaited, d)
	}
	return now.Before(awaited.until)
}

// resume starts the time again on a new connection, since echoes wait in the broker's session.
func (e *echoes) resume(now time.Time) {
	for d, awaited := range e.awaited {
		e.awaited[d] = echo{awaited.count, now.Add(echoTimeout)}
	}
}

func (e *echoes) encode() (value []byte) {
	for d, awaited := range e.awaited {
		value = append(value, bytes.Repeat(d[:], min(awaited.count, maxPackets))...)
	}
	return value
}

func (e *echoes) decode(value []byte, now time.Time) {
	for ; len(value) >= len(digest{}); value = value[len(digest{}):] {
		e.expect(digest(value), now)
	}
}
