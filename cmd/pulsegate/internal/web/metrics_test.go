package web

import (
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/pulsegate/pulsegate/buffer/report"
)

func TestMetricsSayWhatTheSourceDoes(t *testing.T) {
	source := oneGateway(3)
	source.gateways[0].Health.Buffer = report.BufferHealth{Messages: 1200, FillPercent: 25}
	source.gateways[0].Health.Warnings = []report.Warning{{Code: "twice"}, {Code: "twice"}, {Code: "\xff\"\n"}}
	source.gateways = append(source.gateways, Gateway{Name: "lost", Uplink: report.Uplink{State: report.UplinkDown, Cause: "dns", Since: ago(-time.Hour)}})
	server := listen(t, source)
	server.config.Counters = []Counter{{Name: "things_total", Help: "Things.", Value: func() float64 { return 7 }}}
	text := get(server, "/metrics").Body.String()
	parseMetrics(t, text)
	for _, line := range []string{
		`pulsegate_healthy 1`, `# TYPE pulsegate_things_total counter`, `pulsegate_things_total 7`,
		`pulsegate_uplink_up{gateway="gw"} 1`, `pulsegate_uplink_rtt_seconds{gateway="gw"} 0.02`,
		`pulsegate_uplink_up{gateway="lost"} 0`, `pulsegate_uplink_down_seconds{cause="dns",gateway="lost"} 0`,
		`pulsegate_buffer_messages{gateway="gw"} 1200`, `pulsegate_buffer_fill_ratio{gateway="gw"} 0.25`,
		`pulsegate_devices{gateway="gw",state="online"} 3`, `pulsegate_devices{gateway="gw",state="failed"} 0`,
		`pulsegate_warning{code="twice",gateway="gw"} 1`, "pulsegate_warning{code=\"\uFFFD\\\"\\n\",gateway=\"gw\"} 1",
	} {
		if !strings.Contains(text, "\n"+line+"\n") {
			t.Errorf("no line %s", line)
		}
	}
	if strings.Contains(text, `pulsegate_buffer_messages{gateway="lost"}`) || strings.Contains(text, "plc-") {
		t.Error("a backlog is guessed at, or a healthy device is named")
	}
}

// parseMetrics reads text as Prometheus does, and counts the series of each metric.
func parseMetrics(t *testing.T, text string) map[string]int {
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	series := map[string]int{}
	for name, family := range families {
		series[name] = len(family.Metric)
	}
	return series
}

func TestMetricsNameDevicesInTroubleWithinABound(t *testing.T) {
	source := oneGateway(1000)
	for i := range 300 {
		source.devices[i].State, source.devices[i].Cause, source.devices[i].Via = report.Unreachable, report.LANDown, "eth1"
	}
	source.devices[998].State, source.devices[999].State, source.devices[999].Device = report.Failed, report.Failed, "a\"\\\nb"
	source.gateways[0].Health.Devices = map[report.State]int{report.Unreachable: 300, report.Failed: 2}
	server := listen(t, source)
	server.config.History.Site("gw").Silences([]report.Silence{{ID: "x", Pattern: "plc-2", From: ago(0), To: ago(-time.Hour)}}, ago(0))
	text := get(server, "/metrics").Body.String()
	series := parseMetrics(t, text)
	if series["pulsegate_device_down_seconds"] != maxNamedDevices || series["process_resident_memory_bytes"] != 1 || series["go_goroutines"] != 1 {
		t.Errorf("the series are %v", series)
	}
	for _, line := range []string{
		`pulsegate_device_down_seconds{cause="",device="a\"\\\nb",gateway="gw",silenced="false",state="failed",via=""} 36`,
		`pulsegate_device_down_seconds{cause="lan_down",device="plc-1000",gateway="gw",silenced="false",state="unreachable",via="eth1"} 36`,
		`pulsegate_devices_alerting{gateway="gw",state="failed"} 1`, `pulsegate_devices_unnamed 102`,
	} {
		if !strings.Contains(text, "\n"+line) {
			t.Errorf("no line %s", line)
		}
	}
}

func TestMetricsCallNothingGoodWhileTheMonitorIsCutOff(t *testing.T) {
	source := oneGateway(3)
	source.problem = ErrCutOff
	text := get(listen(t, source), "/metrics").Body.String()
	if strings.Contains(text, "pulsegate_uplink_up") || !strings.Contains(text, `pulsegate_devices{gateway="gw",state="unknown"} 3`) {
		t.Error(text)
	}
}
