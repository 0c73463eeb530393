package web

import (
	"strings"
	"testing"
	"time"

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
		t.Error("a backlog is guessed at, or a device is named")
	}
}
