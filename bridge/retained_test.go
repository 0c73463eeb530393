package bridge

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/format"
	"github.com/pulsegate/pulsegate/bridge/route"
	"github.com/pulsegate/pulsegate/bridge/status"
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig/mock"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// retainingBroker is a mock that keeps retained messages and one session's subscriptions. It sends a client's
// publishes back whatever the client asked, and like every broker hides a live message's flag on MQTT 3.1.1.
type retainingBroker struct {
	*mock.Broker
	mu       sync.Mutex
	retained map[string]mqtt.Message
	filters  []string
	lastID   uint16

	subscribedOn atomic.Int32 // the last connection to subscribe
}

func startRetaining(t *testing.T) *retainingBroker {
	b := &retainingBroker{retained: map[string]mqtt.Message{}}
	b.Broker = mock.Start(t, mock.Script{
		Publish: func(c *mock.Conn, m mqtt.Message) mock.Answer {
			b.publish(c, m)
			return mock.Accept
		},
		Subscribe: func(c *mock.Conn, filter string) mock.Answer {
			b.mu.Lock()
			defer b.mu.Unlock()
			if filter != statusTopic {
				b.filters = append(b.filters, filter)
				b.subscribedOn.Store(int32(c.Number))
			}
			for name, m := range b.retained {
				if topic.Match(filter, name) {
					b.deliver(c, m)
				}
			}
			return mock.Accept
		},
	})
	return b
}

// publish with no connection is one at QoS 0 during an outage.
func (b *retainingBroker) publish(c *mock.Conn, m mqtt.Message) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if m.Retain {
		b.retained[m.Topic] = m
	}
	if m.Retain && len(m.Payload) == 0 {
		delete(b.retained, m.Topic)
	}
	if c != nil && slices.ContainsFunc(b.filters, func(filter string) bool { return topic.Match(filter, m.Topic) }) {
		m.Retain = m.Retain && c.V5
		b.deliver(c, m)
	}
}

func (b *retainingBroker) deliver(c *mock.Conn, m mqtt.Message) {
	b.lastID++
	m.ID = b.lastID
	c.Deliver(m)
}

func (b *retainingBroker) set(c *mock.Conn, topic, payload string) {
	b.publish(c, mqtt.Message{Topic: topic, Payload: []byte(payload), Retain: true})
}

// settle waits until the gateway has taken all that was sent to it.
func (b *retainingBroker) settle(t *testing.T) {
	t.Helper()
	eventually(t, "all is acknowledged", func() bool {
		acked := b.Log().Acked
		b.mu.Lock()
		defer b.mu.Unlock()
		return b.lastID == 0 || slices.Contains(acked, b.lastID)
	})
}

// connect waits for the subscription of the connection that do brings about.
func (b *retainingBroker) connect(t *testing.T, do func()) {
	t.Helper()
	before := len(b.Log().Conns)
	do()
	eventually(t, "it has subscribed again", func() bool { return b.subscribedOn.Load() > int32(before) })
	b.settle(t)
}

func (b *retainingBroker) outage(t *testing.T, meanwhile func()) {
	t.Helper()
	b.connect(t, func() {
		meanwhile()
		b.Last().Close()
	})
}

func TestRetainedCommandRunsOnceAndTheLastWordWins(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol dial.Protocol) {
		b := startRetaining(t)
		b.set(nil, commandTopic, "CLOSED")
		f := newFixture(t, Config{Protocol: protocol}, b.Address)
		b.connect(t, func() { f.start() })
		b.set(b.Last(), commandTopic, "CLOSED") // live, the same command may well be meant twice
		b.settle(t)
		b.outage(t, func() { b.set(nil, commandTopic, "OPEN") })
		b.outage(t, func() { b.set(nil, commandTopic, "CLOSED") })
		b.outage(t, func() {})
		equal(t, "after outages", f.payloadsRun(), []string{"CLOSED", "CLOSED", "OPEN", "CLOSED"})

		b.set(b.Last(), commandTopic, "reboot")
		for i := range 4200 {
			b.publish(b.Last(), mqtt.Message{Topic: commandTopic, Payload: []byte(strconv.Itoa(i))})
		}
		b.settle(t)
		b.outage(t, func() {})
		equal(t, "live", f.payloadsRun()[4:], append([]string{"reboot"}, counting(4200)...))
		equal(t, "retained here", f.keptValue("cmd/d/reboot"), "")
		f.close()

		f = bootFixture(t, f.dir, f.source, 0, Config{Protocol: protocol}, b.Address)
		b.connect(t, func() { f.start() })
		b.outage(t, func() { b.set(nil, commandTopic, "7") }) // once live, but never retained
		equal(t, "after a restart", f.payloadsRun(), []string{"7"})
	})
}

func TestLateSubackDoesNotRunARetainedCommandTwice(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol dial.Protocol) {
		answer := make(chan struct{})
		relent := sync.OnceFunc(func() { close(answer) })
		defer relent()
		var id uint16
		var asked atomic.Int32
		broker := mock.Start(t, mock.Script{Subscribe: func(c *mock.Conn, _ string) mock.Answer {
			asked.Add(1)
			<-answer
			id++
			c.Deliver(mqtt.Message{Topic: commandTopic, Payload: []byte("reboot"), Retain: true, ID: id})
			return mock.Accept
		}})
		f := newFixture(t, Config{Protocol: protocol}, broker.Address)
		f.env.timing.silence, f.env.timing.firstOmission, f.env.timing.statusGap = 100*time.Millisecond, time.Microsecond, time.Hour
		f.start().waitWarning(status.SubscribeRefused, "answer")
		relent()
		eventually(t, "the warning ends", func() bool { return f.warning(status.SubscribeRefused) == "" })
		eventually(t, "all is acknowledged", func() bool { return len(broker.Log().Acked) == int(asked.Load()) })
		equal(t, "requests, run", []any{asked.Load(), f.payloadsRun()}, []any{1, []string{"reboot"}})
	})
}

func TestCommandsThatTheFirstReleaseRanDoNotRunAgain(t *testing.T) {
	t.Parallel()
	b := startRetaining(t)
	b.set(nil, commandTopic, "reboot")
	f := newFixture(t, Config{}, b.Address)
	var change buffer.Change
	hash := sha256.Sum256([]byte(commandTopic + "\x00reboot"))
	change.Put(buffer.Meta, fmt.Sprintf("bridge/command/%x", hash[:12]), []byte{0, 0, 0, 0, 0, 0, 0, 5, 1})
	_, err := f.store.Submit(&change)
	must(t, errors.Join(err, f.store.Flush()))
	b.connect(t, func() { f.start() })
	equal(t, "run", f.payloadsRun(), nil)
}

func sharedRoutes(t *testing.T) *route.Table {
	routes, err := route.NewTable("gw", []route.Route{{Direction: route.Both, Filter: "shadow/#", UpstreamPrefix: "site/"}})
	must(t, err)
	return routes
}

func TestRetainedStateIsRetainedHereAndNothingElseIs(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol dial.Protocol) {
		b := startRetaining(t)
		b.set(nil, "site/shadow/a", "20")
		f := newFixture(t, Config{Protocol: protocol, Routes: sharedRoutes(t)}, b.Address)
		b.connect(t, func() { f.start() })
		equal(t, "replayed", f.keptValue("shadow/a"), "20")
		b.set(b.Last(), "site/shadow/a", "21")
		b.publish(b.Last(), mqtt.Message{Topic: "site/shadow/a", Payload: []byte("passing")})
		eventually(t, "the live value is retained", func() bool { return f.keptValue("shadow/a") == "21" })
		b.outage(t, func() {})
		b.set(b.Last(), "site/shadow/a", "")
		eventually(t, "it is cleared", func() bool { return f.keptValue("shadow/a") == "" })
		equal(t, "delivered", f.payloadsRun(), []string{"20", "21", "passing", ""})
	})
}

func TestWhatGoesUpDoesNotComeBack(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol dial.Protocol) {
		b := startRetaining(t)
		config := Config{Protocol: protocol, Routes: sharedRoutes(t)}
		f := newFixture(t, config, b.Address)
		on := message.Message{Topic: "shadow/a", Payload: []byte("on"), QoS: 1}
		f.put(on, on, message.Message{Topic: "shadow/b", Payload: []byte("state"), QoS: 1, Retain: true})
		b.connect(t, func() { f.start() })
		f.waitDrained()
		b.publish(b.Last(), mqtt.Message{Topic: "site/shadow/a", Payload: []byte("on")}) // another client's, and just the same
		b.settle(t)
		equal(t, "delivered", f.payloadsRun(), []string{"on"})
		f.close()

		f = bootFixture(t, f.dir, f.source, 0, config, b.Address)
		b.connect(t, func() { f.start() })
		equal(t, "after a restart", f.payloadsRun(), nil)
	})
}

func TestValuesThatCrossLeaveBothSidesAlike(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol dial.Protocol) {
		b := startRetaining(t)
		b.set(nil, "site/shadow/a", "cloud")
		f := newFixture(t, Config{Protocol: protocol, Routes: sharedRoutes(t)}, b.Address)
		f.put(message.Message{Topic: "shadow/a", Payload: []byte("device"), QoS: 1, Retain: true})
		f.source.Skip(time.Minute)
		f.start().waitDrained()
		eventually(t, "the broker's last value stands here", func() bool { return f.keptValue("shadow/a") == "device" })
		equal(t, "delivered", f.payloadsRun(), []string{"cloud"})
	})
}

func TestUpstreamThatLostItsSessionGetsRetainedValuesAgainAheadOfLaterMessages(t *testing.T) {
	t.Parallel()
	for _, form := range []Format{Raw, Batch} {
		broker := mock.Start(t, mock.Script{})
		f := newFixture(t, Config{Format: form, BatchDelay: time.Millisecond}, broker.Address)
		value := func(n uint64, lane buffer.Lane, topic, payload string) buffer.Record {
			m := message.Message{Topic: topic, Payload: []byte(payload), Retain: true}
			return buffer.Record{Message: m, ID: buffer.ID{Stream: n, N: n}, Lane: lane, Received: f.clock.Stamp(), Own: lane == buffer.Priority}
		}
		f.env.Retained = func() []buffer.Record {
			return []buffer.Record{value(1, buffer.Normal, "gate/d/mode", "auto"), value(2, buffer.Normal, "gate/d/door", "shut"), value(3, buffer.Priority, "pulsegate/gw/devices/d", "online")}
		}
		batched := map[string]bool{} // what a reader of batches has seen
		arrived := func(n int) (all []string) {
			eventually(t, "it is back", func() bool { return len(statuses(t, broker, n)) > 0 })
			f.put(message.Message{Topic: "gate/d/door", Payload: []byte("later")})
			f.waitDrained()
			for _, p := range broker.Log().Publishes {
				if p.Conn != n || p.Topic == statusTopic || p.Topic == eventsTopic {
					continue
				}
				_, items, err := format.ParseBatch(p.Payload)
				if err != nil {
					items = []format.Item{{Message: message.Message{Payload: p.Payload, Retain: p.Retain}, FirstID: p.Properties.User(format.PropertyID)}}
				}
				for _, it := range items {
					place := fmt.Sprint(it.Stream, ":", it.N)
					switch {
					case it.Stream != "" && batched[place]:
					case it.Retain:
						all = append(all, string(it.Payload)+" "+it.ID())
					default:
						all = append(all, string(it.Payload))
					}
					batched[place] = true
				}
			}
			return all
		}
		restored := []string{"online 3:3", "auto 1:1", "shut 2:2", "later"}
		f.start()
		equal(t, "at first", arrived(1), restored)
		broker.Last().Close()
		equal(t, "with the session kept", arrived(2), []string{"later"})
		broker.LoseSessions()
		broker.Last().Close()
		equal(t, "with the session lost", arrived(3), restored)
	}
}

func TestRestoredValueThatIsRefusedOnceDoesNotReplaceANewerOne(t *testing.T) {
	t.Parallel()
	refusals := 0
	broker := mock.Start(t, onData(func(m mqtt.Message) mock.Answer {
		if string(m.Payload) == "old" {
			refusals++
		}
		return when(string(m.Payload) == "old" && refusals <= 3, 0x97)
	}))
	f := newFixture(t, Config{}, broker.Address)
	f.env.Retained = func() []buffer.Record {
		return []buffer.Record{{Message: message.Message{Topic: beatTopic, Payload: []byte("old"), Retain: true}, Lane: buffer.Normal, Received: f.clock.Stamp()}}
	}
	f.put(message.Message{Topic: beatTopic, Payload: []byte("new"), Retain: true})
	f.start()
	equal(t, "arrivals", payloads(waitTaken(t, broker, beatTopic, 2)), []string{"old", "new"})
}

func TestReplayThatOutlastsItsConnectionDoesNotRun(t *testing.T) {
	t.Parallel()
	reboot := mqtt.Message{Topic: commandTopic, Payload: []byte("reboot"), Retain: true}
	// How often each connection gets it. The second's replay comes on the third; and before the fifth, it is published again.
	times, sent := []int{1, 0, 2, 1, 2}, 0
	broker := mock.Start(t, mock.Script{Subscribe: func(c *mock.Conn, filter string) mock.Answer {
		for n := 0; filter != statusTopic && n < times[c.Number-1]; n++ {
			sent++
			reboot.ID = uint16(sent)
			c.Deliver(reboot)
		}
		return mock.Accept
	}})
	f := newFixture(t, Config{}, broker.Address)
	f.env.timing.replayQuiet = time.Second
	f.start()
	owed := func() (found bool) {
		must(t, errors.Join(f.store.Flush(), f.store.Scan(buffer.Meta, func(key string, _ []byte) error {
			found = found || key == "bridge/replays-owed"
			return nil
		})))
		return found
	}
	for n, acked := range []int{1, 1, 3, 4, 6} {
		eventually(t, "it has subscribed, and has it all", func() bool {
			log := broker.Log()
			subscribed := slices.DeleteFunc(slices.Clone(log.Subscribed), func(filter string) bool { return filter == statusTopic })
			return len(subscribed) > n && len(log.Acked) == acked
		})
		if n == 3 {
			equal(t, "run", len(f.commandsRun()), 1)
			eventually(t, "the replays are over", func() bool { return !owed() })
		}
		if n < 4 {
			broker.Last().Close()
		}
	}
	equal(t, "run once it is meant", len(f.commandsRun()), 2)
}

func TestRestoredValueThatEndsConnectionsDoesNotStopTheBacklog(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		brokers int
		answer  mock.Answer
	}{"a broker that keeps no session": {1, mock.Close}, "two brokers": {2, mock.Hang}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var brokers []*mock.Broker
			var addresses []string
			for i := range c.brokers {
				brokers = append(brokers, mock.Start(t, mock.Script{NoSessions: c.brokers == 1, Publish: func(_ *mock.Conn, m mqtt.Message) mock.Answer {
					return when(m.Topic == "gate/d/denied", c.answer)
				}}))
				addresses = append(addresses, brokers[i].Address)
			}
			f := newFixture(t, Config{}, addresses...)
			f.env.timing.silence, f.env.timing.goodbye, f.env.timing.aside.ClosingRetry = 100*time.Millisecond, 100*time.Millisecond, time.Hour
			f.env.Retained = func() (values []buffer.Record) {
				for _, name := range []string{"gate/d/first", "gate/d/denied", "gate/d/last"} {
					values = append(values, buffer.Record{Message: message.Message{Topic: name, Payload: []byte("v"), Retain: true}, Lane: buffer.Normal, Device: "d", Received: f.clock.Stamp()})
				}
				return values
			}
			f.beats(3)
			f.start().waitDrained()
			eventually(t, "one connection has had both the other values", func() bool {
				return slices.ContainsFunc(brokers, func(b *mock.Broker) bool {
					first, last := taken(b, "gate/d/first"), taken(b, "gate/d/last")
					return len(first) > 0 && len(last) > 0 && first[len(first)-1].Conn == last[len(last)-1].Conn
				})
			})
		})
	}
}

func TestRestoredValueOfATopicThatGainedPriorityDoesNotReplaceANewerOne(t *testing.T) {
	t.Parallel()
	broker := mock.Start(t, mock.Script{})
	routes, err := route.NewTable("gw", []route.Route{{Direction: route.Up, Filter: "gate/#", Priority: true}})
	must(t, err)
	f := newFixture(t, Config{Routes: routes}, broker.Address)
	f.env.Retained = func() []buffer.Record {
		var change buffer.Change // the device publishes just after the values were listed
		change.Append(buffer.Priority, buffer.Sender{Device: "d"}, f.clock.Now(), &message.Message{Topic: beatTopic, Payload: []byte("new"), Retain: true})
		_, err := f.store.Submit(&change)
		must(t, err)
		return []buffer.Record{{Message: message.Message{Topic: beatTopic, Payload: []byte("old"), Retain: true}, Lane: buffer.Normal, Received: f.clock.Stamp()}}
	}
	f.start()
	equal(t, "arrivals", payloads(waitTaken(t, broker, beatTopic, 2)), []string{"old", "new"})
}

func TestLiveSetpointWithNoSubscriberIsNotReported(t *testing.T) {
	t.Parallel()
	routes, err := route.NewTable("gw", []route.Route{{Direction: route.Down, Filter: "set/#"}})
	must(t, err)
	b := startRetaining(t)
	f := newFixture(t, Config{Protocol: dial.MQTT311, Routes: routes}, b.Address)
	f.unheard, f.env.timing.replayQuiet = true, 200*time.Millisecond
	b.connect(t, func() { f.start() })
	b.set(b.Last(), "set/kept", "21")
	b.set(b.Last(), "set/kept", "22")
	b.publish(b.Last(), mqtt.Message{Topic: "set/lost", Payload: []byte("1")})
	equal(t, "the first report", waitEvent(t, b.Broker, report.CommandUndelivered).Topic, "set/lost")
	equal(t, "kept", f.keptValue("set/kept"), "22")
}

func TestReplayBehindAStallDoesNotRun(t *testing.T) {
	t.Parallel()
	reboot := mqtt.Message{Topic: commandTopic, Payload: []byte("reboot"), Retain: true}
	// The second connection goes silent after its SUBACK, so its replay comes on the third.
	times := []int{1, 0, 2}
	broker := mock.Start(t, mock.Script{
		Subscribe: func(c *mock.Conn, filter string) mock.Answer {
			for n := 0; filter != statusTopic && n < times[c.Number-1]; n++ {
				reboot.ID++
				c.Deliver(reboot)
			}
			if c.Number == 2 {
				c.Send(mqtt.TypeSubscribe&0xF0+0x10, []byte{0, 1, 0, 1})
				return mock.Hang
			}
			return mock.Accept
		},
	})
	f := newFixture(t, Config{}, broker.Address)
	f.env.timing.replayQuiet = 250 * time.Millisecond
	f.start()
	waitAcked(t, broker, 1)
	broker.Last().Close()
	eventually(t, "it has subscribed again", func() bool { return len(broker.Log().Subscribed) == 2 })
	time.Sleep(3 * f.env.timing.replayQuiet)
	broker.Last().Close()
	waitAcked(t, broker, 1, 2, 3)
	equal(t, "run", len(f.commandsRun()), 1)
}

func TestReplayOfALateSubscriptionDoesNotRun(t *testing.T) {
	t.Parallel()
	reboot := mqtt.Message{Topic: commandTopic, Payload: []byte("reboot"), Retain: true}
	deliver := func(c *mock.Conn) {
		reboot.ID++
		c.Deliver(reboot)
	}
	// Two closes leave the filter out of the third connection for a while, but the session has it.
	broker := mock.Start(t, mock.Script{
		Publish: func(c *mock.Conn, _ mqtt.Message) mock.Answer {
			if c.Number == 3 && reboot.ID == 0 {
				deliver(c)
			}
			return mock.Accept
		},
		Subscribe: func(c *mock.Conn, filter string) mock.Answer {
			if c.Number == 3 && filter != statusTopic {
				deliver(c)
			}
			return when(c.Number < 3, mock.Close)
		},
	})
	f := newFixture(t, Config{}, broker.Address)
	f.env.timing.firstOmission, f.env.timing.replayQuiet = 150*time.Millisecond, 10*time.Millisecond
	f.start()
	waitAcked(t, broker, 1, 2)
	equal(t, "run", len(f.commandsRun()), 1)
}
