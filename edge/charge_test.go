package edge

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/login"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func (g *gateway) used(r ledger.Resource) (n int64) {
	g.sync()
	g.inspect(func() bool { n = g.ledger.Used(r); return true })
	return n
}

func TestLeakedConnectionsGiveWay(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withLimits(Limits{MaxConnections: 6}))
	first := g.connectOver(g.dialPSK("pump"), mqtt.Options{ClientID: "first", V5: true})
	for i := range 5 {
		g.device("pump", fmt.Sprint(i))
	}
	expectRefusal(t, tryConnect(g.dialPSK("pump"), mqtt.Options{ClientID: "more"}), mqtt.TypeConnack, 3)
	g.device("plc", "c")
	first.expectEnd("e0 02 97 00")
	g.waitConnections(6)
	g.log.await(t, `holding a device back, so that others are not hurt" device=pump`)
}

func TestLeakedSessionsGiveWayAndGoWithTheirKey(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withLimits(Limits{MaxSessions: 8, MaxConnections: 8}))
	visit := func(identity, id string) (resumed bool) {
		c := g.connectOver(g.dialPSK(identity), mqtt.Options{ClientID: id, Persistent: true})
		c.subscribe("cmd/"+identity+"/#", 1).leave()
		return c.SessionPresent
	}
	visit("plc", "sleeper")
	for i := range 20 {
		visit("pump", fmt.Sprint(i))
	}
	g.v3("operator").publish(msg("cmd/pump/x", "for them all", 1)).leave()
	g.restart()
	g.device("apm", "newcomer").leave()
	equal(t, "the sleeper's session", visit("plc", "sleeper"), true)

	g.reconfigure(func(c *Config) { c.Keys = map[string][]byte{"plc": keyOf("plc"), "pump": keyOf("rotated")} })
	equal(t, "sessions after a new key", g.Stats().Sessions > 1, true)
	g.stop()
	g.config.Keys = map[string][]byte{"plc": keyOf("plc")}
	g.start()
	equal(t, "rows after a revocation while stopped", len(g.rows(buffer.Sessions, buffer.Queues)), 2)
}

func TestRetainedOfTheHeaviestGiveWayAndGoWhenItIsForgotten(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withLimits(Limits{MaxRetained: 10}))
	hub := g.connectOver(g.dialPSK("pump"), mqtt.Options{ClientID: "c", V5: true})
	for i := range 10 {
		hub.publish(retainedMsg(fmt.Sprint("gate/pump/", i), fmt.Sprint(i), 1))
	}
	expectRefusal(t, hub.Publish(retainedMsg("gate/pump/more", "x", 1)), mqtt.TypePuback, 0x97)
	g.restart()
	g.device("plc", "c").publish(retainedMsg("gate/plc/state", "on", 1))
	g.v3("s").subscribe("gate/#", 0).expect("1")
	equal(t, "counted", g.Stats().Dropped, 1)

	equal(t, "known", g.Forget("pump"), true)
	equal(t, "retained", g.rows(buffer.Retained), []string{"gate/plc/state"})
	equal(t, "counted", g.Stats().Dropped, 10)
	equal(t, "on their way up", len(g.backlog()), 11)
}

func TestFloodDoesNotWashOthersOutOfAQueue(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withLimits(Limits{MaxQueued: 50}))
	g.persistent("s").subscribe("#", 1).leave()
	flood, payloads := numbered("flood", 200, 1)
	g.v3("quiet").publish(msg("alarm", "fire", 1))
	g.v3("loud").publish(flood...)
	g.persistent("s").expect("fire").expect(payloads[151:]...).expectNothing()
}

func TestRetainedReplayIsLargerThanAQueueAndSurvivesACrash(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withLimits(Limits{MaxQueued: 20}))
	var messages []mqtt.Message
	var payloads []string
	for i := range 1000 {
		payloads = append(payloads, fmt.Sprintf("%04d", i))
		messages = append(messages, retainedMsg("r/"+payloads[i], payloads[i], 1+byte(i%2)))
	}
	p := g.v3("p").publish(messages...)
	s := g.persistent("s").subscribe("r/#", 2)
	p.publish(msg("r/0999", "live", 1))
	s.expect(payloads...).expect("live")
	s.expectNothing()
	s.leave()

	g.connect(lastingWindow("slow")).subscribe("r/#", 1).expect("0000").Close()
	g.v3("p").publish(msg("r/x", "live", 1))
	g.crash()
	seen, slow := map[string]bool{}, g.persistent("slow")
	for !seen["live"] {
		seen[string(slow.next().Payload)] = true
	}
	equal(t, "messages", len(seen), 1001)
	slow.expectNothing()
	g.sync()
	equal(t, "still queued, for the first", g.Stats().Queued, 1)
}

func lastingWindow(id string) mqtt.Options {
	o := lasting(id, 3600)
	o.Properties, o.ManualAck = o.Properties.WithNumber(mqtt.ReceiveMaximum, 2), true
	return o
}

func TestLargeMessageToManySubscribersIsNotCopiedForAll(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withLimits(Limits{Memory: MinMemory}))
	var subscribers []client
	for i := range 40 {
		subscribers = append(subscribers, g.v3(fmt.Sprint(i)).subscribe("firmware", 0))
	}
	image := strings.Repeat("x", 250_000)
	g.v3("p").publish(msg("firmware", image, 0), msg("firmware", image, 0))
	var reading sync.WaitGroup
	for _, s := range subscribers {
		reading.Go(func() {
			for range 2 {
				if _, err := s.Next(); err != nil {
					t.Error(err)
				}
			}
		})
	}
	reading.Wait()
	equal(t, "dropped", g.Stats().Dropped, 0)
}

func TestChurnOnAFailingDiskIsBounded(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withLimits(Limits{Memory: MinMemory}))
	g.diskFails.Store(true)
	c := g.v5("c")
	for i := range 5000 {
		check(t, c.Send(retainedMsg(fmt.Sprint("t/", i), "x", 0)))
		check(t, c.Send(retainedMsg(fmt.Sprint("t/", i), "", 0)))
	}
	c.publish()
	if waiting := g.used(ledger.Unwritten); waiting == 0 || waiting > MinMemory/16 {
		t.Fatalf("%d bytes of deletions wait", waiting)
	}
	g.diskFails.Store(false)
	eventually(t, "recovery", func() bool { return c.Publish(retainedMsg("t/again", "x", 1)) == nil })
}

func TestFullBufferDoesNotStopLocalDelivery(t *testing.T) {
	t.Parallel()
	g := startGateway(t, func(g *gateway) { g.options.MaxSize = buffer.MinSize })
	noise, random := make([]byte, 2000), rand.NewChaCha8([32]byte{})
	next := func(name string, qos byte) mqtt.Message {
		must(random.Read(noise))
		return mqtt.Message{Topic: name, QoS: qos, Payload: noise}
	}
	p := g.v5("p")
	for p.Publish(next("gate/p/fill", 1)) == nil {
	}
	local := g.v3("local").subscribe("gate/p/alarm", 2)
	expectRefusal(t, p.Publish(next("gate/p/alarm", 1)), mqtt.TypePuback, 0x97)
	local.expect(string(noise))
	p.leave()

	body := append(unhex("000c'gate/p/alarm' 0001"), next("", 0).Payload...)
	for _, header := range []byte{0x34, 0x3c} { // QoS 2, and then its repeat
		old := g.persistent("p")
		old.WritePacket(header, body)
		old.expectEnd("")
	}
	local.expect(string(noise)).expectNothing()
}

func TestDefaultMemorySuitsTheBox(t *testing.T) {
	const mib = 1 << 20
	for _, c := range []struct {
		limits    Limits
		box, want int64
	}{
		{Limits{}, 120 * mib, 40 * mib},
		{Limits{}, 8192 * mib, 64 * mib},
		{Limits{MaxConnections: 20_000}, 8192 * mib, 128 * mib},
		{Limits{MaxQueuedBytes: 100 * mib}, 600 * mib, 200 * mib},
		{Limits{MaxMessage: 16 * mib}, 120 * mib, 256 * mib},
	} {
		equal(t, fmt.Sprintf("%+v", c), Config{Limits: c.limits}.limits(c.box).Memory, c.want)
	}
	users := login.Users{"ann": "$argon2id$v=19$m=46080,t=1,p=1$c2FsdHNhbHQ$c3Vtc3Vtc3Vtc3Vtc3Vtc3Vt"}
	equal(t, "beside Argon2", Config{Listeners: []Listener{{Users: users}}}.limits(120*mib).Memory, 25*mib)
}
