package edge

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/downlink"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/login"
	"github.com/pulsegate/pulsegate/edge/router"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func TestLeakedClientIDsDoNotLockTheirListenersOtherClientsOut(t *testing.T) {
	t.Parallel()
	for name, adjust := range map[string]func(*gateway){
		"memory": withLimits(Limits{Memory: MinMemory}),
		"disk":   func(g *gateway) { g.options.MaxSize = 16 << 20 },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g, long := startGateway(t, adjust), strings.Repeat("x", 10_000)
			wide := g.persistent("wide").subscribe(long+"1", 0).subscribe(long+"2", 0).subscribe(long+"3", 0)
			for i := range 200 {
				g.persistent(fmt.Sprint("leaked", i)).subscribe(long, 0).leave()
			}
			g.log.await(t, "ended an absent session")
			wide.subscribe(long+"4", 0).subscribe(long+"5", 0).publish(retainedMsg("state", long, 1))
		})
	}
}

func TestWillsOfOneDeviceDoNotFanOutAllAtOnce(t *testing.T) {
	t.Parallel()
	const n = 300
	g := startGateway(t, func(g *gateway) { g.config.Route = nil })
	var subscribers []client
	for i := range n {
		o := lasting(fmt.Sprint("dies", i), 3600)
		o.Will = &mqtt.Message{Topic: "will", Payload: []byte("gone"), QoS: 1, Properties: number(mqtt.WillDelay, 100)}
		g.connect(o).crash()
		subscribers = append(subscribers, g.connect(mqtt.Options{ClientID: fmt.Sprint(i), ManualAck: true}).subscribe("will", 1))
	}
	var atOnce int64
	g.inspect(func() bool {
		g.time.Skip(101 * time.Second)
		g.timers.Now = g.timers.Clock.Now()
		g.timers.FireDue(g.timers.Now)
		atOnce = g.sessions.Counts().Queued
		return true
	})
	if atOnce == 0 || atOnce > n*n/10 {
		t.Fatalf("%d deliveries in one round", atOnce)
	}
	g.sync()
	eventually(t, "all wills", func() bool { return g.Stats().Queued == n*n })
	subscribers[0].expect("gone")
}

func TestSearchThatFindsNobodyCountsAsWork(t *testing.T) {
	t.Parallel()
	const filters, wills = 64, 8
	g, deep := startGateway(t), strings.Repeat("0/", 120)
	s := g.v3("s")
	for i := range filters {
		s.subscribe(filterOfZeros(i, 6)+strings.Repeat("/+", 114)+"/never", 0)
	}
	for i := range wills {
		o := lasting(fmt.Sprint("dies", i), 3600)
		o.Will = &mqtt.Message{Topic: fmt.Sprint(deep, i), Properties: number(mqtt.WillDelay, 100)}
		g.connect(o).crash()
	}
	g.waitConnections(1)
	var result router.Outcome
	late := g.inspect(func() bool {
		result = must(g.router.Publish(&message.Message{Topic: deep}, &router.Route{Topic: deep}, router.Origin{}))
		g.time.Skip(101 * time.Second)
		g.timers.Now = g.timers.Clock.Now()
		g.timers.FireDue(g.timers.Now)
		return g.wills.Waiting()
	})
	equal(t, "some wills wait for a later round", late, true)
	equal(t, "a publish counts each level of each filter", result.Work > filters*114, true)
}

func TestRetainedMessagesMayOutweighTheirSubscribersShare(t *testing.T) {
	t.Parallel()
	g, image := startGateway(t, withLimits(Limits{Memory: MinMemory})), strings.Repeat("x", 200_000)
	for i := range 8 {
		g.v3(fmt.Sprint("camera", i)).publish(retainedMsg(fmt.Sprint("snapshot/", i), image, 1))
	}
	s := g.v3("wall").subscribe("snapshot/#", 1)
	equal(t, "dropped", g.Stats().Dropped, 0)
	for range 8 {
		s.expect(image)
	}
}

func TestQueueFromBeforeAnUpgradeIsKeptWhenItsClientReturns(t *testing.T) {
	t.Parallel()
	g, text := startGateway(t), strings.Repeat("x", 100_000)
	g.persistent("logger").subscribe("t", 1).leave()
	p := g.v3("p")
	for range 30 {
		p.publish(msg("t", text, 1))
	}
	g.stop()
	// Its owner changes, as that of a row from 0.1.0 does.
	g.config.Limits.Memory, g.config.Listeners[openPort].Address = MinMemory, "127.0.0.2:0"
	g.start()
	g.v3("passer-by").subscribe("other", 1)
	p = g.v3("p")
	for range 100 {
		p.publish(msg("other", "x", 1))
	}
	logger := g.persistent("logger")
	g.sync()
	equal(t, "dropped", g.Stats().Dropped, 0)
	for range 30 {
		logger.expect(text)
	}
	eventually(t, "an empty queue", func() bool { logger.publish(); return g.used(ledger.QueueMemory) < 100_000 })
}

func TestQueueOfAnEvictedCleanSessionIsCounted(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withLimits(Limits{MaxConnections: 3}))
	g.connectOver(g.dialPSK("pump"), mqtt.Options{ClientID: "stuck", ManualAck: true}).subscribe("cmd/pump/#", 1)
	g.v3("operator").publish(msg("cmd/pump/x", "stop", 1)).leave()
	g.device("pump", "2")
	g.device("pump", "3")
	g.device("plc", "c")
	g.sync()
	equal(t, "dropped", g.Stats().Dropped, 1)
}

func TestRetainedMessageBelongsToWhoeverRepeatedItLast(t *testing.T) {
	t.Parallel()
	g, online := startGateway(t), retainedMsg("gate/valve/state", "online", 1)
	g.device("apm", "valve").publish(online).leave()
	g.reconfigure(func(c *Config) { c.Keys = map[string][]byte{"apm": keyOf("apm"), "valve": keyOf("valve")} })
	g.device("valve", "valve").publish(online)
	g.reconfigure(func(c *Config) { c.Keys = map[string][]byte{"valve": keyOf("valve")} })
	equal(t, "retained once its old key is revoked", g.Stats().Retained, 1)
}

func TestRetainedBurstFromTheUpstreamWaitsForTheDisk(t *testing.T) {
	t.Parallel()
	for name, finish := range map[string]func(*gateway){"running": func(*gateway) {}, "stopping": (*gateway).restart} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := startGateway(t)
			resume := g.stallDisk()
			for i := range 100 {
				g.Inject(downlink.Command{
					Message: message.Message{Topic: fmt.Sprint("cmd/a/", i), Payload: make([]byte, 80<<10), QoS: 1, Retain: true},
					Record:  func(*buffer.Change) {}, Published: func() {}, Stored: func(error) {},
				})
			}
			g.sync()
			resume()
			finish(g)
			eventually(t, "all to be retained", func() bool { return g.Stats().Retained == 100 || g.warns("retained_full") })
			equal(t, "retained", g.Stats().Retained, 100)
		})
	}
}

// This does not run beside other tests, since it measures the heap.
func TestSessionKeepsNoRoomForWhatItHasGivenUp(t *testing.T) {
	const n, clients = 3000, 8
	g := startGateway(t)
	exchange := func(c client, packets ...string) {
		for _, format := range packets {
			for id := range n {
				packet := unhex(strings.ReplaceAll(format, "NNNN", fmt.Sprintf("%04x", id+1)))
				c.WritePacket(packet[0], packet[2:])
			}
			for range n {
				_, _, err := c.ReadPacket()
				check(t, err)
			}
		}
	}
	var before int64
	for i := range clients + 1 {
		exchange(g.v3(fmt.Sprint(i)), "82 09 0001 0004'NNNN' 00", "a2 08 0001 0004'NNNN'", "34 05 0001't' NNNN", "62 02 NNNN")
		if i == 0 {
			before = heapInUse()
		}
	}
	if each := (heapInUse() - before) / clients; each > 40<<10 {
		t.Errorf("each session keeps %d bytes", each)
	}
}

func TestDroppingThePasswordFileRevokesNobody(t *testing.T) {
	t.Parallel()
	for want, users := range []login.Users{{}, nil} {
		g := startGateway(t, func(g *gateway) {
			g.config.Listeners[openPort].Users = login.Users{"hub": must(login.NewHash("secret", 1))}
		})
		g.connect(mqtt.Options{ClientID: "c", Username: "hub", Password: "secret"}).publish(retainedMsg("state", "on", 1))
		g.reconfigure(func(c *Config) { c.Listeners[openPort].Users = users })
		equal(t, fmt.Sprintf("retained with the users %#v", users), g.Stats().Retained, want)
	}
}

func TestLeakedClientIDsGiveWayBeforeASleeperThatHasReturnedOnce(t *testing.T) {
	t.Parallel()
	for name, limits := range map[string]Limits{"memory": {Memory: MinMemory}, "sessions": {MaxConnections: 10, MaxSessions: 20}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g, long := startGateway(t, withLimits(limits)), strings.Repeat("x", 10_000)
			g.persistent("sleeper").subscribe("wake", 1).leave()
			g.persistent("sleeper").leave()
			for i := range 200 {
				if i == 100 {
					g.restart()
				}
				g.persistent(fmt.Sprint("leaked", i)).subscribe(long, 0).leave()
			}
			if held := g.used(ledger.SessionMemory); held > MinMemory/3 {
				t.Errorf("the sessions hold %d bytes", held)
			}
			g.v3("operator").publish(msg("wake", "up", 1))
			g.persistent("sleeper").expect("up")
		})
	}
}

func TestFleetThatIsAwayForTheFirstTimeKeepsItsSessions(t *testing.T) {
	t.Parallel()
	g, long := startGateway(t, withLimits(Limits{Memory: MinMemory})), strings.Repeat("x", 6000)
	var fleet []client
	for g.used(ledger.SessionMemory) < MinMemory/3 {
		fleet = append(fleet, g.persistent(fmt.Sprint(len(fleet))).subscribe(long, 1))
	}
	for _, c := range fleet {
		c.leave()
	}
	g.persistent("newcomer").leave()
	g.restart()
	g.persistent("another").leave()
	g.sync()
	equal(t, "subscriptions", g.Stats().Subscriptions, len(fleet))
}
