//go:build system

package system

import (
	"context"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// pageBeat has a device send a heartbeat each second, and returns a way to crash it.
func pageBeat(t *testing.T, from *rig.Host, address, name string) (crash func()) {
	device := rig.Endpoint{From: from, Address: address, Identity: name}.Connect(t, mqtt.Options{ClientID: name, KeepAlive: 60})
	ctx, cancel := context.WithCancel(t.Context())
	var beating sync.WaitGroup
	beating.Go(func() {
		defer device.Close()
		for ticks := time.Tick(time.Second); device.Publish(mqtt.Message{Topic: mqtt.HeartbeatTopic(name), Payload: []byte("up")}) == nil; {
			select {
			case <-ticks:
			case <-ctx.Done():
				return
			}
		}
	})
	t.Cleanup(beating.Wait)
	return cancel
}

// A real gateway loses its uplink, and a device meanwhile. Its own page and the
// monitor must each tell the one from the other. With PULSEGATE_SCREENSHOTS set,
// the story is stretched over a minute, for docs/status-page.png.
func TestPageAndMonitorTellADeviceFromTheNetwork(t *testing.T) {
	t.Parallel()
	span, linger := "600", func(time.Duration) {}
	if os.Getenv("PULSEGATE_SCREENSHOTS") != "" {
		span, linger = "60", time.Sleep
	}
	box, cloud, hall, yard := rig.NewHost(t), rig.NewHost(t), rig.NewHost(t), rig.NewHost(t)
	box.Sysctl("net/ipv6/conf/default/disable_ipv6", "1") // Chromium aborts its loads when an address appears, as a link-local one does late
	modem := rig.Cable(box, "wwan0", "192.0.2.2/24", cloud, "eth0", "192.0.2.1/24").Peer
	rig.Cable(box, "eth0", "10.0.0.1/24", hall, "eth0", "10.0.0.2/24")
	yardCable := rig.Cable(box, "eth1", "10.0.1.1/24", yard, "eth0", "10.0.1.2/24").Peer
	inHall, inYard := strings.Fields("boiler chiller meter-1 meter-2 plc-1 plc-2 pump-1 pump-2"), strings.Fields("yard-barrier yard-camera")

	m := rig.StartMosquitto(t, rig.MosquittoOptions{Host: cloud})
	monitor := monitorStart(t, m, "--keepalive", "5")
	g := rig.NewGateway(t, rig.GatewayOptions{ID: "north-mill", Host: box, HTTP: true, Upstream: []string{"mqtt://" + m.Port.At("192.0.2.1")}, Identities: append(inHall, inYard...), UpstreamConfig: `keepalive = "5s"`})
	// As installed, it has no plain listener, and so no warning of one.
	config, err := os.ReadFile(g.Config)
	rig.Check(t, err)
	rig.WriteFile(t, g.Config, regexp.MustCompile(`\[\[listener]]\n.*\nsecurity = "plain"\n.*`).ReplaceAllString(string(config), ""))
	g.Start()
	crash := map[string]func(){}
	for _, name := range inHall {
		crash[name] = pageBeat(t, hall, g.PSK.At("10.0.0.1"), name)
	}
	for _, name := range inYard {
		pageBeat(t, yard, g.PSK.At("10.0.1.1"), name)
	}
	b := pageOpenBrowser(t, box)
	b.screen(1200, 880, "light")
	b.visit("http://" + g.HTTP.Addr() + "/#span=" + span)
	b.await(`$("#census .figure").textContent`, "10 of 10 online")
	monitor.await("north-mill", "pump-2", "online")
	rig.Eventually(t, "the period to be learned", func() bool { return g.Devices()["pump-2"].PeriodMS > 0 })
	linger(7 * time.Second)

	cut := time.Now()
	modem.Down()
	b.await(`$("#headline").textContent`, "No device is in trouble. The uplink is down.")
	linger(8 * time.Second)
	crash["pump-2"]()
	b.await(`$("#headline").textContent`, "1 device has failed. The uplink is down.")
	if line := monitor.await("north-mill", "pump-2", "unknown"); line.Cause != "gateway_unreachable" {
		t.Errorf("behind a lost gateway: %+v", line)
	}
	linger(6 * time.Second)
	restored := time.Now()
	modem.Up()

	if failed := monitor.await("north-mill", "pump-2", "failed"); failed.Cause != "crashed" || failed.Since.Before(cut) || failed.Since.After(restored) {
		t.Errorf("the monitor says %+v, of an outage from %v to %v", failed, cut, restored)
	}
	monitor.awaitMetric(`pulsegate_devices{gateway="north-mill",state="online"} 9`)
	for _, line := range monitor.lines() {
		if line.State == string(report.Failed) && line.Device != "pump-2" {
			t.Errorf("the monitor blames %+v", line)
		}
	}
	b.await(`$("#headline").textContent`, "1 device has failed.")
	b.await(`const left = (s) => $(s).getBoundingClientRect().left, band = $("#devices .outage").getBoundingClientRect();
		band.left - 5 < left("#devices .bar.failed") && left("#devices .bar.failed") < band.right`, "true")
	b.await(`$("#chart .verdict").textContent != "peak 0 messages"`, "true")
	linger(4 * time.Second)

	yardCable.Down()
	b.await(`$("#headline").textContent`, "1 device has failed. 2 devices are cut off by the local network.")
	b.await(`$("#incidents b").textContent.includes("eth1") && $$("#incidents button").map((n) => n.textContent).join()`, "yard-barrier,yard-camera")
	monitor.WaitOutput(`"text":"north-mill incident: `)
	if events := g.Run("events"); !strings.Contains(events, "  incident\n") || !strings.Contains(events, "via eth1") {
		t.Errorf("the events are\n%s", events)
	}
	if failed := g.Metric(`pulsegate_devices{gateway="north-mill",state="failed"}`); failed != 1 {
		t.Errorf("the metrics count %v failed", failed)
	}
	linger(time.Until(cut.Add(46 * time.Second)))
	b.photograph("status-page")
	b.eval(`$("#devices .row").click()`)
	b.await(`$("dialog").open && $("#detail-history strong").textContent`, "failed: crashed")
	b.photograph("evidence")

	yardCable.Up()
	b.await(`$("#incidents .left .note").textContent.includes("ended")`, "true")
	b.wantNoFaults()
}

// BenchmarkPage asks a real gateway that knows 10,000 devices.
func BenchmarkPage(b *testing.B) {
	g := rig.StartGateway(b, rig.GatewayOptions{HTTP: true})
	fleet := rig.NewFleet(b, 1, 10_000, 0)
	fleet.Connect(g.Endpoint(g.Plain), mqtt.Options{})
	fleet.Burst(1)
	for name, path := range map[string]string{"overview": "/api/overview", "metrics": "/metrics"} {
		b.Run(name, func(b *testing.B) {
			before := g.CPU()
			for b.Loop() {
				if code, body := g.Get(path); code != 200 || !strings.Contains(body, "10000") {
					b.Fatalf("%d: %.200s", code, body)
				}
			}
			b.ReportMetric((g.CPU()-before).Seconds()*1000/float64(b.N), "cpu-ms/op")
		})
	}
}
