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

			// Its will is safe from the moment that it is back.
			g.connect(withWill("c")).publish(retainedMsg("gate/c/state", "online", 1))
			g.crash()
			s := g.v3("s").subscribe("gate/#", 0).expect("online")
			g.skip(3 * time.Minute)
			s.expect("c is gone")
		})
	}
}

func TestWillOfASleeperIsNotPublishedForItsSleep(t *testing.T) {
	t.Parallel()
	for name, asleep := range map[string]func(*gateway){
		"it wakes as usual": func(g *gateway) {
			g.crash()
			g.skip(4 * time.Minute)
			g.connect(withWill("c")).leave()
		},
		"it had left for good": func(g *gateway) {
			g.skip(9 * time.Minute)
			g.rows()
			g.crash()
		},
		"it was forgotten": func(g *gateway) {
			g.Forget("c")
			g.rows()
			g.crash()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := startGateway(t)
			for range 4 {
				g.skip(4 * time.Minute)
				device := g.connect(withWill("c"))
				g.rows()
				device.leave()
			}
			asleep(g)
			g.skip(time.Hour)
			equal(t, "wills", g.backlog(), nil)
		})
	}
}

func TestLingeringWillGoesWhenItsKeyIsReplaced(t *testing.T) {
	t.Parallel()
	g := startGateway(t)
	for range 4 {
		g.skip(4 * time.Minute)
		device := g.connectOver(g.dialPSK("plc"), withWill("plc"))
		g.rows()
		device.leave()
	}
	g.reconfigure(func(c *Config) { c.Keys = map[string][]byte{"plc": keyOf("another")} })
	g.rows()
	g.crash()
	g.skip(time.Hour)
	equal(t, "wills", g.backlog(), nil)
}
