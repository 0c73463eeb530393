package liveness

import (
	"strings"
	"testing"
)

func TestTopicNamesTheDevice(t *testing.T) {
	const none = "(no heartbeat)"
	for _, c := range []struct{ template, topic, want string }{
		{"", "gate/a/heartbeat", "a"},
		{"", "gate/a/b/heartbeat", none},
		{"", "gate//heartbeat", none},
		{"", "gate/heartbeat", none},
		{"", "gate/a/heartbeats", none},
		{"{device}/alive", "a/alive", "a"},
		{"hb/{device}", "hb/a", "a"},
		{"hb/dev-{device}.json", "hb/dev-a.json", "a"},
		{"site/+/dev-{device}/#", "site/7/dev-a/x/y", "a"},
		{"site/+/dev-{device}/#", "site/7/a/x", none},
		{"gate/{device}/#", "gate/a", "a"},
		{"heartbeat", "heartbeat", ""},
		{"+/status", "x/other", none},
	} {
		parsed, err := ParseTopic(c.template)
		if err != nil {
			t.Fatal(err)
		}
		got, ok := parsed.Match(c.topic)
		if !ok {
			got = none
		}
		if got != c.want {
			t.Errorf("%q in %q: got %q, want %q", c.template, c.topic, got, c.want)
		}
	}
}

func FuzzTopic(f *testing.F) {
	f.Add("a/+/x{device}y/#", "a/b/xcy/d")
	f.Fuzz(func(t *testing.T, template, name string) {
		if parsed, err := ParseTopic(template); err == nil {
			if device, _ := parsed.Match(name); strings.Contains(device, "/") || !strings.Contains(name, device) {
				t.Fatalf("found the device %q", device)
			}
		}
	})
}
