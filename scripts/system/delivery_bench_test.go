//go:build system

package system

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// BenchmarkDeliverySetAside times a backlog on a denied topic: until a message behind it
// arrives, and from a retry until all of it has.
func BenchmarkDeliverySetAside(b *testing.B) {
	for _, n := range []int{20_000, 200_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			const allowed = "topic readwrite gate/ok\ntopic readwrite pulsegate/#\n"
			acl := rig.WriteFile(b, filepath.Join(rig.TempDir(b), "acl"), allowed)
			broker := rig.StartMosquitto(b, rig.MosquittoOptions{Config: "acl_file " + acl})
			heard, g := broker.Record("gate/ok"), rig.StartGateway(b, rig.GatewayOptions{})
			device, beats := g.Endpoint(g.Open).Connect(b, mqtt.Options{ClientID: "d", Window: 1000}), mqtt.NewHeartbeats(1, 1)
			for range n {
				rig.Check(b, device.Send(beats.Next(1)))
			}
			rig.Check(b, device.Publish(mqtt.Message{Topic: "gate/ok", QoS: 1}))
			g.Options.Upstream = []string{broker.Port.URL()}
			began := time.Now()
			g.Reload()
			heard.Wait("#", 1)
			b.ReportMetric(float64(n)/time.Since(began).Seconds(), "set-aside/s")

			rig.WriteFile(b, acl, allowed+"topic write gate/#\n")
			broker.Reload()
			began = time.Now()
			g.Run("buffer", "retry", "--all")
			g.WaitStatus("they are delivered", func(s rig.Status) bool { return s.Buffer.DeadLetters == 0 })
			b.ReportMetric(float64(n)/time.Since(began).Seconds(), "released/s")
		})
	}
}
