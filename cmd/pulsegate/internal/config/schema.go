package config

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/agnivade/levenshtein"
)

// schema maps every dotted key, such as "listener.address", to its field. The Index starts at File.
type schema map[string]reflect.StructField

var fileSchema = sync.OnceValue(func() schema {
	s := schema{}
	s.add("", reflect.StructField{Type: reflect.TypeFor[File]()})
	return s
})

// repeated reports whether t is the type of a table such as [[route]].
func repeated(t reflect.Type) bool {
	return t != nil && t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Struct
}

func (s schema) add(table string, parent reflect.StructField) {
	t := parent.Type
	if t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct {
		return
	}
	for field := range t.Fields() {
		key := join(table, field.Tag.Get("toml"))
		field.Index = slices.Concat(parent.Index, field.Index)
		s[key] = field
		s.add(key, field)
	}
}

func join(table, name string) string { return strings.TrimPrefix(table+"."+name, ".") }

func split(key string) (table, name string) {
	dot := strings.LastIndexByte(key, '.')
	return key[:max(dot, 0)], key[dot+1:]
}

// header returns a table as it is written: "[buffer]" or "[[listener]]".
func (s schema) header(table string) string {
	if repeated(s[table].Type) {
		return "[[" + table + "]]"
	}
	return "[" + table + "]"
}

// nearest returns the key that is most like an unknown one, and whether it is
// likely to be meant. The right name under the wrong header is as common as a typo.
func (s schema) nearest(key string) (nearest string, likely bool) {
	table, name := split(key)
	least := math.MaxInt
	for candidate := range s {
		candidateTable, candidateName := split(candidate)
		edits := levenshtein.ComputeDistance(name, candidateName)
		if strings.Contains(candidateName, name) || strings.Contains(name, candidateName+"_") {
			edits = min(edits, 2)
		}
		distance := 2 * edits
		if candidateTable != table {
			distance += 3
		}
		if distance < least || distance == least && candidate < nearest {
			least, nearest = distance, candidate
		}
	}
	return nearest, least/2 <= max(2, len(name)/3)
}

// advise says what to write in place of an unknown key.
func (s schema) advise(key, nearest string, likely bool) string {
	table, _ := split(key)
	nearestTable, nearestName := split(nearest)
	switch {
	case !likely:
		return fmt.Sprintf("the valid ones %s are %s", s.place(table), strings.Join(s.namesIn(table), ", "))
	case nearestTable != table:
		return fmt.Sprintf("the nearest valid one is %q, %s", nearestName, s.place(nearestTable))
	}
	return fmt.Sprintf("the nearest valid one is %q", nearestName)
}

func (s schema) place(table string) string {
	if table == "" {
		return "above the first [header]"
	}
	return "under " + s.header(table)
}

func (s schema) namesIn(table string) (names []string) {
	for key := range s {
		if parent, name := split(key); parent == table {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// expects says what kind of value a key takes.
func (s schema) expects(key string) string {
	switch t := s[key].Type; {
	case t == nil:
		return "has the wrong kind of value"
	case t == reflect.TypeFor[Size]():
		return `takes a size, such as "256KiB"`
	case t == reflect.TypeFor[Duration]():
		return `takes a duration, such as "30s"`
	case t.Kind() == reflect.String:
		return "takes text in quotes"
	case t.Kind() == reflect.Bool:
		return "takes true or false"
	case t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.String:
		return `takes a list, such as ["a", "b"]`
	case t.Kind() == reflect.Slice || t.Kind() == reflect.Struct:
		return "is a table: write " + s.header(key)
	}
	return "takes a number, without quotes"
}
