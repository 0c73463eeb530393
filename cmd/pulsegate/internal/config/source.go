package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

const (
	// More would scroll the first, which is the likeliest cause, off the screen.
	maxProblems = 20
	// A file with more is not a config with mistakes in it.
	maxUnknown = 200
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
	// misplaced is set if a problem leaves it unsure where the state is.
	misplaced bool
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
	written, err := next.scan()
	if err != nil {
		return err
	}
	earlier := takeRepeated(file)
	if err := toml.Unmarshal([]byte(next.text), file); err != nil {
		return next.explain(err)
	}
	offsets := restoreRepeated(file, earlier, next.replaces)
	if s.positions == nil {
		s.positions = map[string]position{}
	}
	for key, line := range written {
		s.positions[shift(key, offsets)] = position{next.path, line}
	}
	var tree map[string]any
	if err := toml.Unmarshal([]byte(next.text), &tree); err != nil {
		return next.explain(err)
	}
	s.checkTree(offsets, "", tree)
	return nil
}

// scan returns the line of each key. The decoder's time grows with the square of
// the number of keys in a table, so a file of unknown ones is refused here.
func (l layer) scan() (lines map[string]int, err error) {
	var parser unstable.Parser
	parser.Reset([]byte(l.text))
	lines = map[string]int{}
	lengths, table, line, counted := map[string]int{}, "", 1, uint32(0)
	var unknown []string
	for parser.NextExpression() {
		expression := parser.Expression()
		key, offset := keyOf(expression)
		line, counted = line+strings.Count(l.text[counted:offset], "\n"), offset
		switch expression.Kind {
		case unstable.ArrayTable:
			table = fmt.Sprintf("%s[%d]", key, lengths[key])
			lengths[key]++
			key = table
		case unstable.Table:
			table = key
		default:
			key = join(table, key)
		}
		lines[key] = line
		wide := tooWide(expression)
		if wide || fileSchema()[withoutIndex(key)] == nil {
			unknown = append(unknown, key)
		}
		if wide || len(unknown) > maxUnknown {
			return nil, position{l.path, lines[unknown[0]]}.errorf("%q starts very many unknown keys; is it the right file?", clip(unknown[0]))
		}
	}
	return lines, nil // the decoder explains a syntax error better
}

func keyOf(expression *unstable.Node) (key string, offset uint32) {
	var names []string
	for parts := expression.Key(); parts.Next(); {
		names, offset = append(names, strings.ToLower(string(parts.Node().Data))), parts.Node().Raw.Offset
	}
	return strings.Join(names, "."), offset
}

// tooWide reports whether node has more parts to a key, or keys to an inline table, than any that is valid.
func tooWide(node *unstable.Node) bool {
	var width int
	for children := node.Children(); children.Next(); width++ {
		if tooWide(children.Node()) {
			return true
		}
	}
	return width > maxUnknown && node.Kind != unstable.Array
}

func clip(key string) string {
	const most = 80
	if len(key) <= most {
		return key
	}
	return strings.ToValidUTF8(key[:most], "") + "..."
}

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

// checkTree finds what the decoder lets pass: unknown keys, and bare numbers,
// which it stores as they are, so that keepalive = 60 would be 60 ns.
func (s *source) checkTree(offsets map[string]int, key string, value any) {
	switch value := value.(type) {
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(value)) {
			child := join(key, strings.ToLower(name))
			if fileSchema()[withoutIndex(child)] == nil || strings.ContainsAny(name, ".[") {
				s.refuseUnknown(shift(child, offsets))
			} else {
				s.checkTree(offsets, child, value[name])
			}
		}
	case []any:
		for i, item := range value {
			s.checkTree(offsets, fmt.Sprintf("%s[%d]", key, i), item)
		}
	case int64:
		if fileSchema()[withoutIndex(key)] == reflect.TypeFor[Duration]() && value != 0 {
			s.refuse(shift(key, offsets), `%d needs a unit, as in "%[1]ds"`, value)
		} else if value < 0 {
			s.refuse(shift(key, offsets), "it cannot be negative")
		}
	}
}

func (s *source) refuseUnknown(key string) {
	if len(s.problems) > maxUnknown {
		s.misplaced = true // for all that is known
		return
	}
	name := clip(withoutIndex(key))
	nearest := fileSchema().nearest(name)
	s.misplaced = s.misplaced || nearest == "state_dir" || nearest == "keys" || nearest == "keys.file"
	s.problems = append(s.problems, s.positionOf(key).errorf("%s", fileSchema().unknown(name, nearest)))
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
