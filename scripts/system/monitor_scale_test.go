//go:build system

package system

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

// BenchmarkMonitor times each interface once on a fleet of 100 devices a gateway.
func BenchmarkMonitor(b *testing.B) {
	for _, devices := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(devices), func(b *testing.B) {
			host := rig.NewHost(b)
			m := rig.StartMosquitto(b, rig.MosquittoOptions{Host: host})
			var site *monitorSite
			for i := range devices / 100 {
				site = monitorConnectSite(b, m, fmt.Sprint("gw-", i), 100)
			}
			timed := func(name string, times int, work func()) {
				began := time.Now()
				for range times {
					work()
				}
				b.ReportMetric(time.Since(began).Seconds()*1000/float64(times), name+"-ms")
			}
			var monitor *monitorRun
			replayed := fmt.Sprint("pulsegate_monitor_reports_total ", devices+devices/100)
			timed("start", 1, func() { monitor = monitorStart(b, m); monitor.awaitMetric(replayed) })
			b.ReportMetric(float64(monitor.PeakRSS())/(1<<20), "peak-MiB")
			b.ReportMetric(float64(monitor.CPU().Milliseconds()), "start-cpu-ms")
			monitor.Terminate()
			timed("restart", 1, func() { monitor.start(); monitor.awaitMetric(replayed) })
			timed("overview", 20, func() { monitor.get("/api/overview") })
			timed("search", 20, func() { monitor.get("/api/overview?search=PLC-9") })
			timed("metrics", 5, func() { monitor.get("/metrics") })

			browser := pageOpenBrowser(b, host)
			timed("page", 1, func() {
				browser.visit("http://" + monitor.http.Addr() + "/")
				browser.await(`$$("#devices .row").length`, "50")
			})
			timed("table", 1, func() {
				if lines := strings.Count(host.Run(rig.Binary(b), "monitor", "--url", m.Port.URL(), "--table"), "\n"); lines < devices {
					b.Fatalf("the table has %d lines", lines)
				}
			})

			monitor.Terminate()
			monitor = monitorStart(b, m, "--unpack")
			monitor.awaitMetric(replayed)
			timed("unpack", 1, func() {
				for first := 1; first < devices; first += 2000 {
					site.batch(first, first+1999, func(n int) string { return fmt.Sprintf("gate/plc-%d/heartbeat", n) })
				}
				monitor.awaitMetric(fmt.Sprint("pulsegate_monitor_unpacked_total ", devices))
			})
			b.ReportMetric(0, "ns/op")
		})
	}
}

// BenchmarkMonitorOnAStockBroker times a first start that has to ask again for most verdicts.
func BenchmarkMonitorOnAStockBroker(b *testing.B) {
	for _, devices := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(devices), func(b *testing.B) {
			m := rig.StartMosquitto(b, rig.MosquittoOptions{Config: monitorStockBroker})
			for i := range devices / 100 {
				monitorConnectSite(b, m, fmt.Sprint("gw-", i), 100)
			}
			for b.Loop() {
				monitor := monitorStart(b, m)
				rig.Eventually(b, "every verdict", func() bool { return strings.Count(monitor.Stdout(), "\n") >= devices+devices/100 })
				monitor.Terminate()
			}
		})
	}
}

// BenchmarkPubSub sends lines at QoS 1 from pub, through Mosquitto, to sub.
func BenchmarkPubSub(b *testing.B) {
	for _, lines := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(lines), func(b *testing.B) {
			m := rig.StartMosquitto(b, rig.MosquittoOptions{})
			input := strings.Repeat(strings.Repeat("x", 99)+"\n", lines)
			for b.Loop() {
				sub := pubsubListen(b, m, fmt.Sprint("-q 1 -C ", lines+1))
				rig.Must(b, pubsubFeed(pubsubCommand(b, "pub -p %s -q 1 -t t/a -l", m.Port), input))
				if sub.Wait().Stdout != "ready\n"+input {
					b.Fatal("lines were lost")
				}
			}
		})
	}
}
