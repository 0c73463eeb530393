package edge

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/edge/session"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// MQTT 5's subscription options, above the QoS.
const (
	noLocal           = 0x04
	retainAsPublished = 0x08
	retainedOnlyIfNew = 0x10
	retainedNever     = 0x20
)

func TestOverlappingSubscriptionsGiveOneMessage(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	s := g.v5("s").write("82 0b 0001 02 0b 02 0003'a/#' 00  82 0b 0002 02 0b 03 0003'a/+' 01").
		read("90 04 0001 00 00", "90 04 0002 00 01").subscribe("#", 0)
	g.v3("p").publish(msg("a/b", "x", 2))
	s.read("32 0d 0003'a/b' 0001 04 0b 02 0b 03 'x'").expectNothing()
}

func TestNoLocalAppliesToItsOwnFilterOnly(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	c := g.v5("c").subscribe("a/#", noLocal).subscribe("a/mine", 0)
	c.publish(msg("a/other", "hidden", 0), msg("a/mine", "shown", 0)).expect("shown").expectNothing()
}

func TestSubscribingAgainReplacesAndUnsubscribingEnds(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	s, p := g.v5("s").subscribe("t", 0).subscribe("t", 1), g.v3("p")
	p.publish(msg("t", "x", 2))
	equal(t, "QoS", s.next().QoS, 1)
	s.write("a2 09 0005 00 0001't' 0001'u'").read("b0 05 0005 00 00 11")
	p.publish(msg("t", "x", 2))
	s.expectNothing()
	g.v3("old").write("a2 05 0005 0001't'").read("b0 02 0005")
}

func TestSubscriptionsSurviveACrashOnceAcknowledged(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	options := mqtt.Options{ClientID: "s", V5: true, Persistent: true, Properties: number(mqtt.SessionExpiry, 600)}
	s := g.connect(options).subscribe("gone", 1).write("82 09 0001 02 0b 07 0001't' 0d").read("90 04 0001 00 01")
	check(t, s.Unsubscribe("gone"))
	g.crash()
	g.v3("p").publish(msg("gone", "x", 1), retainedMsg("t", "y", 2))
	g.crash()
	s = g.connect(options).read("33 09 0001't' 0001 02 0b 07 'y'")
	s.publish(msg("t", "not to itself", 1)).expectNothing()
}

func TestSharedSubscriptionsTakeTurns(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	p := g.v3("p").publish(retainedMsg("t", "retained messages are not shared", 0))
	g.persistent("absent").subscribe("$share/g/t", 1).leave()
	a, b, alone := g.v5("a").subscribe("$share/g/t", 1), g.v3("b").subscribe("$share/g/t", 1), g.v5("c").subscribe("$share/h/#", 1)
	for i := range 4 {
		p.publish(msg("t", fmt.Sprint(i), 1))
	}
	a.expect("0", "2").leave()
	b.expect("1", "3").leave()
	alone.expect("0", "1", "2", "3")
	g.v3("sys").subscribe("$SYS/#", 0)
	alone.expectNothing()
	p.publish(msg("t", "for whoever is left", 1))
	g.persistent("absent").expect("for whoever is left")
}

func TestSharedMessageOutlivesTheMemberThatHadIt(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	first := g.connect(mqtt.Options{ClientID: "first", ManualAck: true}).subscribe("$share/g/t", 2)
	g.v3("p").publish(msg("t", "once at most", 2), msg("t", "at least once", 1))
	first.expect("once at most", "at least once")
	second := g.v3("second").subscribe("$share/g/t", 2)
	first.crash()
	second.expect("at least once").expectNothing()
}

func TestSubscriptionAndDepthLimits(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withLimits(Limits{MaxSubscriptions: 2, MaxTopicLevels: 3}))
	c := g.v5("c").subscribe("a/b/c", 0)
	expectRefusal(t, c.Subscribe("a/b/c/d", 0), mqtt.TypeSuback, 0x8f)
	expectRefusal(t, c.Publish(msg("a/b/c/d", "", 1)), mqtt.TypePuback, 0x90)
	c.subscribe("$share/g/a/b/+", 0).subscribe("a/b/c", 1)
	expectRefusal(t, c.Subscribe("third", 0), mqtt.TypeSuback, 0x97)
	expectRefusal(t, g.v3("old").Subscribe("a/b/c/d", 0), mqtt.TypeSuback, 0x80)
}

func TestStoredSubscriptionsKeepToTheirRoom(t *testing.T) {
	t.Parallel()
	g := startGateway(t, func(g *gateway) { g.options.MaxSize = buffer.MinSize })
	c := g.persistent("c")
	expectRefusal(t, c.Subscribe(strings.Repeat("x", int(g.store.StateRoom()/4)), 0), mqtt.TypeSuback, 0x80)
	c.subscribe("x", 0)
}

func TestSysCountersAreFreshAndCostNothingUnwatched(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	g.v3("version").subscribe("$SYS/broker/version", 0).expect("pulsegate version 1.2.3").leave()
	all := g.v3("all").subscribe("#", 0).subscribe("+/broker/#", 0)
	s := g.v3("s").subscribe("$SYS/broker/clients/connected", 0).expect("2")
	third := g.v3("third")
	g.skip(2 * sysInterval)
	s.expect("3").leave()
	all.expectNothing()
	third.leave()
	g.skip(time.Hour)
	equal(t, "a timer is set", g.inspect(func() bool { _, set := g.nextWork(); return set }), false)
	equal(t, "stored", g.rows(buffer.Retained), nil)
}

func TestSubscriptionIdentifiersCountTowardAQueue(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withLimits(Limits{MaxQueuedBytes: 10_000}))
	options := mqtt.Options{ClientID: "s", V5: true, Persistent: true, Properties: number(mqtt.SessionExpiry, 600)}
	s := g.connect(options)
	for i := range 256 {
		filter := filterOfZeros(i, 8)
		s.WritePacket(mqtt.TypeSubscribe, unhex("0001 02 0b 07 000f'"+filter+"' 01"))
	}
	for range 256 {
		s.read("90 04 0001 00 01")
	}
	s.leave()
	messages, _ := numbered("0/0/0/0/0/0/0/0", 50, 1)
	g.v3("p").publish(messages...)
	g.sync()
	equal(t, "queued", g.Stats().Queued, 9)
	g.connect(options).read("32 9704 000f'0/0/0/0/0/0/0/0' 002a 8004" + strings.Repeat("0b 07", 256) + "'41'")
}

func TestMosquittosBridgeIsServedAsOne(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	s := g.v3("s").subscribe("$SYS/broker/connection/#", 0)
	bridge := g.raw().write("10 30 0004'MQTT' 84 2e 0000 0001'b' 001e'$SYS/broker/connection/b/state' 0001'0'").
		read("20 02 00 00").subscribe("t", 0).publish(msg("t", "its own", 0))
	g.v3("p").publish(retainedMsg("t", "x", 0))
	bridge.read("31 04 0001't' 'x'").crash()
	s.expect("0")
	expectRefusal(t, tryConnect(g.dialPSK("plc"), mqtt.Options{
		ClientID: "b", Will: new(msg("$SYS/broker/connection/b/state", "0", 0)),
	}), mqtt.TypeConnack, 5)
}

func TestManyMatchingFiltersCannotStallTheLoop(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	const filters, publishes = 4096, 1000
	c := g.v5("c")
	for i := range filters {
		c.subscribe(filterOfZeros(i, 12), noLocal)
	}
	messages, _ := numbered(filterOfZeros(0, 12), publishes, 0)
	var handled int64
	g.inspect(func() bool { // one turn, with all of it there to read
		c.flood(messages)
		for g.stats.PublishesReceived == 0 {
			g.read(connOf(g.sessions.Get(session.Key{Device: "c", ClientID: "c", Plain: true})), readChunk, g.reader.scratch)
		}
		handled = g.stats.PublishesReceived
		return g.mailbox.post(func() {})
	})
	if handled == publishes {
		t.Fatalf("one turn handled %d messages", handled)
	}
	eventually(t, "the rest", func() bool { return g.Stats().PublishesReceived == publishes })
}

// filterOfZeros returns the n'th of the filters that select 0/0/0/...
func filterOfZeros(n, levels int) string {
	return strings.Join(strings.Split(strings.ReplaceAll(fmt.Sprintf("%0*b", levels, n), "1", "+"), ""), "/")
}

func TestIdentifierAppliesToEveryFilterOfALongSubscribe(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	s, filters := g.v5("s"), ""
	for i := range 2*filtersAtOnce + 1 {
		filters += fmt.Sprintf(" 0002'%02d' 00", i)
	}
	s.WritePacket(mqtt.TypeSubscribe, unhex("0001 07 0b 07 26 0000 0000"+filters))
	s.read("90 24 0001 00" + strings.Repeat("00", 2*filtersAtOnce+1))
	g.v3("p").publish(msg("00", "x", 0), msg("32", "y", 0))
	s.read("30 08 0002'00' 02 0b 07 'x'", "30 08 0002'32' 02 0b 07 'y'")
}
