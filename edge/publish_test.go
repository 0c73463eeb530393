package edge

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/edge/session"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

const brief = 50 * time.Millisecond

func TestEachQoSAndVersionReachesEachOther(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	for granted := range byte(3) {
		subscribers := []client{g.v3("s3").subscribe("gate/#", granted), g.v5("s5").subscribe("gate/#", granted)}
		for _, publisher := range []client{g.v3("p3"), g.v5("p5")} {
			for qos := range byte(3) {
				publisher.publish(msg("gate/p/x", "hello", qos))
				for _, s := range subscribers {
					m := s.next()
					equal(t, "message", fmt.Sprint(m.Topic, string(m.Payload), m.QoS, m.Dup), fmt.Sprint("gate/p/x", "hello", min(qos, granted), false))
				}
			}
		}
	}
	equal(t, "records for the upstream", len(g.backlog()), 18)
}

func TestLargeMessagesCrossTLS(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	c := g.connectOver(g.dialPSK("plc"), mqtt.Options{ClientID: "c"}).subscribe("gate/plc/#", 1)
	for _, size := range []int{0, 1, carrySize - 20, carrySize, scratchSize + 1, 256<<10 - 18} {
		payload := strings.Repeat("0123456789", size/10+1)[:size]
		c.publish(msg("gate/plc/x", payload, 1)).expect(payload)
	}
	_ = c.Send(msg("gate/plc/x", strings.Repeat("x", 256<<10-17), 1))
	c.expectEnd("")
}

func TestPropertiesTravelUnchanged(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	m := retainedMsg("t", "x", 1)
	m.Properties = number(mqtt.PayloadFormat, 1).WithText(mqtt.ContentType, "text/plain").WithText(mqtt.ResponseTopic, "re").
		WithText(mqtt.CorrelationData, "\x00\xff").WithUser("b", "1").WithUser("a", "").WithUser("b", "2")
	live, old := g.v5("live").subscribe("t", 1), g.v3("old").subscribe("t", 1)
	g.v5("p").write("32 0d 0001'u' 0009 07 26 0001'k' 0001'v'").read("40 02 0009").publish(m) // the PUBACK echoes nothing
	equal(t, "live", live.next().Properties, m.Properties)
	old.expect("x")
	g.crash()
	equal(t, "retained", g.v5("late").subscribe("t", 1).next().Properties, m.Properties)
}

func TestAcknowledgementWaitsForTheDisk(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	g.persistent("absent").subscribe("queued", 1).leave()
	local := g.v3("local").subscribe("#", 0)
	publishers := []client{g.v3("a"), g.v3("b"), g.v3("c"), g.persistent("d")}
	other := g.v3("other")
	resume := g.stallDisk()
	for i, packet := range []string{
		"32 0a 0006'gate/x' 0001", "33 06 0001'r' 0001 'x'", "32 0a 0006'queued' 0001", "34 05 0001'z' 0001",
	} {
		c := publishers[i].write(packet + "32 05 0001'n' 0002") // the second needs no disk, but keeps its place
		local.next()
		local.next()
		c.Timeout = brief
		if header, _, err := c.ReadPacket(); err == nil {
			t.Fatalf("packet %#x answered %s before the sync", header, packet)
		}
		c.Timeout = testTimeout
	}
	other.publish(msg("gate/other/heartbeat", "beat", 0), msg("local", "now", 1))
	local.expect("beat", "now")
	resume()
	for i, first := range []string{"40 02 0001", "40 02 0001", "40 02 0001", "50 02 0001"} {
		publishers[i].read(first, "40 02 0002")
	}
}

func TestFailingDiskAcknowledgesNothingAndRecovers(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	local := g.v3("local").subscribe("local", 2)
	check(t, g.store.Ping(t.Context())) // or the commit at its start could be the first to fail
	g.diskFails.Store(true)
	g.v5("p").write("32 0b 0006'gate/x' 0001 00").expectEnd("e0 02 80 00")
	g.v3("p").write("32 0a 0006'gate/x' 0001").expectEnd("")
	p := g.v5("p")
	expectRefusal(t, p.Publish(msg("gate/x", "", 1)), mqtt.TypePuback, 0x97)
	expectRefusal(t, p.Publish(retainedMsg("r", "x", 2)), mqtt.TypePubrec, 0x97)
	p.publish(msg("local", "goes on", 2))
	local.expect("goes on")
	g.persistent("s").subscribe("still", 1)

	g.diskFails.Store(false)
	eventually(t, "recovery", func() bool { return p.Publish(msg("gate/x", "again", 1)) == nil })
}

func TestFullBufferRefusesAndKeepsWhatItAcknowledged(t *testing.T) {
	t.Parallel()
	g := startGateway(t, func(g *gateway) { g.options.MaxSize = buffer.MinSize })
	local, p := g.v3("local").subscribe("will", 0).subscribe("gate/will", 0), g.v5("seen")
	m, random := mqtt.Message{Topic: "gate/x", QoS: 1, Payload: make([]byte, 2000)}, rand.NewChaCha8([32]byte{})
	var err error
	for err == nil && p.Acked() < 1000 {
		must(random.Read(m.Payload))
		err = p.Publish(m)
	}
	expectRefusal(t, err, mqtt.TypePuback, 0x97)
	equal(t, "sightings", strings.Count(g.seen.String(), "published"), p.Acked()+1)
	equal(t, "kept", len(g.backlog()), p.Acked())
	g.v3("quiet").publish(m)
	if old := g.v3("seen"); old.Publish(m) == nil {
		t.Fatal("3.1.1 was acknowledged")
	}
	will := msg("gate/will", strings.Repeat("w", 4000), 1)
	g.connect(mqtt.Options{ClientID: "dies", Will: &will}).crash()
	local.expect(string(will.Payload))
}

func TestBusyStoreHoldsReadsAndLosesNothing(t *testing.T) {
	t.Parallel()
	g := startGateway(t, func(g *gateway) { g.options.MaxSize = 1 << 20 })
	p := g.connect(mqtt.Options{ClientID: "seen", Window: 1000})
	var messages []mqtt.Message
	var want []string
	for i := range 200 {
		want = append(want, fmt.Sprintf("%1000d", i))
		messages = append(messages, msg("gate/x", want[i], byte(i%3)))
	}
	resume := g.stallDisk()
	go func() {
		for !strings.Contains(g.seen.String(), "held true") && !t.Failed() {
			time.Sleep(time.Millisecond)
		}
		resume()
	}()
	p.publish(messages...)
	equal(t, "backlog", g.backlog(), want)
	g.seen.await(t, "held false")
}

func TestRepliesReachAClientThatHasStoppedWriting(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	g.v3("a").write("32 0a 0006'gate/x' 0001 e0 00").expectEnd("40 02 0001")
	g.v3("b").write("32 0a 0006'gate/x' 0001 00 00").expectEnd("40 02 0001")
}

func TestQoS2FromAClientCutAtEachStep(t *testing.T) {
	t.Parallel()
	const publish, again, release = "34 0b 0006'gate/x' 0007 'x'", "3c 0b 0006'gate/x' 0007 'x'", "62 02 0007"
	for cutName, cut := range cuts {
		for step := range 4 {
			t.Run(fmt.Sprint(cutName, step), func(t *testing.T) {
				t.Parallel()
				g := startGateway(t)
				g.persistent("s").subscribe("gate/#", 2).leave()
				p := g.persistent("p").write(publish)
				if step >= 1 {
					p.read("50 02 0007")
				}
				if step >= 2 {
					p.write(release)
				}
				if step >= 3 {
					p.read("70 02 0007")
				}
				cut(g, p)
				// The client goes on as if the last answer had been lost.
				if p = g.persistent("p"); step < 2 {
					p.write(again).read("50 02 0007")
				}
				p.write(release).read("70 02 0007")
				p.write("34 0b 0006'gate/x' 0007 'y'").read("50 02 0007")
				g.persistent("s").expect("x", "y").expectNothing()
				equal(t, "backlog", g.backlog(), []string{"x", "y"})
			})
		}
	}
}

var cuts = map[string]func(*gateway, client){
	"link":  func(_ *gateway, c client) { c.Close() },
	"power": func(g *gateway, _ client) { g.crash() },
}

func TestQoS2ToAClientCutAtEachStep(t *testing.T) {
	t.Parallel()
	for cutName, cut := range cuts {
		t.Run(cutName, func(t *testing.T) {
			t.Parallel()
			g := startGateway(t)
			s := g.persistent("s").subscribe("t", 2)
			g.v3("p").publish(msg("t", "x", 2))
			cut(g, s.read("34 06 0001't' 0001 'x'"))
			s = g.persistent("s").read("3c 06 0001't' 0001 'x'").write("50 02 0001").read("62 02 0001")
			cut(g, s)
			s = g.persistent("s").read("62 02 0001").write("70 02 0001")
			s.expectNothing()
			equal(t, "rows", g.rows(buffer.Queues), nil)
			cut(g, s)
			g.persistent("s").expectNothing()
		})
	}
}

func TestQoS2IsNotSentBeforeItIsSafe(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	s, p := g.persistent("s").subscribe("t", 2), g.v3("p")
	resume := g.stallDisk()
	p.write("34 06 0001't' 0001 'x'")
	s.expectSilence(brief)
	resume()
	s.expect("x")
}

func TestRepeatedQoS2SucceedsInMQTT5(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	s := g.v5("s").subscribe("t", 0)
	g.v5("p").write("34 07 0001't' 0001 00 'x' 3c 07 0001't' 0001 00 'x' 62 02 0001 62 02 0001").
		read("50 02 0001", "50 02 0001", "70 02 0001", "70 03 0001 92")
	s.expect("x").expectNothing()
}

func TestClientPastOurReceiveMaximumIsClosed(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	messages, _ := numbered("gate/x", 3*session.MaxInFlight, 1)
	c := g.connect(mqtt.Options{ClientID: "c", V5: true, Window: session.MaxInFlight}).publish(messages...)
	for id := 1; id <= session.MaxInFlight+1; id++ {
		c.WritePacket(0x34, unhex(fmt.Sprintf("0001't' %04x 00", id)))
	}
	last := c.readToEnd()
	equal(t, "answers", len(last), 4*session.MaxInFlight+4)
	if !bytes.HasSuffix(last, unhex("e0 02 93 00")) {
		t.Fatalf("ended with % x", last[len(last)-4:])
	}
}

func TestQoS1PastOurReceiveMaximumIsOnlySlowed(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	c := g.v5("c")
	resume := g.stallDisk()
	for i := range 2 * session.MaxInFlight {
		c.WritePacket(0x32, unhex(fmt.Sprintf("0006'gate/x' %04x 00", i+1)))
	}
	check(t, c.Flush())
	eventually(t, "the publishes", func() bool { return g.Stats().PublishesReceived > session.MaxInFlight })
	resume()
	for i := range 2 * session.MaxInFlight {
		c.read(fmt.Sprintf("40 02 %04x", i+1))
	}
}

func TestPubrelWhosePubcompWasLostSucceeds(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	options := mqtt.Options{ClientID: "c", V5: true, Persistent: true, Properties: number(mqtt.SessionExpiry, 600)}
	g.connect(options).write("34 06 0001't' 0001 00  62 02 0001").read("50 02 0001", "70 02 0001")
	g.crash()
	g.connect(options).write("62 02 0001").read("70 02 0001")
}

func TestTopicAliasesLastForOneConnection(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	options := mqtt.Options{
		ClientID: "s", V5: true, Persistent: true, ManualAck: true, Properties: number(mqtt.TopicAliasMaximum, 1).WithNumber(mqtt.SessionExpiry, 600),
	}
	s := g.connect(options).subscribe("+", 1)
	g.v5("p").write("30 08 0001'a' 03 23 0005 '1'  32 09 0000 0001 03 23 0005 '2'  30 08 0001'b' 03 23 0005 '3'  30 07 0000 03 23 0005 '4'")
	s.read("30 08 0001'a' 03 23 0001 '1'", "32 09 0000 0001 03 23 0001 '2'", "30 05 0001'b' 00 '3'", "30 05 0001'b' 00 '4'")
	g.connect(options).read("3a 0a 0001'a' 0001 03 23 0001 '2'")
	g.v5("p").write("30 07 0000 03 23 0005 '5'").expectEnd("e0 02 82 00")
}

func TestHeartbeatsAllocateNothing(t *testing.T) {
	g := startGateway(t, func(g *gateway) { g.config.Route = nil })
	device := g.connectOver(g.dialPSK("apm"), mqtt.Options{ClientID: "phone", V5: true})
	s := g.v3("s").subscribe("gate/+/heartbeat", 0)
	m := msg("gate/phone/heartbeat", "beat", 0)
	const beats = 500
	perBeat := testing.AllocsPerRun(10, func() {
		for range beats {
			_ = device.Send(m)
		}
		_ = device.Flush()
		for range beats {
			_, _ = s.Next()
		}
	}) / beats
	if perBeat > 0.1 {
		t.Fatalf("%.2f allocations for each heartbeat", perBeat)
	}
}

func TestFailingDiskAcknowledgesWhatTheUpstreamTakes(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	p, upstream := g.v5("p"), g.store.NewReader(buffer.Normal)
	next := func() buffer.Record {
		var records [1]buffer.Record
		eventually(t, "a record", func() bool { return must(upstream.Next(records[:])) == 1 })
		return records[0]
	}
	g.diskFails.Store(true)
	for _, id := range []string{"0001", "0002"} { // the first finds the fault
		p.write("32 0b 0006'gate/x' " + id + " 00")
		record := next()
		eventually(t, "a failed commit", g.store.Failing)
		p.expectSilence(brief)
		g.store.Ack(buffer.Normal, record.Position)
		p.read("40 02 " + id)
	}
	expectRefusal(t, p.Publish(retainedMsg("gate/x", "needs the disk", 1)), mqtt.TypePuback, 0x97)

	p.write("32 0b 0006'gate/x' 0009 00")
	record := next()
	check(t, g.store.SetAside("gate/x", record, "refused"))
	g.store.Ack(buffer.Normal, record.Position)
	p.expectEnd("e0 02 80 00")
}

func TestFailingDiskRefusesAResendWhoseLocalCopyIsOnlyInMemory(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		first, again, filter string
		acknowledged         bool
	}{
		"retained":              {"33", "3b", "other", false},
		"queued":                {"32", "3a", "gate/x", false},
		"only for the upstream": {"32", "3a", "other", true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := startGateway(t)
			g.persistent("sleeper").subscribe(c.filter, 1).leave()
			p := g.persistent("p")
			g.diskFails.Store(true)
			g.v3("finder").write("32 0a 0006'gate/y' 0001").expectEnd("")
			p.write(c.first + " 0b 0006'gate/x' 0001 'v'").expectEnd("")

			upstream := g.store.NewReader(buffer.Normal)
			p = g.persistent("p").write(c.again + " 0b 0006'gate/x' 0001 'v'")
			t.Cleanup(func() { g.diskFails.Store(false) })
			eventually(t, "it is handled", func() bool { return g.inspect(func() bool { return g.stats.PublishesReceived == 3 }) })
			var records [2]buffer.Record
			n := must(upstream.Next(records[:]))
			g.store.Ack(buffer.Normal, records[n-1].Position)
			if c.acknowledged {
				p.read("40 02 0001")
			} else {
				p.expectEnd("")
			}
		})
	}
}

// On a slow card, a sleeper's SUBACK comes long after its CONNACK.
func TestFirstPublishAfterALateSubackIsHurried(t *testing.T) {
	g := startGateway(t)
	c := g.persistent("sleeper")
	g.skip(time.Second)
	c.subscribe("cmd/sleeper/#", 1)
	equal(t, "it waits for its answer", g.inspect(func() bool {
		sleeper := g.conns.byFD[slices.IndexFunc(g.conns.byFD, func(c *conn) bool { return c != nil })]
		g.journal.AwaitPublish(true, &sleeper.pace, 0, sleeper.lastWrote)
		g.journal.Seal(g.timers.Now)
		return g.journal.Hurrying()
	}), true)
}
