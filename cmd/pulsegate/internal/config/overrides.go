package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/textfile"
	"github.com/pulsegate/pulsegate/edge"
)

// OverridesName is the file in state_dir that holds the settings changed by command.
const OverridesName = "overrides.toml"

// overridable lists the tables that a command, and so a remote operator, may
// change. None of them names a file, holds a secret, or says how to reach the upstream.
var overridable = []string{"limits", "liveness", "access", "route"}

// isOverridable reports whether key names a setting or table in those, and not a part of a repeated table.
func isOverridable(key string) bool {
	top, _, _ := strings.Cut(key, ".")
	table, _ := split(key)
	_, exists := fileSchema()[key]
	return exists && slices.Contains(overridable, top) && !repeated(fileSchema()[table].Type)
}

// Overrides maps dotted keys to their values, as TOML decodes them.
type Overrides map[string]any

// ParseOverrides reads TOML that sets only what may be overridden. Errors name its file, if it has one.
func ParseOverrides(name, text string) (Overrides, error) {
	var s source
	if err := s.decode(defaults(), layer{path: name, text: text}); err != nil {
		return nil, err
	}
	var tree map[string]any
	if err := errors.Join(s.err(), toml.Unmarshal([]byte(text), &tree)); err != nil {
		return nil, err
	}
	o := Overrides{}
	return o, o.add("", tree)
}

func (o Overrides) add(table string, tree map[string]any) error {
	for name, value := range tree {
		key := join(table, strings.ToLower(name))
		if top, _, _ := strings.Cut(key, "."); !slices.Contains(overridable, top) {
			return fmt.Errorf("%s can be changed only in the config file; a command can change %s", top, strings.Join(overridable, ", "))
		}
		inner, isTable := value.(map[string]any)
		if !isTable || repeated(fileSchema()[key].Type) {
			o[key] = value
		} else if err := o.add(key, inner); err != nil {
			return err
		}
	}
	return nil
}

// Assignment turns KEY=VALUE, as it is typed in a shell, into a line of TOML.
func Assignment(typed string) (string, error) {
	key, value, ok := strings.Cut(typed, "=")
	if !ok {
		return "", fmt.Errorf("%q is not KEY=VALUE, as in limits.device_rate=10KB", typed)
	}
	if toml.Unmarshal([]byte("v = "+value), new(map[string]any)) != nil {
		value = literal(value) // the shell has taken the quotes
	}
	return strings.TrimSpace(key) + " = " + value + "\n", nil
}

// literal writes a value as TOML, on one line.
func literal(value any) string {
	var text strings.Builder
	_ = toml.NewEncoder(&text).SetTablesInline(true).Encode(map[string]any{"v": value}) // it takes all that it decodes
	return strings.TrimSpace(strings.TrimPrefix(text.String(), "v = "))
}

// String returns o as TOML.
func (o Overrides) String() string {
	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(o)) {
		fmt.Fprintf(&text, "%s = %s\n", key, literal(o[key]))
	}
	return text.String()
}

// Without returns o less the given keys and tables. One that is not in o is no
// fault, so that a command can be sent again to a fleet that has partly had it.
func (o Overrides) Without(keys []string) (Overrides, error) {
	rest := maps.Clone(o)
	for _, key := range keys {
		if !isOverridable(key) {
			return nil, fmt.Errorf("%q is no setting that a command can change; `config show` lists them", key)
		}
		under := func(set string) bool { return set == key || strings.HasPrefix(set, key+".") }
		maps.DeleteFunc(rest, func(set string, _ any) bool { return under(set) })
	}
	return rest, nil
}

// WithOverrides returns c with o in place of its overrides. It reads no file,
// so what is half edited on disk stays out of it.
func (c *Config) WithOverrides(o Overrides) (*Config, error) {
	base := c.withoutOverrides()
	if len(o) == 0 {
		return base, nil
	}
	next, file := *base, *base.File
	next.File, next.Overrides, next.written = &file, o, base
	l := &loader{Config: &next}
	for key := range o {
		field(&file, key).SetZero() // or the decoder would write into a list that base shares
	}
	if err := l.decode(&file, layer{text: o.String(), replaces: true}); err != nil {
		return nil, err
	}
	l.policy()
	l.capMemory(base)
	return &next, l.err()
}

// withoutOverrides returns a copy of the config as its files have it.
func (c *Config) withoutOverrides() *Config {
	base := *cmp.Or(c.written, c)
	base.Edge.Keys, base.Edge.Listeners = c.Edge.Keys, c.Edge.Listeners // they follow the credential files
	base.OverridesErr = nil
	return &base
}

// withStoredOverrides lays the overrides in state_dir over c. Those that the
// config has outgrown must not keep a box from starting, so they are left out.
func (c *Config) withStoredOverrides() *Config {
	stored, err := c.readOverrides()
	if err == nil {
		var next *Config
		next, err = c.WithOverrides(stored)
		if err == nil {
			return next
		}
		c = c.withEachThatFits(stored)
	}
	c.OverridesErr = fmt.Errorf("some settings that were changed by command cannot be used; replace them with `pulsegate config set`, or run `pulsegate config unset --all`:\n%w", err)
	return c
}

func (c *Config) withEachThatFits(stored Overrides) *Config {
	for _, key := range slices.Sorted(maps.Keys(stored)) {
		more := Overrides{key: stored[key]}
		maps.Copy(more, c.Overrides)
		if next, err := c.WithOverrides(more); err == nil {
			c = next
		}
	}
	return c
}

func (c *Config) readOverrides() (Overrides, error) {
	text, err := textfile.Read(c.overridesPath())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return ParseOverrides(OverridesName, text)
}

func (c *Config) overridesPath() string { return filepath.Join(c.File.StateDir, OverridesName) }

// SaveOverrides keeps c's overrides for later starts and reloads.
func (c *Config) SaveOverrides() error {
	const heading = "# Written by `pulsegate config set`. These replace the config's own settings.\n"
	return textfile.Write(c.overridesPath(), c.File.StateDir, []byte(heading+c.Overrides.String()))
}

// capMemory refuses overrides under which the box could run out of memory,
// after which no command could undo them.
func (l *loader) capMemory(base *Config) {
	largestDefault := edge.Limits{MaxConnections: math.MaxInt32}.WithDefaults().Memory
	most := max(base.Edge.Limits.WithDefaults().Memory, largestDefault)
	if budget := l.Edge.Limits.WithDefaults().Memory; budget > most {
		key := "limits.memory"
		if l.File.Limits.Memory == 0 {
			key = "limits.max_message"
		}
		l.refuse(key, "it takes a budget of %s; on this box, more than %s can be set only in the config file", words.Bytes(budget), words.Bytes(most))
	}
}
