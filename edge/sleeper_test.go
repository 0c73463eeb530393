package edge

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/session"
)

// Unpacked, so many take well over a quarter of MinMemory.
const sleepers = 130

func sleeperFilter(i int) string { return fmt.Sprint("cmd/", i, strings.Repeat("/+", 60), "/#") }

func sleeperTopic(i int) string { return fmt.Sprint("cmd/", i, strings.Repeat("/x", 60)) }

// startWithSleepers has each connect once, one after the other.
func startWithSleepers(t *testing.T, visit func(g *gateway, i int) client) *gateway {
	g := startGateway(t, withLimits(Limits{Memory: MinMemory * 3 / 4}))
	for i := range sleepers {
		visit(g, i).subscribe(sleeperFilter(i), 1).leave()
		g.skip(time.Second)
	}
	return g
}

func TestFirstTimeSleepersKeepTheirSessions(t *testing.T) {
	t.Parallel()
	for name, visit := range map[string]func(*gateway, int) client{
		"their topics name them": func(g *gateway, i int) client { return g.persistent(fmt.Sprint(i)) },
		"their topics do not":    func(g *gateway, i int) client { return g.persistent(fmt.Sprint("sensor-", i)) },
		"one topic is in common": func(g *gateway, i int) client { return g.persistent(fmt.Sprint(i)).subscribe("all", 1) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := startWithSleepers(t, visit)
			equal(t, "sessions", g.Stats().Sessions, sleepers)
			for i := range sleepers {
				if i == sleepers/2 {
					g.crash()
				}
				g.persistent("operator").publish(msg(sleeperTopic(i), fmt.Sprint(i), 1)).leave()
			}
			g.restart()
			for i := range sleepers {
				visit(g, i).expect(fmt.Sprint(i)).leave()
			}
		})
	}
}

func TestPackedSessionsAreSmallAndEndAsOthersDo(t *testing.T) {
	t.Parallel()
	g := startWithSleepers(t, func(g *gateway, i int) client { return g.connect(lasting(fmt.Sprint(i), 7200)) })
	for range 2 {
		if held := g.used(ledger.Memory); held > MinMemory/12 {
			t.Errorf("the sessions hold %d bytes", held)
		}
		g.restart()
	}
	equal(t, "known", g.Forget(fmt.Sprint(sleepers-1)), true)
	g.skip(time.Hour)
	equal(t, "sessions", g.Stats().Sessions, sleepers-1)
	g.inspect(func() bool {
		s := g.sessions.Get(session.Key{Device: "100", ClientID: "100", Plain: true})
		equal(t, "subscribed", s.Subscribed(sleeperFilter(100)), true)
		return true
	})
	g.skip(time.Hour)
	equal(t, "rows", g.rows(buffer.Sessions), nil)
	equal(t, "memory", g.used(ledger.Memory), 0)
}

func TestPackedSessionsGoWithTheirKey(t *testing.T) {
	t.Parallel()
	g := startWithSleepers(t, func(g *gateway, i int) client { return g.connectOver(g.dialPSK("apm"), lasting(fmt.Sprint(i), 7200)) })
	g.reconfigure(func(c *Config) { c.Keys = map[string][]byte{"plc": keyOf("plc")} })
	equal(t, "sessions", g.Stats().Sessions, 0)
	equal(t, "rows", g.rows(buffer.Sessions), nil)
}
