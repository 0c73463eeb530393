package config

import (
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
	"github.com/pulsegate/pulsegate/scripts/rig"
)

func override(c *Config, typed ...string) (*Config, error) {
	var text string
	for _, one := range typed {
		line, err := Assignment(one)
		if err != nil {
			return nil, err
		}
		text += line
	}
	o, err := ParseOverrides("request", text)
	if err != nil {
		return nil, err
	}
	return c.WithOverrides(o)
}

func TestOverridesMeanWhatTheFileWouldAndOutlastARestart(t *testing.T) {
	dir := t.TempDir()
	const file = "id = 'gw'\nliveness.ignore = ['a', 'b']\n[[access]]\npublish = ['old']\n[[route]]\ndirection = 'up'\nfilter = 'old/#'"
	base := load(t, dir, file)
	c, err := override(base, "limits.device_rate=10KB", "limits.max_queued=7", "liveness.ignore=['c']", "route=[{direction='up',filter='new/#'}]")
	rig.Check(t, err)
	want := load(t, dir, "id = 'gw'\nlimits = {device_rate = '10KB', max_queued = 7}\nliveness.ignore = ['c']\n[[access]]\npublish = ['old']\n[[route]]\ndirection = 'up'\nfilter = 'new/#'")
	if _, up := c.Edge.Route("new/x"); !up || !reflect.DeepEqual(c.File, want.File) || !reflect.DeepEqual(c.Edge.Limits, want.Edge.Limits) {
		t.Errorf("got  %+v\nwant %+v", c.File, want.File)
	}
	if untouched := load(t, dir, file); !reflect.DeepEqual(base.File, untouched.File) {
		t.Errorf("the config in force was changed to %+v", base.File)
	}

	rig.Check(t, c.SaveOverrides())
	restarted := load(t, dir, file)
	if !slices.Contains(restarted.Settings(), control.Setting{Key: "limits.device_rate", Value: "'10KB'", File: "'0'"}) || restarted.Hash() != want.Hash() {
		t.Errorf("after a restart: %v", restarted.Settings())
	}
	rest, err := restarted.Overrides.Without([]string{"limits", "route"})
	if rig.Check(t, err); rest.String() != "liveness.ignore = ['c']\n" {
		t.Errorf("left %q", rest)
	}
	if again, err := rest.Without([]string{"limits.device_rate", "route"}); err != nil || again.String() != rest.String() {
		t.Errorf("a second try left %q, %v", again, err)
	}
	for _, key := range []string{"limits.device_rat", "route.filter", "upstream.urls", ""} {
		_, err = rest.Without([]string{key})
		wantError(t, err, "is no setting that a command can change")
	}

	emptied, err := override(base, "access=[]")
	if rig.Check(t, err); len(emptied.File.Access) > 0 {
		t.Errorf("an empty list left %v", emptied.File.Access)
	}
}

func TestOverridesCannotLeaveTheirTables(t *testing.T) {
	base := load(t, t.TempDir(), "")
	for typed, want := range map[string]string{
		"upstream.urls=['mqtt://a']":       "upstream can be changed only in the config file",
		"UPSTREAM.password=x":              "upstream can be changed only",
		"id=other":                         "id can be changed only",
		"keys={file='/etc/shadow'}":        "keys can be changed only",
		"listener=[{address=':1'}]":        "listener can be changed only",
		"limits.max_queued=1\nid='x'":      "id can be changed only",
		"route=[{ca_file='x'}]":            "unknown key",
		`"limits.max_queued"=1`:            "unknown key",
		"limits.memory=500TiB":             "can be set only in the config file",
		"limits.memory=1KB":                "too little",
		"limits.max_queued=0":              "0 is too little",
		"limits.connect_timeout=10":        "needs a unit",
		"route=[{direction='down'}]":       "route: ",
		"limits.max_queued":                "is not KEY=VALUE",
		"access=[{publish=['a/#/b']}]":     "access.publish: ",
		"liveness.heartbeat_topic=a/#/{x}": "liveness.heartbeat_topic: ",
	} {
		_, err := override(base, typed)
		wantError(t, err, want)
	}
	for key, kind := range fileSchema() {
		top, _, _ := strings.Cut(key, ".")
		if slices.Contains(overridable, top) && (strings.Contains(key, "file") || strings.HasSuffix(key, "dir") || strings.Contains(kind.Type.String(), "Secret")) {
			t.Errorf("%s names a file or holds a secret, and can be overridden", key)
		}
	}
}

func TestStoredOverridesNeverKeepABoxFromStarting(t *testing.T) {
	for _, stored := range []string{"limits.max_queued = 0", "\x00garbage", "[upstream]\nurls = []"} {
		dir := t.TempDir()
		rig.WriteFile(t, filepath.Join(dir, OverridesName), stored)
		c := load(t, dir, "limits.max_queued = 7")
		if wantError(t, c.OverridesErr, "config unset --all"); c.File.Limits.MaxQueued != 7 {
			t.Errorf("%q: the limit is %d", stored, c.File.Limits.MaxQueued)
		}
		if cleared, _ := c.WithOverrides(nil); cleared.OverridesErr != nil {
			t.Errorf("%q: the warning outlasts its cure", stored)
		}
	}
}

func TestOverrideThatNoLongerFitsTakesNoOtherWithIt(t *testing.T) {
	dir := t.TempDir()
	rig.WriteFile(t, filepath.Join(dir, OverridesName),
		"access = [{listeners = [':1'], publish = ['a']}]\nlimits.max_queued = 9\nroute = [{direction = 'up', filter = 'a'}]")
	c := load(t, dir, "")
	if wantError(t, c.OverridesErr, `no [[listener]] has the address ":1"`); c.File.Limits.MaxQueued != 9 || len(c.File.Routes) != 1 || len(c.File.Access) > 0 {
		t.Errorf("in force: %v", c.Overrides)
	}
}
