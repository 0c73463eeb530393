package transport

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
)

func TestCredentialsAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]string{
		"mqtt://site:2024#word@host":     "site|2024#word|mqtt://host:1883",
		"mqtts://site:2024/a?b@c d@host": "site|2024/a?b@c d|mqtts://host:8883",
		"mqtt://:token@host":             "|token|mqtt://host:1883",
		"mqtt://a%40b:100%@host":         "a@b|100%|mqtt://host:1883",
		"wss://site:2024#word@host/x":    "site|2024#word|wss://host:443/x",
		"wss://u:p@host:1/mqtt?mail=a@b": "u|p|wss://host:1/mqtt",
		"wss://host:1/mqtt?mail=a@b":     "||wss://host:1/mqtt",
		" mqtt://[fe80::2%eth0]:1\n":     "||mqtt://[fe80::2%eth0]:1",
		"mqtt://[fe80::2%25eth0]":        "||mqtt://[fe80::2%eth0]:1883",
		"wss://site:2024/word@host":      "not clear",
		"wss://site:2024?word@host/mqtt": "not clear",
		"mqtt://site:2024#word":          "after #",
	} {
		u, err := ParseURL(text)
		got := fmt.Sprint(u.Username, "|", u.Password, "|", u)
		if err == nil && got != want || err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "2024")) {
			t.Errorf("%q: got %s, %v; want %s", text, got, err, want)
		}
	}
}

// Whatever a password holds, it never becomes part of the address.
func FuzzPassword(f *testing.F) {
	f.Add("2024#word")
	f.Add("1/a?b=c@d")
	f.Fuzz(func(t *testing.T, password string) {
		u, err := ParseURL("mqtts://site:" + password + "@host")
		if err != nil || u.String() != "mqtts://host:8883" || u.Password != unescape(password) {
			t.Errorf("as written: %v, %v", u, err)
		}
		u, err = ParseURL("wss://" + url.UserPassword("site", password).String() + "@host/mqtt?a=b@c")
		if err != nil || u.String() != "wss://host:443/mqtt" || u.Password != password {
			t.Errorf("escaped: %v, %v", u, err)
		}
	})
}
