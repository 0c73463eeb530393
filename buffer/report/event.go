package report

import "github.com/pulsegate/pulsegate/netwatch/clock"

// EventType says what happened.
type EventType string

// The types of event.
const (
	UplinkOutage       EventType = "uplink_outage"
	Dropped            EventType = "dropped"
	DeadLetter         EventType = "dead_letter"
	ClockStep          EventType = "clock_step"
	Restart            EventType = "restart"
	CommandUndelivered EventType = "command_undelivered"
	Incident           EventType = "incident"
	Stall              EventType = "stall"
	Silenced           EventType = "silence"
	SessionLost        EventType = "session_lost"
	BufferDamaged      EventType = "buffer_damaged"
	RemoteChange       EventType = "remote_change"
	RemoteRefused      EventType = "remote_refused"
	// Limited says that a device, or with no Device a group, is refused, slowed or thinned so that others are not.
	Limited EventType = "limited"
)

// Event is something that happened to the gateway. Each type fills the fields
// that it needs.
type Event[T Moment] struct {
	Origin
	Type   EventType `json:"type"`
	Time   T         `json:"time"`
	From   T         `json:"from,omitzero"`
	To     T         `json:"to,omitzero"`
	Cause  string    `json:"cause,omitempty"`
	Count  int64     `json:"count,omitempty"`
	Device string    `json:"device,omitempty"`
	Topic  string    `json:"topic,omitempty"`
	StepMS int64     `json:"step_ms,omitempty"`
	Signer string    `json:"signer,omitempty"`

	// Of an incident. To is zero while it is open, and Count is the number of its members.
	Incident string   `json:"incident,omitempty"` // its id
	Via      string   `json:"via,omitempty"`      // the element that is blamed
	Members  []string `json:"members,omitempty"`
	Evidence []string `json:"evidence,omitempty"`

	// Of a silence. Device is its pattern.
	Silence string `json:"silence,omitempty"` // its id
	Reason  string `json:"reason,omitempty"`

	Message string `json:"message"` // the same in words, with no dates
}

// DateEvent gives e its wall times.
func DateEvent(c *clock.Clock, e Event[clock.Stamp], origin Origin) Event[Time] {
	d := dater{clock: c}
	dated := Event[Time]{
		Origin: origin, Type: e.Type, Time: d.date(e.Time), From: d.date(e.From), To: d.date(e.To),
		Cause: e.Cause, Count: e.Count, Device: e.Device, Topic: e.Topic, StepMS: e.StepMS, Signer: e.Signer, Message: e.Message,
		Incident: e.Incident, Via: e.Via, Members: e.Members, Evidence: e.Evidence, Silence: e.Silence, Reason: e.Reason,
	}
	dated.TimeUncertain = d.uncertain
	return dated
}
