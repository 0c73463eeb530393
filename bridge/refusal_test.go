package bridge

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/bridge/aside"
	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/format"
	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/route"
	"github.com/pulsegate/pulsegate/bridge/status"
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock/clocktest"
	"github.com/pulsegate/pulsegate/scripts/rig/mock"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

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
			f.start().waitSetAside(len(bad))
			equal(t, "dead letters", slices.Sorted(slices.Values(f.deadLetters())), slices.Sorted(slices.Values(bad)))
			arrived := payloads(taken(broker, beatTopic))
			equal(t, "arrivals", firstArrivals(slices.Clone(arrived)), counting(100, c.poisoned...))
			waitEvent(t, broker, report.DeadLetter)
			eventually(t, "no topic is held", func() bool { return f.warning(status.UpstreamRefuses) == "" })
		})
	}
}

func TestMessageOnWhichThePeerGoesSilentIsSetAsideAndArrivesOnceMended(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		protocol dial.Protocol
		form     Format
		size     int
	}{{dial.MQTT5, Raw, 5000}, {dial.MQTT311, Raw, 5000}, {dial.MQTT5, Raw, 500}, {dial.MQTT5, Batch, 5000}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			var mended atomic.Bool
			broker := mock.Start(t, onData(func(m mqtt.Message) mock.Answer { return when(len(m.Payload) >= c.size && !mended.Load(), mock.Hang) }))
			f := newFixture(t, Config{Protocol: c.protocol, Format: c.form, BatchDelay: time.Millisecond}, broker.Address)
			f.env.timing.silence, f.env.timing.aside.ClosingRetry = 100*time.Millisecond, time.Hour
			photo := make([]byte, c.size)
			_, _ = rand.NewChaCha8([32]byte{}).Read(photo)
			f.beats(100)
			f.put(slices.Repeat([]message.Message{{Topic: "gate/d/photo", Payload: photo, QoS: 1}}, 3)...)
			f.beats(20)
			f.start().waitSetAside(3)
			equal(t, "arrivals", slices.Sorted(slices.Values(firstArrivals(unpacked(t, c.form, broker)))), slices.Sorted(slices.Values(counting(f.sent))))
			waitEvent(t, broker, report.DeadLetter)

			mended.Store(true)
			eventually(t, "the photos arrive", func() bool {
				_, err := f.store.RetryDeadLetters()
				must(t, err)
				return f.store.Stats().DeadLetters == 0
			})
		})
	}
}

func TestAnswerToSomethingElseIsNotTakenForThatOfThePing(t *testing.T) {
	t.Parallel()
	broker := mock.Start(t, mock.Script{Publish: func(c *mock.Conn, m mqtt.Message) mock.Answer {
		if m.Topic == beatTopic {
			c.Deliver(mqtt.Message{Topic: commandTopic, ID: 1})
		}
		return when(m.Topic == beatTopic, mock.Hang)
	}})
	f := newFixture(t, Config{}, broker.Address)
	f.env.timing.silence, f.env.timing.resendGap = 100*time.Millisecond, time.Hour // so that it stays down after the try that goes alone
	f.beats(1)
	f.start()
	eventually(t, "the second connection ends", func() bool {
		return len(taken(broker, eventsTopic)) > 0 && f.Uplink().Detail != ""
	})
	equal(t, "why", f.Uplink().Detail, link.ErrSilent.Error())
}

func TestRefusedTopicHoldsUpNoOtherAndArrivesInOrderOnceMended(t *testing.T) {
	t.Parallel()
	for answer, words := range map[mock.Answer]string{0x87: "not authorized", 0x97: "quota exceeded", 0x80: "unspecified", mock.Close: "closes the connection"} {
		for _, form := range []Format{Raw, Envelope} {
			t.Run(words, func(t *testing.T) {
				t.Parallel()
				// It relents at the oldest message. TestMendBetweenTwoTries has the other moment.
				var mending atomic.Bool
				mended := false
				broker := mock.Start(t, onData(func(m mqtt.Message) mock.Answer {
					mended = mended || mending.Load() && m.Topic == "gate/x/log" && bytes.Contains(m.Payload, []byte("log0"))
					return when(m.Topic == "gate/x/log" && !mended, answer)
				}))
				f := newFixture(t, Config{Format: form}, broker.Address)
				var logs []string
				log := func(n int) {
					for range n {
						logs = append(logs, fmt.Sprint("log", len(logs)))
						f.put(message.Message{Topic: "gate/x/log", Payload: []byte(logs[len(logs)-1]), QoS: 1, Retain: true})
						f.beats(2)
					}
				}
				log(20)
				f.start().waitSetAside(20)
				f.waitWarning(status.UpstreamRefuses, words)
				f.close()

				f = bootFixture(t, f.dir, f.source, 0, Config{Format: form}, broker.Address).start()
				f.sent = 40
				log(10)
				f.waitSetAside(30)
				mending.Store(true)
				log(30)
				f.waitSetAside(0)
				arrived := unpacked(t, form, broker)
				isLog := func(text string) bool { return strings.HasPrefix(text, "log") }
				equal(t, "heartbeats", firstArrivals(slices.DeleteFunc(slices.Clone(arrived), isLog)), counting(120))
				equal(t, "logs", slices.DeleteFunc(arrived, func(text string) bool { return !isLog(text) }), logs)
				equal(t, "all retained", slices.ContainsFunc(taken(broker, "gate/x/log"), func(p mock.Publish) bool { return !p.Retain }), false)
				eventually(t, "the warning ends", func() bool { return f.warning(status.UpstreamRefuses) == "" })
			})
		}
	}
}

func TestMendBetweenTwoTriesLeavesTheLatestValueLast(t *testing.T) {
	t.Parallel()
	mended := false
	broker := mock.Start(t, onData(func(m mqtt.Message) mock.Answer {
		mended = mended || string(m.Payload) == "1"
		return when(!mended, 0x87)
	}))
	f := newFixture(t, Config{}, broker.Address)
	f.beats(1)
	f.start().waitSetAside(1)
	f.beats(3)
	f.waitSetAside(0)
	equal(t, "arrivals", payloads(taken(broker, beatTopic)), []string{"1", "0", "1", "2", "3"})
}

func TestOvertakenValueArrivesLaterWithItsIDAndIsNotRetained(t *testing.T) {
	t.Parallel()
	for _, answer := range []mock.Answer{0x87, 0x95, mock.Close} {
		var mended atomic.Bool
		broker := mock.Start(t, onData(func(m mqtt.Message) mock.Answer { return when(string(m.Payload) == "old" && !mended.Load(), answer) }))
		f := newFixture(t, Config{}, broker.Address)
		f.put(message.Message{Topic: beatTopic, Payload: []byte("old"), QoS: 1, Retain: true})
		f.start().waitSetAside(1)
		f.put(message.Message{Topic: beatTopic, Payload: []byte("new"), QoS: 1, Retain: true})
		waitTaken(t, broker, beatTopic, 1)
		eventually(t, "the topic is free", func() bool { return f.warning(status.UpstreamRefuses) == "" })
		mended.Store(true)
		f.waitSetAside(0)
		all := taken(broker, beatTopic)
		equal(t, "arrivals", []any{payloads(all), all[0].Retain, all[1].Retain}, []any{[]string{"new", "old"}, true, false})
		first := slices.IndexFunc(broker.Log().Publishes, func(p mock.Publish) bool { return p.Topic == beatTopic })
		equal(t, "id", all[1].Properties.User(format.PropertyID), broker.Log().Publishes[first].Properties.User(format.PropertyID))
	}
}

func TestWhatIsRefusedAgainAndAgainStopsCostingConnections(t *testing.T) {
	t.Parallel()
	for name, bad := range map[string]func(i int) message.Message{
		"one topic":       func(int) message.Message { return message.Message{Topic: "gate/d/bad"} },
		"ever new topics": func(i int) message.Message { return message.Message{Topic: fmt.Sprint("gate/d/bad/", i)} },
		"large": func(i int) message.Message {
			return message.Message{Topic: fmt.Sprint("gate/d/", i), Payload: make([]byte, 20_000-i)}
		},
		"large heartbeat": func(i int) message.Message { return message.Message{Topic: beatTopic, Payload: make([]byte, 20_000-i)} },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var mended atomic.Bool
			broker := mock.Start(t, onData(func(m mqtt.Message) mock.Answer {
				return when(!mended.Load() && (strings.Contains(m.Topic, "bad") || len(m.Payload) > 10_000), mock.Close)
			}))
			f := newFixture(t, Config{Protocol: dial.MQTT311}, broker.Address)
			f.env.timing.aside = aside.Timing{Retry: time.Hour, ClosingRetry: time.Hour}
			f.beats(1)
			f.start().waitDrained()
			for i := range 50 {
				f.put(bad(i))
				f.beats(1)
				eventually(t, "the heartbeat arrives", func() bool { return slices.Contains(payloads(taken(broker, beatTopic)), strconv.Itoa(i+1)) })
			}
			f.waitSetAside(50)
			if n := f.Stats().Connections; n > 12 {
				t.Errorf("it took %d connections", n)
			}
			mended.Store(true)
			_, err := f.store.RetryDeadLetters()
			must(t, err)
			f.waitSetAside(0)
		})
	}
}

func TestRefusedRunLongerThanMemoryDoesNotStickTheLane(t *testing.T) {
	t.Parallel()
	const size = 512 << 10
	const run = maxLaneBytes/size + 3
	for name, c := range map[string]struct {
		topic   string
		answer  mock.Answer
		connack mqtt.Properties
	}{
		"forbidden topic": {"gate/x/photo", 0x87, nil},
		"unstated limit":  {beatTopic, 0x95, nil},
		"stated limit":    {beatTopic, mock.Close, mqtt.Properties{}.WithNumber(mqtt.MaximumPacketSize, 1000)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			script := onData(func(m mqtt.Message) mock.Answer { return when(len(m.Payload) == size, c.answer) })
			script.Connack = c.connack
			broker := mock.Start(t, script)
			f := bootFixture(t, t.TempDir(), clocktest.Boot(1, time.Now()), 1<<30, Config{}, broker.Address)
			f.env.timing.aside.Retry = time.Hour
			for range run {
				f.put(message.Message{Topic: c.topic, Payload: make([]byte, size), QoS: 1})
			}
			f.beats(10)
			f.start().waitSetAside(run)
			equal(t, "arrivals", payloads(taken(broker, beatTopic)), counting(10))
		})
	}
}

func TestPropertiesThatABrokerMayCloseOnAreMended(t *testing.T) {
	t.Parallel()
	broker := mock.Start(t, mock.Script{})
	f := newFixture(t, Config{}, broker.Address)
	f.put(message.Message{Topic: beatTopic, Payload: []byte{0xFF}, QoS: 1, Properties: &message.Properties{
		UTF8: true, ContentType: "a\u0085", ResponseTopic: "re/#", User: []message.UserProperty{{Name: "fw", Value: "1.2.3\n"}, {Name: "\U0001FFFF", Value: "°C"}},
	}}, message.Message{Topic: "gate/d/\x7f", QoS: 1})
	f.start().waitSetAside(1)
	all := taken(broker, "gate/#")
	p := all[0].Properties
	_, utf8 := p.Number(mqtt.PayloadFormat)
	equal(t, "properties", []any{len(all), utf8, p.Text(mqtt.ContentType), p.Text(mqtt.ResponseTopic), p.User("fw"), p.User(`\ud83f\udfff`)},
		[]any{1, false, `a\u0085`, "", `1.2.3\u000a`, "°C"})
}

func TestClosingOnEveryPublishIsDownAndLosesNothing(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol dial.Protocol) {
		var mended atomic.Bool
		broker := mock.Start(t, mock.Script{
			Publish: func(*mock.Conn, mqtt.Message) mock.Answer { return when(!mended.Load(), mock.Close) },
			Connect: func(c *mock.Conn) mock.Answer { return when(isSecond(c), mock.Close) },
		})
		f := newFixture(t, Config{Protocol: protocol}, broker.Address)
		f.beats(10)
		f.start()
		eventually(t, "many tries", func() bool { return f.Stats().Connections > 12 })
		f.waitDown(dial.Closed)
		mended.Store(true)
		f.waitSetAside(0)
		equal(t, "distinct arrivals", slices.Compact(slices.Sorted(slices.Values(payloads(taken(broker, beatTopic))))), counting(10))
	})
}

func TestPassingRefusalLeavesTheLatestValueLast(t *testing.T) {
	t.Parallel()
	refusals := 0
	broker := mock.Start(t, onData(func(m mqtt.Message) mock.Answer {
		if string(m.Payload) == "7" {
			refusals++
			return when(refusals < 7, 0x97)
		}
		return mock.Accept
	}))
	f := newFixture(t, Config{}, broker.Address)
	f.beats(20)
	f.start().waitSetAside(0)
	arrived := payloads(taken(broker, beatTopic))
	equal(t, "the end", arrived[slices.Index(arrived, "7"):], counting(20)[7:])
	equal(t, "dead letters", f.deadLetters(), nil)
}

func TestLinkThatKeepsBreakingLosesNothing(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol dial.Protocol) {
		random := rand.New(rand.NewPCG(1, 2))
		broker := mock.Start(t, mock.Script{Publish: func(*mock.Conn, mqtt.Message) mock.Answer { return when(random.IntN(6) == 0, mock.Close) }})
		f := newFixture(t, Config{Protocol: protocol, MaxBackoff: 2 * time.Millisecond}, broker.Address)
		f.env.timing.firstOmission = time.Millisecond
		f.beats(200)
		f.start().waitSetAside(0)
		equal(t, "distinct arrivals", len(firstArrivals(payloads(taken(broker, beatTopic)))), 200)
	})
}

func TestOversizeMessageIsNeverSent(t *testing.T) {
	t.Parallel()
	for _, form := range []Format{Raw, Envelope, Batch} {
		t.Run(string(form), func(t *testing.T) {
			t.Parallel()
			broker := mock.Start(t, mock.Script{Connack: mqtt.Properties{}.WithNumber(mqtt.MaximumPacketSize, 1000)})
			f := newFixture(t, Config{Format: form, BatchDelay: time.Millisecond}, broker.Address)
			f.beats(2000)
			big := make([]byte, 2000)
			_, _ = rand.NewChaCha8([32]byte{}).Read(big)
			f.put(message.Message{Topic: beatTopic, Payload: append([]byte(strings.Repeat("x", 20)), big...), QoS: 1})
			f.beats(10)
			f.start().waitSetAside(1)
			equal(t, "dead letters", f.deadLetters(), []string{strings.Repeat("x", 20)})
			equal(t, "arrivals", unpacked(t, form, broker), counting(2010))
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

func TestLiveTrafficGoesAheadOfALongRelease(t *testing.T) {
	t.Parallel()
	const held = 3000
	var mended atomic.Bool
	script := onData(func(m mqtt.Message) mock.Answer { return when(m.Topic == "gate/x/log" && !mended.Load(), 0x87) })
	script.Connack = mqtt.Properties{}.WithNumber(mqtt.ReceiveMaximum, 5)
	var f *fixture
	accept, released := script.Publish, 0
	script.Publish = func(c *mock.Conn, m mqtt.Message) mock.Answer {
		if mended.Load() && m.Topic == "gate/x/log" {
			released++
		}
		if released == 100 && m.Topic == "gate/x/log" {
			f.put(message.Message{Topic: "gate/x/log", Payload: []byte("live"), QoS: 1}, message.Message{Topic: beatTopic, QoS: 1})
		}
		return accept(c, m)
	}
	broker := mock.Start(t, script)
	f = newFixture(t, Config{}, broker.Address)
	f.env.timing.aside.Retry = time.Hour
	f.put(slices.Repeat([]message.Message{{Topic: "gate/x/log", QoS: 1}}, held)...)
	f.start().waitSetAside(held)
	mended.Store(true)
	_, err := f.store.RetryDeadLetters()
	must(t, err)
	waitTaken(t, broker, "gate/#", held+2)
	f.waitSetAside(0)
	all := taken(broker, "gate/#")
	beat := slices.IndexFunc(all, func(p mock.Publish) bool { return p.Topic == beatTopic })
	if last := string(all[len(all)-1].Payload); beat > 200 || last != "live" {
		t.Errorf("the heartbeat came as number %d, and %q came last", beat, last)
	}
}

func TestSteadyPriorityTrafficDoesNotStarveATryThatGoesAlone(t *testing.T) {
	t.Parallel()
	routes, err := route.NewTable("gw", []route.Route{{Direction: route.Up, Filter: "gate/+/alarm", Priority: true}, {Direction: route.Up, Filter: "gate/#"}})
	must(t, err)
	closed := false
	script := onData(func(m mqtt.Message) mock.Answer {
		closes := m.Topic == beatTopic && !closed
		closed = closed || closes
		return when(closes, mock.Close)
	})
	script.AckDelay = 100 * time.Millisecond
	broker := mock.Start(t, script)
	f := newFixture(t, Config{Routes: routes}, broker.Address)
	defer background(t, func(ctx context.Context) error {
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			var change buffer.Change
			change.Append(buffer.Priority, buffer.Sender{Device: "d"}, f.clock.Now(), &message.Message{Topic: "gate/d/alarm"})
			if _, err := f.store.Submit(&change); err != nil {
				return err
			}
		}
		return nil
	})()
	f.beats(3)
	f.start()
	eventually(t, "the normal lane drains", func() bool { return f.store.Stats().Waiting[buffer.Normal] == 0 })
	equal(t, "arrivals", firstArrivals(payloads(taken(broker, beatTopic))), counting(3))
}

func TestImportedDeadLettersAreTriedWithoutARestart(t *testing.T) {
	t.Parallel()
	refusing := mock.Start(t, onData(func(mqtt.Message) mock.Answer { return 0x87 }))
	old := newFixture(t, Config{}, refusing.Address)
	old.beats(3)
	old.start().waitSetAside(3)
	old.close()

	broker := mock.Start(t, mock.Script{})
	f := newFixture(t, Config{}, broker.Address)
	f.start().waitUp()
	_, err := f.store.Import(t.Context(), old.dir+"/buffer.db")
	must(t, err)
	equal(t, "arrivals", payloads(waitTaken(t, broker, beatTopic, 3)), counting(3))
}

func TestManyQueuesThatAreTriedAloneDoNotHoldUpTheBacklog(t *testing.T) {
	t.Parallel()
	const queues = 200
	broker := mock.Start(t, onData(func(m mqtt.Message) mock.Answer { return when(m.Topic != beatTopic, 0x87) }))
	f := newFixture(t, Config{}, broker.Address)
	for i := range queues { // as an earlier run left them
		name := fmt.Sprint("gate/d/log", i)
		must(t, f.store.SetAside(name, buffer.Record{Message: message.Message{Topic: name, QoS: 1}, Device: "d"}, "refused"))
	}
	f.beats(1)
	f.start().waitDrained()
	if place := slices.IndexFunc(broker.Log().Publishes, func(p mock.Publish) bool { return p.Topic == beatTopic }); place > queues/10 {
		t.Errorf("the heartbeat waited for %d other publishes", place)
	}
}

func TestOutageThatMeetsARetryKeepsTheTopicsOrder(t *testing.T) {
	t.Parallel()
	var answer atomic.Int32
	answer.Store(0x87)
	broker := mock.Start(t, onData(func(mqtt.Message) mock.Answer {
		died := answer.CompareAndSwap(int32(mock.Hang), int32(mock.Accept)) // and it comes back mended
		if died {
			return mock.Hang
		}
		return mock.Answer(answer.Load())
	}))
	f := newFixture(t, Config{}, broker.Address)
	f.env.timing.silence, f.env.timing.stable, f.env.timing.aside.Retry = 300*time.Millisecond, 100*time.Millisecond, time.Hour
	f.beats(3)
	f.start().waitSetAside(3)
	time.Sleep(f.env.timing.stable)
	answer.Store(int32(mock.Hang))
	retry := func() {
		_, err := f.store.RetryDeadLetters()
		must(t, err)
	}
	eventually(t, "a retry meets the outage", func() bool { retry(); return answer.Load() == int32(mock.Accept) })
	f.beats(1)
	eventually(t, "they arrive", func() bool { retry(); return len(firstArrivals(payloads(taken(broker, beatTopic)))) == 4 })
	equal(t, "arrivals", firstArrivals(payloads(taken(broker, beatTopic))), counting(4))
}
