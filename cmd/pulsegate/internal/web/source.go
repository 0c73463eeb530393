package web

import (
	"context"

	"github.com/pulsegate/pulsegate/buffer/report"
)

// Verdict is a verdict with wall times.
type Verdict = report.Verdict[report.Time]

// Source is what a Server shows: one gateway, or a fleet. Its methods are
// called concurrently.
type Source interface {
	// Gateways is called every few seconds, so it should not walk the devices.
	Gateways() []Gateway
	// Devices yields each device's present verdict, with Gateway set, in any
	// order. Evidence may be left out.
	Devices(yield func(Verdict) bool)
	// History returns a device's verdicts, oldest first and ending with the
	// present one, or nothing if there is no such device.
	History(gateway, device string) []Verdict
	// Ping says why the program is not doing its job. A gateway whose uplink is
	// down is doing its job.
	Ping(context.Context) error
}

// Gateway is the present state of one gateway.
type Gateway struct {
	Name   string
	Uplink report.Uplink
	Health report.Health
}
