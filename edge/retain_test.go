package edge

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/edge/journal"
	"github.com/pulsegate/pulsegate/edge/retained"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func TestRetainedMessagesAreReplacedClearedAndKept(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	live := g.v3("live").subscribe("a/gone", 1)
	g.v3("p").publish(retainedMsg("a", "old", 1), retainedMsg("a", "new", 1), msg("a", "not retained", 1),
		retainedMsg("a/gone", "x", 1), retainedMsg("a/gone", "", 1), retainedMsg("$app/a", "hidden", 1))
	equal(t, "live flag", live.next().Retain, false)
	live.expect("")
	g.crash()
	g.skip(1000 * time.Hour)
	g.v3("s").write("82 08 0001 0003'a/#' 02").read("90 03 0001 02", "33 08 0001'a' 0001 'new'").expectNothing()
	g.v3("s").subscribe("#", 0).expect("new").expectNothing()
}

func TestRetainOptions(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	p := g.v3("p").publish(retainedMsg("t", "x", 0))
	s := g.v5("s")
	s.subscribe("t", retainedOnlyIfNew).expect("x").subscribe("t", retainedOnlyIfNew).expectNothing()
	s.subscribe("t", 0).expect("x").subscribe("t", retainedNever|retainAsPublished).expectNothing()
	p.publish(retainedMsg("t", "x", 0), msg("t", "y", 0))
	equal(t, "flags", []bool{s.next().Retain, s.next().Retain}, []bool{true, false})
}

func TestEveryRetainedMessageArrivesInOrder(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	messages, payloads := numbered("", 3000, 1)
	for i := range messages {
		messages[i].Topic, messages[i].Retain = fmt.Sprint("r/", i), true
	}
	g.connect(mqtt.Options{ClientID: "p", Window: 1000}).publish(messages...)
	g.persistent("s").subscribe("r/+", 1).expect(payloads...).expectNothing()
	equal(t, "rows", g.rows(buffer.Queues), nil)
}

func TestCostlySubscribesCannotStallTheLoop(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	c := g.v5("c")
	for i := range 2000 {
		check(t, c.Send(retainedMsg(fmt.Sprint(i), "x", 0)))
	}
	const search, many = "0003'+/x' 00", 30_000
	for range 200 { // several turns' work in one read
		c.WritePacket(mqtt.TypeSubscribe, unhex("0001 00"+search))
	}
	for range 200 {
		c.read("90 04 0001 00 00")
	}
	c.WritePacket(mqtt.TypeSubscribe, unhex("0002 00"+strings.Repeat(search, many)))
	_, reasons, err := c.ReadPacket()
	check(t, err)
	equal(t, "reasons", reasons[3:], make([]byte, many))
}

func TestRetainedLimit(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withLimits(Limits{MaxRetained: 2}))
	expiring := retainedMsg("b", "expires", 1)
	expiring.Properties = number(mqtt.MessageExpiry, 3600)
	live, p := g.v3("live").subscribe("c", 0), g.v5("p").publish(retainedMsg("a", "1", 1), expiring)
	expectRefusal(t, p.Publish(retainedMsg("c", "refused", 1)), mqtt.TypePuback, 0x97)
	p.publish(retainedMsg("a", "replaced", 1), retainedMsg("c", "passed on", 0))
	live.expect("passed on")
	equal(t, "warning", g.warns("retained_full"), true)
	g.skip(2 * time.Hour)
	p.publish(retainedMsg("c", "in the expired one's place", 1))
	g.v3("s").subscribe("#", 0).expect("replaced", "in the expired one's place").expectNothing()
}

func TestExpiredRetainedMessagesMakeRoomInSteps(t *testing.T) {
	t.Parallel()
	const most = journal.RowsPerCommit + 10
	g := startGateway(t, withLimits(Limits{MaxRetained: most}))
	p := g.v5("p")
	for i := range most {
		check(t, p.Send(mqtt.Message{Topic: fmt.Sprint(i), Payload: []byte("x"), Retain: true, Properties: number(mqtt.MessageExpiry, 5)}))
	}
	check(t, p.Ping())
	g.skip(time.Minute)
	p.publish(retainedMsg("new", "x", 1))
	equal(t, "rows", len(g.rows(buffer.Retained)), 11)
}

func TestRetainedQoS0ReachesTheDiskUnasked(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	g.v3("p").publish(retainedMsg("t", "x", 0))
	eventually(t, "the row", func() (found bool) {
		check(t, g.store.Scan(buffer.Retained, func(string, []byte) error { found = true; return nil }))
		return found
	})
}

func TestRepeatOfAnUnsyncedRetainedMessageWaits(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	first, second := g.v3("first"), g.v3("second")
	resume := g.stallDisk()
	first.write("33 06 0001'r' 0001 'x'")
	eventually(t, "the first", func() bool { return g.Stats().Retained == 1 })
	second.write("33 06 0001'r' 0001 'x'").expectSilence(brief)
	resume()
	second.read("40 02 0001")
}

func TestReconnectsAndRepeatedHeartbeatsWriteNothing(t *testing.T) {
	t.Parallel()
	g := startGateway(t, func(g *gateway) { g.config.Route = nil })
	visit := func() {
		for qos := range byte(2) {
			g.connectOver(g.dialPSK("apm"), mqtt.Options{ClientID: "phone", Persistent: true, KeepAlive: 60}).
				publish(retainedMsg(fmt.Sprint("gate/phone/heartbeat", qos), "same", qos)).leave()
		}
		g.persistent("listener").subscribe("cmd/#", 1).Close()
		g.sync()
		check(t, g.store.Flush())
	}
	visit()
	before := g.store.Stats().BytesWritten
	for range 10 {
		visit()
	}
	equal(t, "bytes written", g.store.Stats().BytesWritten, before)
}

func TestRetainedHeartbeatThatChangesIsNotWrittenEachTime(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	// beat reports whether a heartbeat got to the disk with the next sync.
	beat := func(payload string, qos byte, after time.Duration) (written bool) {
		g.skip(after)
		g.v3("p").publish(retainedMsg("t", payload, qos), msg("gate/p/sync", "", 1))
		check(t, g.store.Scan(buffer.Retained, func(_ string, row []byte) error {
			written = strings.Contains(string(row), payload)
			return nil
		}))
		return written
	}
	for i := range 10 {
		equal(t, fmt.Sprint("beat ", i), beat(fmt.Sprint("uptime ", i), 0, 10*time.Second), i < retained.PromptWrites)
	}
	g.v3("s").subscribe("t", 0).expect("uptime 9")
	equal(t, "after a rest", beat("rested", 0, 2*retained.RestingTime), true)
	for i := range retained.PromptWrites {
		beat(fmt.Sprint("again ", i), 0, time.Minute)
	}
	equal(t, "QoS 1", beat("acknowledged", 1, time.Minute), true)
	for i := range 2 * retained.PromptWrites {
		beat(fmt.Sprint("last ", i), 0, time.Minute)
	}
	g.restart()
	g.v3("s").subscribe("t", 0).expect("last 5")
}

func TestCrashNeverBringsBackAnOldRetainedValue(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	count := func() {
		p := g.v3("p")
		for i := range 24 {
			g.skip(5 * time.Second)
			p.publish(retainedMsg("counter", fmt.Sprint(i+1), 0))
		}
	}
	count()
	g.rows()
	g.crash()
	g.v3("s").subscribe("counter", 0).expectNothing()
	count()
	g.skip(time.Minute) // it has settled
	g.rows()
	g.crash()
	g.v3("s").subscribe("counter", 0).expect("24")
}
