package liveness

import "github.com/pulsegate/pulsegate/buffer/report"

// status is a state with its cause. The values are stored.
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
)

var meanings = [...]struct {
	state report.State
	cause report.Cause
}{
	unjudged:      {report.Unknown, report.NeverSeen},
	online:        {report.Online, ""},
	late:          {report.Late, ""},
	crashed:       {report.Failed, report.Crashed},
	hung:          {report.Failed, report.Hung},
	silent:        {report.Failed, report.Silent},
	lanDown:       {report.Unreachable, report.LANDown},
	segmentSilent: {report.Unreachable, report.SegmentSilent},
	left:          {report.Left, ""},
	restarted:     {report.Unknown, report.GatewayRestart},
	stalled:       {report.Unknown, report.GatewayStall},
	throttled:     {report.Unknown, report.Throttled},
	neverSeen:     {report.Unknown, report.NeverSeen},
}

func (s status) state() report.State { return meanings[s].state }

// settled reports whether only the device's return can change s. Trouble on the
// LAN or in the gateway says nothing new about a device that was already gone.
func (s status) settled() bool {
	return s == crashed || s == hung || s == silent || s == left || s == neverSeen
}

// well reports whether s is no news.
func (s status) well() bool { return s == online || s == late }
