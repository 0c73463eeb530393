package liveness

import "github.com/pulsegate/pulsegate/buffer/report"

// status is a state with its cause. The values are stored, so new ones go last.
type status uint8

const (
	unjudged status = iota
	online
	late
	crashed
	hung
	silent
	lanDown
	segmentSilent
	left
	restarted
	stalled
	throttled
	neverSeen
	groupSilent
	routerDown
	hostDown
	equipmentDown
	hubDown
	crashLoop
	duplicateID
	reportedOffline
	revoked
)

var meanings = [...]struct {
	state report.State
	cause report.Cause
}{
	unjudged:        {report.Unknown, report.NeverSeen},
	online:          {report.Online, ""},
	late:            {report.Late, ""},
	crashed:         {report.Failed, report.Crashed},
	hung:            {report.Failed, report.Hung},
	silent:          {report.Failed, report.Silent},
	crashLoop:       {report.Failed, report.CrashLoop},
	duplicateID:     {report.Failed, report.DuplicateID},
	reportedOffline: {report.Failed, report.ReportedOffline},
	lanDown:         {report.Unreachable, report.LANDown},
	segmentSilent:   {report.Unreachable, report.SegmentSilent},
	groupSilent:     {report.Unreachable, report.GroupSilent},
	routerDown:      {report.Unreachable, report.RouterDown},
	hostDown:        {report.Unreachable, report.HostDown},
	equipmentDown:   {report.Unreachable, report.EquipmentDown},
	hubDown:         {report.Unreachable, report.HubDown},
	left:            {report.Left, ""},
	restarted:       {report.Unknown, report.GatewayRestart},
	stalled:         {report.Unknown, report.GatewayStall},
	throttled:       {report.Unknown, report.Throttled},
	revoked:         {report.Unknown, report.Revoked},
	neverSeen:       {report.Unknown, report.NeverSeen},
}

func (s status) state() report.State { return meanings[s].state }

// gone reports whether only the device's return can change s. Trouble on the
// network or in the gateway says nothing new about a device that is not there.
func (s status) gone() bool {
	const set = 1<<crashed | 1<<hung | 1<<silent | 1<<reportedOffline | 1<<left | 1<<revoked | 1<<neverSeen
	return set&(uint32(1)<<s) != 0
}

// well reports whether s is no news.
func (s status) well() bool { return s == online || s == late }

func (s status) failed() bool { return s.state() == report.Failed || s == left }

func (s status) unreachable() bool { return s.state() == report.Unreachable }
