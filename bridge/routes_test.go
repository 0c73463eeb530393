package bridge

import (
	"errors"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/scripts/rig/mock"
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
		_, err := NewRoutes("gw", routes)
		if bad, ok := errors.AsType[*RouteError](err); !ok || bad.Index != len(routes)-1 || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestRemappingCannotReachAReport(t *testing.T) {
	routes, err := NewRoutes("gw", []Route{
		{Direction: Up, Filter: "#", LocalPrefix: "gate/"},
		{Direction: Up, Filter: "#", LocalPrefix: "own/", UpstreamPrefix: "pulsegate/{id}/"},
	})
	must(t, err)
	for name, want := range map[string]bool{
		"gate/d/x": true, "own/data": true, "gate": false, "other": false,
		"gate/pulsegate/gw/status": false, "gate/pulsegate/other/devices/d": false, "own/events": false, "own/batch": false,
	} {
		_, routed := routes.Up(name)
		equal(t, name, routed, want)
	}
}

func TestPrefixesAreRemappedAndAStrayRecordGoesUnchanged(t *testing.T) {
	t.Parallel()
	routes, err := NewRoutes("gw", []Route{
		{Direction: Up, Filter: "#", LocalPrefix: "gate/", UpstreamPrefix: "sites/{id}/"},
		{Direction: Down, Filter: "+/set", LocalPrefix: "gate/", UpstreamPrefix: "orders/{id}/"},
	})
	must(t, err)
	local, ok := routes.localName("orders/gw/d/set")
	equal(t, "down", []any{local, ok}, []any{"gate/d/set", true})

	broker := mock.Start(t, mock.Script{})
	f := newFixture(t, Config{Routes: routes}, broker.Address)
	f.put(message.Message{Topic: beatTopic}, message.Message{Topic: "once/routed"})
	f.start()
	waitTaken(t, broker, "sites/gw/d/heartbeat", 1)
	waitTaken(t, broker, "once/routed", 1)
}
