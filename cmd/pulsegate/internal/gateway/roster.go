package gateway

import (
	"log/slog"
	"slices"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
	"github.com/pulsegate/pulsegate/edge/watch"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// `devices NAME` and the page give so many of a device's verdicts; `events NAME` has all.
const shownVerdicts = 50

// roster answers for the devices: the watcher knows their present, and the history their past.
type roster struct {
	gateway string
	clock   *clock.Clock
	log     *slog.Logger
	watcher *watch.Watcher
	history *history.History
}

// Verdicts implements control.Gateway.
func (r roster) Verdicts(yield func(control.Verdict) bool) {
	r.watcher.Verdicts(func(v report.Verdict[clock.Stamp]) bool { return yield(r.date(v)) })
}

// Device implements control.Gateway.
func (r roster) Device(name string) (control.Device, bool) {
	dated := r.verdictsOn(name)
	if dated == nil {
		return control.Device{}, false
	}
	last := len(dated) - 1
	return control.Device{Verdict: dated[last], History: dated[:last]}, true
}

// verdictsOn returns a device's latest verdicts, ending with the present one.
func (r roster) verdictsOn(device string) []control.Verdict {
	recent, ok := r.watcher.History(device)
	if !ok {
		return nil
	}
	present := r.date(recent[len(recent)-1])
	past, err := r.history.Verdicts(r.gateway, device, shownVerdicts)
	if err != nil {
		r.log.Error("cannot read a device's history", "error", err)
	}
	if n := len(past); n > 0 && past[n-1].State == present.State && past[n-1].Cause == present.Cause {
		past = past[:n-1]
	}
	return append(slices.Clip(past), present)
}

func (r roster) incidents() []control.Event {
	dated := []control.Event{}
	for _, incident := range r.watcher.Incidents() {
		dated = append(dated, report.DateEvent(r.clock, incident, report.Origin{Gateway: r.gateway}))
	}
	return dated
}

func (r roster) date(v report.Verdict[clock.Stamp]) control.Verdict {
	return report.DateVerdict(r.clock, v, report.Origin{Gateway: r.gateway})
}

// importVerdicts gives a new history the few verdicts that the roster keeps of each device.
func (r roster) importVerdicts() {
	for present := range r.watcher.Verdicts {
		past, _ := r.watcher.History(present.Device)
		for _, verdict := range past {
			if verdict.Cause != report.GatewayRestart { // that is this start's, and no news
				r.history.Own().Verdict(verdict)
			}
		}
	}
}
