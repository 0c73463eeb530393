//go:build system

package system

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

func TestSpareCarriesOnFromABackupTakenUnderLoad(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	g := o.manage(rig.GatewayOptions{Identities: []string{"pump-3", "stolen"}})
	traffic := o.broker.Record("pulsegate/gw/remote/request")
	o.expect(0, "gw", "config set limits.max_queued=777")
	o.expect(0, "gw", "silence valve --for 9h --reason repairs")
	o.expect(0, "gw", "key revoke stolen")
	rig.WriteFile(t, g.KeyFile, rig.KeyFile("pump-3", "stolen")) // it was found again
	g.Reload()
	old := traffic.Wait("#", 3)
	o.broker.Kill()

	device := g.As("pump-3").Connect(t, mqtt.Options{ClientID: "pump-3"})
	rig.Check(t, device.Publish(mqtt.Message{Topic: "gate/pump-3/state", Payload: []byte("kept"), QoS: 1, Retain: true}))
	sent := 0
	publish := func() {
		sent++
		rig.Check(t, device.Publish(mqtt.Message{Topic: "gate/pump-3/data", Payload: []byte(strconv.Itoa(sent)), QoS: 1}))
	}
	for range 100 {
		publish()
	}
	file := filepath.Join(rig.TempDir(t), "gw.tar.gz")
	backup := rig.Start(t, g.Command("backup", file))
	for backup.Running() {
		publish()
	}
	if result := backup.Wait(); result.Code != 0 {
		t.Fatalf("%+v", result)
	}
	if refused := g.Try("restore", file, "--replace"); refused.Code == 0 || !strings.Contains(refused.Stderr, "stop it first") {
		t.Errorf("a restore under a running gateway: %+v", refused)
	}

	// The box is lost, with every file that it had.
	g.Kill()
	rig.Run(t, "rm", "-r", g.StateDir, g.Config, g.KeyFile, o.key+".pub")
	g.Run("restore", file)
	o.broker.Start()
	arrivals := o.broker.Record("gate/pump-3/data")
	g.Start()
	rig.Check(t, g.As("pump-3").Connect(t, mqtt.Options{ClientID: "pump-3"}).Publish(mqtt.Message{Topic: "gate/pump-3/data", Payload: []byte("end"), QoS: 1}))
	arrivals.WaitFor("#", func(m rig.Received) bool { return string(m.Payload) == "end" })
	got := arrivals.Messages("#")
	for i, m := range got[:len(got)-1] {
		if string(m.Payload) != strconv.Itoa(i+1) {
			t.Fatalf("message %d upstream is %q", i+1, m.Payload)
		}
	}
	if len(got) <= 100 {
		t.Errorf("%d messages came of the 100 acknowledged before the backup", len(got)-1)
	}
	rig.Record(t, g.Endpoint(g.Open), "gate/pump-3/state").Wait("#", 1)

	broker := o.broker.Endpoint().Connect(t, mqtt.Options{ClientID: "replayer"})
	for _, m := range old {
		rig.Check(t, broker.Publish(mqtt.Message{Topic: m.Topic, Payload: m.Payload, QoS: 1}))
	}
	if output := o.expect(0, "gw", "config", "limits.max_queued = 777"); strings.Contains(output, "UNVERIFIED") || !admits(g, "stolen") {
		t.Errorf("the spare has another key, or ran an old request:\n%s", output)
	}
	packageHas(t, g.Run("silence"), "repairs")

	g.Stop()
	stopped := filepath.Join(g.Dir, "stopped.tar.gz")
	g.Run("backup", stopped)
	packageHas(t, rig.Run(t, "tar", "-tzf", stopped), "state/buffer.db", "state/history.db", "state/remote.key")
	if info, err := os.Stat(stopped); err != nil || fmt.Sprint(info.Mode()) != "-rw-------" {
		t.Errorf("the backup's mode: %v, %v", info, err)
	}
}

func TestMonitorBelievesTheSpareAndNotWhatTheOldBoxSaidAfterItsBackup(t *testing.T) {
	t.Parallel()
	m := rig.StartMosquitto(t, rig.MosquittoOptions{})
	monitor := monitorStart(t, m)
	g := rig.StartGateway(t, rig.GatewayOptions{Upstream: []string{m.Port.URL()}, Identities: []string{"mended", "newcomer", "visitor"}})
	crash := pageBeat(t, nil, g.PSK.Addr(), "mended")
	monitor.await("gw", "mended", "online")
	visitor := g.As("visitor").Connect(t, mqtt.Options{ClientID: "visitor"})
	rig.Check(t, visitor.Publish(mqtt.Message{Topic: mqtt.HeartbeatTopic("visitor"), QoS: 1, Payload: []byte("up")}))
	monitor.await("gw", "visitor", "online")
	g.Run("key", "revoke", "visitor")
	monitor.await("gw", "visitor", "unknown")
	file := filepath.Join(rig.TempDir(t), "gw.tar.gz")
	g.Run("backup", file)
	pageBeat(t, nil, g.PSK.Addr(), "newcomer")
	crash()
	monitor.await("gw", "newcomer", "online")
	monitor.await("gw", "mended", "failed")

	g.Kill()
	g.Run("restore", file, "--replace")
	g.Start()
	pageBeat(t, nil, g.PSK.Addr(), "mended")
	for _, watcher := range []*monitorRun{monitor, monitorStart(t, m)} {
		watcher.awaitMetric(`pulsegate_devices{gateway="gw",state="failed"} 0`)
		watcher.awaitMetric(`pulsegate_devices{gateway="gw",state="online"} 1`)
		watcher.awaitMetric(`pulsegate_devices{gateway="gw",state="unknown"} 2`)
		watcher.awaitMetric(`pulsegate_warning{code="devices_not_returned",gateway="gw"} 1`)
	}
	g.Run("devices", "forget", "-f", "newcomer") // the only one that the spare knows nothing of
	monitor.awaitMetric(`pulsegate_devices{gateway="gw",state="unknown"} 1`)
	rig.Eventually(t, "the warning to end", func() bool {
		_, metrics := monitor.get("/metrics")
		return !strings.Contains(metrics, "devices_not_returned")
	})
}

func TestBrokerThatLostEverythingGetsVerdictsThatAMonitorBelieves(t *testing.T) {
	t.Parallel()
	m := rig.StartMosquitto(t, rig.MosquittoOptions{})
	g := rig.StartGateway(t, rig.GatewayOptions{Upstream: []string{m.Port.URL()}, Identities: []string{"pump"}})
	allSent := func(s rig.Status) bool { return s.Devices[report.Online] == 1 && s.Buffer.Messages == 0 }
	pageBeat(t, nil, g.PSK.Addr(), "pump")
	g.WaitStatus("the verdict to be sent", allSent)
	for _, gatewayRestarts := range []bool{false, true} {
		if gatewayRestarts {
			g.Stop()
		}
		m.Kill()
		m.Start()
		verdicts := m.Record(report.DeviceTopic("gw", "pump"))
		if gatewayRestarts {
			g.Start()
			verdicts.Wait("#", 1) // the uplink is back before the device is
			pageBeat(t, nil, g.PSK.Addr(), "pump")
		}
		verdicts.WaitFor("#", func(m rig.Received) bool {
			v := rig.Decode[rig.Verdict](t, m.Payload)
			return v.State == report.Online && v.Roster != ""
		})
		monitorStart(t, m).awaitMetric(`pulsegate_devices{gateway="gw",state="online"} 1`)
	}
}
