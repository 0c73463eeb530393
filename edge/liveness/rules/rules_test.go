package rules

import (
	"strings"
	"testing"
)

func TestHeartbeatTopics(t *testing.T) {
	const none, publisher = "none", ""
	for filter, topics := range map[string]map[string]string{
		DefaultHeartbeatTopic:   {"gate/a/heartbeat": "a", "gate//heartbeat": none, "gate/a/b/heartbeat": none, "gate/a/heartbeat/x": none, "gate/a": none},
		"site/+/dev-{device}/#": {"site/1/dev-a": "a", "site/1/dev-a/x/y": "a", "site/1/a/x": none, "site/1/dev-/x": none},
		"{device}":              {"a": "a", "a/b": none, "$SYS": none},
		"x/{device...}/up":      {"x/a/b/up": "a%2Fb", "x/a/up": "a", "x/up": none},
		"alive/#":               {"alive": publisher, "alive/a": publisher, "alive2": none},
		"#":                     {"a/b": publisher, "$SYS/a": none},
		"/a//{device}":          {"/a//b": "b", "a//b": none},
	} {
		set, err := New(nil, []string{filter})
		if err != nil {
			t.Fatal(err)
		}
		for topic, want := range topics {
			sign, ok := set.Read(nil, topic, nil)
			if !ok {
				sign.Device = none
			}
			if sign.Device != want || ok && sign.Meaning != Heartbeat {
				t.Errorf("%s on %s: got %+v, want %q", filter, topic, sign, want)
			}
		}
	}
}

func TestCommonTopicsCountOnlyBesideTheirWill(t *testing.T) {
	set, _ := New(nil, nil)
	porch, zigbee := set.ReadWill("porch/status", []byte("offline")), set.ReadWill("home/z/bridge/state", []byte(`{"state": "offline"}`))
	for _, c := range []struct {
		will           *Will
		topic, payload string
		want           Sign
	}{
		{nil, "porch/status", "offline", Sign{}},
		{porch, "porch/status", "OFFLINE", Sign{Meaning: Offline, Device: "porch"}},
		{porch, "porch/status", "", Sign{}},
		{porch, "porch/light/status", "offline", Sign{}},
		{porch, "shed/status", "offline", Sign{}},
		{porch, "home/z/lamp", "{}", Sign{}},
		{zigbee, "home/z/lamp", "{}", Sign{Meaning: Data, Device: "lamp", Group: "home/z", Relayed: true}},
		{zigbee, "home/z/lamp/action", "single", Sign{}},
		{zigbee, "home/z/bridge/availability", "online", Sign{}},
		{zigbee, "home/zz/lamp", "{}", Sign{}},
		{nil, "homie/car/$state", "sleeping", Sign{Meaning: Leaving, Device: "car"}},
		{nil, "spBv1.0/g/DDEATH/n/d", "", Sign{Meaning: Offline, Device: "d", Parent: "n", Group: "g"}},
		{nil, "spBv1.0/g/NCMD/n", "x", Sign{}},
	} {
		if got, _ := set.Read(c.will, c.topic, []byte(c.payload)); got != c.want {
			t.Errorf("%s %q: got %+v, want %+v", c.topic, c.payload, got, c.want)
		}
	}
	if will := set.ReadWill("porch/status", []byte("online")); will != nil {
		t.Errorf("a will that says online was read as %+v", will)
	}
}

func FuzzRule(f *testing.F) {
	for _, r := range builtIn {
		f.Add(r.Topic, "spBv1.0/g/DDEATH/n/d")
	}
	f.Fuzz(func(t *testing.T, filter, topic string) {
		set, err := New([]Rule{{Topic: filter, Offline: always}}, nil)
		if err != nil {
			return
		}
		GuessWill(topic)
		if sign, _ := set.Read(set.ReadWill(topic, nil), topic, nil); strings.Contains(sign.Device+sign.Parent, "/") {
			t.Fatalf("the name in %+v is not one level", sign)
		}
	})
}
