package config

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
)

// setting is one key's value, as it would be written.
type setting struct {
	value  string
	secret bool
}

// settings flattens a table into keys such as "listener[0].address".
func settings(into map[string]setting, key string, v reflect.Value) map[string]setting {
	switch t := v.Type(); {
	case t.Kind() == reflect.Struct:
		for field, value := range v.Fields() {
			settings(into, join(key, field.Tag.Get("toml")), value)
		}
	case repeated(t):
		for i := range v.Len() {
			settings(into, fmt.Sprintf("%s[%d]", key, i), v.Index(i))
		}
	case v.IsZero() || t.Kind() == reflect.Slice && v.Len() == 0:
	case t.Kind() == reflect.String || t.Kind() == reflect.Slice:
		into[key] = setting{fmt.Sprintf("%q", v), t == reflect.TypeFor[Secret]() || t == reflect.TypeFor[[]Secret]()}
	default:
		into[key] = setting{value: fmt.Sprint(v)}
	}
	return into
}

func (c *Config) settings() map[string]setting {
	all := settings(map[string]setting{}, "", reflect.ValueOf(*c.File))
	all["upstream hosts"] = setting{value: fmt.Sprint(c.Bridge.URLs)}
	return all
}

// Hash is the same on gateways that are set up alike. It leaves out the id,
// which always differs, and secrets, which could be guessed from it.
func (c *Config) Hash() string {
	all, hash := c.settings(), sha256.New()
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if key != "id" && !all[key].secret {
			fmt.Fprintln(hash, key, all[key].value)
		}
	}
	return fmt.Sprintf("%.6x", hash.Sum(nil))
}

// Changes lists how next differs from c, and which of those keys cannot change
// without a restart.
func (c *Config) Changes(next *Config) (changes, needRestart []string) {
	before, after := c.settings(), next.settings()
	either := maps.Clone(before)
	maps.Copy(either, after)
	for _, key := range slices.Sorted(maps.Keys(either)) {
		switch {
		case before[key] == after[key]:
			continue
		case either[key].secret:
			changes = append(changes, key+": changed")
		default:
			changes = append(changes, fmt.Sprintf("%s: %s -> %s", key, before[key], after[key]))
		}
		if name := withoutIndex(key); slices.Contains(fixed, name) || strings.HasPrefix(name, "http.") {
			needRestart = append(needRestart, name)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(next.digests)) {
		if before[key] == after[key] && c.digests[key] != next.digests[key] {
			changes = append(changes, key+": the file has changed")
		}
	}
	if needRestart == nil && c.Web.Password != next.Web.Password {
		needRestart = []string{"the password in http.password_file"}
	}
	slices.Sort(needRestart)
	return slices.Concat(changes, credentialChanges("keys", c.Edge.Keys, next.Edge.Keys, bytes.Equal), c.userChanges(next)), slices.Compact(needRestart)
}

// fixed lists the keys, beside those of [http], that hold until a restart.
var fixed = []string{"id", "state_dir", "listener.address", "listener.security"}

func (s setting) String() string {
	if s.value == "" {
		return "(not set)"
	}
	return s.value
}

func credentialChanges[Secret any](what string, before, after map[string]Secret, equal func(a, b Secret) bool) []string {
	var added, replaced int
	for identity, key := range after {
		if old, ok := before[identity]; !ok {
			added++
		} else if !equal(old, key) {
			replaced++
		}
	}
	revoked := len(before) + added - len(after)
	if added+replaced+revoked == 0 {
		return nil
	}
	return []string{fmt.Sprintf("%s: %s added, %s replaced, %s revoked", what, words.Count(added), words.Count(replaced), words.Count(revoked))}
}
