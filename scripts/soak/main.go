// Command soak keeps the real gateway under churn, uplink flaps, reloads, a hostile
// device and kill -9, and checks that it loses nothing acknowledged and leaks nothing.
package main

import (
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/alecthomas/kong"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

type flags struct {
	Duration time.Duration `default:"20m" help:"How long to run."`
	Devices  int           `default:"2000" help:"How many devices, each with one heartbeat a second."`
	Seed     uint64        `default:"1" help:"Seed of the payloads, the churn and the faults."`
}

func (f *flags) Validate() error {
	if f.Duration < time.Minute || f.Devices < len(habits) {
		return fmt.Errorf("a soak needs at least a minute and %d devices", len(habits))
	}
	return nil
}

const sharedIdentity = "fleet"

func main() {
	var f flags
	kong.Parse(&f, kong.Description("Soak the gateway. The exit code is 1 if it lost, reordered or leaked anything."))
	if !rig.Scope(func(t rig.T) { soak(t, f) }) {
		fmt.Println("FAILED")
		os.Exit(1)
	}
	fmt.Println("passed")
}

// A kill resets whatever has leaked, and loses QoS 0 lawfully. So the first part
// of a soak has the kills, and the rest is one long life that has to stay flat
// and lose nothing at all.
func soak(t rig.T, f flags) {
	rig.RaiseFileLimit(t, uint64(f.Devices)+2000)
	fleet := rig.NewFleet(t, f.Seed, f.Devices, 1)
	upstream := rig.StartMosquitto(t, rig.MosquittoOptions{})
	rig.Follow(t, upstream.Endpoint(), "gate/#", fleet.Note)
	rig.Follow(t, upstream.Endpoint(), "pulsegate/+/events", func(m mqtt.Message) { checkEvent(t, m) })
	link := rig.NewProxy(t, upstream.Port.Addr())
	link.SetRTT(40 * time.Millisecond)

	options := rig.GatewayOptions{
		Upstream: []string{link.Port.URL()}, Identities: []string{tenantName}, Shared: []string{sharedIdentity}, HTTP: true,
	}
	for i, d := range fleet.Devices {
		if habitOf(i).ownKey {
			options.Identities = append(options.Identities, d.Beats.Device)
		}
	}
	g := rig.StartGateway(t, options)
	s := newStorm(t, f, g, link, fleet)

	var connections atomic.Int64
	hostile := newTenant(g, f.Seed)
	live := func(d time.Duration, kills bool) []sample {
		ctx, stop := context.WithCancel(context.Background())
		var devices sync.WaitGroup
		defer devices.Wait()
		defer stop()
		for i, device := range fleet.Devices {
			devices.Go(func() { newActor(g, device, i, f.Seed, kills, &connections).run(ctx) })
		}
		devices.Go(func() { hostile.run(ctx, d) })
		return s.blow(d, kills)
	}
	settle := func() {
		fleet.WaitArrived()
		if status := g.WaitUplink(report.UplinkUp); status.Buffer.DeadLetters > 0 {
			t.Errorf("the gateway gave up on messages: %+v", status.Buffer)
		}
	}

	live(f.Duration/3, true)
	settle()
	samples := live(f.Duration*2/3, false)
	settle()
	g.Stop()

	totals := fleet.Totals()
	fmt.Printf("\n%d heartbeats arrived in order, none missing, %d of them twice\n", totals.Arrived, totals.Repeated)
	fmt.Printf("%d connections, %d kills, %d uplink flaps, %d reloads, %d hostile acts\n",
		connections.Load(), s.kills, s.flaps, s.reloads, hostile.acts)
	for _, trend := range trends(samples) {
		fmt.Println(trend)
		if trend.grew() {
			t.Errorf("%s grew", trend.name)
		}
	}
}
