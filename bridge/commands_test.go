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
		waiting := make(chan func(error), 2)
		f.inject = func(done func(error)) { waiting <- done }
		f.start().waitUp()
		broker.Last().Deliver(mqtt.Message{Topic: commandTopic, Payload: []byte("now"), ID: 7, Properties: mqtt.Properties{}.WithText(mqtt.CorrelationData, "c")})
		broker.Last().Deliver(mqtt.Message{Topic: commandTopic, ID: 8})
		first, second := <-waiting, <-waiting
		f.beats(1) // the way up stays open meanwhile
		f.waitDrained()
		equal(t, "acknowledged early", broker.Log().Acked, nil)
		second(nil)
		first(nil)
		waitAcked(t, broker, 7, 8)

		m := f.commandsRun()[0]
		equal(t, "command", []any{m.Topic, string(m.Payload), m.QoS, m.Properties != nil}, []any{"cmd/d/reboot", "now", 1, protocol == dial.MQTT5})
	})
}

func TestCommandThatCannotBeStoredRunsOnceAndIsAcknowledgedLater(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol dial.Protocol) {
		broker := mock.Start(t, mock.Script{})
		f := newFixture(t, Config{Protocol: protocol}, broker.Address)
		waiting := make(chan func(error), 1)
		f.inject = func(stored func(error)) { waiting <- stored }
		f.start().waitUp()
		broker.Last().Deliver(mqtt.Message{Topic: commandTopic, Payload: []byte("dose"), ID: 7})
		stored := <-waiting
		stored(buffer.ErrUnavailable)
		f.waitWarning(status.CommandsHeld, "cannot be stored")

		broker.Last().Close()
		eventually(t, "it is back", func() bool { return len(statuses(t, broker, 2)) > 0 })
		broker.Last().Deliver(mqtt.Message{Topic: commandTopic, Payload: []byte("dose"), ID: 7, Dup: true})
		f.barrier(broker)
		equal(t, "acknowledged early", broker.Log().Acked, nil)
		stored(nil)
		waitAcked(t, broker, 7)
		equal(t, "run, warning", []any{f.payloadsRun(), f.warning(status.CommandsHeld)}, []any{[]string{"dose"}, ""})
	})
}

func TestPacketThatIsSentAgainRunsOnceAcrossARestart(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol dial.Protocol) {
		broker := mock.Start(t, mock.Script{})
		f := newFixture(t, Config{Protocol: protocol}, broker.Address).start()
		f.waitUp()
		dose := mqtt.Message{Topic: commandTopic, Payload: []byte("dose"), ID: 7}
		broker.Last().Deliver(dose)
		waitAcked(t, broker, 7)
		f.close()

		f = bootFixture(t, f.dir, f.source, 0, Config{Protocol: protocol}, broker.Address).start()
		f.waitUp()
		broker.Last().Deliver(mqtt.Message{Topic: commandTopic, Payload: []byte("dose"), ID: 7, Dup: true})
		broker.Last().Deliver(mqtt.Message{Topic: commandTopic, Payload: []byte("first sending lost"), ID: 8, Dup: true})
		broker.Last().Deliver(dose) // a new one, under an identifier that is free again
		waitAcked(t, broker, 7, 7, 8, 7)
		equal(t, "run", f.payloadsRun(), []string{"first sending lost", "dose"})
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

func TestFilterThatEndsTheConnectionIsLeftOutAlone(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol dial.Protocol) {
		routes, err := route.NewTable("gw", []route.Route{{Direction: route.Down, Filter: "a"}, {Direction: route.Down, Filter: "secret"}, {Direction: route.Down, Filter: "z"}})
		must(t, err)
		broker := mock.Start(t, mock.Script{Subscribe: func(_ *mock.Conn, filter string) mock.Answer { return when(filter == "secret", mock.Close) }})
		f := newFixture(t, Config{Protocol: protocol, Routes: routes}, broker.Address).start()
		f.waitWarning(status.SubscribeRefused, `closes the connection on the subscription to "secret";`)
		eventually(t, "the others are subscribed to", func() bool { return slices.Contains(broker.Log().Subscribed, "z") })
		f.beats(1)
		f.waitDrained()
		if n := f.Stats().Connections; n > 5 {
			t.Errorf("it took %d connections", n)
		}
	})
}

func TestPrivateChannelIsApartFromTheRoutes(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol dial.Protocol) {
		routes, err := route.NewTable("gw", []route.Route{{Direction: route.Both, Filter: "#"}})
		must(t, err)
		broker := mock.Start(t, onData(func(m mqtt.Message) mock.Answer { return when(m.Topic == "closing", mock.Close) }))
		f := newFixture(t, Config{Protocol: protocol, Routes: routes, Private: true, MaxCommand: 5000, Format: Batch}, broker.Address)
		requests, connected := make(chan int, 2), make(chan bool, 2)
		f.env.Private = func(payload []byte, ack func()) { requests <- len(payload); ack() }
		f.env.Connected = func(sessionPresent bool) { connected <- sessionPresent }
		equal(t, "with no connection", f.Send(t.Context(), "a", nil, false), ErrNotConnected)
		f.start()
		equal(t, "session", <-connected, false)
		equal(t, "first subscription", broker.Log().Subscribed[0], PrivateTopic("gw"))

		broker.Last().Deliver(mqtt.Message{Topic: PrivateTopic("gw"), Payload: []byte("old"), ID: 1, Retain: true})
		broker.Last().Deliver(mqtt.Message{Topic: PrivateTopic("other"), ID: 2})
		broker.Last().Deliver(mqtt.Message{Topic: PrivateTopic("gw"), Payload: make([]byte, 64<<10), ID: 3})
		waitAcked(t, broker, 1, 2, 3)
		equal(t, "request, commands", []int{<-requests, len(f.commandsRun())}, []int{64 << 10, 0})

		must(t, f.Send(t.Context(), "pulsegate/gw/remote/answer", []byte("done"), true))
		equal(t, "answer", payloads(taken(broker, "pulsegate/gw/remote/answer")), []string{"done"})
		equal(t, "on a close", f.Send(t.Context(), "closing", nil, false), ErrNotConnected)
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

func TestSubscriptionThatIsNeverAnsweredIsAskedForAgain(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol dial.Protocol) {
		asked := 0
		broker := mock.Start(t, mock.Script{Subscribe: func(c *mock.Conn, _ string) mock.Answer {
			asked++
			if asked > 1 {
				c.Deliver(mqtt.Message{Topic: commandTopic, Payload: []byte("reboot"), Retain: true, ID: 1})
			}
			return when(asked == 1, mock.Ignore)
		}})
		f := newFixture(t, Config{Protocol: protocol}, broker.Address)
		f.env.timing.silence, f.env.timing.firstOmission, f.env.timing.stable = 200*time.Millisecond, time.Millisecond, 50*time.Millisecond
		f.env.timing.statusGap = time.Hour
		f.start()
		eventually(t, "the command comes", func() bool { return len(f.commandsRun()) > 0 && f.warning(status.SubscribeRefused) == "" })
		equal(t, "run", f.payloadsRun(), []string{"reboot"})
	})
}
