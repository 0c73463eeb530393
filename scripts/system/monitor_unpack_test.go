//go:build system

package system

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/bridge/format"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/scripts/rig"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

// batch sends the messages numbered from first to last, each on the topic that name gives.
func (s *monitorSite) batch(first, last int, name func(n int) string) {
	var batch format.Batch
	for n := first; n <= last; n++ {
		batch.Add(&format.Item{Message: message.Message{Topic: name(n), Payload: fmt.Append(nil, n)}, Stream: "b", N: uint64(n), Time: time.UnixMilli(int64(n))})
	}
	rig.Check(s.t, s.Publish(mqtt.Message{Topic: format.BatchTopic(s.name), Payload: bytes.Clone(batch.Finish(s.name)), QoS: 1}))
}

func monitorWantNumbered(t *testing.T, got []rig.Received, count int) {
	t.Helper()
	for i, m := range got {
		if n := fmt.Sprint(i + 1); string(m.Payload) != n || m.Properties.User("pg-id") != "b:"+n || m.Properties.User("pg-time") != n {
			t.Fatalf("message %s is %q, with id %q", n, m.Payload, m.Properties.User("pg-id"))
		}
	}
	if len(got) != count {
		t.Fatalf("%d messages, not %d", len(got), count)
	}
}

func TestMonitorUnpacksInOrderAndOnce(t *testing.T) {
	t.Parallel()
	m := rig.StartMosquitto(t, rig.MosquittoOptions{})
	recorder, site := m.Record("gate/#", "pulsegate/+/cmd/#"), monitorConnectSite(t, m, "gw", 0)
	monitor := monitorStart(t, m, "--unpack")
	heartbeat := func(n int) string { return mqtt.HeartbeatTopic(mqtt.DeviceName(n % 7)) }

	site.batch(1, 5000, heartbeat)
	site.batch(4000, 9000, heartbeat) // a resend is cut differently
	recorder.Wait("gate/#", 100)
	monitor.Terminate()
	site.batch(1, 10_000, heartbeat)
	rig.Check(t, site.Publish(mqtt.Message{Topic: format.BatchTopic("gw"), Payload: []byte("junk"), QoS: 1}))
	site.batch(10_001, 10_001, func(int) string { return "pulsegate/other/cmd/door" })
	site.batch(10_001, 10_001, heartbeat)
	monitor.start()
	monitor.awaitMetric("pulsegate_monitor_unpack_skipped_total 2")
	recorder.WaitFor("gate/#", func(m rig.Received) bool { return string(m.Payload) == "10001" })
	monitorWantNumbered(t, recorder.Messages("#"), 10_001)
}

func TestMonitorUnpacksABatchThatCameLate(t *testing.T) {
	t.Parallel()
	m := rig.StartMosquitto(t, rig.MosquittoOptions{})
	recorder, site := m.Record("gate/#"), monitorConnectSite(t, m, "gw", 0)
	monitorStart(t, m, "--unpack")
	for _, span := range [][2]int{{11, 20}, {1, 10}, {1, 21}} {
		site.batch(span[0], span[1], func(int) string { return "gate/a" })
	}
	got := recorder.Wait("gate/a", 21)
	monitorWantNumbered(t, slices.Concat(got[10:20], got[:10], got[20:]), 21)
}

func TestMonitorKeepsABatchThatItMayNotRepublish(t *testing.T) {
	t.Parallel()
	acl := rig.WriteFile(t, filepath.Join(rig.TempDir(t), "acl"), "topic pulsegate/#\ntopic gate/a\ntopic read gate/b\n")
	m := rig.StartMosquitto(t, rig.MosquittoOptions{Config: "acl_file " + acl})
	recorder, site := m.Record("gate/#"), monitorConnectSite(t, m, "gw", 0)
	monitor := monitorStart(t, m, "--unpack")
	site.batch(1, 20, func(n int) string { return []string{"gate/a", "gate/b"}[n/11] })
	monitor.WaitOutput("refused the message to gate/b")

	site.judge("plc-1", "left", "", 0) // verdicts do not wait behind it
	site.drain()
	monitor.await("gw", "plc-1", "left")
	rig.WriteFile(t, acl, "topic #\n")
	m.Signal(syscall.SIGHUP)
	monitorWantNumbered(t, recorder.Wait("gate/#", 20), 20)
}

func TestMonitorDoesNotRepeatWhatFollowsARefusedMessage(t *testing.T) {
	t.Parallel()
	acl := rig.WriteFile(t, filepath.Join(rig.TempDir(t), "acl"), "topic pulsegate/#\ntopic gate/a\n")
	m := rig.StartMosquitto(t, rig.MosquittoOptions{Config: "acl_file " + acl})
	recorder, monitor := m.Record("gate/a"), monitorStart(t, m, "--unpack")
	monitorConnectSite(t, m, "gw", 0).batch(0, 10, func(n int) string { return []string{"gate/b", "gate/a"}[min(n, 1)] })
	rig.Eventually(t, "three tries", func() bool { return strings.Count(monitor.Output(), "refused the message") >= 3 })
	if got := recorder.Messages("#"); len(got) > 10 {
		t.Errorf("10 messages came as %d", len(got))
	}
}

func TestMonitorUnpacksARealGatewaysBatches(t *testing.T) {
	t.Parallel()
	m := rig.StartMosquitto(t, rig.MosquittoOptions{})
	recorder := m.Record("gate/#")
	monitorStart(t, m, "--unpack")
	g := rig.StartGateway(t, rig.GatewayOptions{Upstream: []string{m.Port.URL()}, UpstreamConfig: `format = "batch"`})
	var lines strings.Builder
	for n := range 3000 {
		fmt.Fprintln(&lines, n)
	}
	rig.Must(t, pubsubFeed(pubsubCommand(t, "pub -p %s -i plc-1 -t gate/plc-1/log -q 1 -l", g.Plain), lines.String()))
	for n, got := range recorder.Wait("gate/plc-1/log", 3000) {
		if string(got.Payload) != fmt.Sprint(n) || got.Properties.User("pg-time") == "" {
			t.Fatalf("message %d is %q", n, got.Payload)
		}
	}
}
