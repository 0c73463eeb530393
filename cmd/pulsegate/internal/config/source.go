package config

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
)

const (
	// More would scroll the first, which is the likeliest cause, off the screen.
	maxProblems = 20
	// Ten thousand access rules take less.
	maxText = 2 << 20
)

// layer is one of the files that make up a config.
type layer struct {
	path, text string
	// replaces is set if its repeated tables, such as [[route]], replace those of
	// earlier layers. Otherwise they are added.
	replaces bool
}

// position is where a key is written.
type position struct {
	path string
	line int
}

// errorf puts the position before a message, unless the text came from no file.
func (p position) errorf(format string, args ...any) error {
	if p.path == "" {
		return fmt.Errorf(format, args...)
	}
	return fmt.Errorf("%s:%d: %w", p.path, p.line, fmt.Errorf(format, args...))
}

// source knows where a config's keys are written, and the problems found so far.
type source struct {
	first     string              // the main file
	positions map[string]position // of keys such as "listener[0].address"
	problems  []error
	// stateUnknown is set if a problem leaves it unsure where the state is.
	stateUnknown bool
}

// err returns the first problems, or nil if there are none.
func (s *source) err() error {
	if len(s.problems) <= maxProblems {
		return errors.Join(s.problems...)
	}
	return errors.Join(errors.Join(s.problems[:maxProblems]...), fmt.Errorf("and %d more problems", len(s.problems)-maxProblems))
}

// decode lays next over file. Unknown keys are noted as problems; an error means
// that file cannot be used at all.
func (s *source) decode(file *File, next layer) error {
	if len(next.text) > maxText {
		return position{next.path, 1}.errorf("it is larger than %d MiB; is it the right file?", maxText>>20)
	}
	s.first = cmp.Or(s.first, next.path)
	earlier, lengths := takeRepeated(file), map[string]int{}
	for key, tables := range earlier {
		if !next.replaces {
			lengths[key] = tables.Len()
		}
	}
	entries, err := next.scan(lengths)
	if err != nil {
		return err
	}
	if err := toml.Unmarshal([]byte(next.text), file); err != nil {
		return next.explain(err)
	}
	restoreRepeated(file, earlier, next.replaces)
	if s.positions == nil {
		s.positions = make(map[string]position, len(entries))
	}
	for _, e := range entries {
		s.positions[e.key] = position{next.path, e.line}
		s.checkEntry(e)
	}
	return nil
}

func clip(key string) string { return words.Clip(key, words.Width) }

func (l layer) explain(err error) error {
	e, ok := errors.AsType[*toml.DecodeError](err)
	if !ok {
		return position{l.path, 1}.errorf("%w", err)
	}
	line, _ := e.Position()
	key, cause := clip(strings.Join(e.Key(), ".")), strings.TrimPrefix(e.Error(), "toml: ")
	switch {
	case strings.HasPrefix(cause, "cannot "): // the library's words name Go types
		cause = key + " " + fileSchema().expects(strings.ToLower(key))
	case strings.ContainsAny(strings.Split(l.text, "\n")[line-1], "\u00a0“”‘’"):
		cause += "; the line has a no-break space or curly quotes, as pasted text often does, so retype it"
	case key != "":
		cause = key + ": " + cause
	}
	return position{l.path, line}.errorf("%s", cause)
}

// checkEntry finds what the decoder lets pass: unknown keys, and bare numbers,
// which it stores as they are, so that keepalive = 60 would be 60 ns.
func (s *source) checkEntry(e entry) {
	switch {
	case e.unknown:
		name := clip(withoutIndex(e.key))
		nearest, likely := fileSchema().nearest(name)
		s.stateUnknown = s.stateUnknown || nearest == "state_dir" || nearest == "keys" || nearest == "keys.file"
		s.problems = append(s.problems, s.positionOf(e.key).errorf("unknown key %q; %s", name, fileSchema().advise(name, nearest, likely)))
	case e.integer != 0 && fileSchema()[withoutIndex(e.key)].Type == reflect.TypeFor[Duration]():
		s.refuse(e.key, `%d needs a unit, as in "%[1]ds"`, e.integer)
	case e.integer < 0:
		s.refuse(e.key, "it cannot be negative")
	}
}

// refuse notes a problem with a key such as "listener[0].security".
func (s *source) refuse(key, format string, args ...any) {
	s.problems = append(s.problems, s.positionOf(key).errorf("%s: %s", withoutIndex(key), fmt.Sprintf(format, args...)))
}

// check notes err, if there is one, and reports whether all is well.
func (s *source) check(key string, err error) bool {
	if err != nil {
		s.refuse(key, "%v", err)
	}
	return err == nil
}

// positionOf returns where key is set or, if it is not, where its table starts.
func (s *source) positionOf(key string) position {
	for ; key != ""; key, _ = split(key) {
		for _, form := range []string{key, withoutIndex(key)} {
			if found, ok := s.positions[form]; ok {
				return found
			}
		}
	}
	return position{s.first, 1}
}

func withoutIndex(key string) string {
	before, rest, _ := strings.Cut(key, "[")
	_, after, _ := strings.Cut(rest, "]")
	return before + after
}
