package bridge

import (
	"encoding/json"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	mochi "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/hooks/auth"
	"github.com/mochi-mqtt/server/v2/listeners"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/status"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mock"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// oneAtATime keeps two CONNECTs apart. Left alone, mochi can let both live with one id.
type oneAtATime struct {
	mochi.HookBase
	turn chan struct{}
}

func (*oneAtATime) Provides(hook byte) bool {
	return hook == mochi.OnSessionEstablish || hook == mochi.OnPacketEncode
}

func (o *oneAtATime) OnSessionEstablish(*mochi.Client, packets.Packet) { o.turn <- struct{}{} }

func (o *oneAtATime) OnPacketEncode(_ *mochi.Client, p packets.Packet) packets.Packet {
	if p.FixedHeader.Type == packets.Connack {
		<-o.turn
	}
	return p
}

// startMochi returns the address of a broker that behaves.
func startMochi(t *testing.T) string {
	server := mochi.New(&mochi.Options{Logger: slog.New(slog.DiscardHandler)})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, server.AddHook(new(auth.AllowHook), nil))
	must(t, server.AddHook(&oneAtATime{turn: make(chan struct{}, 1)}, nil))
	must(t, server.AddListener(listeners.NewNet("tcp", listener)))
	must(t, server.Serve())
	t.Cleanup(func() {
		// Close can deadlock with a client that is leaving.
		server.Listeners.ClientsWg.Wait()
		must(t, server.Close())
	})
	return listener.Addr().String()
}

func TestWellBehavedBrokerHoldsCommandsAndPublishesTheWill(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol dial.Protocol) {
		cloud := rig.Endpoint{Address: startMochi(t)}
		// These subscribe at QoS 0: mochi can deadlock on a subscriber's acknowledgements.
		var beats atomic.Int32
		var lost atomic.Bool
		rig.Follow(t, cloud, beatTopic, func(mqtt.Message) { beats.Add(1) })
		rig.Follow(t, cloud, statusTopic, func(m mqtt.Message) {
			var content report.Status
			if err := json.Unmarshal(m.Payload, &content); err == nil && content.State == report.GatewayLost {
				lost.Store(true)
			}
		})
		operator := cloud.Connect(t, mqtt.Options{ClientID: "operator"})
		f := newFixture(t, Config{Protocol: protocol}, cloud.Address).start()
		f.beats(10)
		eventually(t, "the heartbeats arrive", func() bool { return beats.Load() >= 10 })
		eventually(t, "a command comes down", func() bool {
			must(t, operator.Publish(mqtt.Message{Topic: commandTopic}))
			return len(f.commandsRun()) > 0
		})
		f.network.lose(dial.NoCarrier)
		eventually(t, "the will arrives", lost.Load)
		must(t, operator.Publish(mqtt.Message{Topic: commandTopic, Payload: []byte("meanwhile"), QoS: 1}))
		f.network.lose("")
		eventually(t, "the one sent meanwhile comes down", func() bool {
			run := f.commandsRun()
			return string(run[len(run)-1].Payload) == "meanwhile"
		})
	})
}

func TestDuplicatesAreDiagnosedAndStopFighting(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol dial.Protocol) {
		address := startMochi(t)
		a, b := newFixture(t, Config{Protocol: protocol}, address).start(), newFixture(t, Config{Protocol: protocol}, address).start()
		eventually(t, "one yields to the other", func() bool {
			causes := []string{a.Uplink().Cause, b.Uplink().Cause}
			return causes[0]+causes[1] == string(dial.DuplicateID) && a.warning(status.DuplicateID)+b.warning(status.DuplicateID) != ""
		})
		before := a.Stats().Connections + b.Stats().Connections
		for range 20 { // each takes a connection that lasts
			a.beats(1)
			b.beats(1)
			eventually(t, "one of them delivers", func() bool { return a.store.Stats().Messages == 0 || b.store.Stats().Messages == 0 })
		}
		if after := a.Stats().Connections + b.Stats().Connections; after > before+2 {
			t.Errorf("connections went on from %d to %d", before, after)
		}
	})
}

func TestOurOwnStatusIsNoDuplicate(t *testing.T) {
	t.Parallel()
	var last []byte
	broker := mock.Start(t, mock.Script{
		Publish: func(_ *mock.Conn, m mqtt.Message) mock.Answer {
			if m.Topic == statusTopic {
				last = m.Payload
			}
			return mock.Accept
		},
		Subscribe: func(c *mock.Conn, filter string) mock.Answer {
			if filter == statusTopic {
				c.Deliver(mqtt.Message{Topic: statusTopic, Payload: last, Retain: true, ID: 1})
			}
			return mock.Accept
		},
	})
	f := newFixture(t, Config{Protocol: dial.MQTT311}, broker.Address).start()
	for n := range 5 {
		eventually(t, "it is back", func() bool { return len(statuses(t, broker, n+1)) > 0 })
		f.waitDrained()
		broker.Last().Close()
	}
	equal(t, "it looked", broker.Log().Unsubscribed[0], statusTopic)
	equal(t, "warning", f.warning(status.DuplicateID), "")
}

func TestOurOwnLateConnectIsNoDuplicate(t *testing.T) {
	t.Parallel()
	takeovers := 0
	broker := mock.Start(t, mock.Script{
		Connect: func(c *mock.Conn) mock.Answer { return when(c.Number == 1, mock.Hang) },
		Publish: func(c *mock.Conn, _ mqtt.Message) mock.Answer {
			takeovers++
			if takeovers <= 3 {
				c.Send(mqtt.TypeDisconnect, []byte{byte(link.TakenOver), 0})
			}
			return when(takeovers <= 3, mock.Close)
		},
	})
	f := newFixture(t, Config{Protocol: dial.MQTT5}, broker.Address)
	f.env.timing.dial, f.env.timing.firstYield = 200*time.Millisecond, time.Millisecond
	f.start().waitUp()
	equal(t, "blamed on a duplicate", strings.Contains(f.output()+f.warning(status.DuplicateID), "another"), false)
}

func TestOurLastRunsStatusAtAFallbackIsNoDuplicate(t *testing.T) {
	t.Parallel()
	var failing atomic.Bool
	primary := mock.Start(t, mock.Script{Publish: func(*mock.Conn, mqtt.Message) mock.Answer { return when(failing.Load(), mock.Close) }})
	fallback := mock.Start(t, mock.Script{Subscribe: func(c *mock.Conn, filter string) mock.Answer {
		if filter == statusTopic {
			c.Deliver(mqtt.Message{Topic: statusTopic, Payload: []byte(`{"instance":"LASTRUN"}`), Retain: true, ID: 1})
		}
		return mock.Accept
	}})
	f := newFixture(t, Config{Protocol: dial.MQTT311}, primary.Address, fallback.Address)
	f.env.timing.firstProbe = time.Hour
	f.beats(1)
	f.start().waitDrained()
	failing.Store(true)
	primary.Last().Close()
	waitEvent(t, fallback, report.UplinkOutage)
	equal(t, "warning", f.warning(status.DuplicateID), "")
}
