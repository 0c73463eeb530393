package migrate

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/mosquitto"
)

// reader reads Mosquitto's options, and collects what there is to say about them.
// Reading one marks it as dealt with, so none can be passed over in silence.
type reader struct {
	source   *mosquitto.Config
	handled  map[*mosquitto.Line]bool
	notes    []string
	problems []error
}

func (r *reader) note(format string, args ...any) {
	note := fmt.Sprintf(format, args...)
	if !slices.Contains(r.notes[max(len(r.notes)-recentNotes, 0):], note) {
		r.notes = append(r.notes, note)
	}
}

// Listeners that share a file would each repeat what there is to say about it.
const recentNotes = 256

func (r *reader) notCarried(line *mosquitto.Line, why string) {
	r.handled[line] = true
	r.note("%s is not carried: %s.", line, why)
}

// wouldGrantMore fails the migration.
func (r *reader) wouldGrantMore(line *mosquitto.Line, why string) {
	r.handled[line] = true
	r.check(fmt.Errorf("%s cannot be carried, and without it clients could do more than now: %s", line, why))
}

// check notes err, if there is one, and reports whether all is well.
func (r *reader) check(err error) bool {
	if err != nil && !slices.ContainsFunc(r.problems, func(other error) bool { return other.Error() == err.Error() }) {
		r.problems = append(r.problems, err)
	}
	return err == nil
}

// take returns an option, or nil if it is not set.
func (r *reader) take(s mosquitto.Section, name string) *mosquitto.Line {
	for line := s[name]; line != nil; line = line.Earlier {
		r.handled[line] = true
	}
	return s[name]
}

func (r *reader) takeAll(s mosquitto.Section) {
	for name := range s {
		r.take(s, name)
	}
}

func (r *reader) text(s mosquitto.Section, name string) string {
	if line := r.take(s, name); line != nil {
		return line.Value
	}
	return ""
}

func (r *reader) word(s mosquitto.Section, name string) string {
	if line := r.take(s, name); line != nil {
		return line.Words()[0]
	}
	return ""
}

func (r *reader) flag(s mosquitto.Section, name string, unset bool) bool {
	line := r.take(s, name)
	if line == nil {
		return unset
	}
	value, err := line.Bool()
	r.check(err)
	return value
}

// number is zero if the option is not set.
func (r *reader) number(s mosquitto.Section, name string) int64 {
	line := r.take(s, name)
	if line == nil {
		return 0
	}
	value, err := line.Int()
	r.check(err)
	return value
}

// path is empty if the option is not set, or its file is missing.
func (r *reader) path(s mosquitto.Section, name string) string {
	line := r.take(s, name)
	if line == nil {
		return ""
	}
	path, err := r.source.Resolve(line)
	if r.check(err) && strings.HasPrefix(line.Value, "/") && path != line.Value {
		r.note("%s: %s is taken to be %s.", line, line.Value, path)
	}
	return path
}
