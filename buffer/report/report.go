// Package report defines what the gateway says in its own name: verdicts,
// events and status. Their JSON is a contract, described in docs/upstream.md.
package report

import (
	"encoding/json"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Root is the first level of every report's topic.
const Root = "pulsegate"

// StatusTopic is where a gateway's retained status stands.
func StatusTopic(gateway string) string { return Root + "/" + gateway + "/status" }

// EventsTopic is where a gateway's events go.
func EventsTopic(gateway string) string { return Root + "/" + gateway + "/events" }

// DeviceTopic is where a device's retained verdict stands.
func DeviceTopic(gateway, device string) string { return Root + "/" + gateway + "/devices/" + device }

// Origin makes a published report whole on protocols that have no properties.
type Origin struct {
	ID            string `json:"id,omitempty"`
	Gateway       string `json:"gateway,omitempty"`
	TimeUncertain bool   `json:"time_uncertain,omitempty"`
	// Roster is that of the gateway's Health when it made a verdict.
	Roster string `json:"roster,omitempty"`
}

// Report is one entry for the priority lane. Exactly one field is set.
type Report struct {
	Verdict *Verdict[clock.Stamp] `json:"verdict,omitempty"`
	Event   *Event[clock.Stamp]   `json:"event,omitempty"`
	// Forget names a device whose retained verdict is to be cleared.
	Forget string `json:"forget,omitempty"`
}

// Render returns the message that publishes r, with the best times known now.
func (r Report) Render(c *clock.Clock, origin Origin) message.Message {
	m := message.Message{QoS: 1}
	// Marshal cannot fail on these types.
	switch {
	case r.Verdict != nil:
		m.Topic, m.Retain = DeviceTopic(origin.Gateway, r.Verdict.Device), true
		m.Payload, _ = json.Marshal(DateVerdict(c, *r.Verdict, origin))
	case r.Event != nil:
		m.Topic = EventsTopic(origin.Gateway)
		m.Payload, _ = json.Marshal(DateEvent(c, *r.Event, origin))
	default:
		m.Topic, m.Retain = DeviceTopic(origin.Gateway, r.Forget), true
	}
	return m
}
