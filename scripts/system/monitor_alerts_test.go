//go:build system

package system

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
)

func TestMonitorMetricsAgreeWithAlertsAndDocs(t *testing.T) {
	t.Parallel()
	m := rig.StartMosquitto(t, rig.MosquittoOptions{})
	site := monitorConnectSite(t, m, "gw", 0)
	site.send(report.StatusTopic("gw"), true, report.Status{State: report.GatewayStopped, Health: &report.Health{
		Version: "0.1.0", CertificateExpiry: report.Time{Time: time.Now()}, Warnings: []report.Warning{{Code: "connections_high"}},
	}})
	site.drain()
	busy := monitorConnectSite(t, m, "busy", 0)
	busy.judge("pump", report.Failed, report.Hung, time.Hour)
	busy.drain()
	monitor := monitorStart(t, m, "--unpack", "--webhook", "http://"+rig.FreePort(t).Addr())
	monitor.awaitMetric(`pulsegate_uplink_up{gateway="gw"} 0`)
	monitor.awaitMetric(`pulsegate_devices_alerting{gateway="busy",state="failed"} 1`)
	_, served := monitor.get("/metrics")

	rules, err := os.ReadFile(filepath.Join(rig.Root(t), "packaging", "alerts.yml"))
	rig.Check(t, err)
	named := regexp.MustCompile(`(pulsegate_\w+)(?:\{(\w+="\w+"))?`).FindAllStringSubmatch(string(rules), -1)
	if len(named) < 10 {
		t.Fatalf("the rules name only %q", named)
	}
	for _, metric := range named {
		if !regexp.MustCompile(`(?m)^` + metric[1] + `[{ ].*` + metric[2]).MatchString(served) {
			t.Errorf("the rules name %s, which is not served", metric[0])
		}
	}

	manual, err := os.ReadFile(filepath.Join(rig.Root(t), "docs", "monitoring.md"))
	rig.Check(t, err)
	documented := regexp.MustCompile(`pulsegate_\w+`).FindAllString(string(manual), -1)
	for _, metric := range regexp.MustCompile(`# TYPE (pulsegate_\w+)`).FindAllStringSubmatch(served, -1) {
		if !slices.Contains(documented, metric[1]) {
			t.Errorf("%s is not documented", metric[1])
		}
	}
}
