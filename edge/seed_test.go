package edge

import (
	"fmt"
	"testing"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func TestSeededRetainedMessagesComeBeforeAnyClient(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	var old []message.Message
	for i := range 100 {
		old = append(old, message.Message{Topic: fmt.Sprint("gate/a/", i), Payload: make([]byte, 100<<10), QoS: 1, Retain: true})
	}
	resume, stored := g.stallDisk(), make(chan struct{})
	g.SeedRetained(old, func() { close(stored) })
	g.sync()
	early := g.dial(openPort)
	g.sync()
	equal(t, "accepted meanwhile", g.inspect(func() bool { return g.conns.open > 0 }), false)
	resume()
	g.connectOver(early, mqtt.Options{ClientID: "a"}).publish(retainedMsg("gate/a/99", "newer", 1))
	<-stored
	g.v3("late").subscribe("gate/a/99", 0).expect("newer")
	equal(t, "sent upstream", len(g.backlog()), 1)
}
