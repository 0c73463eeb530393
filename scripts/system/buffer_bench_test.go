//go:build system

package system

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// BenchmarkBufferSlowSync has the kernel hold each of the gateway's syncs for 20 ms.
func BenchmarkBufferSlowSync(b *testing.B) {
	const devices = 100
	g := rig.StartGateway(b, rig.GatewayOptions{Shared: []string{"apm"}, Wrapper: bufferTamper(b, "delay_exit=20000")})
	fleet := rig.NewFleet(b, 1, devices, 1)
	fleet.Connect(g.As("apm"), mqtt.Options{Window: 16})
	began := time.Now()
	rig.Check(b, fleet.Devices[0].Burst(1))
	if took := time.Since(began); took < 20*time.Millisecond {
		b.Fatalf("an acknowledgement took only %v", took)
	}
	const each = 2000
	for b.Loop() {
		fleet.Burst(each)
	}
	b.ReportMetric(float64(b.N*devices*each)/b.Elapsed().Seconds(), "acks/s")
}

// BenchmarkBufferBacklog fills the real gateway over TLS-PSK, kills it, and starts it again.
func BenchmarkBufferBacklog(b *testing.B) {
	const devices = 100
	for _, size := range []struct {
		name  string
		count int
	}{{"1-million", 1e6}, {"10-million", 1e7}} {
		b.Run(size.name, func(b *testing.B) {
			for b.Loop() {
				g := rig.StartGateway(b, rig.GatewayOptions{Shared: []string{"apm"}, Config: "[buffer]\nmax_size = \"1GiB\""})
				fleet := rig.NewFleet(b, 1, devices, 1)
				fleet.Connect(g.As("apm"), mqtt.Options{Window: 16})
				fleet.Burst(size.count / devices)
				b.ReportMetric(float64(g.CPU().Nanoseconds())/float64(size.count), "cpu-ns/msg")
				b.ReportMetric(float64(g.PeakRSS())/1e6, "peak-RSS-MB")
				g.Kill()
				began := time.Now()
				g.Start()
				b.ReportMetric(time.Since(began).Seconds()*1000, "start-ms")
				info, err := os.Stat(filepath.Join(g.StateDir, "buffer.db"))
				rig.Check(b, err)
				b.ReportMetric(float64(info.Size())/float64(size.count), "disk-B/msg")
				if kept := g.Status().Buffer.Messages; kept < int64(size.count) {
					b.Errorf("only %d messages wait", kept)
				}
			}
		})
	}
}

// BenchmarkBufferPriority gives a route priority beside a long backlog, which the reload then reads.
// Meanwhile a device publishes at QoS 1, and its slowest acknowledgement counts.
func BenchmarkBufferPriority(b *testing.B) {
	const devices, each = 100, 20000
	g := rig.StartGateway(b, rig.GatewayOptions{Shared: []string{"apm"}})
	fleet := rig.NewFleet(b, 1, devices, 1)
	fleet.Connect(g.As("apm"), mqtt.Options{Window: 16})
	fleet.Burst(each)
	for range 50 { // until the gateway knows that this one now waits for each acknowledgement
		rig.Check(b, fleet.Devices[0].Burst(1))
	}
	var slowest time.Duration
	reloaded, done := make(chan struct{}), make(chan error)
	go func() {
		for err := error(nil); ; {
			select {
			case <-reloaded:
				done <- err
				return
			default:
				began := time.Now()
				err = cmp.Or(err, fleet.Devices[0].Burst(1))
				slowest = max(slowest, time.Since(began))
			}
		}
	}()
	for n := 0; b.Loop(); n++ {
		g.Options.Config = fmt.Sprintf("[[route]]\ndirection = 'up'\nfilter = 'gate/+/alarm%d'\npriority = true\n[[route]]\ndirection = 'up'\nfilter = 'gate/#'", n)
		g.Reload()
	}
	close(reloaded)
	rig.Check(b, <-done)
	b.ReportMetric(b.Elapsed().Seconds()/float64(b.N)/(devices*each/1e6), "s/million")
	b.ReportMetric(slowest.Seconds()*1000, "slowest-ack-ms")
}

// BenchmarkBufferWear counts what the real gateway sends to its disk, while 100
// devices each send a QoS 0 heartbeat a second. Use -benchtime 60x for a minute.
func BenchmarkBufferWear(b *testing.B) {
	const devices = 100
	for _, state := range []string{"offline", "online", "idle"} {
		b.Run(state, func(b *testing.B) {
			upstream := rig.FreePort(b)
			if state != "offline" {
				upstream = rig.StartMosquitto(b, rig.MosquittoOptions{}).Port
			}
			g := rig.StartGateway(b, rig.GatewayOptions{Shared: []string{"apm"}, Upstream: []string{upstream.URL()}})
			fleet, tick := rig.NewFleet(b, 1, devices, 0), time.Tick(time.Second/devices)
			if state != "idle" {
				fleet.Connect(g.As("apm"), mqtt.Options{})
			}
			second := func() {
				for _, d := range fleet.Devices {
					if <-tick; state != "idle" {
						rig.Check(b, d.Beat())
					}
				}
			}
			for range 8 { // the devices' first verdicts are written once
				second()
			}
			before := g.BytesWritten()
			for b.Loop() {
				second()
			}
			b.ReportMetric(float64(g.BytesWritten()-before)/float64(b.N*devices), "written-B/msg")
		})
	}
}
