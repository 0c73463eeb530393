package report

// GatewayState is how a gateway looks from the upstream broker.
type GatewayState string

// The states on the status topic.
const (
	GatewayOnline     GatewayState = "online"
	GatewayCatchingUp GatewayState = "catching_up"
	GatewayStopped    GatewayState = "stopped"
	GatewayLost       GatewayState = "unreachable" // the will
)

// Status is the payload of the status topic. The will has no time and no health.
type Status struct {
	State   GatewayState `json:"state"`
	Gateway string       `json:"gateway"`
	// Instance tells apart two boxes that were given one id.
	Instance string `json:"instance,omitempty"`
	// Connection counts the instance's connections, so that the will of an
	// earlier one can be told from the present one's.
	Connection int64 `json:"connection,omitempty"`
	// Remote is set while the gateway takes remote requests.
	Remote bool `json:"remote,omitempty"`
	Time   Time `json:"time,omitzero"`
	*Health
}

// Health is what an operator would otherwise log in to see.
type Health struct {
	Version           string        `json:"version"`
	ConfigHash        string        `json:"config_hash"`
	Buffer            BufferHealth  `json:"buffer"`
	Devices           map[State]int `json:"devices"`
	CertificateExpiry Time          `json:"certificate_expiry,omitzero"`    // the soonest
	UplinkBytesPerDay int64         `json:"uplink_bytes_per_day,omitempty"` // IP packets, both ways; absent for the first minute
	Warnings          []Warning     `json:"warnings"`
	Silences          []Silence     `json:"silences,omitempty"`
	// Roster changes when the gateway starts with empty state, and so knows no
	// device any more. It is empty if the state is older than 0.2.0.
	Roster string `json:"roster,omitempty"`
	// DeviceTopics are where heartbeats land upstream, with {device} for the name.
	DeviceTopics []string `json:"device_topics,omitempty"`
}

// BufferHealth describes the backlog.
type BufferHealth struct {
	Messages           int64 `json:"messages"`
	Bytes              int64 `json:"bytes"`
	Dropped            int64 `json:"dropped"`
	DeadLetters        int64 `json:"dead_letters"`
	FillPercent        int   `json:"fill_percent"`
	OldestAgeSeconds   int64 `json:"oldest_age_seconds"`
	RoomSeconds        int64 `json:"room_seconds,omitempty"` // until it is full, while it grows
	BytesWrittenPerDay int64 `json:"bytes_written_per_day"`
}

// Uplink is the state of the upstream connection, as the gateway sees it.
type Uplink struct {
	State     UplinkState `json:"state"`
	Cause     string      `json:"cause,omitempty"`  // a stable code, while down
	Detail    string      `json:"detail,omitempty"` // the same in words
	Since     Time        `json:"since"`
	URL       string      `json:"url,omitempty"`
	Protocol  string      `json:"protocol,omitempty"`
	Interface string      `json:"interface,omitempty"`
	RTTMS     float64     `json:"rtt_ms,omitempty"`
	// SessionExpirySeconds is how long the broker keeps commands for an absent gateway, on MQTT 5.
	SessionExpirySeconds *int64 `json:"session_expiry_seconds,omitempty"`
}

// UplinkState is up only while an MQTT session is known to work.
type UplinkState string

// The states of the uplink.
const (
	UplinkUp   UplinkState = "up"
	UplinkDown UplinkState = "down"
)

// Warning is a problem that needs a person.
type Warning struct {
	Code    string `json:"code"`    // stable, for alert rules
	Message string `json:"message"` // what is wrong, and what to do about it
}

// ClockNotSet is the code of the warning that a status's times are uncertain.
const ClockNotSet = "clock_not_set"
