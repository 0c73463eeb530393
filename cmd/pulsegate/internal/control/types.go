// Package control is how commands talk to the running gateway: HTTP and JSON
// over a Unix socket in state_dir. Its types are also what --json prints.
package control

import (
	"github.com/pulsegate/pulsegate/buffer/report"
)

// Verdict is a verdict with wall times.
type Verdict = report.Verdict[report.Time]

// Event is an event with wall times.
type Event = report.Event[report.Time]

// Status is the gateway at a glance.
type Status struct {
	Gateway string        `json:"gateway"`
	Started report.Time   `json:"started"`
	Uplink  report.Uplink `json:"uplink"`
	report.Health
	Incidents   []Event    `json:"incidents"` // those that are open
	Listeners   []Listener `json:"listeners"`
	Connections int        `json:"connections"`
	Remote      *Remote    `json:"remote,omitempty"`
	Overrides   []string   `json:"overrides,omitempty"` // the keys that differ from the config file
}

// Listener is an open port.
type Listener struct {
	Address   string `json:"address"`
	Security  string `json:"security"`
	WebSocket bool   `json:"websocket,omitempty"`
}

// Device is a device's present verdict, with those before it, oldest first.
type Device struct {
	Verdict
	History []Verdict `json:"history"`
}

// Reloaded says what a reload changed.
type Reloaded struct {
	Changes []string `json:"changes"`
}

// Backlog sums up what waits for the upstream.
type Backlog struct {
	Tally
	DeadLetters int64         `json:"dead_letters"`
	Devices     []DeviceTally `json:"devices"`
	SetAside    []string      `json:"set_aside"` // databases that `buffer import` can take back
}

// DeviceTally is one device's part of the backlog. The gateway's own reports
// have no device.
type DeviceTally struct {
	Device string `json:"device"`
	Tally
}

// Tally counts messages.
type Tally struct {
	Messages     int64       `json:"messages"`
	PayloadBytes int64       `json:"payload_bytes"`
	Oldest       report.Time `json:"oldest"`
	Newest       report.Time `json:"newest"`
}

// Counted is the number of messages that a request acted on.
type Counted struct {
	Messages int64 `json:"messages"`
}
