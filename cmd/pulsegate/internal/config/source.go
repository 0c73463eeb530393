package config

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

// source is a config's text, and the problems found in it so far.
type source struct {
	path     string
	text     string
	problems []error
	// misplaced is set if an unknown key may be meant to say where the state is.
	misplaced bool
}

// decode fills file. Unknown keys are noted as problems; an error means that
// file cannot be used at all.
func (s *source) decode(file *File) error {
	err := toml.NewDecoder(strings.NewReader(s.text)).DisallowUnknownFields().Decode(file)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		keys := newSchema()
		for _, e := range unknown.Errors {
			line, _ := e.Position()
			key := strings.Join(e.Key(), ".")
			nearest := keys.nearest(key)
			s.misplaced = s.misplaced || nearest == "state_dir" || nearest == "keys" || nearest == "keys.file"
			s.problems = append(s.problems, fmt.Errorf("%s:%d: %s", s.path, line, keys.unknown(key, nearest)))
		}
		return nil
	}
	if e, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := e.Position()
		key, cause := strings.Join(e.Key(), "."), strings.TrimPrefix(e.Error(), "toml: ")
		switch {
		case strings.HasPrefix(cause, "cannot "): // the library's words name Go types
			cause = key + " " + newSchema().expects(strings.ToLower(key))
		case strings.ContainsAny(strings.Split(s.text, "\n")[line-1], "\u00a0“”‘’"):
			cause += "; the line has a no-break space or curly quotes, as pasted text often does, so retype it"
		case key != "":
			cause = key + ": " + cause
		}
		return fmt.Errorf("%s:%d: %s", s.path, line, cause)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", s.path, err)
	}
	var tree map[string]any
	err = toml.Unmarshal([]byte(s.text), &tree)
	s.checkBareNumbers(newSchema(), "", tree)
	return err
}

// The decoder stores a bare number as it is, so keepalive = 60 would be 60 ns.
func (s *source) checkBareNumbers(keys schema, key string, value any) {
	switch value := value.(type) {
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(value)) {
			s.checkBareNumbers(keys, join(key, strings.ToLower(name)), value[name])
		}
	case []any:
		for i, item := range value {
			s.checkBareNumbers(keys, fmt.Sprintf("%s[%d]", key, i), item)
		}
	case int64:
		if keys[withoutIndex(key)] == reflect.TypeFor[Duration]() && value != 0 {
			s.refuse(key, `%d needs a unit, as in "%[1]ds"`, value)
		} else if value < 0 {
			s.refuse(key, "it cannot be negative")
		}
	}
}

// refuse notes a problem with a key such as "listener[0].security".
func (s *source) refuse(key, format string, args ...any) {
	s.problems = append(s.problems, fmt.Errorf("%s:%d: %s: %s", s.path, s.lineOf(key), withoutIndex(key), fmt.Sprintf(format, args...)))
}

// check notes err, if there is one, and reports whether all is well.
func (s *source) check(key string, err error) bool {
	if err != nil {
		s.refuse(key, "%v", err)
	}
	return err == nil
}

// resolve makes a path in the config independent of the working directory.
func (s *source) resolve(path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(s.path), path)
}

func withoutIndex(key string) string {
	before, rest, _ := strings.Cut(key, "[")
	_, after, _ := strings.Cut(rest, "]")
	return before + after
}

// lineOf returns where key is set or, if it is not, where its table starts.
func (s *source) lineOf(key string) int {
	lines := s.lines()
	for ; key != ""; key, _ = split(key) {
		for _, form := range []string{key, withoutIndex(key)} {
			if line, ok := lines[form]; ok {
				return line
			}
		}
	}
	return 1
}

func (s *source) lines() map[string]int {
	var parser unstable.Parser
	parser.Reset([]byte(s.text))
	lines, arrayLengths, table := map[string]int{}, map[string]int{}, ""
	for parser.NextExpression() {
		expression := parser.Expression()
		key, offset := "", uint32(0)
		for parts := expression.Key(); parts.Next(); {
			key, offset = join(key, strings.ToLower(string(parts.Node().Data))), parts.Node().Raw.Offset
		}
		switch expression.Kind {
		case unstable.ArrayTable:
			table = fmt.Sprintf("%s[%d]", key, arrayLengths[key])
			arrayLengths[key]++
			key = table
		case unstable.Table:
			table = key
		default:
			key = join(table, key)
		}
		lines[key] = 1 + strings.Count(s.text[:offset], "\n")
	}
	return lines
}
