package history

import "github.com/pulsegate/pulsegate/buffer/report"

// The states that tracks have beside those of devices.
const (
	// Of a gateway.
	Running report.State = "running"
	Off     report.State = "off"  // stopped, crashed, stalled or without power
	Away    report.State = "away" // a monitor cannot reach it
	// Of an uplink.
	Up     report.State = "up"
	Down   report.State = "down"
	NotSet report.State = "not_set"
	// Of anything, while nobody was looking.
	Unobserved report.State = "unobserved"
	// Of a device that was taken off the roster.
	forgotten report.State = "forgotten"
)

// The causes of Unobserved.
const (
	monitorOff    = "monitor_off"
	monitorCutOff = "monitor_cut_off"
)

// Owner says whose a second was.
type Owner uint8

// The owners, in the order of a report's columns.
const (
	Online Owner = iota
	Device
	Network
	Gateway
	Maintenance
	Left
	Unknown
	owners
)

// Lost reports whether o's time counts against availability.
func (o Owner) Lost() bool { return o == Device || o == Network || o == Gateway }

// MarshalText implements encoding.TextMarshaler.
func (o Owner) MarshalText() ([]byte, error) { return []byte(ownerNames[o]), nil }

var ownerNames = [owners]string{"online", "device", "network", "gateway", "maintenance", "left", "unknown"}

// Label is what a track says of a stretch of time. It is never changed.
type Label struct {
	State report.State `json:"state"`
	Cause string       `json:"cause,omitempty"`
	Owner Owner        `json:"owner"`
	// uncounted is trouble from before the record began. The good time around it
	// is unknown, so it would make any availability look worse than it was.
	uncounted bool
	count     int64 // of a backlog's messages
}

// noRecord is what every track says before its first point.
var noRecord = newLabel(Unobserved, "")

func newLabel(state report.State, cause string) *Label {
	return &Label{State: state, Cause: cause, Owner: ownerOf(state, cause)}
}

func ownerOf(state report.State, cause string) Owner {
	switch state {
	case report.Online, report.Late, Up, Running:
		return Online
	case report.Failed:
		return Device
	case report.Unreachable, Down:
		return Network
	case report.Left, NotSet:
		return Left
	case Off:
		return Gateway
	}
	switch report.Cause(cause) {
	case report.GatewayRestart, report.GatewayStall, report.Throttled, report.Cause(report.GatewayStopped):
		return Gateway
	}
	return Unknown
}

// masked is what is left of a device's or an uplink's label, given its
// gateway's. Nothing is good unless somebody saw it.
func masked(own, gateway *Label) *Label {
	switch {
	case gateway.State == Running, own.State == Unobserved, own.State == forgotten:
		return own
	case *gateway == *noRecord && own.Owner != Online:
		return &Label{State: own.State, Cause: own.Cause, Owner: own.Owner, uncounted: true}
	case own.Owner == Left:
		return own
	case gateway.State == Unobserved && own.Owner != Online:
		return own // a monitor hears of trouble afterwards, but cannot know that it heard of it all
	case gateway.State == Away && gateway.Owner == Unknown && own.State == Down:
		return own
	}
	return gateway
}

// seenBy is what a monitor knows of a gateway, given its own label.
func seenBy(gateway, monitor *Label) *Label {
	if gateway.State == Running && monitor.State != Running || *monitor == *noRecord {
		return monitor
	}
	return gateway
}

// excused is what is left of a label during a silence.
func excused(own, silence *Label) *Label {
	if silence == noRecord || own.uncounted || own.Owner == Online || own.Owner == Unknown && own.State != Away || own.State == NotSet {
		return own
	}
	return &Label{State: own.State, Cause: own.Cause, Owner: Maintenance}
}

// UplinkState is how an uplink is recorded. Having no upstream is no outage, and nor is the first dial.
func UplinkState(uplink report.Uplink) report.State {
	switch {
	case uplink.State == report.UplinkUp:
		return Up
	case uplink.Cause == "not_configured":
		return NotSet
	case uplink.Cause == "connecting", uplink.Cause == "":
		return Unobserved
	}
	return Down
}
