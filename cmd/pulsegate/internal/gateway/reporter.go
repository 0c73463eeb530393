package gateway

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// reporter makes the gateway's own events, and hands every report to the history,
// the log and local subscribers.
type reporter struct {
	gateway string
	clock   *clock.Clock
	log     *slog.Logger
	store   *buffer.Store
	history *history.History
	changed func()
	// A part may report while it loads, before there is a broker.
	broker atomic.Pointer[edge.Broker]
}

// reported passes what goes upstream to everyone on the box as well.
func (p *reporter) reported(r report.Report, id string) {
	p.record(r, id)
	p.logReport(r)
	parsed, _ := buffer.ParseID(id) // zero for a report that was not kept
	p.publish(r, id, buffer.Receipt{ID: parsed, Lane: buffer.Priority})
}

// record adds what goes upstream to the history.
func (p *reporter) record(r report.Report, id string) {
	switch own := p.history.Own(); {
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

// announce tells local subscribers what the upstream already knows.
func (p *reporter) announce(r report.Report) {
	if r.Verdict != nil {
		p.history.Own().State(*r.Verdict)
	}
	p.publish(r, "", buffer.Receipt{})
}

func (p *reporter) publish(r report.Report, id string, receipt buffer.Receipt) {
	broker := p.broker.Load()
	if broker == nil {
		return
	}
	origin := report.Origin{ID: id, Gateway: p.gateway}
	if r.Verdict != nil {
		origin.Roster = p.store.RosterID() // the bridge sends this copy to a broker that has lost its own
	}
	broker.Announce(r.Render(p.clock, origin), receipt)
	p.changed()
}

func (p *reporter) logReport(r report.Report) {
	if e := r.Event; e != nil {
		p.log.Info(words.Code(e.Type), "detail", e.Message)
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
	p.log.LogAttrs(context.Background(), level, "device "+string(v.State), attrs...)
}

func (p *reporter) event(e report.Event[clock.Stamp]) { p.store.Report(report.Report{Event: &e}) }

func (p *reporter) restart(started clock.Stamp) {
	previous := p.store.Stats().Previous
	if previous.LastSeen.IsZero() {
		return
	}
	event := report.Event[clock.Stamp]{Type: report.Restart, Time: started, From: p.lastAlive(), To: started}
	switch rebooted := previous.LastSeen.Boot != started.Boot; {
	case previous.Clean && rebooted:
		event.Cause, event.Message = "reboot", "The box was shut down, and has started again."
	case previous.Clean:
		event.Cause, event.Message = "stopped", "The gateway was stopped, and has started again."
	case rebooted:
		event.Cause, event.Message = "power_loss", "The box lost power or was reset, and has started again."
	default:
		event.Cause, event.Message = "crash", "The gateway was killed or crashed, and has started again."
	}
	p.event(event)
}

// lastAlive returns the last sign of life of the run before, which is zero if there was none.
func (p *reporter) lastAlive() clock.Stamp {
	written, noted := p.store.Stats().Previous.LastSeen, p.history.LastAlive()
	if noted.Boot == written.Boot && noted.At > written.At {
		return noted
	}
	return written
}

func (p *reporter) watchClock(ctx context.Context) error {
	if err := clock.Watch(ctx, p.checkClock); err != nil {
		p.log.Warn("a step of the clock will be noticed only after some seconds", "error", err)
	}
	return nil
}

func (p *reporter) checkClock() {
	step := p.clock.Refresh()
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
	p.event(report.Event[clock.Stamp]{
		Type: report.ClockStep, Time: p.clock.Stamp(), StepMS: step.Milliseconds(),
		Message: fmt.Sprintf("The clock was set %s by %s.", direction, size),
	})
}
