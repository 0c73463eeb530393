package edge

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/edge/ledger"
)

// sleeperModel is what the broker must keep for one sleeper.
type sleeperModel struct {
	known bool
	owed  []string
}

func TestPackedSleepersGetWhatTheyAreOwed(t *testing.T) {
	t.Parallel()
	for seed := range uint64(max(*modelSeeds/6, 1)) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			runSleeperModel(t, rand.New(rand.NewPCG(seed, 0)))
		})
	}
}

func runSleeperModel(t *testing.T, random *rand.Rand) {
	// Beside its own filter, a sleeper may have one that others have too.
	extra := func(i int) string {
		return []string{"", "", "", fmt.Sprint("+/", i, "/config"), fmt.Sprint("zone/", i%3, "/#"), fmt.Sprint("$share/", i, "/jobs")}[i%6]
	}
	g := startGateway(t, withLimits(Limits{Memory: MinMemory}))
	fleet := make([]sleeperModel, sleepers)
	connect := func(i int) client { return g.connect(lasting(fmt.Sprint(i), 24*3600)) }
	visit := func(i int) {
		s, c := &fleet[i], connect(i)
		equal(t, fmt.Sprint("session of ", i), c.SessionPresent, s.known)
		if !s.known {
			c.subscribe(sleeperFilter(i), 1)
		}
		if !s.known && extra(i) != "" {
			c.subscribe(extra(i), 2)
		}
		c.expect(s.owed...).expectNothing()
		c.leave()
		*s = sleeperModel{known: true}
	}
	publish := func(name, payload string, selects func(i int) bool) {
		g.v3("operator").publish(msg(name, payload, 1)).leave()
		for i := range fleet {
			if fleet[i].known && selects(i) {
				fleet[i].owed = append(fleet[i].owed, payload)
			}
		}
	}
	for i := range fleet {
		visit(i)
	}

	mostPacked := 0
	for step := range 200 {
		i, payload := random.IntN(sleepers), fmt.Sprint(step)
		switch choice := random.IntN(100); {
		case choice < 30:
			visit(i)
		case choice < 55:
			publish(sleeperTopic(i), payload, func(j int) bool { return j == i })
		case choice < 65:
			publish(fmt.Sprint("any/", i, "/config"), payload, func(j int) bool { return j == i && j%6 == 3 })
		case choice < 68:
			publish("zone/1/x", payload, func(j int) bool { return strings.HasPrefix(extra(j), "zone/1") })
		case choice < 71:
			publish("jobs", payload, func(j int) bool { return j%6 == 5 })
		case choice < 76 && fleet[i].known:
			equal(t, "known", g.Forget(fmt.Sprint(i)), true)
			fleet[i] = sleeperModel{}
		case choice < 82 && fleet[i].known: // a takeover
			connect(i)
			visit(i)
		case choice < 86:
			g.reconfigure(func(c *Config) { c.Keys = maps.Clone(c.Keys) })
		case choice < 90:
			g.rows() // or a crash could rightly bring back what was taken
			[]func(){g.crash, g.restart}[choice%2]()
		case choice < 94:
			g.skip(40 * time.Minute)
		}
		g.skip(time.Second)
		g.inspect(func() bool {
			mostPacked = max(mostPacked, int(g.ledger.Used(ledger.Sessions))-len(slices.Collect(g.sessions.All())))
			return true
		})
	}
	if mostPacked < sleepers/4 {
		t.Errorf("at most %d sessions were packed", mostPacked)
	}

	for i := range fleet {
		visit(i)
	}
	g.skip(25 * time.Hour)
	equal(t, "rows", g.rows(buffer.Sessions, buffer.Queues), nil)
	for _, r := range []ledger.Resource{ledger.Sessions, ledger.SessionMemory, ledger.Leaked, ledger.SessionDisk, ledger.QueueMemory, ledger.QueueDisk} {
		equal(t, fmt.Sprint("resource ", int(r)), g.used(r), 0)
	}
}
