package report

import "github.com/pulsegate/pulsegate/netwatch/clock"

// State is what the gateway believes about a device.
type State string

// The states of a device.
const (
	Online      State = "online"
	Late        State = "late"
	Failed      State = "failed"
	Unreachable State = "unreachable"
	Left        State = "left"
	Unknown     State = "unknown"
)

// States lists every state, in the order in which counts are shown.
var States = []State{Online, Late, Failed, Unreachable, Left, Unknown}

// IsDown reports whether s is a fault, of the device or of its network.
func (s State) IsDown() bool { return s == Failed || s == Unreachable }

// Cause says why a device is in its state.
type Cause string

// The causes of Failed, of Unreachable and of Unknown.
const (
	Crashed         Cause = "crashed"
	Hung            Cause = "hung"
	Silent          Cause = "silent"
	CrashLoop       Cause = "crash_loop"
	DuplicateID     Cause = "duplicate_id"
	ReportedOffline Cause = "reported_offline"

	LANDown       Cause = "lan_down"
	SegmentSilent Cause = "segment_silent"
	GroupSilent   Cause = "group_silent"
	RouterDown    Cause = "router_down"
	HostDown      Cause = "host_down"
	EquipmentDown Cause = "equipment_down"
	HubDown       Cause = "hub_down"

	GatewayRestart     Cause = "gateway_restart"
	GatewayStall       Cause = "gateway_stall"
	Throttled          Cause = "throttled"
	Revoked            Cause = "revoked"
	NeverSeen          Cause = "never_seen"
	GatewayUnreachable Cause = "gateway_unreachable" // only a monitor says this
	GatewayReplaced    Cause = "gateway_replaced"    // and this
)

// MaxMembers is how many of its devices an incident names.
const MaxMembers = 200

// Verdict is a judgement on one device, with the reasons for it.
type Verdict[T Moment] struct {
	Origin
	Device   string `json:"device"`
	State    State  `json:"state"`
	Cause    Cause  `json:"cause"`
	Since    T      `json:"since"` // the estimated onset
	Decided  T      `json:"decided"`
	LastSeen T      `json:"last_seen"`
	// Evidence is in sentences. They give durations and never dates, which
	// could not be corrected later.
	Evidence []string `json:"evidence"`
	PeriodMS int64    `json:"period_ms,omitempty"` // zero until it is known
	Via      string   `json:"via,omitempty"`       // what cuts it off
	Incident string   `json:"incident,omitempty"`  // the id of the one that it is a member of
}

// DateVerdict gives v its wall times.
func DateVerdict(c *clock.Clock, v Verdict[clock.Stamp], origin Origin) Verdict[Time] {
	d := dater{clock: c}
	dated := Verdict[Time]{
		Origin: origin, Device: v.Device, State: v.State, Cause: v.Cause,
		Since: d.date(v.Since), Decided: d.date(v.Decided), LastSeen: d.date(v.LastSeen),
		Evidence: append([]string{}, v.Evidence...), PeriodMS: v.PeriodMS, Via: v.Via, Incident: v.Incident,
	}
	dated.TimeUncertain = d.uncertain
	return dated
}
