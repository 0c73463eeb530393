package liveness

import (
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// agenda collects the work that the parts of a judge leave to its caller.
type agenda struct {
	next clock.Instant // when a sweep is needed
	out  Outcome
}

// Outcome is the work that a judge leaves to its caller.
type Outcome struct {
	Reports []report.Report
	// Local holds changes that the upstream need not hear of, because they end
	// a doubt that it was never told about.
	Local   []report.Report
	Records []Record

	Probes []Probe
	Pings  []Ping
	// Lookups asks for a call of Located for each.
	Lookups []Endpoints
}

func (a *agenda) wakeBy(at clock.Instant) { a.next = min(a.next, at) }

// wakeAt asks for a sweep at a moment, unless that has passed.
func (a *agenda) wakeAt(moment, now clock.Instant) {
	if moment > now {
		a.wakeBy(moment)
	}
}

func (a *agenda) take() Outcome {
	out := a.out
	a.out = Outcome{}
	return out
}

// Record is a device, or an open incident, as it is to be stored.
type Record struct {
	Key   string
	Value []byte // nil if it is to be deleted
	Lazy  bool   // it is not worth a write of its own
}
