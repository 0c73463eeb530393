// Package verdict holds what the judge can say of a device, in a compact form.
package verdict

import (
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge/liveness/evidence"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Status is a state with its cause.
type Status uint8

// The statuses. Their values are stored, so new ones go last.
const (
	Unjudged Status = iota
	Online
	Late
	Crashed
	Hung
	Silent
	LANDown
	SegmentSilent
	Left
	Restarted
	Stalled
	Throttled
	NeverSeen
	GroupSilent
	RouterDown
	HostDown
	EquipmentDown
	HubDown
	CrashLoop
	DuplicateID
	ReportedOffline
	Revoked

	Statuses // their number
)

var causes = [Statuses]report.Cause{
	Crashed: report.Crashed, Hung: report.Hung, Silent: report.Silent,
	CrashLoop: report.CrashLoop, DuplicateID: report.DuplicateID, ReportedOffline: report.ReportedOffline,

	LANDown: report.LANDown, SegmentSilent: report.SegmentSilent, GroupSilent: report.GroupSilent, RouterDown: report.RouterDown,
	HostDown: report.HostDown, EquipmentDown: report.EquipmentDown, HubDown: report.HubDown,

	Restarted: report.GatewayRestart, Stalled: report.GatewayStall, Throttled: report.Throttled,
	Revoked: report.Revoked, NeverSeen: report.NeverSeen, Unjudged: report.NeverSeen,
}

// Cause is empty for a state that needs none.
func (s Status) Cause() report.Cause { return causes[s] }

// State says whose fault it is, if anybody's.
func (s Status) State() report.State {
	switch s {
	case Online:
		return report.Online
	case Late:
		return report.Late
	case Left:
		return report.Left
	case Crashed, Hung, Silent, CrashLoop, DuplicateID, ReportedOffline:
		return report.Failed
	case LANDown, SegmentSilent, GroupSilent, RouterDown, HostDown, EquipmentDown, HubDown:
		return report.Unreachable
	}
	return report.Unknown
}

// Gone reports whether only the device's return can change s. Trouble on the
// network or in the gateway says nothing new about a device that is not there.
func (s Status) Gone() bool {
	switch s {
	case Crashed, Hung, Silent, ReportedOffline, Left, Revoked, NeverSeen:
		return true
	}
	return false
}

// Well reports whether s is no news.
func (s Status) Well() bool { return s == Online || s == Late }

// Failed reports whether the device has failed, or left.
func (s Status) Failed() bool { return s.State() == report.Failed || s == Left }

// Looping reports whether the device's connections keep ending badly.
func (s Status) Looping() bool { return s == CrashLoop || s == DuplicateID }

// Unreachable reports whether something on the device's path is at fault.
func (s Status) Unreachable() bool { return s.State() == report.Unreachable }

// Entry is one verdict.
type Entry struct {
	Status               Status
	Since, Decided, Seen clock.Stamp
	Period               time.Duration
	Via, Incident        string
	Facts                []evidence.Fact
}

// Report puts e in words.
func (e Entry) Report(device string) report.Verdict[clock.Stamp] {
	return report.Verdict[clock.Stamp]{
		Device: device, State: e.Status.State(), Cause: e.Status.Cause(),
		Since: e.Since, Decided: e.Decided, LastSeen: e.Seen, Evidence: evidence.Sentences(e.Facts), PeriodMS: e.Period.Milliseconds(),
		Via: e.Via, Incident: e.Incident,
	}
}
