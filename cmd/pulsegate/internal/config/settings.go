package config

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
)

// Settings lists all that a command can change.
func (c *Config) Settings() (all []control.Setting) {
	for _, key := range slices.Sorted(maps.Keys(fileSchema())) {
		if !isOverridable(key) || fileSchema()[key].Type.Kind() == reflect.Struct {
			continue
		}
		setting := control.Setting{Key: key, Value: literal(plain(field(c.File, key)))}
		if _, overridden := c.Overrides[key]; overridden {
			setting.File = literal(plain(field(c.written.File, key)))
		}
		all = append(all, setting)
	}
	return all
}

// plain returns a setting as its writer would put it: with units, and without empty keys.
func plain(v reflect.Value) any {
	switch stringer, hasUnits := reflect.TypeAssert[fmt.Stringer](v); {
	case v.Kind() == reflect.Slice:
		items := []any{}
		for _, item := range v.Seq2() {
			items = append(items, plain(item))
		}
		return items
	case v.Kind() == reflect.Struct:
		table := map[string]any{}
		for described, value := range v.Fields() {
			if !value.IsZero() {
				table[described.Tag.Get("toml")] = plain(value)
			}
		}
		return table
	case hasUnits:
		return stringer.String()
	}
	return v.Interface()
}
