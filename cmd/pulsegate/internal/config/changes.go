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
	"github.com/pulsegate/pulsegate/edge/login"
)

// setting is one key's value, as it would be written.
type setting struct {
	value  string
	secret bool
}

// eachSetting visits what is set in a table, in a fixed order, under keys such as "listener[0].address".
func eachSetting(key string, v reflect.Value, visit func(string, setting)) {
	switch t := v.Type(); {
	case t.Kind() == reflect.Struct:
		for i := range v.NumField() {
			if value := v.Field(i); !value.IsZero() {
				eachSetting(join(key, t.Field(i).Tag.Get("toml")), value, visit)
			}
		}
	case repeated(t):
		for i := range v.Len() {
			eachSetting(fmt.Sprintf("%s[%d]", key, i), v.Index(i), visit)
		}
	case t.Kind() == reflect.Slice && v.Len() == 0:
	case t.Kind() == reflect.String || t.Kind() == reflect.Slice:
		visit(key, setting{fmt.Sprintf("%q", v), t == reflect.TypeFor[Secret]() || t == reflect.TypeFor[[]Secret]()})
	default:
		visit(key, setting{value: fmt.Sprint(v)})
	}
}

func (c *Config) eachSetting(visit func(string, setting)) {
	eachSetting("", reflect.ValueOf(*c.File), visit)
	visit("upstream hosts", setting{value: fmt.Sprint(c.Bridge.URLs)})
}

// Hash is the same on gateways that are set up alike. It leaves out the id,
// which always differs, and secrets, which could be guessed from it.
func (c *Config) Hash() string {
	hash := sha256.New()
	c.eachSetting(func(key string, s setting) {
		if key != "id" && !s.secret {
			fmt.Fprintln(hash, key, s.value)
		}
	})
	return fmt.Sprintf("%.6x", hash.Sum(nil))
}

// change is a setting before and after.
type change struct{ before, after setting }

func (c *Config) changedSettings(next *Config) map[string]change {
	all := map[string]change{}
	if !reflect.DeepEqual(c.File, next.File) { // which is far quicker
		c.eachSetting(func(key string, s setting) { all[key] = change{before: s} })
		next.eachSetting(func(key string, s setting) { all[key] = change{all[key].before, s} })
		maps.DeleteFunc(all, func(_ string, c change) bool { return c.before == c.after })
	}
	return all
}

// Changes lists how next differs from c, and which of those keys cannot change
// without a restart.
func (c *Config) Changes(next *Config) (changes, needRestart []string) {
	changed := c.changedSettings(next)
	for _, key := range slices.Sorted(maps.Keys(changed)) {
		if before, after := changed[key].before, changed[key].after; before.secret || after.secret {
			changes = append(changes, key+": changed")
		} else {
			changes = append(changes, fmt.Sprintf("%s: %s -> %s", key, before, after))
		}
		if name := withoutIndex(key); slices.Contains(fixed, name) || strings.HasPrefix(name, "http.") {
			needRestart = append(needRestart, name)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(next.digests)) {
		if _, renamed := changed[key]; !renamed && c.digests[key] != next.digests[key] {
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

func (c *Config) userChanges(next *Config) (changes []string) {
	before, after := c.usersByFile(), next.usersByFile()
	for _, path := range slices.Sorted(maps.Keys(after)) {
		changes = append(changes, credentialChanges("users in "+path, before[path], after[path], func(a, b login.Hash) bool { return a == b })...)
	}
	return changes
}

func (c *Config) usersByFile() map[string]login.Users {
	byFile := map[string]login.Users{}
	for i, listener := range c.Edge.Listeners {
		byFile[c.File.Listeners[i].PasswordFile] = listener.Users
	}
	return byFile
}
