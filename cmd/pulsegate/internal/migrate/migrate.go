// Package migrate turns a mosquitto.conf into a config that behaves the same.
// What it cannot carry it names. Where leaving a line out would let a client do
// more than Mosquitto did, it fails.
package migrate

import (
	"errors"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/mosquitto"
)

// Options say what the mosquitto.conf does not.
type Options struct {
	ID       string
	StateDir string // absolute
	// Connection names the bridge that becomes the upstream. By default it is the first.
	Connection string
	// Retained are the messages that the gateway is to start with.
	Retained []message.Message
}

// Plan is a migration that has written nothing yet.
type Plan struct {
	Config   string
	Notes    []string
	files    *files
	retained []message.Message
}

// migration writes the new config and its files, from what its reader gives.
type migration struct {
	Options
	*reader
	out   document
	files *files
}

// New reads a mosquitto.conf and all that it names.
func New(path string, o Options) (*Plan, error) {
	source, err := mosquitto.Read(path)
	if err != nil {
		return nil, err
	}
	r := &reader{source: source, handled: map[*mosquitto.Line]bool{}}
	m := &migration{Options: o, reader: r, files: newFiles(o.StateDir, r.note)}
	m.out.comment("Made by `pulsegate migrate` from " + source.Path)
	m.out.set("id", o.ID)
	m.out.set("state_dir", o.StateDir)
	listeners := m.listeners()
	m.keys(listeners)
	m.access(listeners)
	m.upstream()
	m.limits(listeners)
	m.leftovers()
	if len(m.problems) > 0 {
		return nil, errors.Join(m.problems...)
	}
	m.note("If `pulsegate devices` misses some after the switch, set heartbeat_topic under [liveness] to a topic that they send regularly.")
	return &Plan{Config: m.out.String(), Notes: m.notes, files: m.files, retained: o.Retained}, nil
}
