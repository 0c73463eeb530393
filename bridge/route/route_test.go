package route

import (
	"errors"
	"strings"
	"testing"
)

func TestBadRoutesAreRefused(t *testing.T) {
	up, down := Route{Direction: Up, Filter: "gate/#"}, Route{Direction: Down, Filter: "gate/+/cmd"}
	for want, routes := range map[string][]Route{
		"gate/+/cmd overlaps gate/#":     {up, down},
		"gate/# overlaps gate/+/cmd":     {down, up},
		"gate/+/cmd overlaps gate/+/cmd": {down, down},
		"put the narrower one first":     {up, {Direction: Up, Filter: "gate/+/alarm", Priority: true}},
		"own pulsegate/gw/status":        {{Direction: Down, Filter: "#"}},
		"are the gateway's own":          {{Direction: Down, Filter: "#", LocalPrefix: "$SYS/", UpstreamPrefix: "x/"}},
		"must end in /":                  {{Direction: Up, Filter: "#", UpstreamPrefix: "site"}},
		"only placeholder is {id}":       {{Direction: Up, Filter: "gate/{device}/#"}},
		"whole level":                    {{Direction: Up, Filter: "gate#"}},
		`not "up" or "down"`:             {{Direction: "both", Filter: "a"}},
		"for routes that go up":          {{Direction: Down, Filter: "a", Priority: true}},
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
		"gate/pulsegate/gw/status": false, "gate/pulsegate/other/devices/d": false, "own/events": false, "own/batch": false,
	} {
		if _, routed := routes.Up(name); routed != want {
			t.Errorf("%s: routed is %v", name, routed)
		}
	}
}
