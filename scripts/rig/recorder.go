package rig

import (
	"crypto/rand"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// Received is a message, and when it came.
type Received struct {
	mqtt.Message
	At time.Time
}

// Recorder is an MQTT 5 subscriber that keeps all it gets, with retain flags as
// they were published. It does not reconnect.
type Recorder struct {
	t T

	mu       sync.Mutex
	received []Received
	ended    error
}

// Record subscribes at QoS 1, and returns once that is in force.
func Record(t T, e Endpoint, filters ...string) *Recorder {
	t.Helper()
	r, client := &Recorder{t: t}, subscribe(t, e, 1, filters...)
	go func() {
		for r.add(client.Next()) {
		}
	}()
	return r
}

// Follow passes each message to note, which may not keep it. It subscribes at
// QoS 0, which costs the broker least, for loads too large to record.
func Follow(t T, e Endpoint, filter string, note func(mqtt.Message)) {
	t.Helper()
	client := subscribe(t, e, 0, filter)
	go func() {
		for m, err := client.Next(); err == nil; m, err = client.Next() {
			note(m)
		}
	}()
}

func subscribe(t T, e Endpoint, qos byte, filters ...string) *mqtt.Client {
	t.Helper()
	const retainAsPublished = 0x08
	client := e.Connect(t, mqtt.Options{
		ClientID: "recorder-" + rand.Text()[:8], V5: true,
		Properties: mqtt.Properties{}.WithNumber(mqtt.ReceiveMaximum, 1000),
	})
	for _, filter := range filters {
		Check(t, client.Subscribe(filter, qos|retainAsPublished))
	}
	client.Timeout = 0
	Check(t, client.Conn.SetDeadline(time.Time{}))
	return client
}

func (r *Recorder) add(m mqtt.Message, err error) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended = err
	if err == nil {
		r.received = append(r.received, Received{m.Clone(), time.Now()})
	}
	return err == nil
}

func (r *Recorder) snapshot() ([]Received, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clip(r.received), r.ended
}

// Messages returns what has come so far on topics that match filter.
func (r *Recorder) Messages(filter string) []Received {
	all, _ := r.snapshot()
	return slices.DeleteFunc(slices.Clone(all), func(m Received) bool { return !topic.Match(filter, m.Topic) })
}

// Wait waits for n messages that match filter, and returns all that do.
func (r *Recorder) Wait(filter string, n int) []Received {
	r.t.Helper()
	if n > 0 {
		r.WaitFor(filter, func(Received) bool { n--; return n == 0 })
	}
	return r.Messages(filter)
}

// WaitFor returns the first message, past or future, that matches filter and is
// wanted. It offers each message once, in order.
func (r *Recorder) WaitFor(filter string, wanted func(Received) bool) (found Received) {
	r.t.Helper()
	next, matched := 0, 0
	arrived := Poll(Patience, func() bool {
		all, ended := r.snapshot()
		for ; next < len(all); next++ {
			found = all[next]
			if topic.Match(filter, found.Topic) {
				matched++
				if wanted(found) {
					return true
				}
			}
		}
		if ended != nil {
			r.t.Fatalf("the recorder lost its connection after %d messages on %s: %v", matched, filter, ended)
		}
		return false
	})
	if !arrived {
		r.t.Fatalf("waited %v for more on %s than the %d messages that came", Patience, filter, matched)
	}
	return found
}

// Decode parses JSON that has to be a V.
func Decode[V any](t T, text []byte) (value V) {
	t.Helper()
	if err := json.Unmarshal(text, &value); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	return value
}
