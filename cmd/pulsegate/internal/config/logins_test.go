package config

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

const plainListener = "[[listener]]\naddress = ':1'\nsecurity = 'plain'\n"

func TestMistakesInLoginsAndRules(t *testing.T) {
	server := rig.NewCA(t).Issue("gateway")
	tls := "[[listener]]\nsecurity = 'tls'\ncert_file = '" + server.CertFile + "'\nkey_file = '" + server.KeyFile + "'\n"
	for text, want := range map[string]string{
		tls: `"tls" needs the ca_file`,
		tls + "anonymous = true\ncrl_file = 'users'":                     "listener.crl_file",
		"[[listener]]\nwebsocket = true":                                 `listener.websocket: it goes with security = "plain" or "tls"`,
		"[[listener]]\nanonymous = true":                                 "listener.anonymous",
		plainListener + "password_file = 'none'":                         ":5: listener.password_file: there is no",
		plainListener + "password_file = 'plain'":                        "plain:1: ann: the password is not hashed",
		plainListener + "password_file = 'users'\ntrust_username = true": "listener.trust_username",
		plainListener + "origins = ['*']":                                "websocket = true",
		plainListener + "websocket = true\norigins = ['panel.example']":  "is not an origin",
		"[[access]]\npublish = ['a/%c']":                                 "%c is not filled in here; this takes only {device}, {user}, {client_id}",
		"[[access]]\ndeny = ['{id}/#']":                                  ":3: access.deny",
		"[[access]]\nusers = []":                                         "the list is empty",
		"[[access]]\nusers = ['{user}']":                                 "{user} is not filled in here",
		"[[access]]\nlisteners = [':1']":                                 `no [[listener]] has the address ":1"`,
		"[liveness]\nheartbeat_topic = 'a/%c'":                           "%c is not filled in here",
		"[[route]]\ndirection = 'up'\nfilter = 'a/%u/#'":                 "%u is not filled in here",
	} {
		dir := t.TempDir()
		rig.WriteFile(t, filepath.Join(dir, "users"), "# none yet\n")
		rig.WriteFile(t, filepath.Join(dir, "plain"), "ann:secret\n")
		if _, err := Load(save(t, dir, text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngives %v", text, err)
		}
	}
}

func TestMosquittoConfIsRecognised(t *testing.T) {
	for text, want := range map[string]bool{"# old\r\n\r\npid_file /run/pid\r\n": true, "listener 1883": true, "listener = 1883": false, "lisener 1": false} {
		_, err := Load(rig.WriteFile(t, filepath.Join(t.TempDir(), "conf"), text))
		if err == nil || strings.Contains(err.Error(), "pulsegate migrate") != want {
			t.Errorf("%q gives %v", text, err)
		}
	}
}
