package web

import (
	"context"
	"errors"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
)

// Verdict is a verdict with wall times.
type Verdict = history.Verdict

// Source is the present state of what a Server shows: one gateway, or a fleet.
// Its methods are called concurrently.
type Source interface {
	// Gateways should not walk the devices.
	Gateways() []Gateway
	// Devices yields each device's present verdict, with Gateway set, in any
	// order. Evidence may be left out.
	Devices(yield func(Verdict) bool)
	// History returns a device's latest verdicts, oldest first and ending with
	// the present one, or nothing if there is no such device.
	History(gateway, device string) []Verdict
	// Ping says why the program is not doing its job. A gateway whose uplink is
	// down is doing its job.
	Ping(context.Context) error
}

// ErrCutOff marks the error of a Ping after which nothing that the Source says is current.
var ErrCutOff = errors.New("the monitor is cut off from its broker")

// Gateway is the present state of one gateway.
type Gateway struct {
	Name      string
	Uplink    report.Uplink
	Health    report.Health
	Reported  report.Time     // when Health was, unless it is current
	Incidents []history.Event // those that are open
	NextSteps []string        // for a new operator, with `code` in backticks
}

// isOutage counts the time of dialling too, since nothing goes upstream then.
func isOutage(uplink report.Uplink) bool {
	state := history.UplinkState(uplink)
	return state != history.Up && state != history.NotSet
}
