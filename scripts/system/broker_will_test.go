//go:build system

package system

import (
	"testing"

	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func TestBrokerPublishesWillsAfterItsOwnCrash(t *testing.T) {
	t.Parallel()
	g := rig.StartGateway(t, rig.GatewayOptions{Identities: []string{"dead", "alive"}})
	connect := func(device string, keepalive uint16) {
		state := mqtt.Message{Topic: "gate/" + device + "/state", Payload: []byte("online"), QoS: 1, Retain: true}
		will := state
		will.Payload = []byte("offline")
		rig.Check(t, g.As(device).Connect(t, mqtt.Options{ClientID: "c", KeepAlive: keepalive, Will: &will}).Publish(state))
	}
	connect("dead", 6)
	connect("alive", 6)
	g.Kill()
	g.Start()
	connect("alive", 0)

	watcher := g.Endpoint(g.Open).Connect(t, mqtt.Options{ClientID: "watcher"})
	rig.Check(t, watcher.Subscribe("gate/+/state", 1))
	for _, want := range []string{"gate/alive/state online", "gate/dead/state online", "gate/dead/state offline"} {
		m, err := watcher.Next()
		if got := m.Topic + " " + string(m.Payload); err != nil || got != want {
			t.Fatalf("got %q (%v), want %q", got, err, want)
		}
	}
}
