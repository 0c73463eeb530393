package main

import (
	"strings"
	"testing"

	"github.com/alecthomas/kong"
)

func TestMosquittoFlagsFindTheBroker(t *testing.T) {
	for flags, want := range map[string]string{
		"":                                   "mqtt://localhost:1883 ",
		"-h box -m -5":                       "mqtt://box:1883 ",
		"-h ::1 -p 8883":                     "mqtts://[::1]:8883 ",
		"-h fe80::1%eth0":                    "mqtt://[fe80::1%eth0]:1883 ",
		"--psk 0A --psk-identity a":          "mqtts://localhost:8883 ",
		"-L mqtt://ann:secret@box:1/a/+/#":   "mqtt://box:1 a/+/#",
		"-L wss://box/path":                  "wss://box:443/path ",
		"-h mqtt://box":                      "-h takes a host name; give a URL with -L",
		"--psk 0A":                           "a pre-shared key needs its identity; give --psk-identity",
		"-V 4":                               `-V must be 5, 311 or 31, not "4"`,
		"--will-payload bye":                 "--will-topic: it is empty",
		"-L mqtt://box --server-name broker": "mqtt://box:1883 is not encrypted, so the key or certificate would go unused; write mqtts:// or wss://",
	} {
		var line struct {
			Pub pubCommand `cmd:""`
		}
		args := strings.Fields("pub " + flags)
		if _, err := kong.Must(&line, mosquittoStyle(args)).Parse(args); err != nil {
			t.Fatal(err)
		}
		options, topic, err := line.Pub.session()
		got := options.URL.String() + " " + topic
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%q gave %q", flags, got)
		}
	}
}
