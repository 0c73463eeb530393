package edge

import (
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"net"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/edge/access"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/tlspsk"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/hostile"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// Every limit is small, so that one device reaches them all quickly.
func smallSite(g *gateway) {
	g.options.MaxSize = 16 << 20
	g.config.Listeners = append(g.config.Listeners, Listener{Address: "localhost:0", Security: Plain, Access: access.All})
	g.config.Limits = Limits{Memory: 8 << 20, MaxConnections: 40, MaxSessions: 80, MaxRetained: 400, MaxQueuedBytes: 512 << 10}
}

// One device does what it likes, in a random order. Meanwhile the others come and
// go, and nothing that they do may fail, nor anything of theirs be lost.
func TestWellBehavedDevicesNoticeNothingOfAHostileOne(t *testing.T) {
	t.Parallel()
	for seed := range uint64(2) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			g, random := startGateway(t, smallSite), rand.New(rand.NewPCG(seed, 0))
			inventsNames := seed%2 == 1 // on a listener of its own
			bad := &hostile.Device{Name: "pump", Random: random, Percent: 1, Dial: func() (net.Conn, error) {
				if inventsNames {
					return net.Dial("tcp", g.Addrs()[extraPort].String())
				}
				conn, err := net.Dial("tcp", g.Addrs()[pskPort].String())
				return tlspsk.Client(conn, &tlspsk.Config{Identity: "pump", PSK: keyOf("pump")}), err
			}}
			defer bad.Close()
			sleeper := mqtt.Options{ClientID: "sleeper", Persistent: true}
			g.connectOver(g.dialPSK("apm"), sleeper).subscribe("cmd/sleeper/#", 1).leave()
			g.persistent("logger").subscribe("gate/#", 1).leave()
			resident, operator := g.device("plc", "resident").subscribe("cmd/plc/#", 1), g.v5("operator")

			var sent []string
			for step, i := range random.Perm(len(hostile.Acts)) {
				var acting sync.WaitGroup
				acting.Go(func() { hostile.Acts[i].Do(bad) })
				for _, when := range []string{"during", "after"} {
					name, text := fmt.Sprint("phone", step, when), when+" "+hostile.Acts[i].Name
					sent = append(sent, text)
					g.connectOver(g.dialPSK("apm"), mqtt.Options{ClientID: name, V5: true}).subscribe("cmd/"+name+"/#", 1).
						publish(retainedMsg("gate/"+name+"/state", text, 1)).leave()
					operator.publish(msg("cmd/sleeper/x", text, 1), msg("cmd/plc/x", text+strings.Repeat(".", 50_000), 1))
					resident.expect(text + strings.Repeat(".", 50_000))
					acting.Wait()
				}
				g.inspect(func() bool { checkTotals(t, g.Broker); return true })
			}
			equal(t, "warning", g.warns("device_limited"), true)
			bad.Close()
			g.crash()

			g.connectOver(g.dialPSK("apm"), sleeper).expect(sent...)
			others := func(c client) (payloads []string) {
				for len(payloads) < len(sent) {
					if m := c.next(); !strings.HasPrefix(m.Topic, "gate/pump/") {
						payloads = append(payloads, string(m.Payload))
					}
				}
				return payloads
			}
			equal(t, "what a wildcard subscriber kept", others(g.persistent("logger")), sent)
			retainedValues := others(g.v3("late").subscribe("gate/+/state", 0))
			equal(t, "retained", slices.Sorted(slices.Values(retainedValues)), slices.Sorted(slices.Values(sent)))
			equal(t, "backlog", slices.DeleteFunc(g.backlog(), func(p string) bool { return !slices.Contains(sent, p) }), sent)
		})
	}
}

// The ledger's constants are estimates. This does not run beside other tests,
// since it measures the heap.
func TestLedgerCoversWhatClientsReallyTake(t *testing.T) {
	if testing.Short() {
		t.Skip("it weighs the heap, which the race detector lays out differently")
	}
	const n = 400
	ca := rig.NewCA(t)
	certificates := &tls.Config{Certificates: []tls.Certificate{ca.Issue("gw", "127.0.0.1").Certificate}, ClientCAs: ca.Pool}
	send := func(g *gateway, count int, next func(int) mqtt.Message) {
		c := g.connect(mqtt.Options{ClientID: "p", Window: 1000})
		for i := range count {
			check(t, c.Send(next(i)))
		}
		c.publish().leave()
	}
	subscribe := func(g *gateway, count int, format string) {
		c := g.persistent("s")
		for i := range count {
			c.WritePacket(mqtt.TypeSubscribe, append(mqtt.AppendString([]byte{0, 1}, fmt.Sprintf(format, i)), 1))
		}
		for range count {
			c.read("90 03 0001 01")
		}
		c.leave()
	}
	for name, fill := range map[string]func(*gateway){
		"connections": func(g *gateway) {
			for i := range n {
				g.v3(fmt.Sprint(i))
			}
		},
		"PSK connections": func(g *gateway) {
			for i := range n {
				g.device("apm", fmt.Sprint(i))
			}
		},
		"certificate connections": func(g *gateway) {
			config := &tls.Config{RootCAs: ca.Pool, ServerName: "127.0.0.1", Certificates: []tls.Certificate{ca.Issue("meter").Certificate}}
			for i := range n / 4 {
				g.connectOver(tls.Client(g.dial(extraPort), config), mqtt.Options{ClientID: fmt.Sprint(i)})
			}
		},
		"sessions": func(g *gateway) {
			for i := range n {
				g.persistent(fmt.Sprint(i)).leave()
			}
		},
		"WebSocket connections": func(g *gateway) {
			config := &tls.Config{RootCAs: ca.Pool, ServerName: "127.0.0.1", Certificates: []tls.Certificate{ca.Issue("meter").Certificate}}
			for i := range n / 4 {
				g.connectOver(must(upgrade(t, tls.Client(g.dial(extraPort+1), config), nil)), mqtt.Options{ClientID: fmt.Sprint(i)})
			}
		},
		"packed sessions": func(g *gateway) {
			g.reconfigure(func(c *Config) { c.Limits.Memory = MinMemory })
			for i := range 5 * n {
				g.persistent(fmt.Sprint("sleeper-", i)).leave()
			}
			g.skip(time.Second)
		},
		"bursts": func(g *gateway) {
			messages, _ := numbered("gate/x", 500, 1)
			for i := range 20 {
				g.connect(mqtt.Options{ClientID: fmt.Sprint(i), Window: 500}).publish(messages...)
			}
		},
		"filters":      func(g *gateway) { subscribe(g, 5*n, "%d/x") },
		"deep filters": func(g *gateway) { subscribe(g, n, "%d"+strings.Repeat("/+", 100)) },
		"retained": func(g *gateway) {
			send(g, 20*n, func(i int) mqtt.Message { return retainedMsg(fmt.Sprint("a/b/c/d/e/f/", i), "on", 1) })
		},
		"queue": func(g *gateway) {
			subscribe(g, 1, "%d/#")
			send(g, 20*n, func(i int) mqtt.Message { return msg("0/x", strings.Repeat("x", i%300), 1) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := startGateway(t, func(g *gateway) {
				g.config.Listeners = append(g.config.Listeners, Listener{Address: "127.0.0.1:0", Security: TLS, TLS: certificates},
					Listener{Address: "127.0.0.1:0", Security: TLS, TLS: certificates, WebSocket: true})
			})
			fill(g)
			g.sync()
			check(t, g.store.Flush())
			var charged int64
			g.inspect(func() bool { charged = g.ledger.Used(ledger.Memory); return true })
			with := heapInUse()
			g.stop()
			g.Broker = nil
			taken := with - heapInUse()
			const fixed = 200 << 10 // of a broker with no clients
			if taken-fixed > charged*11/10 || taken < charged/4 {
				t.Errorf("charged %d bytes for what takes %d", charged, taken)
			}
		})
	}
}

func heapInUse() int64 {
	runtime.GC()
	runtime.GC() // which empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
