package config

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
)

// A file with more is not a config with mistakes in it.
const maxUnknown = 200

// entry is a key, such as "listener[0].address", as one layer has it.
type entry struct {
	key     string
	line    int
	unknown bool
	integer int64 // its value, if that is a bare whole number
}

// scanner lists a layer's keys with their lines, which the decoder does not give.
type scanner struct {
	text    string
	lengths map[string]int // of each repeated table so far
	entries []entry
	unknown int // counts the keys below an unknown one too

	offset, line int
}

// scan returns the entries of a layer whose repeated tables follow so many earlier ones.
// The decoder's time grows with the square of the number of keys in a table, so
// a file of unknown ones is refused here. Syntax errors are left to the decoder.
func (l layer) scan(earlier map[string]int) ([]entry, error) {
	s := scanner{text: l.text, lengths: earlier, line: 1}
	var parser unstable.Parser
	parser.Reset([]byte(l.text))
	var table entry
	for parser.NextExpression() {
		switch expression := parser.Expression(); expression.Kind {
		case unstable.ArrayTable:
			table = s.element(s.key(entry{}, expression))
		case unstable.Table:
			table = s.key(entry{}, expression)
			s.add(table)
		default:
			s.keyValue(table, expression)
		}
		if s.unknown > maxUnknown {
			first := s.entries[slices.IndexFunc(s.entries, func(e entry) bool { return e.unknown })]
			return nil, position{l.path, first.line}.errorf("%q starts very many unknown keys; is it the right file?", clip(first.key))
		}
	}
	return s.entries, nil
}

// key follows node's dotted key from a table, as far as the first part that is unknown.
func (s *scanner) key(table entry, node *unstable.Node) entry {
	e := table
	for parts := node.Key(); parts.Next(); {
		if offset := int(parts.Node().Raw.Offset); offset > s.offset {
			s.offset, s.line = offset, s.line+strings.Count(s.text[s.offset:offset], "\n")
		}
		if !e.unknown {
			name := strings.ToLower(string(parts.Node().Data))
			e = entry{key: join(e.key, name), line: s.line}
			e.unknown = fileSchema()[withoutIndex(e.key)].Type == nil || strings.ContainsAny(name, ".[")
		}
		if e.unknown {
			s.unknown++
		}
	}
	return e
}

// add takes an unknown key once, however much stands below it.
func (s *scanner) add(e entry) {
	if n := len(s.entries); !e.unknown || n == 0 || s.entries[n-1].key != e.key {
		s.entries = append(s.entries, e)
	}
}

// element adds one more to a repeated table.
func (s *scanner) element(tables entry) entry {
	e := tables
	if !e.unknown {
		e.key = fmt.Sprintf("%s[%d]", tables.key, s.lengths[tables.key])
		s.lengths[tables.key]++
	}
	s.add(e)
	return e
}

func (s *scanner) keyValue(table entry, node *unstable.Node) {
	e := s.key(table, node)
	if value := node.Value(); value.Kind == unstable.Integer {
		e.integer, _ = strconv.ParseInt(string(value.Data), 0, 64) // the decoder refuses what this does
	}
	s.add(e)
	s.inside(e, node.Value())
}

// inside scans the keys in an inline table, or in an array of them.
func (s *scanner) inside(e entry, value *unstable.Node) {
	for children := value.Children(); children.Next(); {
		switch child := children.Node(); child.Kind {
		case unstable.KeyValue:
			s.keyValue(e, child)
		case unstable.InlineTable:
			s.inside(s.element(e), child)
		case unstable.Array:
			s.inside(e, child)
		}
	}
}
