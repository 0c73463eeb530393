package view

import (
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
)

var noon = time.Date(2027, time.March, 1, 12, 0, 0, 0, time.Local)

func before(d time.Duration) report.Time { return report.Time{Time: noon.Add(-d)} }

func render[T any](t *testing.T, layout func(View, T), value T, want string) {
	t.Helper()
	var out strings.Builder
	layout(View{out: &out, now: func() time.Time { return noon }}, value)
	if out.String() != strings.TrimPrefix(want, "\n") {
		t.Errorf("got\n%s\nwant%s", out.String(), want)
	}
	for line := range strings.Lines(out.String()) {
		if len(line) > words.Width+1 {
			t.Errorf("wider than the terminal: %s", line)
		}
	}
}

var duringOutage = control.Status{
	Gateway: "gw-01", Started: before(50 * time.Hour), Connections: 41,
	Uplink:    report.Uplink{State: report.UplinkDown, Cause: "no_carrier", Detail: "eth0 has no carrier", Since: before(250 * time.Second)},
	Listeners: []control.Listener{{Address: "[::]:8883", Security: "psk"}},
	Health: report.Health{
		Version: "0.1.0", Devices: map[report.State]int{report.Online: 41, report.Failed: 1},
		Buffer: report.BufferHealth{Messages: 12400, Bytes: 480 << 10, OldestAgeSeconds: 250, RoomSeconds: 130000, BytesWrittenPerDay: 3 << 20},
	},
}

func TestStatus(t *testing.T) {
	if got := Line(duringOutage, noon); got != "uplink down 4m (no carrier), 12,400 buffered; devices: 41 online, 1 failed" {
		t.Error(got)
	}
	status := duringOutage
	status.Warnings = []report.Warning{{Code: "connections_high", Message: "41 of 50 connections are in use. Raise limits.max_connections, and reload."}}
	render(t, View.Status, status, `
Gateway   gw-01, version 0.1.0, running for 2d 2h
Uplink    down for 4m 10s (no carrier)
          eth0 has no carrier
Buffer    12,400 messages in 480 KiB (0% full), the oldest from 4m 10s ago
          room for 1d 12h more at this rate
          writes 3.0 MiB a day to disk
Devices   41 online, 1 failed
Broker    41 connections on [::]:8883 (psk)

Warning   connections_high: 41 of 50 connections are in use. Raise
          limits.max_connections, and reload.
`)
}

func TestDevicesEndWithTroubleAndKeepTextAsText(t *testing.T) {
	render(t, View.Devices, []control.Verdict{
		{Device: "boiler-room-sensor-1", State: report.Unreachable, Cause: report.SegmentSilent, Since: before(3599 * time.Second), LastSeen: before(3599 * time.Second), PeriodMS: 90000},
		{Device: "door\x1b[2J", State: report.Online, Since: before(time.Hour), LastSeen: before(time.Second), PeriodMS: 1510},
		{Device: "spare", State: report.Unknown, Cause: report.NeverSeen, Since: before(time.Minute)},
	}, `
DEVICE                STATE                         FOR      LAST SEEN    EVERY
door\x1b[2J           online                        1h       1s ago       1.5s
spare                 unknown (never seen)          1m       never        -
boiler-room-sensor-1  unreachable (segment silent)  59m 59s  59m 59s ago  1m 30s

1 online, 1 unreachable, 1 unknown.
`+"`pulsegate devices NAME` gives the evidence.\n")
}
