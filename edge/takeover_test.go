package edge

import (
	"slices"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/session"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func TestReconnectingUnderARateLosesAndReordersNothing(t *testing.T) {
	t.Parallel()
	for name, limits := range map[string]Limits{"incoming": {IncomingRate: 400_000}, "device": {DeviceRate: 400_000}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			limits.ConnectTimeout = testTimeout
			g := startGateway(t, withLimits(limits))
			s := g.v3("s").subscribe("t", 0)
			messages, payloads := kilobytes("t", 600)
			start := time.Now()
			for i := 0; i < len(messages); i += 300 {
				c := g.v3("c")
				c.flood(messages[i : i+300])
				check(t, c.Disconnect())
			}
			g.v3("c").publish(msg("t", "last", 0))
			s.expect(payloads...).expect("last")
			if took := time.Since(start); took < time.Second {
				t.Fatalf("600 KB took %v at 400 KB/s", took)
			}
		})
	}
}

func TestTakeoverDoesNotWaitForEver(t *testing.T) {
	t.Parallel()
	g := startGateway(t, withLimits(Limits{DeviceRate: 100, ConnectTimeout: time.Hour}))
	old := g.v3("c")
	messages, _ := kilobytes("t", 60)
	old.flood(messages)
	check(t, old.Disconnect())
	next := g.raw().write("10 0d 0004'MQTT' 04 02 0000 0001'c'")
	next.expectSilence(brief)
	g.reconfigure(func(c *Config) { c.Limits.ConnectTimeout = 3 * time.Hour }) // so over half seems used
	next.read("20 02 00 00")
	g.log.await(t, "the rest of what it had sent is not read")
	g.sync()
	stats := g.Stats()
	equal(t, "read or counted", stats.PublishesReceived+stats.Dropped, 60)
}

func TestEvictionDuringATakeoverLeavesTheOldConnectionsMessagesWhole(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	s, old, heavy := g.v3("s").subscribe("t", 0), g.v3("c"), g.v3("heavy")
	g.raw()
	eventually(t, "the new connection", func() bool { return g.inspect(func() bool { return g.admission.Counts().Pending == 1 }) })
	g.inspect(func() bool {
		named := func(id string) *conn {
			return connOf(g.sessions.Get(session.Key{Device: id, ClientID: id, Plain: true}))
		}
		next := g.conns.byFD[slices.IndexFunc(g.conns.byFD, func(c *conn) bool { return c != nil && c.pending != nil })]
		old.flood([]mqtt.Message{msg("t", "own 1", 0), msg("t", "own 2", 0)})
		heavy.flood([]mqtt.Message{msg("t", "other", 0), msg("t", "other", 0)})
		// It is held, and gives way after the first of old's messages.
		victim := named("heavy")
		victim.hold = awaitingTurn
		victim.charged.memory += g.ledger.Share()
		victim.account.Add(ledger.ConnectionMemory, g.ledger.Share())
		_ = g.takeOver(next, named("c"))
		equal(t, "evicted", victim.phase, released)
		return g.mailbox.post(func() {})
	})
	s.expect("own 1", "own 2")
}

func TestCleanStartOnAnEmptySessionWritesNothing(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	visit := func() {
		g.connect(mqtt.Options{ClientID: "c", V5: true, Properties: number(mqtt.SessionExpiry, 600)}).leave()
		g.sync()
		check(t, g.store.Flush())
	}
	visit()
	before := g.store.Stats().BytesWritten
	visit()
	equal(t, "bytes written", g.store.Stats().BytesWritten, before)
	_, body, err := g.raw().write("10 13 0004'MQTT' 05 02 0000 05 11 00000258 0001'c'").ReadPacket()
	check(t, err)
	equal(t, "session present, and reason", body[:2], unhex("00 00"))
}
