package config

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

func dropIn(t *testing.T, dir, name, text string) {
	t.Helper()
	rig.Check(t, os.MkdirAll(filepath.Join(dir, "gw.d"), 0o700))
	rig.WriteFile(t, filepath.Join(dir, "gw.d", name), text)
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v\nwant %s", err, want)
	}
}

func TestDropInsReplaceKeysAndAddTables(t *testing.T) {
	dir := t.TempDir()
	const main = "id = 'image'\n[keys]\nshared = ['a', 'b']\n[limits]\nmax_connections = 5\nmax_queued = 6\n[[access]]\npublish = ['one']"
	dropIn(t, dir, "10-site.toml", "\ufeffid = 'early'\r\nkeys.shared = ['c']\r\n[[access]]\r\nsubscribe = ['two']")
	dropIn(t, dir, "20-box.toml", "id = 'late'\n[limits]\nmax_queued = 7")
	dropIn(t, dir, "20-box.toml.dpkg-old", "nonsense")
	dropIn(t, dir, ".20-box.toml", "nonsense")
	got := load(t, dir, main).File
	rig.Check(t, os.Rename(filepath.Join(dir, "gw.d"), filepath.Join(dir, "off")))
	want := load(t, dir, "id = 'late'\nkeys.shared = ['c']\nlimits = {max_connections = 5, max_queued = 7}\naccess = [{publish = ['one']}, {subscribe = ['two']}]").File
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}

	for text, want := range map[string]string{
		"\n[[access]]\npublish = ['a/#/b']":                "gw.d/bad.toml:3: access.publish: ",
		"[[access]]\n\npublsh = []":                        `gw.d/bad.toml:3: unknown key "access.publsh"`,
		"[limits]\nmax_queued = 0":                         "gw.d/bad.toml:2: limits.max_queued: ",
		"access = [\n{publish = ['a']},\n{deny = ['#/']}]": "gw.d/bad.toml:3: access.deny: ",
		"limits = 1": "gw.d/bad.toml:1: limits is a table",
	} {
		dropIn(t, dir, "bad.toml", text)
		_, err := Load(save(t, dir, main))
		wantError(t, err, want)
	}
}

func TestIDComesFromTheBoxAndFillsNamesAndPaths(t *testing.T) {
	dir := t.TempDir()
	host, err := hostname()
	if err != nil { // a build machine may be called localhost
		_, refusal := Load(save(t, dir, "id = '{hostname}'"))
		wantError(t, refusal, err.Error())
		return
	}
	id := "gw-" + host
	rig.WriteFile(t, filepath.Join(dir, id+".password"), "hunter2\n")
	c := load(t, dir, "id = 'gw-{hostname}'\n[upstream]\nurls = ['mqtt://a']\nusername = 'site/{id}'\nclient_id = '{id}'\npassword_file = '{id}.password'")
	if b := c.Bridge; b.Gateway != id || b.Username != "site/"+id || b.ClientID != id || b.Password != "hunter2" {
		t.Errorf("got %q, user %q, client %q", b.Gateway, b.Username, b.ClientID)
	}
}

func TestEachBoxOfAnImageGetsALoginOfItsOwn(t *testing.T) {
	c := load(t, t.TempDir(), "id = 'gw'\nupstream.urls = ['mqtt://site-{id}:secret@a']")
	if got := c.Bridge.URLs[0].Username; got != "site-gw" {
		t.Errorf("the URL's user is %q", got)
	}
	for _, line := range []string{"client_id = 'gw-{hostname}'", "username = '{mac:eth0}'", "psk_identity = '{machine_id}'", "urls = ['mqtt://{hostname}@a']"} {
		_, err := Load(save(t, t.TempDir(), "id = 'gw'\n[upstream]\n"+line))
		wantError(t, err, "works only in id")
	}
}

func TestIDIsNotTakenFromWhatBoxesShareOrChange(t *testing.T) {
	for _, name := range []string{"192.168.1.5", "Localhost.localdomain", "(none)"} {
		_, err := ownName(name)
		wantError(t, err, "no host name of its own")
	}
	if name, err := ownName("7.sites.example"); name != "7" {
		t.Errorf("got %q, %v", name, err)
	}

	sysfs, device := t.TempDir(), net.Interface{Name: "eth0", HardwareAddr: net.HardwareAddr{2, 0, 0, 0, 0, 1}}
	rig.Check(t, os.Mkdir(filepath.Join(sysfs, "eth0"), 0o700))
	rig.WriteFile(t, filepath.Join(sysfs, "eth0/address"), "02:00:00:00:00:01\n")
	rig.WriteFile(t, filepath.Join(sysfs, "eth0/addr_assign_type"), "3\n")
	rig.Check(t, checkLasting(sysfs, device))
	rig.WriteFile(t, filepath.Join(sysfs, "eth0/addr_assign_type"), "1\n")
	wantError(t, checkLasting(sysfs, device), "random MAC address at each boot")
}

func TestBadIDsAreRefusedWithTheCure(t *testing.T) {
	for id, want := range map[string]string{
		"${HOSTNAME}": "id: ${HOSTNAME} is not {hostname}, {machine_id} or {mac:INTERFACE}",
		"${hostname}": "id: ${hostname} is not",
		"$HOSTNAME":   "id: variables are not expanded",
		"{id}":        "id: {id} is not",
		"{mac}":       "as in {mac:eth0}",
		"{mac:lo}":    `no interface named "lo" has a MAC address`,
		"gw{":         "a brace is left open",
	} {
		dir := t.TempDir()
		path := save(t, dir, fmt.Sprintf("id = %q\n[upstream]\nurls = ['mqtt://a']", id))
		_, err := Load(path)
		wantError(t, err, want)
		if _, err := Locate(path); err != nil {
			t.Errorf("%s keeps commands from finding the gateway: %v", id, err)
		}
		_, err = Locate(save(t, dir, fmt.Sprintf("id = %q\nstate_dir = '{id}'", id)))
		wantError(t, err, want)
	}
}

func TestManyMistakesGetAShortAnswer(t *testing.T) {
	repeat := func(format string, n int) string {
		var text strings.Builder
		for i := range n {
			fmt.Fprintf(&text, format, i)
		}
		return text.String()
	}
	for text, want := range map[string]string{
		repeat("key%d = 1\n", 20000):                        `gw.toml:2: "key0" starts very many unknown keys`,
		repeat("[table%d]\n", 20000):                        "very many unknown keys",
		"limits = {" + repeat("key%d = 1,", 20000) + "z=1}": "very many unknown keys",
		repeat("key%d = 1\n", 100):                          "and 80 more problems",
		repeat("[[access]]\npublish = ['#/%d']\n", 20000):   "and 19980 more problems",
		strings.Repeat("k", 1<<20) + " = 1":                 "unknown key",
		strings.Repeat("k.", 1<<18) + "k = 1":               "very many unknown keys",
		strings.Repeat("#", maxText):                        "is it the right file?",
	} {
		_, err := Load(save(t, t.TempDir(), text))
		if wantError(t, err, want); err != nil && len(err.Error()) > 8000 {
			t.Errorf("%d bytes of errors for %.20q", len(err.Error()), text)
		}
	}
}

func TestEveryKeyTakesOrRefusesOddValues(t *testing.T) {
	texts := []string{`""`, `" "`, `"${X}"`, `"{id}"`, `"{device}/#"`, `"#"`, `"+"`, `"a/"`, `"["`, `"."`, `"\u0000"`, `"9999999999d"`, `"99999999TiB"`}
	odd := append([]string{"0", "-1", "9223372036854775807", "nan", "inf", "true", "[]", "[[]]", "{}", "[{}]", "2027-01-01"}, texts...)
	for _, text := range texts {
		odd = append(odd, "["+text+"]")
	}
	dir := t.TempDir()
	for key := range fileSchema() {
		table, name := split(key)
		for _, value := range odd {
			text := name + " = " + value
			if table != "" {
				text = fileSchema().header(table) + "\n" + text
			}
			var c *Config
			l, err := decodeLayers([]layer{{path: dir + "/gw.toml", text: "state_dir = '.'\nid = 'gw'\nupstream.urls = ['mqtts://a']"}, {path: dir + "/odd.toml", text: text}})
			if err == nil {
				c, err = l.build()
			}
			if err == nil {
				c.Notes()
				c.Changes(c)
			} else if !strings.HasPrefix(err.Error(), dir) && key != "keys.file" && key != "state_dir" { // those name the key file itself
				t.Errorf("%s = %s: no file and line in %q", key, value, err)
			}
		}
	}
}

// Run it with -fuzzminimizetime 0, or most of the time goes to shortening inputs.
func FuzzAnyTextLoadsOrIsRefused(f *testing.F) {
	f.Add("id = '${HOSTNAME}'\n[upstream]\nurls = ['mqtt://a']")
	f.Add("id = 'a'\n[[listener]]\naddress = 1\n[a.b]\nc = {d = [1]}")
	f.Add("id = '{hostname}'\nupstream.urls = ['wss://a/b']\n[[route]]\ndirection = 'up'\nfilter = '{id}/#'\n[[access]]\npublish = ['{device}']")
	f.Add("[limits]\nmax_message = '1MiB'\n[liveness]\nexpected = ['a']\n[[liveness.period]]\ndevices = ['*']\nevery = '1m'")
	dir := f.TempDir()
	base, err := Load(rig.WriteFile(f, filepath.Join(dir, "base.toml"), "state_dir = '.'"))
	rig.Check(f, err)
	f.Fuzz(func(t *testing.T, text string) {
		if lower := strings.ToLower(text); strings.Contains(lower, "file") || strings.Contains(lower, "state_dir") || strings.Contains(lower, "_keys") {
			return // it would name files outside the test's folder
		}
		c, err := Parse(dir+"/gw.toml", "state_dir = '.'\n"+text)
		if err == nil {
			c.Notes()
			c.Changes(base)
		} else if !strings.HasPrefix(err.Error(), dir) {
			t.Errorf("no file in %q", err)
		}
		o, err := ParseOverrides("request", text)
		if err != nil {
			return
		}
		if again, err := ParseOverrides("stored", o.String()); err != nil || again.String() != o.String() {
			t.Errorf("%q is stored as %q, which reads back as %q, %v", text, o, again, err)
		}
		if c, err := base.WithOverrides(o); err == nil {
			c.Settings()
		}
	})
}
