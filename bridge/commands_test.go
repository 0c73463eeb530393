package bridge

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/route"
	"github.com/pulsegate/pulsegate/bridge/status"
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig/mock"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

const commandTopic = "pulsegate/gw/cmd/d/reboot"

func waitAcked(t testing.TB, b *mock.Broker, ids ...uint16) {
	t.Helper()
	eventually(t, "the commands are acknowledged", func() bool { return len(b.Log().Acked) >= len(ids) })
	equal(t, "acknowledged", b.Log().Acked, ids)
}

func TestCommandIsAcknowledgedOnlyOnceItIsSafe(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol dial.Protocol) {
		broker := mock.Start(t, mock.Script{})
		f := newFixture(t, Config{Protocol: protocol}, broker.Address)
		waiting := make(chan func(int, error), 2)
		f.inject = func(done func(int, error)) { waiting <- done }
		f.start().waitUp()
		broker.Last().Deliver(mqtt.Message{Topic: commandTopic, Payload: []byte("now"), ID: 7, Properties: mqtt.Properties{}.WithText(mqtt.CorrelationData, "c")})
		broker.Last().Deliver(mqtt.Message{Topic: commandTopic, ID: 8})
		first, second := <-waiting, <-waiting
		f.beats(1) // the way up stays open meanwhile
		f.waitDrained()
		equal(t, "acknowledged early", broker.Log().Acked, nil)
		first(1, nil)
		second(0, nil)
		waitAcked(t, broker, 7, 8)

		m := f.commandsRun()[0]
		equal(t, "command", []any{m.Topic, string(m.Payload), m.QoS, m.Properties != nil}, []any{"cmd/d/reboot", "now", 1, protocol == dial.MQTT5})
		event := waitEvent(t, broker, report.CommandUndelivered)
		equal(t, "event", []string{event.Topic, event.Cause}, []string{commandTopic, "no_subscriber"})
	})
}

func TestCommandThatCannotBeStoredComesAgain(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol dial.Protocol) {
		broker := mock.Start(t, mock.Script{Subscribe: func(c *mock.Conn, _ string) mock.Answer {
			c.Deliver(mqtt.Message{Topic: commandTopic, Payload: []byte("a"), ID: uint16(c.Number * 10), Retain: true})
			c.Deliver(mqtt.Message{Topic: commandTopic, Payload: []byte("b"), ID: uint16(c.Number*10 + 1)})
			return mock.Accept
		}})
		f := newFixture(t, Config{Protocol: protocol}, broker.Address)
		var calls atomic.Int32
		f.inject = func(done func(int, error)) {
			if calls.Add(1) == 1 {
				done(0, buffer.ErrUnavailable)
			} else {
				done(1, nil)
			}
		}
		f.start()
		waitAcked(t, broker, 20, 21)
		run := f.commandsRun()
		equal(t, "the last two", string(run[len(run)-2].Payload)+string(run[len(run)-1].Payload), "ab")
		equal(t, "warning", f.warning(status.CommandsHeld), "")
	})
}

func TestOversizeCommandMakesNoReconnectLoop(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol dial.Protocol) {
		broker := mock.Start(t, mock.Script{Subscribe: func(c *mock.Conn, _ string) mock.Answer {
			c.Deliver(mqtt.Message{Topic: commandTopic, ID: 1})
			c.Deliver(mqtt.Message{Topic: commandTopic, Payload: make([]byte, 1<<20), ID: 2})
			c.Deliver(mqtt.Message{Topic: commandTopic, Payload: []byte("next"), ID: 3})
			return mock.Accept
		}})
		f := newFixture(t, Config{Protocol: protocol}, broker.Address).start()
		waitAcked(t, broker, 1, 2, 3)
		equal(t, "cause", waitEvent(t, broker, report.CommandUndelivered).Cause, "too_large")
		equal(t, "run, connections", []int{len(f.commandsRun()), len(broker.Log().Conns)}, []int{2, 1})
		equal(t, "the next", string(f.commandsRun()[1].Payload), "next")
	})
}

func TestSizeLimitChangesWithoutAReconnection(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol dial.Protocol) {
		broker := mock.Start(t, mock.Script{})
		f := newFixture(t, Config{Protocol: protocol, MaxCommand: 1000}, broker.Address).start()
		f.waitUp()
		limit := func(size int) {
			f.Reconfigure(configFor(t, Config{Protocol: protocol, MaxCommand: size}, broker.Address))
		}
		limit(4000)
		broker.Last().Deliver(mqtt.Message{Topic: commandTopic, Payload: make([]byte, 3000), ID: 1})
		waitAcked(t, broker, 1)
		limit(500)
		broker.Last().Deliver(mqtt.Message{Topic: commandTopic, Payload: make([]byte, 700), ID: 2})
		waitAcked(t, broker, 1, 2)
		equal(t, "run, connections", []int{len(f.commandsRun()), len(broker.Log().Conns)}, []int{1, 1})
		limit(1 << 20) // more than the broker was asked to send
		eventually(t, "it reconnects", func() bool { return f.Stats().Connections == 2 })
	})
}

func TestRetainedCommandRunsOnce(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol dial.Protocol) {
		var retained atomic.Value
		retained.Store("v1")
		broker := mock.Start(t, mock.Script{Subscribe: func(c *mock.Conn, _ string) mock.Answer {
			c.Deliver(mqtt.Message{Topic: commandTopic, Payload: []byte(retained.Load().(string)), ID: uint16(c.Number), Retain: true})
			return mock.Accept
		}})
		f := newFixture(t, Config{Protocol: protocol}, broker.Address).start()
		waitAcked(t, broker, 1)
		retained.Store("v2")
		for range 2 { // live, the same command may well be meant twice
			broker.Last().Deliver(mqtt.Message{Topic: commandTopic, Payload: []byte("v2"), ID: 9})
		}
		waitAcked(t, broker, 1, 9, 9)
		broker.Last().Close()
		waitAcked(t, broker, 1, 9, 9, 2)
		equal(t, "run", len(f.commandsRun()), 3)
		f.close()

		f = bootFixture(t, f.dir, f.source, 0, Config{Protocol: protocol}, broker.Address).start()
		waitAcked(t, broker, 1, 9, 9, 2, 3)
		equal(t, "run after a restart", len(f.commandsRun()), 0)
		retained.Store("v3")
		broker.Last().Close()
		waitAcked(t, broker, 1, 9, 9, 2, 3, 4)
		equal(t, "a new one runs", len(f.commandsRun()), 1)
	})
}

func TestForbiddenSubscriptionDoesNotHoldUpTheBacklog(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol dial.Protocol) {
		for _, answer := range []mock.Answer{mock.Close, 0x80} {
			var allowed atomic.Bool
			broker := mock.Start(t, mock.Script{Subscribe: func(*mock.Conn, string) mock.Answer { return when(!allowed.Load(), answer) }})
			f := newFixture(t, Config{Protocol: protocol}, broker.Address)
			f.env.timing.firstOmission = 50 * time.Millisecond
			f.beats(1000)
			f.start().waitDrained()
			f.waitWarning(status.SubscribeRefused, "pulsegate/gw/cmd/#")
			equal(t, "arrivals", firstArrivals(payloads(taken(broker, beatTopic))), counting(1000))
			allowed.Store(true)
			eventually(t, "it subscribes once it may", func() bool { return f.warning(status.SubscribeRefused) == "" })
			f.close()
		}
	})
}

func TestRemovedRouteIsUnsubscribed(t *testing.T) {
	t.Parallel()
	broker := mock.Start(t, mock.Script{})
	f := newFixture(t, Config{}, broker.Address).start()
	eventually(t, "it subscribes", func() bool { return len(broker.Log().Subscribed) > 0 })
	routes, err := route.NewTable("gw", []route.Route{{Direction: route.Down, Filter: "#", UpstreamPrefix: "fleet/", LocalPrefix: "cmd/"}})
	must(t, err)
	f.Reconfigure(configFor(t, Config{Routes: routes}, broker.Address))
	eventually(t, "it subscribes again", func() bool { return slices.Contains(broker.Log().Subscribed, "fleet/#") })
	equal(t, "unsubscribed", broker.Log().Unsubscribed, []string{"pulsegate/gw/cmd/#"})
	broker.Last().Deliver(mqtt.Message{Topic: commandTopic, ID: 1})
	equal(t, "cause", waitEvent(t, broker, report.CommandUndelivered).Cause, "no_route")
}
