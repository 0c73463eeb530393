package monitor

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
)

type (
	verdict = report.Verdict[report.Time]
	event   = report.Event[report.Time]
)

// change is one line of output. Exactly one of its pointers is set.
type change struct {
	verdict   *storedVerdict
	event     *event
	gateway   *gatewayView
	forgotten *forgotten
	// movedFrom is the gateway that a roaming device has just left.
	movedFrom string
	skew      skew // of its gateway
	remarks
}

// remarks are what the monitor adds to a gateway's own words.
type remarks struct {
	Previous string `json:"previous,omitempty"` // the state that was last announced
	// Initial: it was already so when the monitor first looked.
	Initial bool `json:"initial,omitempty"`
	// Derived: it follows from the gateway going out of reach, or coming back.
	Derived bool `json:"derived,omitempty"`
	// Superseded: it belongs to the history, and a later verdict stands.
	Superseded bool `json:"superseded,omitempty"`
	// Silenced: it happened during maintenance.
	Silenced bool `json:"silenced,omitempty"`
}

// gatewayView is a gateway as the monitor sees it.
type gatewayView struct {
	Gateway  string              `json:"gateway"`
	State    report.GatewayState `json:"state"`
	Cause    string              `json:"cause,omitempty"` // of unreachable
	Since    report.Time         `json:"since"`
	Reported report.Time         `json:"reported,omitzero"` // when the health was
	*report.Health
	lastContact time.Time // of one that is out of reach
}

type forgotten struct {
	Gateway string      `json:"gateway"`
	Device  string      `json:"device,omitempty"`
	Time    report.Time `json:"time"`
}

// appendJSON adds the change as one flat object.
func (c change) appendJSON(text []byte) []byte {
	type heading struct {
		Kind string `json:"kind"`
		Text string `json:"text"`
		remarks
	}
	head := heading{Text: c.subject() + " " + c.predicate(), remarks: c.remarks}
	var body []byte
	switch {
	case c.verdict != nil:
		head.Kind, body = "verdict", c.verdict.json()
	case c.event != nil:
		head.Kind, body = "event", marshal(c.event)
	case c.gateway != nil:
		head.Kind, body = "gateway", marshal(c.gateway)
	default:
		head.Kind, body = "forgotten", marshal(c.forgotten)
	}
	text = append(text, marshal(&head)...)
	text[len(text)-1] = ',' // neither object is empty
	return append(text, body[1:]...)
}

func marshal(value any) []byte {
	encoded, _ := json.Marshal(value) // cannot fail on this package's types
	return encoded
}

// line returns the change for a terminal, dated when it happened.
func (c change) line(paint words.Painter) string {
	predicate := c.predicate()
	if c.verdict != nil {
		predicate = paint.State(c.verdict.State, predicate)
	}
	return c.time().Local().Format(time.DateTime) + "  " + c.subject() + "  " + predicate
}

func (c change) time() report.Time {
	switch {
	case c.verdict != nil:
		return c.verdict.Since
	case c.event != nil:
		return c.event.Time
	case c.gateway != nil:
		return c.gateway.Since
	}
	return c.forgotten.Time
}

func (c change) names() (gateway, device string) {
	switch {
	case c.verdict != nil:
		return c.verdict.Gateway, c.verdict.Device
	case c.event != nil:
		return c.event.Gateway, ""
	case c.gateway != nil:
		return c.gateway.Gateway, ""
	}
	return c.forgotten.Gateway, c.forgotten.Device
}

func (c change) subject() string {
	gateway, device := c.names()
	return strings.TrimSuffix(words.Name(gateway)+"/"+words.Name(device), "/")
}

func (c change) predicate() string {
	switch {
	case c.verdict != nil:
		return c.describeVerdict()
	case c.event != nil:
		return words.Event(*c.event) + ": " + words.Safe(words.EventDetail(*c.event))
	case c.gateway != nil:
		return c.gateway.describe()
	}
	return "forgotten"
}

func (c change) describeVerdict() string {
	text := words.Verdict(c.verdict.State, c.verdict.Cause)
	if c.verdict.Via != "" {
		text += " via " + words.Name(c.verdict.Via)
	}
	if c.Silenced {
		text += " [silenced]"
	}
	if c.Superseded {
		text += " [no longer so]"
	}
	if c.verdict.TimeUncertain {
		text += " [time uncertain]"
	}
	if len(c.verdict.Evidence) > 0 {
		text += ": " + words.Safe(strings.Join(c.verdict.Evidence, " "))
	}
	return text
}

func (g *gatewayView) describe() string {
	text := "gateway " + words.Code(g.State)
	if g.Cause != "" {
		text += " (" + words.Code(g.Cause) + ")"
	}
	if isAway(g.State) {
		return text + "; its devices are unknown (" + string(report.GatewayUnreachable) + ")"
	}
	if g.Health == nil {
		return text
	}
	text += fmt.Sprintf(": version %s, config %s, %s buffered (%d%% full); devices: %s",
		g.Version, g.ConfigHash, words.Count(g.Buffer.Messages), g.Buffer.FillPercent, words.Devices(g.Devices))
	for _, warning := range g.Warnings {
		text += "; warning: " + warning.Message
	}
	return words.Safe(text)
}

// urgent reports whether the change is worth a webhook. One lost uplink is one
// call, however many devices are behind it, and a healthy fleet's first sight is none.
func (c change) urgent() bool {
	switch {
	case c.Derived:
		return false
	case c.Initial && c.verdict != nil:
		return c.verdict.State.IsDown()
	case c.Initial && c.gateway != nil:
		return c.gateway.State == report.GatewayLost
	}
	return true
}
