//go:build system

package system

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// spineSpan is when a set of heartbeats must have been received.
type spineSpan struct{ from, to time.Time }

func TestSpineBacklogOutlivesOutageAndRestart(t *testing.T) {
	const devices, rounds, perRound = 100, 4, 250
	for qos := range byte(2) {
		t.Run(fmt.Sprint("QoS ", qos), func(t *testing.T) {
			upstream := rig.StartMosquitto(t, rig.MosquittoOptions{})
			cloud := upstream.Record("gate/#")
			link := rig.NewProxy(t, upstream.Port.Addr())
			link.Cut()
			g := rig.StartGateway(t, rig.GatewayOptions{Upstream: []string{link.Port.URL()}, Shared: []string{"apm"}})

			fleet := rig.NewFleet(t, 1, devices, qos)
			var spans []spineSpan
			for round := range rounds {
				fleet.Connect(g.As("apm"), mqtt.Options{Persistent: true, KeepAlive: 60, Window: 16})
				from := time.Now()
				fleet.Burst(perRound)
				spans = append(spans, spineSpan{from, time.Now()})
				if round == rounds/2-1 {
					g.Stop()
					g.Start()
				}
				fleet.Drop()
			}
			const total = devices * rounds * perRound
			if waiting := g.Status().Buffer.Messages; waiting < total {
				t.Errorf("status counts %d waiting messages, want at least %d", waiting, total)
			}
			g.Stop()
			link.Restore()
			g.Start()

			got := cloud.Wait("gate/#", total)
			for _, m := range got {
				fleet.Note(m.Message)
			}
			fleet.WaitArrived()
			if len(got) != total {
				t.Fatalf("%d messages arrived over a link that never broke, want %d", len(got), total)
			}
			spineCheckStamps(t, got, func(i int) spineSpan { return spans[i/(devices*perRound)] })
			g.WaitStatus("an empty buffer", func(s rig.Status) bool { return s.Buffer.Messages == 0 && s.Buffer.Dropped == 0 })
		})
	}
}

// spineCheckStamps checks that ids rise within each stream, and that the ith
// message to arrive is dated within span(i).
func spineCheckStamps(t *testing.T, got []rig.Received, span func(i int) spineSpan) {
	t.Helper()
	const slack = 5 * time.Millisecond // whole milliseconds, and two clocks read in turn
	lastOfStream := map[string]uint64{}
	for i, m := range got {
		ms, err := strconv.ParseInt(m.Properties.User("pg-time"), 10, 64)
		rig.Check(t, err)
		if at, want := time.UnixMilli(ms), span(i); at.Before(want.from.Add(-slack)) || at.After(want.to.Add(slack)) {
			t.Fatalf("message %d is dated %v, but was sent between %v and %v", i, at, want.from, want.to)
		}
		stream, digits, _ := strings.Cut(m.Properties.User("pg-id"), ":")
		n, err := strconv.ParseUint(digits, 10, 64)
		rig.Check(t, err)
		if last, known := lastOfStream[stream]; known && n <= last {
			t.Fatalf("message %d has the id %s:%d, after %d", i, stream, n, last)
		}
		lastOfStream[stream] = n
	}
}
