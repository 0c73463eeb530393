package bridge

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/route"
	"github.com/pulsegate/pulsegate/bridge/status"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig/mock"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func tries(b *mock.Broker, payload string) (n int) {
	for _, p := range b.Log().Publishes {
		if string(p.Payload) == payload {
			n++
		}
	}
	return n
}

func TestMessageThatIsNeverTakenBecomesADeadLetter(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		protocol dial.Protocol
		answer   mock.Answer
		poisoned []int
	}{
		{dial.MQTT5, mock.Close, []int{40}}, {dial.MQTT311, mock.Close, []int{40}}, {dial.MQTT311, mock.Close, []int{0, 1, 2, 3, 4, 90}},
		{dial.MQTT5, 0x87, []int{0, 40, 41, 77}}, {dial.MQTT5, 0x80, []int{40}}, {dial.MQTT311, mock.Ignore, []int{40}},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			bad := slices.DeleteFunc(counting(100), func(text string) bool { return slices.Contains(counting(100, c.poisoned...), text) })
			broker := mock.Start(t, onData(func(m mqtt.Message) mock.Answer { return when(slices.Contains(bad, string(m.Payload)), c.answer) }))
			f := newFixture(t, Config{Protocol: c.protocol}, broker.Address)
			if c.answer == mock.Ignore {
				f.env.timing.silence = 100 * time.Millisecond
			}
			f.beats(100)
			f.start().waitDrained()
			equal(t, "dead letters", f.deadLetters(), bad)
			arrived := payloads(taken(broker, beatTopic))
			equal(t, "arrivals", firstArrivals(slices.Clone(arrived)), counting(100, c.poisoned...))
			if c.answer > 0 {
				equal(t, "arrivals, with repeats", len(arrived), 100-len(bad))
			}
			if n := tries(broker, bad[0]); len(bad) == 1 && c.answer != mock.Ignore && n > 7 {
				t.Errorf("it was sent %d times", n)
			}
			waitEvent(t, broker, report.DeadLetter)
			equal(t, "warning", f.warning(status.UpstreamRefuses), "")
		})
	}
}

func TestRefusingEverythingMakesNoDeadLetter(t *testing.T) {
	t.Parallel()
	for answer, words := range map[mock.Answer]string{0x87: "not authorized", 0x97: "quota exceeded", 0x80: "unspecified", mock.Close: "closes the connection"} {
		t.Run(words, func(t *testing.T) {
			t.Parallel()
			refusals := 0
			broker := mock.Start(t, onData(func(m mqtt.Message) mock.Answer {
				// It relents at the head. At a probe, that one would come early as well as in its turn.
				if refusals >= 0 && (refusals < 70 && answer != mock.Close || refusals < 20 || string(m.Payload) != "0") {
					refusals++
					return answer
				}
				refusals = -1
				return mock.Accept
			}))
			f := newFixture(t, Config{}, broker.Address)
			f.beats(50)
			f.start().waitWarning(status.UpstreamRefuses, words)
			f.waitDrained()
			equal(t, "dead letters", f.deadLetters(), nil)
			equal(t, "arrivals", payloads(taken(broker, beatTopic)), counting(50))
			equal(t, "warning", f.warning(status.UpstreamRefuses), "")
		})
	}
}

func TestClosingOnEveryPublishIsDownAndMakesNoDeadLetter(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol dial.Protocol) {
		var mended atomic.Bool
		broker := mock.Start(t, mock.Script{Publish: func(*mock.Conn, mqtt.Message) mock.Answer { return when(!mended.Load(), mock.Close) }})
		f := newFixture(t, Config{Protocol: protocol}, broker.Address)
		f.beats(10)
		f.start()
		eventually(t, "many tries", func() bool { return f.Stats().Connections > 12 })
		equal(t, "uplink", f.Uplink().Cause, string(dial.Closed))
		equal(t, "waiting", f.store.Stats().Messages, 10)
		mended.Store(true)
		f.waitDrained()
		equal(t, "dead letters", f.deadLetters(), nil)
	})
}

func TestAnotherRouteIsNoProbe(t *testing.T) {
	t.Parallel()
	routes, err := route.NewTable("gw", []route.Route{{Direction: route.Up, Filter: "logs/#"}, {Direction: route.Up, Filter: "gate/#"}})
	must(t, err)
	broker := mock.Start(t, onData(func(m mqtt.Message) mock.Answer { return when(m.Topic == "logs/d", 0x87) }))
	f := newFixture(t, Config{Routes: routes}, broker.Address)
	for i := range 5 {
		f.put(message.Message{Topic: "logs/d", Payload: []byte(fmt.Sprint("log", i)), QoS: 1})
		f.beats(5)
	}
	f.start()
	eventually(t, "many tries", func() bool { return tries(broker, "log0") > 10 })
	equal(t, "dead letters", f.deadLetters(), nil)
	equal(t, "waiting", f.store.Stats().Messages, 30)
}

func TestLastMessageWaitsForAProbe(t *testing.T) {
	t.Parallel()
	broker := mock.Start(t, onData(func(m mqtt.Message) mock.Answer { return when(string(m.Payload) == "0", 0x87) }))
	f := newFixture(t, Config{}, broker.Address)
	f.beats(1)
	f.start()
	eventually(t, "many tries", func() bool { return tries(broker, "0") > 5 })
	equal(t, "dead letters", f.deadLetters(), nil)
	f.beats(1)
	f.waitDrained()
	equal(t, "dead letters", f.deadLetters(), []string{"0"})
}

func TestLongRunOnAForbiddenTopicIsPassed(t *testing.T) {
	t.Parallel()
	broker := mock.Start(t, onData(func(m mqtt.Message) mock.Answer { return when(m.Topic == "gate/x/y", 0x87) }))
	f := newFixture(t, Config{Limits: Limits{InFlight: 5}}, broker.Address)
	f.put(slices.Repeat([]message.Message{{Topic: "gate/x/y", QoS: 1}}, 60)...)
	f.beats(10)
	f.start().waitDrained()
	equal(t, "dead letters", len(f.deadLetters()), 60)
	equal(t, "arrivals", payloads(taken(broker, beatTopic)), counting(10))
}

func TestPassingRefusalLeavesTheLatestValueLast(t *testing.T) {
	t.Parallel()
	refusals := 0
	broker := mock.Start(t, onData(func(m mqtt.Message) mock.Answer {
		if string(m.Payload) == "7" {
			refusals++
			return when(refusals < 9, 0x97)
		}
		return mock.Accept
	}))
	f := newFixture(t, Config{}, broker.Address)
	f.beats(20)
	f.start().waitDrained()
	arrived := payloads(taken(broker, beatTopic))
	equal(t, "the end", arrived[slices.Index(arrived, "7"):], counting(20)[7:])
	equal(t, "dead letters", f.deadLetters(), nil)
}

func TestLinkThatKeepsBreakingMakesNoDeadLetter(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol dial.Protocol) {
		random := rand.New(rand.NewPCG(1, 2))
		broker := mock.Start(t, mock.Script{Publish: func(*mock.Conn, mqtt.Message) mock.Answer { return when(random.IntN(6) == 0, mock.Close) }})
		f := newFixture(t, Config{Protocol: protocol, MaxBackoff: 2 * time.Millisecond}, broker.Address)
		f.env.timing.firstOmission = time.Millisecond
		f.beats(200)
		f.start().waitDrained()
		equal(t, "dead letters", f.deadLetters(), nil)
		equal(t, "distinct arrivals", len(firstArrivals(payloads(taken(broker, beatTopic)))), 200)
	})
}

func TestOversizeMessageIsNeverSent(t *testing.T) {
	t.Parallel()
	for _, format := range []Format{Raw, Envelope, Batch} {
		t.Run(string(format), func(t *testing.T) {
			t.Parallel()
			broker := mock.Start(t, mock.Script{Connack: mqtt.Properties{}.WithNumber(mqtt.MaximumPacketSize, 1000)})
			f := newFixture(t, Config{Format: format, BatchDelay: time.Millisecond}, broker.Address)
			f.beats(2000)
			big := make([]byte, 2000)
			_, _ = rand.NewChaCha8([32]byte{}).Read(big)
			f.put(message.Message{Topic: beatTopic, Payload: append([]byte(strings.Repeat("x", 20)), big...), QoS: 1})
			f.beats(10)
			f.start().waitDrained()
			equal(t, "dead letters", f.deadLetters(), []string{strings.Repeat("x", 20)})
			equal(t, "arrivals", unpacked(t, format, broker), counting(2010))
			equal(t, "connections", f.Stats().Connections, 1)
			for _, p := range broker.Log().Publishes {
				if p.Size > 1000 {
					t.Fatalf("a packet of %d bytes was sent", p.Size)
				}
			}
		})
	}
}

func TestBatchesShrinkToAnUnstatedLimit(t *testing.T) {
	t.Parallel()
	broker := mock.Start(t, onData(func(m mqtt.Message) mock.Answer { return when(len(m.Payload) > 700, mock.Close) }))
	f := newFixture(t, Config{Format: Batch, Protocol: dial.MQTT311, BatchDelay: time.Millisecond}, broker.Address)
	f.beats(3000)
	f.start().waitDrained()
	equal(t, "dead letters", f.deadLetters(), nil)
	equal(t, "arrivals", firstArrivals(unpacked(t, Batch, broker)), counting(3000))
	if n := f.Stats().Connections; n > 10 {
		t.Errorf("it took %d connections", n)
	}
}

func TestRefusedBatchIsReadAndSentAgain(t *testing.T) {
	t.Parallel()
	seen := 0
	broker := mock.Start(t, onData(func(mqtt.Message) mock.Answer { seen++; return when(seen == 2, 0x97) }))
	f := newFixture(t, Config{Format: Batch, BatchDelay: time.Millisecond}, broker.Address)
	f.beats(20_000)
	f.start().waitDrained()
	arrived := unpacked(t, Batch, broker)
	equal(t, "distinct arrivals", len(firstArrivals(slices.Clone(arrived))), f.sent)
	slices.Reverse(arrived)
	lastArrivals := firstArrivals(arrived)
	slices.Reverse(lastArrivals)
	equal(t, "last arrivals", lastArrivals, counting(f.sent))
	eventually(t, "it is online, and has counted each once", func() bool {
		return slices.Contains(statuses(t, broker, 1), "online") && f.Stats().Forwarded == int64(f.sent)
	})
}
