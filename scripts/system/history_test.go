//go:build system

package system

import (
	"encoding/csv"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
)

type historyRow struct {
	Gateway, Device string
	Outages         int
	Seconds         map[string]float64
}

func historyFind(t *testing.T, output, device string) historyRow {
	t.Helper()
	rows := rig.Decode[[]historyRow](t, []byte(output))
	i := slices.IndexFunc(rows, func(r historyRow) bool { return r.Device == device })
	if i < 0 {
		t.Fatalf("%s is not in %s", device, output)
	}
	return rows[i]
}

// want allows a second for rounding at either end, beside the bounds that the test measured.
func (r historyRow) want(t *testing.T, owner string, least, most time.Duration) {
	t.Helper()
	if got, ok := r.Seconds[owner]; !ok || got < least.Seconds()-1 || got > most.Seconds()+1 {
		t.Errorf("%s should have from %v to %v as %s: %v", r.Device, least, most, owner, r.Seconds)
	}
}

func historyAwait(t *testing.T, g *rig.Gateway, device string, state report.State) {
	t.Helper()
	rig.Eventually(t, device+" to be "+string(state), func() bool { return g.Devices()[device].State == state })
}

func TestHistoryOutlastsCrashesAndSaysWhoseTheTimeWas(t *testing.T) {
	t.Parallel()
	const formula = "=2-1"
	began := time.Now()
	g := rig.StartGateway(t, rig.GatewayOptions{Identities: []string{"pump", formula}, Env: []string{"RUNTIME_DIRECTORY="}}) // as without systemd
	crash := pageBeat(t, nil, g.PSK.Addr(), "pump")
	pageBeat(t, nil, g.PSK.Addr(), formula)
	historyAwait(t, g, "pump", report.Online)
	historyAwait(t, g, formula, report.Online)
	online := time.Now()

	time.Sleep(3 * time.Second) // each sleep here is time for the report to count
	crash()
	crashed := time.Now()
	historyAwait(t, g, "pump", report.Failed)
	pageBeat(t, nil, g.PSK.Addr(), "pump")
	historyAwait(t, g, "pump", report.Online)
	down := time.Since(crashed)
	time.Sleep(4 * time.Second)

	up := time.Since(online)
	g.Kill()
	killed := time.Now()
	time.Sleep(3 * time.Second)
	stopped := historyFind(t, g.Run("report", "--json"), formula)
	stopped.want(t, "gateway", 3*time.Second, time.Since(killed)+2*time.Second)
	if events := g.Run("events", "--since", "1h"); !strings.Contains(events, "pump: failed (crashed)") {
		t.Errorf("the stopped gateway's events are\n%s", events)
	}

	g.Start()
	pageBeat(t, nil, g.PSK.Addr(), "pump")
	pageBeat(t, nil, g.PSK.Addr(), formula)
	historyAwait(t, g, "pump", report.Online)
	historyAwait(t, g, formula, report.Online)
	off := time.Since(killed)
	output := g.Run("report", "--json", "--since", "1h")
	pump, steady := historyFind(t, output, "pump"), historyFind(t, output, formula)
	pump.want(t, "device", 4*time.Second, down)
	steady.want(t, "device", 0, 0)
	steady.want(t, "online", up-2*time.Second, time.Since(began)-3*time.Second)
	steady.want(t, "gateway", 3*time.Second, off+2*time.Second)
	var sum float64
	for _, seconds := range pump.Seconds {
		sum += seconds
	}
	if math.Round(sum) != 3600 || len(pump.Seconds) != 7 || pump.Outages != 1 || strings.Index(output, "pump") > strings.Index(output, formula) {
		t.Errorf("the report is %s", output)
	}
	table, err := csv.NewReader(strings.NewReader(g.Run("report", "--csv"))).ReadAll()
	if rig.Check(t, err); len(table) != 3 || table[2][1] != "'"+formula {
		t.Errorf("the CSV is %q", table)
	}
	for _, command := range [][]string{{"events"}, {"devices", "pump"}} {
		if text := g.Run(command...); !strings.Contains(text, "failed (crashed)") {
			t.Errorf("after a restart, %s gives\n%s", command, text)
		}
	}
	g.Stop()
}

// The service has $RUNTIME_DIRECTORY, and an operator's shell has not.
func TestHistoryDatesTheCrashOfAServiceForAnOperator(t *testing.T) {
	t.Parallel()
	run := rig.TempDir(t)
	rig.Check(t, os.Mkdir(filepath.Join(run, "pulsegate"), 0o755))
	g := rig.StartGateway(t, rig.GatewayOptions{Identities: []string{"pump"}, Env: []string{"RUNTIME_DIRECTORY=" + filepath.Join(run, "pulsegate")}})
	began := time.Now()
	pageBeat(t, nil, g.PSK.Addr(), "pump")
	historyAwait(t, g, "pump", report.Online)
	time.Sleep(6 * time.Second) // nothing is written to disk meanwhile
	g.Kill()
	shell := g.Command("report", "--json")
	shell.Env = append(shell.Env, "RUNTIME_DIRECTORY=")
	shell.Args = append([]string{"unshare", "--mount", "--propagation=private", "sh", "-c", `mount --bind "$0" /run && exec "$@"`, run}, shell.Args...)
	historyFind(t, rig.Must(t, shell), "pump").want(t, "online", 3*time.Second, time.Since(began))
}

func TestHistoryOutlastsAFullDiskAndAPowerCut(t *testing.T) {
	t.Parallel()
	volume := rig.NewExt4(t, rig.TempDir(t), 32<<20)
	g := rig.StartGateway(t, rig.GatewayOptions{StateDir: volume.Dir + "/state", Identities: []string{"pump"}})
	crash := pageBeat(t, nil, g.PSK.Addr(), "pump")
	historyAwait(t, g, "pump", report.Online)
	remembered := func() bool { return strings.Contains(g.Run("events"), "pump: failed (crashed)") }

	free := volume.Fill()
	crash()
	g.WaitStatus("the history to fail", func(s rig.Status) bool { return s.Warns("history_failing") })
	rig.Eventually(t, "the verdict to be shown all the same", remembered)
	free()
	g.WaitStatus("the history to recover", func(s rig.Status) bool { return !s.Warns("history_failing") })

	volume.CutPower()
	g.Kill()
	volume.Reboot()
	if !remembered() {
		t.Errorf("after the power cut the events are\n%s", g.Run("events"))
	}
}

func TestHistoryChargesAFreezeToTheGatewayAndASilenceToMaintenance(t *testing.T) {
	t.Parallel()
	m := rig.StartMosquitto(t, rig.MosquittoOptions{})
	monitor := monitorStart(t, m)
	g := rig.StartGateway(t, rig.GatewayOptions{Upstream: []string{m.Port.URL()}, Identities: []string{"pump", "valve"}})
	crash := pageBeat(t, nil, g.PSK.Addr(), "pump")
	pageBeat(t, nil, g.PSK.Addr(), "valve")
	monitor.await("gw", "pump", "online")
	monitor.await("gw", "valve", "online")

	g.Run("silence", "pu*", "--for", "2h", "--reason", "new seals")
	crash()
	crashed := time.Now()
	if line := monitor.await("gw", "pump", "failed"); !line.Silenced {
		t.Errorf("the monitor says %+v", line)
	}
	monitor.awaitMetric(`pulsegate_devices_alerting{gateway="gw",state="failed"} 0`)
	for _, list := range []string{g.Run("silence"), g.Run("silence", "list"), monitor.run("silence", "list")} {
		if !strings.Contains(list, "new seals") {
			t.Errorf("the silences are\n%s", list)
		}
	}
	g.Run("silence", "end", "pu*")
	silenced := time.Since(crashed)
	monitor.awaitMetric(`pulsegate_devices_alerting{gateway="gw",state="failed"} 1`)

	frozen := time.Now()
	g.Freeze()
	time.Sleep(6 * time.Second)
	g.Thaw()
	rig.Eventually(t, "the stall to be reported", func() bool { return strings.Contains(monitor.run("events"), "frozen or suspended for") })
	for _, output := range []string{g.Run("report", "--json"), monitor.run("report", "--json")} {
		historyFind(t, output, "pump").want(t, "maintenance", 4*time.Second, silenced)
		historyFind(t, output, "valve").want(t, "gateway", 5*time.Second, time.Since(frozen))
	}

	monitor.run("silence", "*", "--site", "g*", "--for", "1h")
	monitor.awaitMetric(`pulsegate_site_silenced{gateway="gw"} 1`)
}

func TestMonitorRemembersACrashAndSeesAReplacedBox(t *testing.T) {
	t.Parallel()
	m := rig.StartMosquitto(t, rig.MosquittoOptions{})
	monitor := monitorStart(t, m)
	g := rig.StartGateway(t, rig.GatewayOptions{Upstream: []string{m.Port.URL()}, Identities: []string{"pump", "valve"}})
	connect := func(devices ...string) {
		for _, device := range devices {
			pageBeat(t, nil, g.PSK.Addr(), device)
			historyAwait(t, g, device, report.Online)
		}
	}
	connect("pump", "valve")
	monitor.await("gw", "valve", "online")
	time.Sleep(2 * time.Second) // so that its first heartbeat is well before the crash

	g.Kill()
	killed := time.Now()
	if line := monitor.await("gw", "valve", "unknown"); line.LastSeen.Before(killed.Add(-time.Second)) {
		t.Errorf("at %v, the monitor says %+v", killed, line)
	}
	time.Sleep(3 * time.Second)
	g.Start()
	connect("pump", "valve")
	off := time.Since(killed)
	monitor.awaitMetric(`pulsegate_devices{gateway="gw",state="online"} 2`)
	rig.Eventually(t, "the restart to be reported", func() bool { return strings.Contains(monitor.run("events"), "gw/restart") })
	monitor.Terminate()
	historyFind(t, monitor.run("report", "--json"), "valve").want(t, "gateway", 4*time.Second, off+2*time.Second)
	monitor.start()
	historyFind(t, monitor.run("report", "--json"), "valve").want(t, "gateway", 4*time.Second, off+2*time.Second)

	g.Stop()
	rig.Check(t, os.RemoveAll(g.StateDir))
	g.Start()
	connect("pump")
	for _, watcher := range []*monitorRun{monitor, monitorStart(t, m)} {
		watcher.awaitMetric(`pulsegate_devices{gateway="gw",state="online"} 1`)
		watcher.awaitMetric(`pulsegate_devices{gateway="gw",state="unknown"} 1`)
		watcher.awaitMetric(`pulsegate_warning{code="devices_not_returned",gateway="gw"} 1`)
	}
	g.Run("devices", "forget", "-f", "valve")
	monitor.awaitMetric(`pulsegate_devices{gateway="gw",state="unknown"} 0`)
}

func TestMonitorPointsOutTwoSitesOnOneTopic(t *testing.T) {
	t.Parallel()
	m := rig.StartMosquitto(t, rig.MosquittoOptions{})
	monitor := monitorStart(t, m)
	for id, routes := range map[string]string{"north": "", "south": "", "apart": "[[route]]\ndirection = \"up\"\nfilter = \"gate/#\"\nupstream_prefix = \"sites/{id}/\""} {
		g := rig.StartGateway(t, rig.GatewayOptions{ID: id, Upstream: []string{m.Port.URL()}, Identities: []string{"pump-3"}, Config: routes})
		pageBeat(t, nil, g.PSK.Addr(), "pump-3")
		monitor.await(id, "pump-3", "online")
	}
	monitor.WaitOutput("the one at south both publish upstream on gate/pump-3/heartbeat")
	monitor.awaitMetric(`pulsegate_warning{code="topic_clash",gateway="south"} 1`)
	if table := rig.Run(t, rig.Binary(t), "monitor", "--url", m.Port.URL(), "--table"); strings.Count(table, "warning: ") != 2 || strings.Contains(table, "warning: apart") {
		t.Errorf("the table is\n%s", table)
	}
}

func TestMonitorCountsNoTimeInWhichItOrItsBrokerWasFrozen(t *testing.T) {
	t.Parallel()
	for _, frozen := range []string{"monitor", "broker"} {
		t.Run(frozen, func(t *testing.T) {
			t.Parallel()
			m := rig.StartMosquitto(t, rig.MosquittoOptions{})
			monitor := monitorStart(t, m)
			monitorConnectSite(t, m, "gw", 1)
			monitor.await("gw", "plc-1", "online")
			began := time.Now()
			if frozen == "monitor" {
				monitor.Freeze()
				time.Sleep(7 * time.Second)
				monitor.Thaw()
			} else {
				m.Freeze()
				monitor.WaitOutput("the broker has not answered")
				monitor.awaitMetric(`pulsegate_devices{gateway="gw",state="unknown"} 1`)
				m.Thaw()
			}
			rig.Eventually(t, "that time to be unknown", func() bool {
				return historyFind(t, monitor.run("report", "--json", "--since", began.Format(time.RFC3339Nano)), "plc-1").Seconds["unknown"] >= 6
			})
		})
	}
}
