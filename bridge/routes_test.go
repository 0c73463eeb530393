package bridge

import (
	"testing"

	"github.com/pulsegate/pulsegate/bridge/route"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/scripts/rig/mock"
)

func TestPrefixesAreRemappedAndAStrayRecordGoesUnchanged(t *testing.T) {
	t.Parallel()
	routes, err := route.NewTable("gw", []route.Route{
		{Direction: route.Up, Filter: "#", LocalPrefix: "gate/", UpstreamPrefix: "sites/{id}/"},
		{Direction: route.Down, Filter: "+/set", LocalPrefix: "gate/", UpstreamPrefix: "orders/{id}/"},
	})
	must(t, err)
	local, ok := routes.Down("orders/gw/d/set")
	equal(t, "down", []any{local.Topic, ok}, []any{"gate/d/set", true})

	broker := mock.Start(t, mock.Script{})
	f := newFixture(t, Config{Routes: routes}, broker.Address)
	f.put(message.Message{Topic: beatTopic}, message.Message{Topic: "once/routed"})
	f.start()
	waitTaken(t, broker, "sites/gw/d/heartbeat", 1)
	waitTaken(t, broker, "once/routed", 1)
}
