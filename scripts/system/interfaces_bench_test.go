//go:build system

package system

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// timed reports how long step takes, in milliseconds.
func timed(b *testing.B, name string, step func()) {
	began := time.Now()
	step()
	b.ReportMetric(float64(time.Since(began).Microseconds())/1000, name+"-ms")
}

// BenchmarkCommands times each command, as a new process, on fleets of several sizes.
func BenchmarkCommands(b *testing.B) {
	for _, devices := range []int{10, 10_000, 100_000} {
		b.Run(fmt.Sprint(devices), func(b *testing.B) {
			g := rig.StartGateway(b, rig.GatewayOptions{HTTP: true, Config: "[liveness]\nmax_devices = 200000"})
			poller, names := g.Endpoint(g.Open).Connect(b, mqtt.Options{ClientID: "poller", Window: 1000}), make([]string, devices)
			for i := range names {
				names[i] = mqtt.DeviceName(i)
				rig.Check(b, poller.Send(mqtt.Message{Topic: mqtt.HeartbeatTopic(names[i]), QoS: 1}))
			}
			rig.Check(b, poller.Drain())
			g.WaitStatus("the roster", func(s rig.Status) bool { return s.Devices[report.Online] >= devices })
			keyFile := rig.WriteFile(b, filepath.Join(g.Dir, "psk_file"), rig.KeyFile(names...))
			for _, command := range []string{
				"key import " + keyFile, "key add one", "key list", "key revoke one", "check", "reload",
				"status", "devices", "devices --json", "devices " + names[0], "events", "buffer",
			} {
				args := strings.Fields(command)
				timed(b, filepath.Base(strings.Join(args[:min(2, len(args))], "-")), func() { g.Run(args...) })
			}
			timed(b, "metrics", func() { g.Get("/metrics") })
		})
	}
}

// BenchmarkPayloads takes small and large messages through each way in and out.
func BenchmarkPayloads(b *testing.B) {
	for _, load := range []struct{ count, size int }{{10_000, 16}, {100_000, 16}, {20, 100_000}, {200, 100_000}} {
		for _, format := range []string{"raw", "envelope", "batch"} {
			b.Run(fmt.Sprintf("%dx%dB/%s", load.count, load.size, format), func(b *testing.B) {
				cloud := rig.NewMosquitto(b, rig.MosquittoOptions{})
				g := rig.StartGateway(b, rig.GatewayOptions{
					UpstreamConfig: fmt.Sprintf("format = %q", format),
					Config:         "[buffer]\nmax_size = '1GiB'\n[limits]\nmemory = '128MiB'\nmax_retained_bytes = '64MiB'\n[liveness]\nignore = ['*']",
				})
				client := g.Endpoint(g.Open).Connect(b, mqtt.Options{ClientID: "c", Window: 100})
				random, payload := rand.NewChaCha8([32]byte{}), make([]byte, load.size)
				timed(b, "retain", func() {
					for i := range load.count {
						_, _ = random.Read(payload)
						rig.Check(b, client.Send(mqtt.Message{Topic: fmt.Sprintf("gate/%d/state", i), Payload: payload, QoS: 1, Retain: true}))
					}
					rig.Check(b, client.Drain())
				})
				timed(b, "wildcard", func() {
					rig.Check(b, client.Subscribe("gate/+/state", 0))
					for range load.count {
						_, err := client.Next()
						rig.Check(b, err)
					}
				})
				timed(b, "export", func() { g.Run("buffer", "export") })
				g.Stop()
				cloud.Start()
				g.Options.Upstream = []string{cloud.Port.URL()}
				g.Configure()
				timed(b, "start", g.Start)
				timed(b, "drain", func() { g.WaitStatus("the drain", func(s rig.Status) bool { return s.Buffer.Messages == 0 }) })
			})
		}
	}
}
