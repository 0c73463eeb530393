// Package migrate turns a mosquitto.conf into a config that behaves the same.
// What it cannot carry it names. Where leaving a line out would let a client do
// more than Mosquitto did, it fails.
package migrate

import (
	"errors"
	"fmt"
	"slices"
	"strings"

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
	files    files
	retained []message.Message
}

// migration is the state of one translation. Reading an option through it marks
// the option as dealt with, so none can be passed over in silence.
type migration struct {
	Options
	source    *mosquitto.Config
	out       document
	files     files
	handled   map[*mosquitto.Line]bool
	userFiles map[string]string // the copy of each password file
	notes     []string
	problems  []error
}

// New reads a mosquitto.conf and all that it names.
func New(path string, o Options) (*Plan, error) {
	source, err := mosquitto.Read(path)
	if err != nil {
		return nil, err
	}
	m := &migration{
		Options: o, source: source, files: newFiles(o.StateDir),
		handled: map[*mosquitto.Line]bool{}, userFiles: map[string]string{},
	}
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

func (m *migration) note(format string, args ...any) {
	note := fmt.Sprintf(format, args...)
	if !slices.Contains(m.notes[max(len(m.notes)-recentNotes, 0):], note) {
		m.notes = append(m.notes, note)
	}
}

// Listeners that share a file would each repeat what there is to say about it.
const recentNotes = 256

func (m *migration) notCarried(line *mosquitto.Line, why string) {
	m.handled[line] = true
	m.note("%s is not carried: %s.", line, why)
}

// wouldGrantMore fails the migration.
func (m *migration) wouldGrantMore(line *mosquitto.Line, why string) {
	m.handled[line] = true
	m.check(fmt.Errorf("%s cannot be carried, and without it clients could do more than now: %s", line, why))
}

// check notes err, if there is one, and reports whether all is well.
func (m *migration) check(err error) bool {
	if err != nil && !slices.ContainsFunc(m.problems, func(other error) bool { return other.Error() == err.Error() }) {
		m.problems = append(m.problems, err)
	}
	return err == nil
}

// take returns an option, or nil if it is not set.
func (m *migration) take(s mosquitto.Section, name string) *mosquitto.Line {
	for line := s[name]; line != nil; line = line.Earlier {
		m.handled[line] = true
	}
	return s[name]
}

func (m *migration) takeAll(s mosquitto.Section) {
	for name := range s {
		m.take(s, name)
	}
}

func (m *migration) text(s mosquitto.Section, name string) string {
	if line := m.take(s, name); line != nil {
		return line.Value
	}
	return ""
}

func (m *migration) word(s mosquitto.Section, name string) string {
	if line := m.take(s, name); line != nil {
		return line.Words()[0]
	}
	return ""
}

func (m *migration) flag(s mosquitto.Section, name string, unset bool) bool {
	line := m.take(s, name)
	if line == nil {
		return unset
	}
	value, err := line.Bool()
	m.check(err)
	return value
}

// number is zero if the option is not set.
func (m *migration) number(s mosquitto.Section, name string) int64 {
	line := m.take(s, name)
	if line == nil {
		return 0
	}
	value, err := line.Int()
	m.check(err)
	return value
}

// path is empty if the option is not set, or its file is missing.
func (m *migration) path(s mosquitto.Section, name string) string {
	line := m.take(s, name)
	if line == nil {
		return ""
	}
	path, err := m.source.Resolve(line)
	if m.check(err) && strings.HasPrefix(line.Value, "/") && path != line.Value {
		m.note("%s: %s is taken to be %s.", line, line.Value, path)
	}
	return path
}
