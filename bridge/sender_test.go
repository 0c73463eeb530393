package bridge

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/route"
	"github.com/pulsegate/pulsegate/bridge/status"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/scripts/rig/mock"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func TestBacklogDrainsInOrderUnderLiveLoad(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol dial.Protocol) {
		broker := mock.Start(t, mock.Script{})
		f := newFixture(t, Config{Protocol: protocol}, broker.Address)
		f.beats(5000)
		f.start()
		for range 20 {
			f.beats(50)
		}
		f.waitDrained()
		equal(t, "arrivals", payloads(taken(broker, beatTopic)), counting(f.sent))
		equal(t, "connections", f.Stats().Connections, 1)
		eventually(t, "all is counted", func() bool { return f.Stats().Forwarded == 6000 })
	})
}

func TestOnlyConfirmedMessagesLeaveTheBufferAcrossWrappedIdentifiers(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol dial.Protocol) {
		const total, confirmed = 66_000, 65_900
		var mended atomic.Bool
		seen := 0
		broker := mock.Start(t, onData(func(mqtt.Message) mock.Answer {
			seen++
			return when(seen > confirmed && !mended.Load(), mock.Ignore)
		}))
		f := newFixture(t, Config{Protocol: protocol}, broker.Address)
		f.beats(total)
		f.start()
		eventually(t, "the confirmed ones leave", func() bool { return f.Stats().Forwarded == confirmed && f.Stats().InFlight == total-confirmed })
		broker.Last().Close()
		eventually(t, "it reconnects", func() bool { return f.Stats().Connections == 2 })
		equal(t, "waiting", f.store.Stats().Waiting[1], total-confirmed)

		mended.Store(true)
		broker.Last().Close()
		f.waitDrained()
		equal(t, "arrivals", firstArrivals(payloads(taken(broker, beatTopic))), counting(total))
	})
}

func TestReceiveMaximumHoldsAcrossResends(t *testing.T) {
	t.Parallel()
	seen := 0
	script := onData(func(mqtt.Message) mock.Answer {
		seen++
		return when(seen == 400, mock.Close)
	})
	script.Connack, script.AckDelay = mqtt.Properties{}.WithNumber(mqtt.ReceiveMaximum, 10), 3*time.Millisecond
	broker := mock.Start(t, script)
	f := newFixture(t, Config{}, broker.Address)
	f.beats(1000)
	f.start()
	eventually(t, "the cloud hears that the window limits the drain", func() bool {
		return strings.Contains(strings.Join(payloads(taken(broker, statusTopic)), ""), status.WindowLimited)
	})
	f.waitDrained()
	most := slices.MaxFunc(broker.Log().Publishes, func(a, b mock.Publish) int { return a.InFlight - b.InFlight })
	equal(t, "most in flight", most.InFlight, 10)
	equal(t, "arrivals", firstArrivals(payloads(taken(broker, beatTopic))), counting(1000))
	eventually(t, "the warning ends", func() bool { return f.warning(status.WindowLimited) == "" })
}

func TestMemoryIsBoundedBehindAnUnansweredMessage(t *testing.T) {
	t.Parallel()
	broker := mock.Start(t, onData(func(m mqtt.Message) mock.Answer { return when(string(m.Payload) == "0", mock.Ignore) }))
	f := newFixture(t, Config{}, broker.Address)
	f.beats(1)
	const size = 200 << 10
	for range 6 {
		f.put(slices.Repeat([]message.Message{{Topic: "gate/d/photo", Payload: make([]byte, size), QoS: 1}}, 10)...)
	}
	f.start()
	waitTaken(t, broker, "gate/d/photo", maxLaneBytes/size+1)
	f.barrier(broker)
	equal(t, "read ahead", len(taken(broker, "gate/d/photo")), maxLaneBytes/size+1)
	equal(t, "waiting", f.store.Stats().Messages, 61)
}

func TestPriorityRouteOvertakesTheBacklog(t *testing.T) {
	t.Parallel()
	routes, err := route.NewTable("gw", []route.Route{{Direction: route.Up, Filter: "gate/+/alarm", Priority: true}, {Direction: route.Up, Filter: "gate/#"}})
	must(t, err)
	broker := mock.Start(t, mock.Script{})
	f := newFixture(t, Config{Routes: routes}, broker.Address)
	f.beats(100)
	f.put(message.Message{Topic: "gate/d/alarm", QoS: 1})
	f.start()
	equal(t, "first", waitTaken(t, broker, "gate/#", 101)[0].Topic, "gate/d/alarm")
}

func TestLargeBacklogOfExpiredMessagesDoesNotBlockTheLane(t *testing.T) {
	t.Parallel()
	routes, err := route.NewTable("gw", []route.Route{{Direction: route.Up, Filter: "gate/#", Expiry: time.Hour}})
	must(t, err)
	broker := mock.Start(t, mock.Script{})
	f := newFixture(t, Config{Routes: routes}, broker.Address)
	f.beats(3 * maxBurst)
	f.source.Skip(2 * time.Hour)
	f.beats(1)
	f.start()
	event := waitEvent(t, broker, "dropped")
	f.waitDrained()
	equal(t, "cause", event.Cause, "expired")
	equal(t, "dropped", f.store.Stats().Dropped, 3*maxBurst)
	equal(t, "arrivals", payloads(taken(broker, beatTopic)), counting(f.sent)[3*maxBurst:])
}

// BenchmarkForward measures the bridge, the buffer's reader and the mock together.
func BenchmarkForward(b *testing.B) {
	for name, config := range map[string]Config{"raw5": {}, "raw311": {Protocol: dial.MQTT311}, "envelope": {Format: Envelope}, "batch": {Format: Batch, BatchDelay: 1}} {
		b.Run(name, func(b *testing.B) {
			f := newFixture(b, config, mock.Start(b, mock.Script{}).Address)
			beats, messages := mqtt.NewHeartbeats(1, 1), make([]message.Message, b.N)
			for i := range messages {
				messages[i] = message.Message{Topic: beats.Topic, Payload: slices.Clone(beats.Next(1).Payload), QoS: 1}
			}
			f.put(messages...)
			b.ReportAllocs()
			b.ResetTimer()
			f.start().waitDrained()
		})
	}
}
