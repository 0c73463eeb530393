package config

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/agnivade/levenshtein"
)

// schema maps every dotted key, such as "listener.address", to its Go type.
type schema map[string]reflect.Type

var fileSchema = sync.OnceValue(func() schema {
	s := schema{}
	s.add("", reflect.TypeFor[File]())
	return s
})

// repeated reports whether t is the type of a table such as [[route]].
func repeated(t reflect.Type) bool {
	return t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Struct
}

func (s schema) add(table string, t reflect.Type) {
	if t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct {
		return
	}
	for field := range t.Fields() {
		key := join(table, field.Tag.Get("toml"))
		s[key] = field.Type
		s.add(key, field.Type)
	}
}

func join(table, name string) string { return strings.TrimPrefix(table+"."+name, ".") }

func split(key string) (table, name string) {
	dot := strings.LastIndexByte(key, '.')
	return key[:max(dot, 0)], key[dot+1:]
}

// header returns a table as it is written: "[buffer]" or "[[listener]]".
func (s schema) header(table string) string {
	if repeated(s[table]) {
		return "[[" + table + "]]"
	}
	return "[" + table + "]"
}

// nearest returns the key that was most likely meant. The right name under the
// wrong header is as common as a typo.
func (s schema) nearest(key string) string {
	table, name := split(strings.ToLower(key))
	distance := func(candidate string) int {
		candidateTable, candidateName := split(candidate)
		d := levenshtein.ComputeDistance(name, candidateName)
		if strings.Contains(candidateName, name) || strings.Contains(name, candidateName+"_") {
			d = min(d, 2)
		}
		if candidateTable != table {
			return 2*d + 3
		}
		return 2 * d
	}
	return slices.MinFunc(slices.Sorted(maps.Keys(s)), func(a, b string) int { return cmp.Compare(distance(a), distance(b)) })
}

// unknown explains a key that the schema lacks.
func (s schema) unknown(key, nearest string) string {
	table, _ := split(strings.ToLower(key))
	nearestTable, nearestName := split(nearest)
	place := ""
	switch nearestTable {
	case table:
	case "":
		place = ", above the first [header]"
	default:
		place = ", under " + s.header(nearestTable)
	}
	return fmt.Sprintf("unknown key %q; the nearest valid one is %q%s", key, nearestName, place)
}

// expects says what kind of value a key takes.
func (s schema) expects(key string) string {
	switch t := s[key]; {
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
