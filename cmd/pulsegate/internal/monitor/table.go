package monitor

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/view"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
)

// Table prints the fleet as the broker has it retained, and returns.
func (m *Monitor) Table(ctx context.Context) error {
	m.silent = true
	if err := m.reports.Once(ctx, m.catchUp); err != nil {
		return err
	}
	m.fleet.findClashes()
	fleet := snapshot{Gateways: []gatewayView{}, Devices: []verdict{}}
	for _, name := range slices.Sorted(maps.Keys(m.fleet.gateways)) {
		g := m.fleet.gateways[name]
		site := g.view()
		site.Health = new(g.health())
		if !g.Announced {
			site.State = noStatus
		}
		fleet.Gateways = append(fleet.Gateways, site)
		for _, d := range g.sortedDevices() {
			if !d.visible() {
				continue
			}
			shown, err := m.fleet.shownHistory(d)
			if err != nil {
				return err
			}
			fleet.Devices = append(fleet.Devices, shown[len(shown)-1])
		}
	}
	if m.config.JSON {
		_ = json.NewEncoder(m.out).Encode(fleet) // Flush reports a failed write
	} else if len(fleet.Gateways) > 0 {
		fleet.print(m.out, m.paint, time.Now())
	}
	err := m.out.Flush()
	if err == nil && len(fleet.Gateways) == 0 {
		err = fmt.Errorf("the broker gave no status under %s: either no gateway has been there, or it hides them from this user, or, like AWS IoT Core, it gives retained messages only by name (see --topics)", report.StatusTopic("+"))
	}
	return err
}

type snapshot struct {
	Gateways []gatewayView `json:"gateways"`
	Devices  []verdict     `json:"devices"`
}

func (s snapshot) print(out io.Writer, paint words.Painter, now time.Time) {
	screen := view.To(out, out)
	screen.Table(s.gatewayRows(now))
	if len(s.Devices) > 0 {
		fmt.Fprintln(out)
		screen.Table(s.deviceRows(paint, now))
	}
	gap := "\n"
	for _, g := range s.Gateways {
		for _, warning := range g.Warnings {
			fmt.Fprintln(out, gap+words.Hang("warning: ", g.Gateway+": "+warning.Message))
			gap = ""
		}
	}
}

func (s snapshot) gatewayRows(now time.Time) [][]string {
	rows := [][]string{{"GATEWAY", "STATE", "VERSION", "CONFIG", "BUFFER", "OLDEST", "AS OF", "CERT", "DEVICES"}}
	for _, g := range s.Gateways {
		version, buffer, oldest, reported, certificate := "-", "-", "-", "-", "-"
		if !g.Reported.IsZero() {
			reported = words.Age(now.Sub(g.Reported.Time)) + " ago"
		}
		if g.Version != "" {
			version, buffer = words.Safe(g.Version), fmt.Sprintf("%s (%d%%)", words.Count(g.Buffer.Messages), g.Buffer.FillPercent)
		}
		if g.Buffer.Messages > 0 {
			oldest = words.Age(time.Duration(g.Buffer.OldestAgeSeconds) * time.Second)
		}
		if expiry := g.CertificateExpiry; expiry.After(now) {
			certificate = fmt.Sprintf("%dd", expiry.Sub(now)/(24*time.Hour))
		} else if !expiry.IsZero() {
			certificate = "expired"
		}
		rows = append(rows, []string{
			words.Name(g.Gateway), words.Code(g.State), version, cmp.Or(words.Safe(g.ConfigHash), "-"), buffer, oldest, reported, certificate, words.Devices(g.Devices),
		})
	}
	return rows
}

func (s snapshot) deviceRows(paint words.Painter, now time.Time) [][]string {
	rows := [][]string{{"GATEWAY", "DEVICE", "FOR", "STATE"}}
	for _, v := range s.Devices {
		age := words.Age(now.Sub(v.Since.Time))
		if v.TimeUncertain {
			age = "-"
		}
		rows = append(rows, []string{words.Name(v.Gateway), words.Name(v.Device), age, paint.State(v.State, words.Verdict(v.State, v.Cause))})
	}
	return rows
}
