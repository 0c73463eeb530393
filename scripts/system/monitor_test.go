//go:build system

package system

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func TestMonitorKeepsItsPlaceThroughKills(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"5", "311"} {
		m := rig.StartMosquitto(t, rig.MosquittoOptions{})
		monitor := monitorStart(t, m, "-V", version)
		site := monitorConnectSite(t, m, "gw", 0)
		seen := map[string]int{}
		collect := func() {
			for _, line := range monitor.lines() {
				seen[line.ID]++
			}
		}
		for round := range 4 {
			for i := range 500 {
				site.judge(fmt.Sprint("plc-", i%100), report.States[(round*5+i/100)%2*2], "", time.Duration(2000-site.n)*time.Second)
			}
			site.drain()
			time.Sleep(time.Duration(round) * 5 * time.Millisecond) // to die at different points of the work
			monitor.Kill()
			collect()
			monitor.start()
		}
		site.judge("last", report.Left, "", 0)
		site.drain()
		monitor.await("gw", "last", "left")
		if result := monitor.Terminate(); result.Code != 0 {
			t.Fatalf("SIGTERM gave %d", result.Code)
		}
		collect()
		for n := range site.n {
			if id := fmt.Sprint("k3x9:", n+1); seen[id] == 0 {
				t.Fatalf("MQTT %s: verdict %s was lost", version, id)
			}
		}

		// After a clean stop nothing is repeated, though the broker replays all that it retains.
		site.outage(time.Minute, time.Second)
		site.drain()
		monitor.start()
		monitor.awaitMetric("pulsegate_monitor_reports_total 103")
		site.judge("after", report.Left, "", 0)
		site.drain()
		monitor.await("gw", "after", "left")
		if lines := monitor.lines(); len(lines) != 2 || lines[0].Type != "uplink_outage" {
			t.Errorf("MQTT %s: after a restart it printed %+v", version, lines)
		}
	}
}

func TestMonitorOutlastsItsBrokerAndJunk(t *testing.T) {
	t.Parallel()
	m := rig.StartMosquitto(t, rig.MosquittoOptions{})
	monitor := monitorStart(t, m, "-V", "311") // on which the broker cannot hold back the oversize one
	m.Kill()
	rig.Eventually(t, "/healthz to fail", func() bool { code, _ := monitor.get("/healthz"); return code == 503 })
	m.Start()
	monitor.WaitOutput("lost the session")

	site := monitorConnectSite(t, m, "gw", 1)
	for _, payload := range []string{"\x00\xff", `{"state":"fine"}`, strings.Repeat("[", 20_000), strings.Repeat(" ", 3<<20)} {
		rig.Check(t, site.Publish(mqtt.Message{Topic: "pulsegate/gw/devices/plc-1", Payload: []byte(payload), QoS: 1}))
	}
	monitor.awaitMetric("pulsegate_monitor_ignored_total 4")
	monitor.awaitMetric(`pulsegate_devices{gateway="gw",state="online"} 1`)
	rig.Check(t, site.Publish(mqtt.Message{Topic: "pulsegate/gw/devices/plc-1", QoS: 1, Retain: true}))
	monitor.awaitMetric(`pulsegate_devices{gateway="gw",state="online"} 0`)
}

func TestMonitorCallsItsWebhookThroughFailureAndRestart(t *testing.T) {
	t.Parallel()
	var (
		mu      sync.Mutex
		working bool
		calls   []string
	)
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		if !working || r.Header.Get("Authorization") != "Bearer sesame" {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		line := rig.Decode[monitorLine](t, body)
		calls = append(calls, line.Device+" "+line.State)
	}))
	defer hook.Close()
	m := rig.StartMosquitto(t, rig.MosquittoOptions{})
	site := monitorConnectSite(t, m, "gw", 50)
	monitor := monitorStart(t, m, "--webhook", hook.URL, "--webhook-token-file", rig.WriteFile(t, filepath.Join(m.Dir, "token"), "sesame\r\n"))
	site.judge("plc-7", report.Failed, report.Hung, 0)
	site.drain()
	site.Close()
	monitor.awaitMetric("pulsegate_monitor_webhook_backlog 2")
	monitor.Kill()
	mu.Lock()
	working = true
	mu.Unlock()
	monitor.start()
	monitor.awaitMetric("pulsegate_monitor_webhook_backlog 0")
	mu.Lock()
	defer mu.Unlock()
	if got := strings.Join(calls, ","); got != "plc-7 failed, unreachable" {
		t.Errorf("the calls were %q", got)
	}
}

func TestMonitorPrintsTextAndATable(t *testing.T) {
	t.Parallel()
	m := rig.StartMosquitto(t, rig.MosquittoOptions{})
	north, south := monitorConnectSite(t, m, "north", 2), monitorConnectSite(t, m, "south", 1)
	north.judge("phone-1", report.Failed, report.Silent, time.Hour)
	north.judge("plc-2", report.Failed, report.Crashed, time.Hour, "It closed.\x1b[2J\nforged")
	north.drain()
	south.judge("phone-1", report.Online, "", time.Hour)
	south.drain()

	command := rig.Cmd{Args: []string{rig.Binary(t), "monitor", "--url", m.Port.URL(), "--roaming", "phone-*"}, Env: []string{"XDG_STATE_HOME=" + m.Dir}}
	first := rig.Start(t, command)
	first.WaitOutput(`north/plc-2  failed (crashed): It closed.\x1b[2J\nforged`)
	first.WaitOutput("south  gateway online: version 0.1.0, config 5d41402a")
	second := rig.Start(t, command)
	second.WaitOutput("keeps no place")
	second.WaitOutput("south/phone-1  online")

	south.Close()
	first.WaitOutput("south  gateway unreachable (connection lost); its devices are unknown (gateway_unreachable)")
	command.Args = append(command.Args, "--table")
	table := regexp.MustCompile(`\b[12]h\b`).ReplaceAllString(rig.Must(t, command), "Nh")
	for _, row := range []string{
		`north +online +0.1.0 +5d41402a +0 \(0%\) +- +\d+s ago +- +1 online, 1 failed`, `south +unreachable +- .* 2 unknown`,
		`north +plc-2 +Nh +failed \(crashed\)`, `south +phone-1 +\d+s +unknown \(gateway unreachable\)`,
	} {
		if !regexp.MustCompile(row).MatchString(table) || strings.Contains(table, "silent") {
			t.Errorf("no row like %q, or a roamer's old verdict, in\n%s", row, table)
		}
	}
}

// As it is installed, Mosquitto drops what does not fit a queue of 1,000.
const monitorStockBroker = "max_inflight_messages 20\nmax_queued_messages 1000\nset_tcp_nodelay false"

func TestMonitorGetsALargeFleetFromAStockBroker(t *testing.T) {
	t.Parallel()
	for _, program := range []string{rig.MosquittoDebian, rig.Mosquitto20} {
		m := rig.StartMosquitto(t, rig.MosquittoOptions{Program: program, Config: monitorStockBroker})
		for i, devices := range append(slices.Repeat([]int{10, 90}, 20), 400, 500, 600, 700, 800) {
			monitorConnectSite(t, m, fmt.Sprint("gw-", i), devices)
		}
		for _, version := range []string{"5", "311"} {
			table := rig.Run(t, rig.Binary(t), "monitor", "--url", m.Port.URL(), "--table", "--json", "-V", version)
			if fleet := rig.Decode[struct{ Devices []rig.Verdict }](t, []byte(table)); len(fleet.Devices) != 5000 {
				t.Errorf("%s, MQTT %s: %d of 5,000 devices", program, version, len(fleet.Devices))
			}
		}
	}
}
