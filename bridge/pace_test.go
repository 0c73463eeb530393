package bridge

import (
	"slices"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/bridge/route"
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/scripts/rig/mock"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func TestMeteredHoldsOnlyWhatCanWait(t *testing.T) {
	t.Parallel()
	routes, err := route.NewTable("gw", []route.Route{
		{Direction: route.Up, Filter: "gate/+/alarm", Priority: true},
		{Direction: route.Up, Filter: "gate/+/brief", Expiry: 30 * time.Second},
		{Direction: route.Up, Filter: "gate/#"},
	})
	must(t, err)
	broker := mock.Start(t, mock.Script{})
	f := newFixture(t, Config{Metered: true, Routes: routes, BatchDelay: time.Hour}, broker.Address)
	f.beats(3)
	f.start().waitDrained() // a backlog is not held
	eventually(t, "it is online", func() bool { all := statuses(t, broker, 1); return all[len(all)-1] == "online" })

	alarms := 0
	// The lanes take turns, so a second alarm comes after anything that was free to go with the first.
	arrivedAfterAlarms := func() int {
		for range 2 {
			f.put(message.Message{Topic: "gate/d/alarm", QoS: 1})
			alarms++
			waitTaken(t, broker, "gate/d/alarm", alarms)
		}
		return len(taken(broker, beatTopic))
	}
	for name, release := range map[string]func(){
		"time":             func() { f.source.Skip(time.Hour); arrivedAfterAlarms() },
		"a route's expiry": func() { f.put(message.Message{Topic: "gate/d/brief"}) },
		"its own expiry": func() {
			f.put(message.Message{Topic: "gate/d/x", Properties: &message.Properties{Expires: true, Expiry: 60}})
		},
		"an answer": func() {
			f.put(message.Message{Topic: "gate/d/x", Properties: &message.Properties{CorrelationData: []byte{1}}})
		},
		"size": func() { f.put(message.Message{Topic: "gate/d/x", Payload: make([]byte, meteredBurst)}) },
	} {
		before := f.sent
		f.beats(5)
		equal(t, "heartbeats before "+name, arrivedAfterAlarms(), before)
		release()
		f.waitDrained()
	}
	equal(t, "arrivals", payloads(taken(broker, beatTopic)), counting(f.sent))
}

func TestNothingIsHeldWhileTheDiskFails(t *testing.T) {
	t.Parallel()
	broker := mock.Start(t, mock.Script{})
	f := newFixture(t, Config{Metered: true, BatchDelay: time.Hour}, broker.Address).start()
	eventually(t, "it is online", func() bool { return slices.Contains(statuses(t, broker, 1), "online") })
	f.badDisk.Store(true)
	defer f.badDisk.Store(false)
	var change buffer.Change
	change.Append(buffer.Normal, buffer.Sender{Device: "d"}, f.clock.Now(), &message.Message{Topic: beatTopic, QoS: 1})
	_, err := f.store.Submit(&change)
	must(t, err)
	eventually(t, "the disk fails", f.store.Failing)
	f.HealthChanged() // as the gateway does for the buffer's warning
	waitTaken(t, broker, beatTopic, 1)
}

func TestMeteredUsesAliases(t *testing.T) {
	t.Parallel()
	broker := mock.Start(t, mock.Script{Connack: mqtt.Properties{}.WithNumber(mqtt.TopicAliasMaximum, 10)})
	f := newFixture(t, Config{Metered: true, BatchDelay: time.Millisecond}, broker.Address).start()
	for range 3 {
		f.beats(1)
		f.waitDrained()
	}
	equal(t, "with their topic", payloads(taken(broker, beatTopic)), counting(2))
}
