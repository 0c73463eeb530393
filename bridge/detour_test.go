package bridge

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/route"
	"github.com/pulsegate/pulsegate/scripts/rig/mock"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func isSecond(c *mock.Conn) bool { return strings.HasSuffix(c.ClientID, "-check") }

// startStalling runs a command, and then has the gateway's session go silent on each connection until it is mended.
// A broker that discards acknowledges the second id's messages, and passes none on.
func startStalling(t *testing.T, config Config, mended *atomic.Bool, discards bool) (*fixture, *mock.Broker) {
	var stalls atomic.Bool
	broker := mock.Start(t, mock.Script{
		Publish: func(c *mock.Conn, m mqtt.Message) mock.Answer {
			if strings.HasSuffix(m.Topic, checkName) && !discards {
				c.Deliver(m)
			}
			return when(stalls.Load() && !mended.Load() && !isSecond(c), mock.Hang)
		},
		Subscribe: func(c *mock.Conn, filter string) mock.Answer {
			if strings.HasSuffix(filter, checkName) {
				return mock.Accept
			}
			if isSecond(c) {
				t.Errorf("%s subscribes to %s", c.ClientID, filter)
			}
			if stalls.Load() && mended.Load() {
				c.Deliver(mqtt.Message{Topic: commandTopic, Payload: []byte("first"), ID: 1, Dup: true})
				c.Deliver(mqtt.Message{Topic: commandTopic, Payload: []byte("second"), ID: 2, Dup: true})
			}
			return mock.Accept
		},
	})
	f := newFixture(t, config, broker.Address)
	f.env.timing.dial, f.env.timing.firstOmission = 200*time.Millisecond, 100*time.Millisecond
	if discards {
		f.env.timing.silence = 200 * time.Millisecond
	}
	f.start().waitUp()
	broker.Last().Deliver(mqtt.Message{Topic: commandTopic, Payload: []byte("first"), ID: 1})
	waitAcked(t, broker, 1)
	stalls.Store(true)
	broker.Last().Close()
	f.waitDown(dial.TimedOut)
	return f, broker
}

func TestBacklogPassesACommandThatStallsTheSession(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol dial.Protocol) {
		var mended atomic.Bool
		f, broker := startStalling(t, Config{Protocol: protocol}, &mended, false)
		f.beats(100)
		f.waitDrained()
		f.waitWarning("commands_stalled", "-check")
		mended.Store(true)
		eventually(t, "the commands come", func() bool { return slices.Contains(f.payloadsRun(), "second") })
		f.waitDrained()
		equal(t, "arrivals", firstArrivals(payloads(taken(broker, beatTopic))), counting(100))
		equal(t, "run, warning", []any{f.payloadsRun(), f.warning("commands_stalled")}, []any{[]string{"first", "second"}, ""})
		equal(t, "session reported lost", strings.Contains(f.output(), "session was lost"), false)
	})
}

func TestNoDetourWhereOurMessagesWouldFillTheSession(t *testing.T) {
	t.Parallel()
	routes, err := route.NewTable("gw", []route.Route{{Direction: route.Both, Filter: "#"}})
	must(t, err)
	f, broker := startStalling(t, Config{Routes: routes}, new(atomic.Bool), false)
	f.waitWarning("commands_stalled", "command")
	before := len(broker.Log().Conns)
	eventually(t, "it connects again", func() bool { return len(broker.Log().Conns) > before })
	equal(t, "a second id", slices.ContainsFunc(broker.Log().Conns, isSecond), false)
}

func TestNoDetourWhereTheBrokerDiscardsTheSecondIDsMessages(t *testing.T) {
	t.Parallel()
	f, broker := startStalling(t, Config{Protocol: dial.MQTT311}, new(atomic.Bool), true)
	f.beats(10)
	eventually(t, "it tries the second id", func() bool { return isSecond(broker.Last()) })
	eventually(t, "it goes back to its own", func() bool { return !isSecond(broker.Last()) })
	equal(t, "sent", payloads(taken(broker, beatTopic)), nil)
}
