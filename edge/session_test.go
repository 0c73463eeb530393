package edge

import (
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/netwatch/clock/clocktest"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

const day = 24 * time.Hour

func lasting(id string, seconds uint32) mqtt.Options {
	return mqtt.Options{ClientID: id, V5: true, Persistent: true, Properties: number(mqtt.SessionExpiry, seconds)}
}

func TestCleanStartForgetsForGood(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	g.persistent("s").subscribe("t", 1).leave()
	g.v3("p").publish(msg("t", "x", 1))
	equal(t, "present", g.v3("s").SessionPresent, false)
	g.crash()
	equal(t, "rows", g.rows(buffer.Sessions, buffer.Queues), nil)
	equal(t, "present", g.persistent("s").SessionPresent, false)
	equal(t, "present", g.persistent("s").SessionPresent, true)
}

func TestSessionsExpireWithAllTheyHold(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	g.persistent("month").subscribe("t", 1).leave()
	g.connect(lasting("hour", 3600)).subscribe("t", 1).leave()
	g.connect(lasting("none", 0)).subscribe("t", 1).leave()
	g.connect(lasting("shortened", 3600)).write("e0 07 00 05 11 00000000").readToEnd()
	g.connect(lasting("lengthened", 600)).write("e0 07 00 05 11 7fffffff").readToEnd()
	g.v3("p").publish(msg("t", "x", 1)).leave()
	g.time.Step(400 * day)
	g.sync()
	equal(t, "sessions", g.Stats().Sessions, 3)
	g.skip(29 * day)
	equal(t, "sessions", g.Stats().Sessions, 2)
	g.restart()
	g.skip(2 * day)
	stats := g.Stats()
	equal(t, "left", []int{stats.Sessions, stats.Subscriptions, int(stats.Queued), int(stats.Dropped)}, []int{0, 0, 0, 1})
	equal(t, "rows", g.rows(buffer.Sessions, buffer.Queues), nil)
}

func TestSessionExpiryAcrossReboots(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	wall := g.time.Read().Wall
	g.persistent("s").subscribe("t", 1).leave()
	g.stop()
	g.time = clocktest.Boot(2, time.Unix(0, 0))
	g.start()
	g.sync()
	equal(t, "with no date", g.Stats().Sessions, 1)
	g.stop()
	g.time = clocktest.Boot(3, wall.Add(31*day))
	g.start()
	equal(t, "after a month", g.persistent("s").SessionPresent, false)
}

func TestSessionThatWasConnectedAtACrashGetsItsWholeExpiry(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	g.connect(lasting("s", 3600)).subscribe("t", 1).leave()
	g.restart()
	g.connect(lasting("s", 3600))
	g.v3("p").publish(msg("gate/x", "a sync", 1))
	g.skip(day)
	g.crash()
	equal(t, "present", g.connect(lasting("s", 3600)).SessionPresent, true)
}

func TestOldestEmptySessionMakesWay(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withLimits(Limits{MaxSessions: 3, MaxConnections: 3}))
	for _, id := range []string{"queued", "older", "newer"} {
		c := g.connect(mqtt.Options{ClientID: id, Persistent: true, ManualAck: true})
		if id == "queued" {
			c.subscribe("t", 1).publish(msg("t", "x", 1))
		}
		c.leave()
	}
	g.persistent("fourth")
	equal(t, "the newer is kept", g.persistent("newer").SessionPresent, true)
	expectRefusal(t, tryConnect(g.dial(openPort), lasting("older", 60)), mqtt.TypeConnack, 0x97)
	g.persistent("queued").expect("x")
}

func TestWillsTakeThePathOfAnyMessage(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	s := g.v3("s").subscribe("gate/#", 1)
	for _, ending := range []struct{ name, packet string }{
		{"polite", "e0 00"}, {"asked", "e0 01 04"}, {"error", "e0 02 80 00"}, {"malformed", "e1 00"},
	} {
		will := retainedMsg("gate/c/state", ending.name, 1)
		g.connect(mqtt.Options{ClientID: "c", V5: true, Will: &will}).write(ending.packet).readToEnd()
	}
	s.expect("asked", "error", "malformed")
	will := retainedMsg("gate/c/state", "shutdown", 1)
	g.connect(mqtt.Options{ClientID: "c", Will: &will})
	g.restart()
	g.v3("late").subscribe("gate/#", 0).expect("shutdown")
	equal(t, "backlog", g.backlog(), []string{"asked", "error", "malformed", "shutdown"})
}

func TestWillDelay(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		expiry uint32
		then   func(*gateway, mqtt.Options)
		sent   bool
	}{
		"not yet":        {9999, func(g *gateway, _ mqtt.Options) { g.skip(15 * time.Minute) }, false},
		"delay passes":   {9999, func(g *gateway, _ mqtt.Options) { g.skip(time.Hour) }, true},
		"session ends":   {600, func(g *gateway, _ mqtt.Options) { g.skip(15 * time.Minute) }, true},
		"no session":     {0, func(*gateway, mqtt.Options) {}, true},
		"client returns": {9999, func(g *gateway, o mqtt.Options) { g.connect(o); g.skip(time.Hour) }, false},
		"clean start":    {9999, func(g *gateway, _ mqtt.Options) { g.v5("c") }, true},
		"restart":        {9999, func(g *gateway, _ mqtt.Options) { g.restart(); g.skip(time.Hour); g.restart() }, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := startGateway(t)
			will, options := msg("gate/c/will", "gone", 1), lasting("c", c.expiry)
			will.Properties, options.Will = number(mqtt.WillDelay, 1800), &will
			g.connect(options).crash()
			c.then(g, options)
			g.sync()
			equal(t, "wills", len(g.backlog()), map[bool]int{true: 1}[c.sent])
		})
	}
}

func TestUnreadableRowsDoNotStopTheRest(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	g.persistent("good").subscribe("t", 1).leave()
	g.persistent("damaged").subscribe("t", 1).leave()
	g.v3("p").publish(msg("t", "lost", 1), msg("t", "kept", 1))
	var damage buffer.Change
	damage.Put(buffer.Sessions, "0000000000000002", []byte{0x80})
	damage.Put(buffer.Queues, "m0000000000000001", nil)
	for _, table := range []buffer.Table{buffer.Sessions, buffer.Queues, buffer.Retained} {
		damage.Put(table, "nonsense", []byte("?"))
	}
	g.stop()
	store := must(buffer.Open(g.options))
	must(store.Submit(&damage))
	check(t, store.Close())
	g.start()
	g.persistent("good").expect("kept").expectNothing()
	equal(t, "rows", g.rows(buffer.Sessions, buffer.Queues, buffer.Retained), []string{"0000000000000001", "0000000000000001/s/t"})
}

func TestReportsAreRetainedInMemoryOnly(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withLimits(Limits{MaxRetained: 1}))
	g.v3("p").publish(retainedMsg("t", "x", 1))
	g.Announce(message.Message{Topic: "pulsegate/gw/devices/d", Payload: []byte("online"), QoS: 1, Retain: true}, buffer.Receipt{})
	g.sync()
	g.v3("s").subscribe("pulsegate/#", 1).expect("online")
	equal(t, "rows", g.rows(buffer.Retained), []string{"t"})
}
