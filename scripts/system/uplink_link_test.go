//go:build system

package system

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/bridge/format"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// uplinkBacklog returns a stopped gateway that holds each device's heartbeats, and the link that it will drain them over.
func uplinkBacklog(t testing.TB, broker *rig.Mosquitto, config string, fleet *rig.Fleet, each int) (*rig.Gateway, *rig.Proxy) {
	link := rig.NewProxy(t, broker.Port.Addr())
	link.Cut()
	g := rig.StartGateway(t, rig.GatewayOptions{Upstream: []string{link.Port.URL()}, UpstreamConfig: config, Config: "[liveness]\nignore = ['*']"})
	fleet.Connect(g.Endpoint(g.Plain), mqtt.Options{Window: 64})
	fleet.Burst(each)
	g.Stop()
	link.Restore()
	return g, link
}

func TestUplinkHoldsOnA64kbitLinkWith800ms(t *testing.T) {
	t.Parallel()
	broker := rig.StartMosquitto(t, rig.MosquittoOptions{})
	heard, fleet := broker.Record("gate/#", "pulsegate/+/events"), rig.NewFleet(t, 1, 10, 1)
	g, link := uplinkBacklog(t, broker, "keepalive = '5s'", fleet, 2000)
	link.SetRTT(800 * time.Millisecond)
	link.SetRate(64_000 / 8)
	g.Options.Config += "\n[[route]]\ndirection = 'up'\nfilter = 'gate/+/photo'\npriority = true\n[[route]]\ndirection = 'up'\nfilter = 'gate/#'"
	g.Configure()
	g.Start()
	heard.Wait("gate/+/heartbeat", 200)

	// It takes longer than the keep-alive, and than the patience for a small message.
	photo := mqtt.Message{Topic: "gate/camera/photo", Payload: bytes.Repeat([]byte("x"), 90_000), QoS: 1}
	rig.Check(t, g.Endpoint(g.Open).Connect(t, mqtt.Options{ClientID: "camera"}).Publish(photo))
	heard.Wait(photo.Topic, 1)
	heard.Wait("gate/+/heartbeat", len(heard.Messages("gate/+/heartbeat"))+50)
	if n := link.Accepted.Load(); n != 1 || g.Status().Uplink.State != report.UplinkUp {
		t.Errorf("%d connections; %+v", n, g.Status().Uplink)
	}
}

func TestUplinkURLsFailOverAndBack(t *testing.T) {
	t.Parallel()
	primary, backup := rig.StartMosquitto(t, rig.MosquittoOptions{}), rig.StartMosquitto(t, rig.MosquittoOptions{})
	link := rig.NewProxy(t, primary.Port.Addr())
	g := rig.StartGateway(t, rig.GatewayOptions{Upstream: []string{link.Port.URL(), backup.Port.URL()}})
	device := g.Endpoint(g.Open).Connect(t, mqtt.Options{ClientID: "d"})
	for i, step := range []struct {
		do     func()
		broker *rig.Mosquitto
		url    string
	}{{func() {}, primary, link.Port.URL()}, {link.Cut, backup, backup.Port.URL()}, {link.Restore, primary, link.Port.URL()}} {
		topic := fmt.Sprint("gate/d/", i)
		heard := step.broker.Record(topic)
		step.do()
		g.WaitStatus("it is at "+step.url, func(s rig.Status) bool { return s.Uplink.State == report.UplinkUp && s.Uplink.URL == step.url })
		rig.Check(t, device.Publish(mqtt.Message{Topic: topic, QoS: 1}))
		heard.Wait(topic, 1)
	}
}

// BenchmarkUplinkDrain drains 300,000 heartbeats of 100 devices at a round trip
// of 200 ms. The time runs from the gateway's start to the last arrival.
func BenchmarkUplinkDrain(b *testing.B) {
	const devices, each = 100, 10_000
	for _, c := range []struct {
		name, config string
		window       int
	}{
		{"raw", "", 65535}, {"raw311", "protocol = '3.1.1'", 65535}, {"batch", "format = 'batch'", 20},
	} {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				broker := rig.StartMosquitto(b, rig.MosquittoOptions{Config: fmt.Sprint("max_inflight_messages ", c.window)})
				fleet := rig.NewFleet(b, 1, devices, 1)
				rig.Follow(b, broker.Endpoint(), "gate/#", fleet.Note)
				rig.Follow(b, broker.Endpoint(), format.BatchTopic("gw"), func(m mqtt.Message) {
					_, items, _ := format.ParseBatch(m.Payload) // the ledger misses what a bad one held
					for _, it := range items {
						fleet.Note(mqtt.Message{Topic: it.Topic, Payload: it.Payload})
					}
				})
				g, link := uplinkBacklog(b, broker, c.config, fleet, each)
				link.SetRTT(200 * time.Millisecond)
				began := time.Now()
				g.Start()
				fleet.WaitArrived()
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(devices*each/fleet.Totals().Latest.Sub(began).Seconds(), "msg/s")
				b.ReportMetric(float64(link.Sent.Load())/(devices*each), "bytes/msg")
				b.ReportMetric(float64(g.CPU().Microseconds())/(devices*each), "cpu-µs/msg")
				b.ReportMetric(float64(g.PeakRSS())/1e6, "peak-MB")
				g.Stop()
			}
		})
	}
}
