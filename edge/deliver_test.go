package edge

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/edge/journal"
	"github.com/pulsegate/pulsegate/edge/router"
	"github.com/pulsegate/pulsegate/edge/session"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func TestReceiveMaximumIsKeptAndNeverStalls(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	s := g.connect(mqtt.Options{ClientID: "s", V5: true, ManualAck: true, Properties: number(mqtt.ReceiveMaximum, 2)}).subscribe("t", 1)
	messages, payloads := numbered("t", 1000, 1)
	g.v3("p").publish(messages...)
	first, second := s.next(), s.next()
	s.expectNothing()
	s.Ack(second) // out of order, and the first stays in flight throughout
	for _, want := range payloads[2:] {
		m := s.next()
		equal(t, "payload", string(m.Payload), want)
		s.Ack(m)
	}
	s.Ack(first)
	s.expectNothing()
	equal(t, "queued", g.Stats().Queued, 0)
}

func TestPacketIDsWrapAroundOneInFlight(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	s := g.connect(mqtt.Options{ClientID: "s", ManualAck: true}).subscribe("t", 1)
	messages, _ := numbered("t", math.MaxUint16+2, 1)
	g.connect(mqtt.Options{ClientID: "p", Window: 1000}).publish(messages...)
	first := s.next()
	for range math.MaxUint16 - 1 {
		s.Ack(must(s.Next()))
	}
	s.expectNothing() // the next would need the first's id
	s.Ack(first)
	equal(t, "ids", []uint16{first.ID, s.next().ID, s.next().ID}, []uint16{1, 1, 2})
}

func TestDevicesOwnPublishLeavesItsCommandInFlight(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	s := g.persistent("s").subscribe("t", 1)
	g.v3("p").publish(msg("t", "x", 1))
	s.read("32 06 0001't' 0001 'x'").write("32 05 0001'u' 0001").read("40 02 0001")
	g.persistent("s").read("3a 06 0001't' 0001 'x'")
}

func TestResendsKeepOrderIDsAndTheNewWindow(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	options := mqtt.Options{ClientID: "s", V5: true, Persistent: true, ManualAck: true, Properties: number(mqtt.SessionExpiry, 600)}
	s := g.connect(options).subscribe("t", 1)
	messages, payloads := numbered("t", 50, 1)
	g.v3("p").publish(messages[:30]...)
	s.expect(payloads[:30]...).leave()
	g.v3("p").publish(messages[30:]...)
	g.crash()
	options.Properties = options.Properties.WithNumber(mqtt.ReceiveMaximum, 1)
	s = g.connect(options)
	for i, want := range payloads {
		m := s.next()
		equal(t, "message", fmt.Sprint(string(m.Payload), m.ID, m.Dup), fmt.Sprint(want, i+1, i < 30))
		if i%20 == 0 {
			s.expectNothing()
		}
		s.Ack(m)
	}
}

func TestStalledSubscriberDelaysNobodyAndLosesItsOldest(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withLimits(Limits{MaxQueued: 20}))
	stalled, prompt, p := g.v3("stalled").subscribe("t", 0), g.v3("prompt").subscribe("t", 0), g.v3("p")
	sent := 0
	for ; g.Stats().Dropped < 5; sent++ {
		payload := fmt.Sprintf("%-100000d", sent)
		p.publish(msg("t", payload, 0))
		prompt.expect(payload)
	}
	got, last := 0, -1
	for ; last < sent-1; got++ {
		previous := last
		must(fmt.Sscan(string(stalled.next().Payload[:10]), &last))
		if last <= previous {
			t.Fatalf("%d came after %d", last, previous)
		}
	}
	equal(t, "arrived and dropped", got+int(g.Stats().Dropped), sent)
	equal(t, "counted by the store", g.store.Stats().Dropped, g.Stats().Dropped)
}

func TestAbsentSubscribersQueueDropsItsOldest(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withLimits(Limits{MaxQueued: 10}))
	g.persistent("s").subscribe("t", 1).leave()
	messages, payloads := numbered("t", 25, 1)
	g.v3("p").publish(messages...).publish(msg("t", "QoS 0 is not queued", 0))
	equal(t, "dropped", g.store.Stats().Dropped, 15)
	g.log.await(t, "queue is full")
	g.crash()
	g.persistent("s").expect(payloads[15:]...).expectNothing()
}

func TestQueuesShareTheirRoomOnDisk(t *testing.T) {
	t.Parallel()
	g := startGateway(t, func(g *gateway) { g.options.MaxSize = 1 << 20 })
	g.persistent("short").subscribe("short", 1).leave()
	g.persistent("long").subscribe("long", 1).leave()
	p := g.v3("p").publish(msg("short", "the oldest of all", 1))
	for range 300 {
		check(t, p.Send(msg("long", strings.Repeat("x", 1000), 1)))
	}
	p.publish(msg("long", "newest", 1))
	g.crash()
	if stored, room := g.Stats().QueuedBytes, g.store.StateRoom(); stored > room || stored < room/2 {
		t.Fatalf("%d bytes are queued in a room of %d", stored, room)
	}
	g.persistent("short").expect("the oldest of all")
}

func TestSubscriberThatNeverAcknowledgesLeavesRoomForOthers(t *testing.T) {
	t.Parallel()
	g := startGateway(t, func(g *gateway) { g.options.MaxSize = 1 << 20 })
	g.persistent("absent").subscribe("other", 1).leave()
	g.connect(mqtt.Options{ClientID: "mute", Persistent: true, ManualAck: true}).subscribe("t", 1)
	p := g.connect(mqtt.Options{ClientID: "p", Window: 4})
	for range 300 {
		check(t, p.Send(msg("t", strings.Repeat("x", 1000), 1)))
	}
	p.publish(msg("other", "kept", 1))
	equal(t, "the mute one overflowed", g.Stats().Dropped > 0, true)
	g.persistent("absent").expect("kept")
}

func TestFanOutIsStoredOnce(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	for i := range 5 {
		g.persistent(fmt.Sprint(i)).subscribe("t", 1).leave()
	}
	g.v3("p").publish(msg("t", "x", 1))
	equal(t, "rows", len(g.rows(buffer.Queues)), 5+1)
	for i := range 5 {
		g.restart()
		g.persistent(fmt.Sprint(i)).expect("x").leave()
	}
	equal(t, "rows", g.rows(buffer.Queues), nil)
}

func TestMessagesExpireInQueuesAndCountDown(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	options := mqtt.Options{ClientID: "s", V5: true, Persistent: true, Properties: number(mqtt.SessionExpiry, 1e6)}
	g.connect(options).subscribe("t", 1).leave()
	soon, late := msg("t", "soon", 1), msg("t", "late", 1)
	soon.Properties, late.Properties = number(mqtt.MessageExpiry, 3600), number(mqtt.MessageExpiry, 100*3600)
	g.v5("p").publish(soon, late, msg("t", "never", 1))
	g.time.Step(1000 * time.Hour) // the wall clock has no say
	g.skip(48 * time.Hour)
	g.restart()
	s := g.connect(options)
	m := s.next()
	left, _ := m.Properties.Number(mqtt.MessageExpiry)
	if string(m.Payload) != "late" || left > 52*3600 || left < 52*3600-120 {
		t.Fatalf("got %q with %d s left", m.Payload, left)
	}
	s.expect("never")
}

func TestMessageTooLargeForASubscriberIsSkipped(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	s := g.connect(mqtt.Options{ClientID: "s", V5: true, Properties: number(mqtt.MaximumPacketSize, 64).WithNumber(mqtt.ReceiveMaximum, 1)})
	s.subscribe("t", 1)
	fits := strings.Repeat("x", 64-8)
	g.v3("p").publish(msg("t", fits+"xxx", 0), msg("t", fits+"x", 1), msg("t", fits, 1))
	s.expect(fits).expectNothing()
	equal(t, "dropped", g.Stats().Dropped, 2)
}

func TestSubscribersRefusalEndsTheExchange(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	s := g.v5("s").subscribe("t", 2)
	g.v3("p").publish(msg("t", "x", 2))
	s.read("34 07 0001't' 0001 00 'x'").write("50 03 0001 80 50 02 0009").read("62 03 0009 92").expectNothing()
	equal(t, "queued", g.Stats().Queued, 0)
}

func TestClientThatNeverReadsCannotGrowMemory(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	c, pings := g.v3("c"), unhex(strings.Repeat("c0 00", 32<<10))
	isHeld := func() bool {
		return g.inspect(func() bool {
			return connOf(g.sessions.Get(session.Key{Device: "c", ClientID: "c", Plain: true})).hold == peerNotReading
		})
	}
	for sent := 0; !isHeld(); sent += len(pings) {
		if sent > 1<<30 {
			t.Fatal("the broker goes on reading")
		}
		check(t, c.Conn.SetWriteDeadline(time.Now().Add(10*time.Millisecond)))
		if n, _ := c.Conn.Write(pings); n%2 == 1 {
			pings = append(pings[1:], pings[0])
		}
	}
	check(t, g.v3("other").Ping())
}

func TestWaitForTheDiskExpiresNothingForAConnectedSubscriber(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	s, p := g.connect(lasting("s", 60)).subscribe("t", 2), g.v5("p")
	resume := g.stallDisk()
	p.write("34 0c 0001't' 0001 05 02 00000000 'a' 34 0c 0001't' 0002 05 02 00000000 'b'")
	eventually(t, "the publishes", func() bool { return g.Stats().Queued == 2 })
	g.skip(500 * time.Millisecond)
	g.skip(5 * time.Second)
	resume()
	s.expect("a", "b")
}

func TestExplicitPayloadFormatZeroIsForwarded(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	g.v5("p").write("33 09 0001't' 0001 02 01 00 'x'").read("40 02 0001")
	g.restart()
	g.v5("s").subscribe("t", 0).read("31 07 0001't' 02 01 00 'x'")
}

// Encoding properties takes time even if the packet is then too large, so it belongs in the subscribers' own turns.
func TestMessageTooLargeForManyIsNotEncodedForAllInThePublishersTurn(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	for i := range 5 {
		g.connect(mqtt.Options{ClientID: fmt.Sprint(i), V5: true, Properties: number(mqtt.MaximumPacketSize, 64)}).subscribe("t", 0)
	}
	var tried int64
	g.inspect(func() bool {
		must(g.router.Publish(&message.Message{Topic: "t", Payload: make([]byte, 100)}, &router.Route{Topic: "t"}, router.Origin{}))
		tried = g.stats.Dropped
		return true
	})
	equal(t, "encoded at once", tried, 1)
	g.sync()
	equal(t, "dropped", g.Stats().Dropped, 5)
}

func TestLongStoredQueueEmptiesNoFasterThanItsRowsAreDeleted(t *testing.T) {
	t.Parallel()
	const expired, fresh, twoCommits = 1000, 3000, journal.RowsPerCommit
	g := startGateway(t)
	g.persistent("s").subscribe("t", 1).leave()
	messages, payloads := numbered("t", fresh, 1)
	stale := slices.Repeat([]mqtt.Message{{Topic: "t", QoS: 1, Properties: number(mqtt.MessageExpiry, 1)}}, expired)
	g.connect(mqtt.Options{ClientID: "p", V5: true, Window: 1000}).publish(append(stale, messages...)...)
	g.skip(time.Minute)
	resume := g.stallDisk()
	s := g.persistent("s").expect(payloads[:twoCommits-expired]...)
	s.expectSilence(brief)
	resume()
	s.expect(payloads[twoCommits-expired:]...)
}
