//go:build system

package system

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func TestSpineKillLosesNothingAcknowledged(t *testing.T) {
	const kills, devices = 24, 12
	upstream := rig.StartMosquitto(t, rig.MosquittoOptions{})
	fleet := rig.NewFleet(t, 1, devices, 1)
	for _, d := range fleet.Devices[:devices/3] {
		d.QoS = 2
	}
	rig.Follow(t, upstream.Endpoint(), "gate/#", fleet.Note)
	link := rig.NewProxy(t, upstream.Port.Addr())
	link.SetRTT(20 * time.Millisecond) // so that a kill finds messages on their way up
	g := rig.NewGateway(t, rig.GatewayOptions{Upstream: []string{link.Port.URL()}, Shared: []string{"apm"}})

	random := rand.New(rand.NewPCG(1, 1))
	upTo := func(limit time.Duration) time.Duration { return time.Duration(random.Int64N(int64(limit))) }
	for kill := range kills {
		// With the uplink away the disk holds the only copy; with it back, a replay is cut short.
		if kill%4 < 2 {
			link.Cut()
		} else {
			link.Restore()
		}
		if kill%3 == 2 {
			g.Launch()
			time.Sleep(upTo(40 * time.Millisecond)) // during recovery
			g.Kill()
		}
		g.Start()
		fleet.Connect(g.As("apm"), mqtt.Options{Window: 16})
		var load sync.WaitGroup
		var served atomic.Int32
		for _, d := range fleet.Devices {
			load.Go(func() { spineLoadUntilCut(d, &served) })
		}
		if !rig.Poll(rig.Patience, func() bool { return served.Load() == devices }) {
			t.Errorf("only %d of %d devices got acknowledgements", served.Load(), devices)
		}
		time.Sleep(upTo(200 * time.Millisecond))
		g.Kill()
		load.Wait()
	}

	link.Restore()
	g.Start()
	fleet.WaitArrived()
	totals := fleet.Totals()
	t.Logf("%d heartbeats arrived through %d kills, with %d repeats", totals.Arrived, kills, totals.Repeated)
}

func spineLoadUntilCut(d *rig.Device, served *atomic.Int32) {
	defer d.Drop()
	const burst, mostBursts = 24, 1000
	for i := 0; i < mostBursts && d.Burst(burst) == nil; i++ {
		if i == 0 {
			served.Add(1)
		}
		time.Sleep(5 * time.Millisecond)
	}
}
