// Command soak keeps the real gateway under churn, uplink flaps, reloads, commands,
// a hostile device and kill -9, and checks that it loses nothing acknowledged and leaks nothing.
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
)

type flags struct {
	Duration time.Duration `default:"20m" help:"How long to run."`
	Devices  int           `default:"2000" help:"How many devices, each with one heartbeat a second."`
	Seed     uint64        `default:"1" help:"Seed of the payloads, the churn and the faults."`
}

func (f *flags) Validate() error {
	if f.Duration < time.Minute || f.Devices < len(kinds) {
		return fmt.Errorf("a soak needs at least a minute and %d devices", len(kinds))
	}
	return nil
}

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
	s := startSite(t, fleet)
	s.gateway.WaitUplink(report.UplinkUp)
	valve, hostile, faults := startValve(s), newHostileDevice(s.gateway, f.Seed), newFaults(s, f.Seed, fleet)

	var connections atomic.Int64
	live := func(d time.Duration, kills bool) []sample {
		ctx, stop := context.WithCancel(context.Background())
		var devices sync.WaitGroup
		defer devices.Wait()
		defer stop()
		for i, sender := range fleet.Devices {
			devices.Go(func() { newDevice(s, sender, i, f.Seed, kills, &connections).run(ctx) })
		}
		devices.Go(func() { hostile.run(ctx, d) })
		devices.Go(func() { valve.command(ctx) })
		return faults.inject(d, kills)
	}
	settle := func() {
		fleet.WaitArrived()
		valve.waitObeyed()
		if status := s.gateway.WaitUplink(report.UplinkUp); status.Buffer.DeadLetters > 0 {
			t.Errorf("the gateway gave up on messages: %+v", status.Buffer)
		}
	}

	live(f.Duration/3, true)
	settle()
	repeatedByKills := valve.repeated.Load()
	samples := live(f.Duration*2/3, false)
	settle()
	if n := valve.repeated.Load() - repeatedByKills; n > 0 {
		t.Errorf("%d commands came twice, with no kill", n)
	}
	faults.operator.review(fleet)
	s.gateway.Stop()

	totals := fleet.Totals()
	fmt.Printf("\n%d heartbeats arrived in order, none missing, %d of them twice\n", totals.Arrived, totals.Repeated)
	fmt.Printf("%d commands arrived, %d of them twice\n", valve.obeyed.Load(), valve.repeated.Load())
	fmt.Printf("%d connections, %d kills, %d uplink flaps, %d reloads, %d operator's commands, %d hostile acts\n",
		connections.Load(), faults.kills, faults.flaps, faults.reloads, faults.operator.commands, hostile.acts)
	for _, trend := range trends(samples) {
		fmt.Println(trend)
		if trend.grew() {
			t.Errorf("%s grew", trend.name)
		}
	}
}
