package route

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/buffer/message/topic"
)

func TestBadRoutesAreRefused(t *testing.T) {
	up, down := Route{Direction: Up, Filter: "gate/#"}, Route{Direction: Down, Filter: "gate/+/cmd"}
	for want, routes := range map[string][]Route{
		"put the narrower one first": {up, {Direction: Up, Filter: "gate/+/alarm", Priority: true}},
		"are the gateway's own":      {{Direction: Down, Filter: "#", LocalPrefix: "$SYS/", UpstreamPrefix: "x/"}},
		"must end in /":              {{Direction: Up, Filter: "#", UpstreamPrefix: "site"}},
		"only placeholder is {id}":   {{Direction: Up, Filter: "gate/{device}/#"}},
		"whole level":                {{Direction: Up, Filter: "gate#"}},
		"takes all of gate/a/cmd":    {down, {Direction: Down, Filter: "gate/a/cmd", Once: true}},
		"for routes that come down":  {{Direction: Up, Filter: "a", Once: true}},
		"needs a filter":             {{Direction: Up, LocalPrefix: "a"}},
		"control character":          {{Direction: Down, Filter: "a\n"}},
		`not "up", "down" or "both"`: {{Direction: "in", Filter: "a"}},
		"for routes that go up":      {{Direction: Down, Filter: "a", Priority: true}},
	} {
		_, err := NewTable("gw", routes)
		if bad, ok := errors.AsType[*Error](err); !ok || bad.Index != len(routes)-1 || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestRemappingCannotReachAReport(t *testing.T) {
	routes, err := NewTable("gw", []Route{
		{Direction: Up, Filter: "#", LocalPrefix: "gate/"},
		{Direction: Up, Filter: "#", LocalPrefix: "own/", UpstreamPrefix: "pulsegate/{id}/"},
	})
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]bool{
		"gate/d/x": true, "own/data": true, "gate": false, "other": false,
		"gate/pulsegate/gw/status": false, "gate/pulsegate/other/devices/d": false, "own/events": false, "own/batch": false, "own/remote/request": false,
	} {
		if _, routed := routes.Up(name); routed != want {
			t.Errorf("%s: routed is %v", name, routed)
		}
	}
}

func TestDollarTopicsComeDownUnlessTheyAreTheBrokers(t *testing.T) {
	table, err := NewTable("gw", []Route{
		{Direction: Both, Filter: "$aws/things/{id}/shadow/#"},
		{Direction: Down, Filter: "#", UpstreamPrefix: "site/"},
	})
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]bool{"$aws/things/gw/shadow/update/delta": true, "site/a": true, "site/$SYS/broker/uptime": false} {
		if _, routed := table.Down(name); routed != want {
			t.Errorf("%s: routed is %v", name, routed)
		}
	}
}

func TestRoutesAsPeopleWriteThem(t *testing.T) {
	table, err := NewTable("gw", []Route{
		{Direction: Both, Filter: "shadow/#", UpstreamPrefix: "site/"},
		{Direction: Up, Filter: "shadow/a", UpstreamPrefix: "site/"}, // says nothing new
		{Direction: Up, Filter: "zigbee2mqtt/#", UpstreamPrefix: "site/"},
		{Direction: Down, Filter: "zigbee2mqtt/+/set", UpstreamPrefix: "site/", Once: true},
		{Direction: Down, Filter: "zigbee2mqtt/bridge/#", UpstreamPrefix: "site/"},
		{Direction: Both, LocalPrefix: "here", UpstreamPrefix: "there"},
		{Direction: Down, Filter: "#", UpstreamPrefix: "pulsegate/{id}/"},
	})
	if err != nil {
		t.Fatal(err)
	}
	if got, want := table.Subscriptions(), []string{"site/shadow/#", "site/zigbee2mqtt/+/#", "there", "pulsegate/gw/#"}; !slices.Equal(got, want) {
		t.Errorf("subscriptions: %q", got)
	}
	for upstream, want := range map[string]Destination{
		"site/shadow/a": {"shadow/a", false}, "site/zigbee2mqtt/bridge/set": {"zigbee2mqtt/bridge/set", true},
		"site/zigbee2mqtt/bridge/x": {"zigbee2mqtt/bridge/x", false}, "there": {"here", false}, "pulsegate/gw/cmd/d": {"cmd/d", true},
		"site/zigbee2mqtt/lamp": {}, "pulsegate/gw/status": {}, "pulsegate/gw/remote/request": {},
	} {
		if got, ok := table.Down(upstream); got != want || ok != (want.Topic != "") {
			t.Errorf("%s comes down as %v, %v", upstream, got, ok)
		}
	}
	if got := table.Find("here").UpstreamName("here"); got != "there" || !table.Echoes() {
		t.Errorf("here goes up as %s", got)
	}
}

func TestEachRoutedTopicMatchesExactlyOneSubscription(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(levels ...string) string {
		picked := make([]string, 1+random.IntN(3))
		for i := range picked {
			picked[i] = levels[random.IntN(len(levels))]
		}
		return strings.Join(picked, "/")
	}
	for range 2000 {
		routes := make([]Route, 4)
		for i := range routes {
			routes[i] = Route{Direction: Down, Filter: pick("a", "b", "c", "+") + []string{"", "", "/#"}[random.IntN(3)]}
		}
		table, err := NewTable("gw", routes)
		if err != nil {
			t.Fatal(err)
		}
		for range 20 {
			name := pick("a", "b", "c")
			matching := slices.DeleteFunc(slices.Clone(table.Subscriptions()), func(filter string) bool { return !topic.Match(filter, name) })
			want := slices.ContainsFunc(routes, func(r Route) bool { return topic.Match(r.Filter, name) })
			if _, routed := table.Down(name); routed != want || len(matching) > 1 || routed && len(matching) == 0 {
				t.Fatalf("%s is routed: %v, and matches %q, for %v", name, routed, matching, routes)
			}
		}
	}
}
