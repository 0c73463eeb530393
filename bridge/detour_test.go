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
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig/mock"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func isSecond(c *mock.Conn) bool { return strings.HasSuffix(c.ClientID, "-check") }

// stall is a path on which the gateway's session fails until it is mended.
type stall struct {
	answer     mock.Answer // Hang or Close
	atReplay   bool        // only once it has subscribed, as at a retained message of QoS 0
	discarding bool        // the broker acknowledges the second id's messages, and passes none on
	forgetful  bool        // the broker keeps no session
	forbidden  string      // the broker closes any connection at this topic
	on         atomic.Bool
}

// start runs a command, and then begins the stall. Once mended, the broker sends that command again, and a second.
func (s *stall) start(t *testing.T, config Config, prepare func(*fixture)) (*fixture, *mock.Broker) {
	var began atomic.Bool
	subscribed := map[*mock.Conn]bool{}
	var connack mqtt.Properties
	if s.forgetful {
		connack = mqtt.Properties{0x11, 0, 0, 0, 0} // Session Expiry Interval
	}
	broker := mock.Start(t, mock.Script{
		Connack: connack, NoSessions: s.forgetful,
		Publish: func(c *mock.Conn, m mqtt.Message) mock.Answer {
			if strings.HasSuffix(m.Topic, checkName) && !s.discarding {
				c.Deliver(m)
			}
			if m.Topic == s.forbidden {
				return mock.Close
			}
			early := s.atReplay && !subscribed[c] && m.Topic == statusTopic
			return when(s.on.Load() && !isSecond(c) && !early, s.answer)
		},
		Subscribe: func(c *mock.Conn, filter string) mock.Answer {
			subscribed[c] = true
			switch {
			case strings.HasSuffix(filter, checkName):
			case isSecond(c):
				t.Errorf("%s subscribes to %s", c.ClientID, filter)
			case s.on.Load():
				return s.answer
			case began.Load():
				c.Deliver(mqtt.Message{Topic: commandTopic, Payload: []byte("first"), ID: 1, Dup: true})
				c.Deliver(mqtt.Message{Topic: commandTopic, Payload: []byte("second"), ID: 2, Dup: true})
			}
			return mock.Accept
		},
	})
	f := newFixture(t, config, broker.Address)
	f.env.timing.firstOmission, f.env.timing.replayQuiet = 20*time.Millisecond, 10*time.Millisecond
	if s.answer == mock.Hang {
		f.env.timing.dial = 200 * time.Millisecond
	}
	if s.atReplay || s.discarding {
		f.env.timing.silence = 100 * time.Millisecond
	}
	if prepare != nil {
		prepare(f)
	}
	f.start().waitUp()
	eventually(t, "the command is acknowledged", func() bool { // these short waits may end a connection
		broker.Last().Deliver(mqtt.Message{Topic: commandTopic, Payload: []byte("first"), ID: 1, Dup: true})
		return len(broker.Log().Acked) > 0
	})
	s.on.Store(true)
	began.Store(true)
	broker.Last().Close()
	return f, broker
}

// mend waits until the gateway is back in its session, with each command run once.
func (s *stall) mend(f *fixture, broker *mock.Broker) {
	s.on.Store(false)
	eventually(f.t, "the session is back", func() bool {
		return f.warning(status.CommandsStalled) == "" && f.Uplink().State == report.UplinkUp && !isSecond(broker.Last())
	})
	f.waitSetAside(0)
	equal(f.t, "run", f.payloadsRun(), []string{"first", "second"})
}

func TestBacklogPassesACommandThatStopsTheSession(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol dial.Protocol) {
		for name, s := range map[string]*stall{"silence": {answer: mock.Hang}, "close": {answer: mock.Close}, "replay": {answer: mock.Hang, atReplay: true}} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				f, broker := s.start(t, Config{Protocol: protocol}, nil)
				f.beats(100)
				f.waitWarning(status.CommandsStalled, "-check")
				f.waitSetAside(0)
				s.mend(f, broker)
				equal(t, "arrivals", firstArrivals(payloads(taken(broker, beatTopic))), counting(100))
				equal(t, "session reported lost", strings.Contains(f.output(), "session was lost"), false)
			})
		}
	})
}

func TestDetourGetsPastAMessageThatTheBrokerClosesOn(t *testing.T) {
	t.Parallel()
	f, broker := (&stall{answer: mock.Close, forbidden: "gate/bad"}).start(t, Config{}, func(f *fixture) {
		f.env.timing.firstOmission, f.env.timing.aside.ClosingRetry = time.Minute, time.Hour
	})
	f.waitWarning(status.CommandsStalled, "-check")
	f.put(message.Message{Topic: "gate/bad", QoS: 1})
	f.beats(10)
	f.waitSetAside(1)
	equal(t, "arrivals", firstArrivals(payloads(taken(broker, beatTopic))), counting(10))
}

func TestDetourEndsAtABrokerThatKeepsNoSession(t *testing.T) {
	t.Parallel()
	s := &stall{answer: mock.Hang, atReplay: true, forgetful: true}
	f, broker := s.start(t, Config{}, nil)
	f.beats(10)
	f.waitWarning(status.CommandsStalled, "-check")
	s.on.Store(false)
	eventually(t, "it is back", func() bool { return f.warning(status.CommandsStalled) == "" && !isSecond(broker.Last()) })
}

func TestDetourThatBreaksIsResumedWithoutAnotherStall(t *testing.T) {
	t.Parallel()
	f, broker := (&stall{answer: mock.Hang}).start(t, Config{}, func(f *fixture) { f.env.timing.stable = time.Millisecond })
	f.beats(1)
	broken := waitTaken(t, broker, beatTopic, 1)[0].Conn
	f.barrier(broker)
	time.Sleep(f.env.timing.stable)
	broker.Log().Conns[broken-1].Close()
	eventually(t, "another connection for the backlog", func() bool {
		later := broker.Log().Conns[broken:]
		i := slices.IndexFunc(later, func(c *mock.Conn) bool { return c.WillRetain }) // a try of the session has no will
		if i >= 0 {
			equal(t, "it is a detour", isSecond(later[i]), true)
		}
		return i >= 0
	})
}

func TestSlowCommandArrivesWhileTheBacklogGoesOn(t *testing.T) {
	t.Parallel()
	f, broker := (&stall{answer: mock.Hang}).start(t, Config{}, nil)
	f.waitWarning(status.CommandsStalled, "-check")
	f.beats(1)
	detour := waitTaken(t, broker, beatTopic, 1)[0].Conn
	eventually(t, "a later try of the session", func() bool { return broker.Last().Number > detour+1 })
	eventually(t, "the command runs", func() bool {
		broker.Last().Deliver(mqtt.Message{Topic: commandTopic, Payload: []byte("slow"), ID: 2, Dup: true})
		return len(f.commandsRun()) > 1
	})
	f.beats(1)
	equal(t, "the next message's connection", waitTaken(t, broker, beatTopic, 2)[1].Conn, detour)
	equal(t, "run", f.payloadsRun(), []string{"first", "slow"})
}

func TestDetourHoldsBackOnlyWhatNeedsTheSession(t *testing.T) {
	t.Parallel()
	routes, err := route.NewTable("gw", []route.Route{
		{Direction: route.Both, Filter: "shadow/#"}, {Direction: route.Up, Filter: "gate/#"},
		{Direction: route.Up, Filter: "id/#", UpstreamPrefix: "pulsegate-gw/"}, {Direction: route.Down, Filter: "cmd/#", UpstreamPrefix: "pulsegate/gw/"},
	})
	must(t, err)
	s := &stall{answer: mock.Hang}
	f, broker := s.start(t, Config{Routes: routes, Protocol: dial.MQTT311}, nil)
	for _, n := range counting(5) {
		f.put(message.Message{Topic: "shadow/a", Payload: []byte(n), QoS: 1}, message.Message{Topic: "id/a", Payload: []byte(n), QoS: 1})
		f.beats(1)
	}
	f.waitSetAside(10)
	arrivals := func(filter string) []string { return firstArrivals(payloads(taken(broker, filter))) }
	equal(t, "on the detour", []any{arrivals(beatTopic), arrivals("shadow/a"), arrivals("pulsegate-gw/#")}, []any{counting(5), "[]", "[]"})
	s.mend(f, broker)
	equal(t, "after it", []any{arrivals("shadow/a"), arrivals("pulsegate-gw/#")}, []any{counting(5), counting(5)})
}

func TestSessionThatIsLostBesideADetourIsReportedAndRestored(t *testing.T) {
	t.Parallel()
	s := &stall{answer: mock.Hang}
	var resumed atomic.Bool
	f, broker := s.start(t, Config{}, func(f *fixture) {
		f.env.Connected = resumed.Store
		f.env.Retained = func() []buffer.Record {
			return []buffer.Record{{Lane: buffer.Normal, Message: message.Message{Topic: "gate/d/state", Payload: []byte("on"), Retain: true}}}
		}
	})
	f.waitWarning(status.CommandsStalled, "-check")
	before := len(taken(broker, "gate/d/state"))
	broker.LoseSessions()
	s.on.Store(false)
	waitEvent(t, broker, report.SessionLost)
	waitTaken(t, broker, "gate/d/state", before+1)
	eventually(t, "it is back", func() bool { return f.warning(status.CommandsStalled) == "" })
	equal(t, "resumed", resumed.Load(), false)
}

func TestNoDetourWhereTheBrokerDiscardsTheSecondIDsMessages(t *testing.T) {
	t.Parallel()
	f, broker := (&stall{answer: mock.Hang, discarding: true}).start(t, Config{Protocol: dial.MQTT311}, nil)
	f.beats(10)
	eventually(t, "it tries the second id, and goes back to its own", func() bool {
		return slices.ContainsFunc(broker.Log().Conns, isSecond) && !isSecond(broker.Last())
	})
	equal(t, "sent", payloads(taken(broker, beatTopic)), nil)
}

func TestClosesOverReportsDoNotKeepTheGatewayOnDetours(t *testing.T) {
	t.Parallel()
	broker := mock.Start(t, mock.Script{Publish: func(_ *mock.Conn, m mqtt.Message) mock.Answer {
		return when(strings.HasPrefix(m.Topic, "pulsegate/") && !strings.HasSuffix(m.Topic, checkName), mock.Close)
	}})
	f := newFixture(t, Config{}, broker.Address)
	f.env.timing.replayQuiet = 10 * time.Millisecond
	f.store.Report(report.Report{Forget: "d"})
	f.beats(10)
	f.start()
	waitTaken(t, broker, beatTopic, 10)
	eventually(t, "no command is blamed", func() bool { return f.warning(status.CommandsStalled) == "" })
}

func TestIdleGatewayWhoseStatusIsForbiddenTakesNoDetour(t *testing.T) {
	t.Parallel()
	broker := mock.Start(t, mock.Script{Publish: func(_ *mock.Conn, m mqtt.Message) mock.Answer { return when(m.Topic == statusTopic, mock.Close) }})
	f := newFixture(t, Config{}, broker.Address)
	f.env.timing.firstOmission, f.env.timing.replayQuiet = 200*time.Millisecond, time.Millisecond
	f.start()
	eventually(t, "more closes than a detour needs", func() bool { return len(broker.Log().Publishes) > detourAfter+1 })
	equal(t, "a second id", slices.ContainsFunc(broker.Log().Conns, isSecond), false)
}
