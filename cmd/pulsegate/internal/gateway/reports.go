package gateway

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// reported passes what goes upstream to everyone on the box as well.
func (g *Gateway) reported(r report.Report, id string) {
	g.record(r, id)
	g.logReport(r)
	if !g.wired.Load() {
		return // a part may report while it loads, before anyone can listen
	}
	parsed, _ := buffer.ParseID(id) // zero for a report that was not kept
	g.broker.Announce(r.Render(g.Clock, report.Origin{ID: id, Gateway: g.name}), buffer.Receipt{ID: parsed, Lane: buffer.Priority})
	g.wake()
}

// announce tells local subscribers what the upstream already knows.
func (g *Gateway) announce(r report.Report) {
	if r.Verdict != nil {
		g.history.Own().State(*r.Verdict)
	}
	if g.wired.Load() {
		g.broker.Announce(r.Render(g.Clock, report.Origin{Gateway: g.name}), buffer.Receipt{})
		g.wake()
	}
}

func (g *Gateway) logReport(r report.Report) {
	if e := r.Event; e != nil {
		g.Log.Info(words.Code(e.Type), "detail", e.Message)
	}
	v := r.Verdict
	if v == nil {
		return
	}
	level, attrs := slog.LevelInfo, []slog.Attr{slog.String("device", v.Device)}
	if v.State == report.Failed || v.State == report.Unreachable {
		level = slog.LevelWarn
	}
	if v.Cause != "" {
		attrs = append(attrs, slog.String("cause", string(v.Cause)))
	}
	attrs = append(attrs, slog.String("evidence", strings.Join(v.Evidence, " ")))
	g.Log.LogAttrs(context.Background(), level, "device "+string(v.State), attrs...)
}

func (g *Gateway) reportEvent(e report.Event[clock.Stamp]) { g.store.Report(report.Report{Event: &e}) }

func (g *Gateway) reportRestart() {
	previous := g.store.Stats().Previous
	if previous.LastSeen.IsZero() {
		return
	}
	event := report.Event[clock.Stamp]{Type: report.Restart, Time: g.started, From: g.lastAlive(), To: g.started}
	switch rebooted := previous.LastSeen.Boot != g.started.Boot; {
	case previous.Clean && rebooted:
		event.Cause, event.Message = "reboot", "The box was shut down, and has started again."
	case previous.Clean:
		event.Cause, event.Message = "stopped", "The gateway was stopped, and has started again."
	case rebooted:
		event.Cause, event.Message = "power_loss", "The box lost power or was reset, and has started again."
	default:
		event.Cause, event.Message = "crash", "The gateway was killed or crashed, and has started again."
	}
	g.reportEvent(event)
}

func (g *Gateway) watchClock(ctx context.Context) error {
	if err := clock.Watch(ctx, g.checkClock); err != nil {
		g.Log.Warn("a step of the clock will be noticed only after some seconds", "error", err)
	}
	return nil
}

func (g *Gateway) checkClock() {
	step := g.Clock.Refresh()
	if step == 0 {
		return
	}
	direction := "forward"
	if step < 0 {
		direction = "back"
	}
	size := step.Abs().Round(time.Millisecond).String()
	if step.Abs() > time.Minute {
		size = words.Age(step.Abs())
	}
	g.reportEvent(report.Event[clock.Stamp]{
		Type: report.ClockStep, Time: g.Clock.Stamp(), StepMS: step.Milliseconds(),
		Message: fmt.Sprintf("The clock was set %s by %s.", direction, size),
	})
}
