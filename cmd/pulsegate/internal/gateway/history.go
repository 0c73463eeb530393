package gateway

import (
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/config"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// `devices NAME` and the page give so many of a device's verdicts; `events NAME` has all.
const shownVerdicts = 50

func (g *Gateway) openHistory(file *config.File) (err error) {
	g.history, err = history.Open(history.Options{
		Dir: file.StateDir, MaxSize: file.HistorySize(), Log: g.Log, Written: g.store.NoteWritten, Clock: g.Clock, Gateway: g.name,
	})
	if err == nil {
		g.opened = append(g.opened, g.history)
	}
	return err
}

// record adds what goes upstream to the history.
func (g *Gateway) record(r report.Report, id string) {
	switch own := g.history.Own(); {
	case r.Verdict != nil:
		v := *r.Verdict
		v.ID = id
		own.Verdict(v)
	case r.Event != nil:
		e := *r.Event
		e.ID = id
		own.Event(e)
	default:
		own.Forget(r.Forget)
	}
}

// importVerdicts gives a new history the few verdicts that the roster keeps of each device.
func (g *Gateway) importVerdicts() {
	for _, present := range g.watcher.Verdicts() {
		past, _ := g.watcher.History(present.Device)
		for _, verdict := range past {
			if verdict.Cause != report.GatewayRestart { // that is this start's, and no news
				g.history.Own().Verdict(verdict)
			}
		}
	}
}

// lastAlive returns the last sign of life of the run before, which is zero if there was none.
func (g *Gateway) lastAlive() clock.Stamp {
	written, noted := g.store.Stats().Previous.LastSeen, g.history.LastAlive()
	if noted.Boot == written.Boot && noted.At > written.At {
		return noted
	}
	return written
}

// verdictsOn returns a device's latest verdicts, ending with the present one.
func (g *Gateway) verdictsOn(device string) []control.Verdict {
	recent, ok := g.watcher.History(device)
	if !ok {
		return nil
	}
	present := g.date(recent[len(recent)-1:])[0]
	past, err := g.history.Verdicts(g.name, device, shownVerdicts)
	if err != nil {
		g.Log.Error("cannot read a device's history", "error", err)
	}
	if n := len(past); n > 0 && past[n-1].State == present.State && past[n-1].Cause == present.Cause {
		past = past[:n-1]
	}
	return append(slices.Clip(past), present)
}

// statusSilences are for a monitor that did not hear them begin. They are dated by
// the status's own clock, which differs from the history's while it is not set.
func (g *Gateway) statusSilences() []report.Silence {
	silences := g.history.Silences().At(g.name)
	var ahead time.Duration
	if !g.Clock.Known() {
		ahead = report.WallTime(g.Clock, g.Clock.Stamp()).Sub(g.history.Now())
	}
	for i := range silences {
		s := &silences[i]
		s.Gateway, s.From.Time, s.To.Time = "", s.From.Add(ahead), s.To.Add(ahead)
	}
	return silences[max(len(silences)-report.MaxSilences, 0):]
}
