package view

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
)

// Status writes the gateway at a glance.
func (v View) Status(s control.Status) {
	v.field("Gateway", "", fmt.Sprintf("%s, version %s, running for %s", s.Gateway, s.Version, v.age(s.Started)))
	v.uplink(s.Uplink)
	if s.UplinkBytesPerDay > 0 {
		v.field("", "", "uses "+words.Bytes(s.UplinkBytesPerDay)+" a day")
	}
	v.buffer(s.Buffer)
	v.field("Devices", "", words.Devices(s.Devices))
	var ports []string
	for _, l := range s.Listeners {
		kind := l.Security
		if l.WebSocket {
			kind += " WebSocket"
		}
		ports = append(ports, l.Address+" ("+kind+")")
	}
	v.field("Broker", "", words.Plural(s.Connections, "connection")+" on "+strings.Join(ports, ", "))
	v.managed(s)
	for _, incident := range s.Incidents {
		fmt.Fprintln(v.out)
		v.field("Incident", report.Unreachable, fmt.Sprintf("%s, for %s. %s", words.Code(incident.Cause), v.age(incident.From), words.EventDetail(incident)))
	}
	for _, silence := range s.Silences {
		v.field("Silenced", "", strings.TrimSuffix(fmt.Sprintf("%s until %s: %s", words.Name(silence.Pattern), date(silence.To), silence.Reason), ": "))
	}
	for _, warning := range s.Warnings {
		fmt.Fprintln(v.out)
		v.field("Warning", report.Late, warning.Code+": "+warning.Message)
	}
}

func (v View) uplink(u report.Uplink) {
	if u.State != report.UplinkUp {
		v.field("Uplink", report.Failed, fmt.Sprintf("down for %s (%s)", v.age(u.Since), words.Code(u.Cause)))
		if u.Detail != "" {
			v.field("", "", u.Detail)
		}
		return
	}
	v.field("Uplink", report.Online, fmt.Sprintf("up for %s, to %s", v.age(u.Since), u.URL))
	path := "MQTT " + u.Protocol
	if u.Interface != "" {
		path += " over " + u.Interface
	}
	if u.RTTMS > 0 {
		path += fmt.Sprintf(", round trip %.0f ms", max(u.RTTMS, 1))
	}
	v.field("", "", path)
}

func (v View) buffer(b report.BufferHealth) {
	backlog := "empty"
	if b.Messages > 0 {
		backlog = fmt.Sprintf("%s in %s (%d%% full), the oldest from %s ago",
			words.Plural(b.Messages, "message"), words.Bytes(b.Bytes), b.FillPercent, words.Age(seconds(b.OldestAgeSeconds)))
	}
	v.field("Buffer", "", backlog)
	if b.RoomSeconds > 0 {
		v.field("", "", "room for "+words.Age(seconds(b.RoomSeconds))+" more at this rate")
	}
	if b.Dropped > 0 || b.DeadLetters > 0 {
		v.field("", "", words.Count(b.Dropped)+" dropped, "+words.Plural(b.DeadLetters, "dead letter"))
	}
	if b.BytesWrittenPerDay > 0 {
		v.field("", "", "writes "+words.Bytes(b.BytesWrittenPerDay)+" a day to disk")
	}
}

func seconds(n int64) time.Duration { return time.Duration(n) * time.Second }

// Line is the status in the one line that systemctl shows.
func Line(s control.Status, now time.Time) string {
	line := "uplink up"
	if s.Uplink.State != report.UplinkUp {
		largestUnit, _, _ := strings.Cut(words.Age(now.Sub(s.Uplink.Since.Time)), " ")
		line = fmt.Sprintf("uplink down %s (%s)", largestUnit, words.Code(cmp.Or(s.Uplink.Cause, "connecting")))
	}
	line += fmt.Sprintf(", %s buffered; devices: %s", words.Count(s.Buffer.Messages), words.Devices(s.Devices))
	if len(s.Incidents) > 0 {
		line += "; " + words.Plural(len(s.Incidents), "incident")
	}
	separator := "; warning: "
	for _, warning := range s.Warnings {
		line += separator + words.Code(warning.Code)
		separator = ", "
	}
	return line
}
