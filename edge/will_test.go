package edge

import (
	"slices"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func withWill(id string) mqtt.Options {
	return mqtt.Options{ClientID: id, KeepAlive: 20, Will: new(retainedMsg("gate/"+id+"/state", id+" is gone", 1))}
}

func TestWillsOutliveACrash(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	stored, renamed := withWill("stored"), withWill("renamed")
	stored.Persistent = true
	for _, o := range []mqtt.Options{withWill("clean"), stored, withWill("returns"), renamed} {
		g.connect(o)
	}
	g.connect(withWill("left")).leave()
	g.skip(time.Second)
	g.rows()
	g.crash()
	g.restart() // which must not lose them either

	s := g.v3("s").subscribe("gate/#", 0)
	renamed.ClientID = "another id"
	g.connect(renamed)
	g.connect(withWill("returns"))
	g.skip(20 * time.Second)
	s.expectNothing()
	g.skip(11 * time.Second)
	want := []string{"clean is gone", "stored is gone"}
	equal(t, "wills", slices.Sorted(slices.Values(g.backlog())), want)
	equal(t, "the stored session", g.persistent("stored").SessionPresent, true)
	equal(t, "the clean session", g.persistent("clean").SessionPresent, false)

	g.skip(time.Second)
	equal(t, "rows of wills", len(slices.DeleteFunc(g.rows(buffer.Sessions), func(key string) bool { return key[0] != 'w' })), 2)
}

func TestClientThatKeepsReconnectingDoesNotWriteItsWillEachTime(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		stays, away time.Duration
		end         func(client)
	}{
		"a sleepy sensor": {2 * time.Second, time.Minute, client.leave},
		"a bad link":      {20 * time.Second, 5 * time.Second, client.crash},
		"a quick return":  {20 * time.Second, 0, client.leave},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := startGateway(t, func(g *gateway) { g.config.Route = nil })
			var before int64
			for i := range 15 {
				if i == 5 {
					before = g.store.Stats().BytesWritten
				}
				device := g.connect(withWill("c"))
				g.skip(c.stays)
				g.rows()
				c.end(device)
				g.skip(c.away)
			}
			equal(t, "bytes written", g.store.Stats().BytesWritten, before)

			// Once it stays, its will is safe again.
			will := withWill("c")
			will.KeepAlive, will.Will.Payload = 0, []byte("the last")
			g.connect(will)
			g.skip(2 * time.Minute)
			g.rows()
			g.crash()
			g.skip(2 * time.Minute)
			g.v3("s").subscribe("gate/#", 0).expect("the last")
		})
	}
}
