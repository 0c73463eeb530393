package config

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/edge"
)

// save writes a config whose keys are beside it, away from any real gateway's.
func save(t *testing.T, dir, text string) string {
	t.Helper()
	path := filepath.Join(dir, "gw.toml")
	if !strings.Contains(text, "state_dir =") {
		text = `state_dir = "."` + "\n" + text
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func load(t *testing.T, dir, text string) *Config {
	t.Helper()
	c, err := Load(save(t, dir, text))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestDefaultsAreSecure(t *testing.T) {
	c := load(t, t.TempDir(), "")
	want := []edge.Listener{{Address: ":8883", Security: edge.PSK, MinTLS: 0x0303}}
	if !reflect.DeepEqual(c.Edge.Listeners, want) || len(c.Edge.Keys) > 0 || c.Web.Address != "" {
		t.Errorf("listeners %+v, %d keys, page on %q", c.Edge.Listeners, len(c.Edge.Keys), c.Web.Address)
	}
}

func TestMistakesGetTheirLineAndCause(t *testing.T) {
	// The first line is state_dir's.
	for text, want := range map[string]string{
		"[[listener]]\nsecurty = 'psk'":                    `gw.toml:3: unknown key "listener.securty"; the nearest valid one is "security"`,
		"min_tls = '1.0'":                                  `:2: unknown key "min_tls"; the nearest valid one is "min_tls", under [[listener]]`,
		"[upstream]\nid = 'a'":                             `:3: unknown key "upstream.id"; the nearest valid one is "id", above the first [header]`,
		"[[listener]]\nplain = true":                       `:3: unknown key "listener.plain"; the valid ones under [[listener]] are access, address, `,
		"[upstream]\nurl = 'mqtt://a'":                     `the nearest valid one is "urls"`,
		"[limit]\nmax_message = 1":                         `:2: unknown key "limit"; the nearest valid one is "limits"`,
		"[listener]\naddress = ':1'":                       "",
		"[[listener]]\n[[listener]]\n\nsecurity = 'pks'":   `:5: listener.security: "pks" is not "plain", "psk" or "tls"`,
		"[[listener]]\n[[listener]]":                       `:3: listener.address: an earlier listener already has ":8883"`,
		"[[listener]]\nsecurity = 'plain'":                 `:2: listener.address: a plain listener needs one`,
		"[[listener]]\naddress = '8883'":                   `:3: listener.address: "8883" is not host:port`,
		"[[listener]]\naddress = 8883":                     `:3: listener.address takes text in quotes`,
		"[[listener]]\nsecurity = 'tls'":                   `:3: listener.security: "tls" needs cert_file`,
		"[[listener]]\ncert_file = 'a'":                    `:2: listener.security: certificates are set`,
		"[[listener]]\nmin_tls = 1.0":                      `:3: listener.min_tls takes text in quotes`,
		"[keys]\nshared = 'apm'":                           `:3: keys.shared takes a list`,
		"[upstream]\nurls = ['mqtt://a']":                  `:3: upstream.urls: an upstream needs this gateway's id`,
		"id = 'a/b'":                                       `:2: id: it cannot hold /, + or #`,
		"id =\u00a0'gw'":                                   "no-break space or curly quotes",
		"id = “gw”":                                        "no-break space or curly quotes",
		"id = gw":                                          `:2: `,
		"id = 'a'\n[upstream]\nurls = ['http://a']":        `:4: upstream.urls: `,
		"[upstream]\n\nformat = 'json'":                    `:4: upstream.format: `,
		"[upstream]\nca_file = 'absent.pem'":               `:3: upstream.ca_file: open `,
		"[upstream]\npassword = 'a'\npassword_file = 'b'":  `:3: upstream.password: set this or`,
		"[buffer]\nmax_size = 'lots'":                      `:3: buffer.max_size: "lots" is not a size`,
		"[buffer]\nmax_size = '1,5GB'":                     `:3: buffer.max_size: "1,5GB" is not a size`,
		"[buffer]\nmax_size = 256":                         `:3: buffer.max_size: 256 is too little; the least is 256KiB`,
		"[limits]\nincoming_rate = -1":                     `:3: limits.incoming_rate: `,
		"[limits]\nmax_connections = 0":                    `:3: limits.max_connections: 0 is too little`,
		"[limits]\nmax_connections = '10'":                 `:3: limits.max_connections takes a number`,
		"[limits]\nconnect_timeout = 10":                   `:3: limits.connect_timeout: 10 needs a unit, as in "10s"`,
		"[upstream]\nmax_backoff = 10":                     `:3: upstream.max_backoff: 10 needs a unit, as in "10s"`,
		"[[access]]\ndevices = []\npublish = ['#']":        `:3: access.devices: the list is empty`,
		"[[access]]\n\npublish = ['a/#/b']":                `:4: access.publish: filter "a/#/b"`,
		"[[route]]\ndirection = 'out'\nfilter = 'a'":       `:2: route: `,
		"[liveness]\nheartbeat_topic = 'a/#/{device}'":     `:3: liveness.heartbeat_topic: `,
		"[liveness]\nheartbeat_topic = ['a', 'b/{name}']":  `:3: liveness.heartbeat_topic: topic "b/{name}"`,
		"[[liveness.rule]]\ntopic = 'a/{parent}'":          `:2: liveness.rule: topic "a/{parent}": a rule with a parent needs`,
		"[[liveness.equipment]]\nname = 'ap'":              `:2: liveness.equipment: ap needs the devices`,
		"[[liveness.equipment]]\naddress = 'ap.lan'":       `:3: liveness.equipment.address: "ap.lan" is not an IP address`,
		"[[liveness.period]]\nevery = '1s'":                `:2: liveness.period: a period needs the devices`,
		"[http]\naddress = ':9883'":                        `:3: http.address: :9883: other hosts can reach it`,
		"[keys]\nfile = 'gw.toml'":                         `gw.toml:1: expected identity:hex`,
		"[buffer]\nmax_size = '1GB'\nmax_size = '2GB'":     `:4: `,
		"limits.max_connections = 1\nlimits.max_queued= 0": `:3: limits.max_queued: `,
	} {
		c, err := Load(save(t, t.TempDir(), text))
		switch {
		case want == "" && (err != nil || c.Edge.Listeners[0].Address != ":1"):
			t.Errorf("%q: %v", text, err)
		case want != "" && (err == nil || !strings.Contains(err.Error(), want)):
			t.Errorf("%q:\n got %v\nwant %s", text, err, want)
		}
	}
}

func TestFileFromWindowsMeansTheSame(t *testing.T) {
	dir := t.TempDir()
	clean := "state_dir = '.'\nid = 'gw'\n[limits]\nincoming_rate = '100KB'\n"
	want := load(t, dir, clean)
	for _, text := range []string{
		"\ufeff" + strings.ReplaceAll(strings.TrimSpace(clean), "\n", " \r\n\t"),
		strings.ReplaceAll(clean, "\n", "\r"),
		strings.Replace(clean, "'100KB'", "100000", 1),
		strings.Replace(clean, "100KB", "100 kb/s", 1),
	} {
		if got := load(t, dir, text); !reflect.DeepEqual(got.File, want.File) {
			t.Errorf("%q: got %+v", text, got.File)
		}
	}
}

func TestLocateSurvivesMistakesThatDoNotMoveTheState(t *testing.T) {
	dir := t.TempDir()
	if file, err := Locate(save(t, dir, "[limits]\nmax_conections = 0")); err != nil || file.Keys.File != filepath.Join(dir, "keys") {
		t.Errorf("got %+v, %v", file, err)
	}
	if _, err := Locate(save(t, dir, "[upstream]\nstate_dir = '.'")); err == nil {
		t.Error("a stateUnknown state_dir sent the command to the default one")
	}
}

func TestChangesHideSecretsAndNameRestarts(t *testing.T) {
	dir := t.TempDir()
	before := load(t, dir, "id = 'a'\n[upstream]\nurls = ['mqtt://u:hunter2@one']\npassword = 'hunter2'")
	after := load(t, dir, "id = 'b'\n[upstream]\nurls = ['mqtt://u:hunter3@two']\npassword = 'hunter3'\n[limits]\nmax_message = '1MiB'\n[[listener]]\naddress = ':1'")
	after.Edge.Keys = map[string][]byte{"x": {1}}
	changes, restart := before.Changes(after)
	text := strings.Join(changes, "\n")
	for _, want := range []string{"limits.max_message: 256KiB -> 1MiB", "upstream.password: changed", "mqtt://two:1883", "keys: 1 added, 0 replaced, 0 revoked"} {
		if !strings.Contains(text, want) || strings.Contains(text, "hunter") {
			t.Errorf("want %q and no password in:\n%s", want, text)
		}
	}
	if !slices.Equal(restart, []string{"id", "listener.address"}) {
		t.Errorf("restart for %v", restart)
	}
	if twin := load(t, dir, "id = 'c'\n[upstream]\nurls = ['mqtt://one']\n# alike"); twin.Hash() != before.Hash() || after.Hash() == before.Hash() {
		t.Errorf("hashes: %s, its twin %s, another %s", before.Hash(), twin.Hash(), after.Hash())
	}
}
