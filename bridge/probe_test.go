package bridge

import (
	"slices"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/bridge/route"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/netwatch/clock/clocktest"
	"github.com/pulsegate/pulsegate/scripts/rig/mock"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

const (
	photoSize = 512 << 10
	photoRun  = maxLaneBytes/photoSize + 3
)

// photos appends more than a lane holds in memory.
func (f *fixture) photos(topic string) {
	for range photoRun {
		f.put(message.Message{Topic: topic, Payload: make([]byte, photoSize), QoS: 1})
	}
}

func TestRefusedRunLongerThanMemoryDoesNotStickTheLane(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		topic   string
		connack mqtt.Properties
	}{
		"forbidden topic": {topic: "gate/x/photo"},
		"unstated limit":  {topic: beatTopic},
		"stated limit":    {beatTopic, mqtt.Properties{}.WithNumber(mqtt.MaximumPacketSize, 1000)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			script := onData(func(m mqtt.Message) mock.Answer { return when(len(m.Payload) == photoSize, 0x87) })
			script.Connack = c.connack
			broker := mock.Start(t, script)
			f := bootFixture(t, t.TempDir(), clocktest.Boot(1, time.Now()), 1<<30, Config{MaxBackoff: 5 * time.Millisecond}, broker.Address) // with room for them all
			f.photos(c.topic)
			f.beats(10)
			f.start().waitDrained()
			equal(t, "dead letters", len(f.deadLetters()), photoRun)
			equal(t, "arrivals", slices.Compact(payloads(taken(broker, beatTopic))), counting(10))
		})
	}
}

func TestProbeBehindAnotherRoutesBacklogIsReached(t *testing.T) {
	t.Parallel()
	routes, err := route.NewTable("gw", []route.Route{{Direction: route.Up, Filter: "photos/#"}, {Direction: route.Up, Filter: "gate/#"}})
	must(t, err)
	for _, answer := range []mock.Answer{0x87, mock.Close} {
		broker := mock.Start(t, onData(func(m mqtt.Message) mock.Answer { return when(string(m.Payload) == "0", answer) }))
		f := newFixture(t, Config{Routes: routes}, broker.Address)
		f.beats(1)
		f.photos("photos/d")
		f.start()
		eventually(t, "many tries", func() bool { return tries(broker, "0") > 5 })
		equal(t, "dead letters without a probe", f.deadLetters(), nil)
		f.beats(2)
		f.waitDrained()
		equal(t, "dead letters", f.deadLetters(), []string{"0"})
		equal(t, "arrivals", slices.Compact(payloads(taken(broker, beatTopic))), counting(3, 0))
		equal(t, "photos", len(taken(broker, "photos/d")) >= photoRun, true)
	}
}
