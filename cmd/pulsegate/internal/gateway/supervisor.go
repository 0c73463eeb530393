package gateway

import (
	"context"
	"log/slog"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/view"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/control"
)

const (
	// Counts and ages change without an event, and are worth one look this often.
	statusInterval = 5 * time.Second
	// A burst of verdicts makes one new status line, not thousands.
	statusGap = 250 * time.Millisecond
)

// supervisor keeps the service manager, the log and the upstream's status up to
// date, and feeds the watchdog for as long as the gateway makes progress.
type supervisor struct {
	log           *slog.Logger
	status        func() control.Status
	ping          func(context.Context) error
	healthChanged func()
	checkClock    func()
	crash         func()
	changed       <-chan struct{}
}

func (s supervisor) run(ctx context.Context) error {
	interval := statusInterval
	dog := startWatchdog(s.crash)
	defer dog.stop()
	if dog.limit > 0 {
		interval = min(interval, dog.limit/3)
	}
	tick := time.NewTicker(interval)
	defer tick.Stop()
	var shown string
	var warned map[string]bool
	for {
		status := s.status()
		s.healthChanged()
		warned = s.logWarnings(status.Warnings, warned)
		if line := view.Line(status, time.Now()); line != shown {
			shown = line
			Notify("STATUS=" + line)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-s.changed:
			select {
			case <-ctx.Done():
			case <-time.After(statusGap):
			}
		case <-tick.C:
			s.checkClock() // no event says that a time service has synchronised
			if dog.limit > 0 {
				s.feed(ctx, dog)
			}
		}
	}
}

func (s supervisor) feed(ctx context.Context, dog watchdog) {
	bounded, cancel := context.WithTimeout(ctx, dog.limit/2)
	defer cancel()
	if err := s.ping(bounded); err == nil {
		dog.feed()
	} else if ctx.Err() == nil {
		s.log.Error("not feeding the watchdog", "cause", err)
	}
}

// logWarnings logs those that have come or gone since before, and returns the
// codes that are now in force.
func (s supervisor) logWarnings(warnings []report.Warning, before map[string]bool) map[string]bool {
	now := map[string]bool{}
	for _, warning := range warnings {
		now[warning.Code] = true
		if !before[warning.Code] {
			s.log.Warn("needs attention", "code", warning.Code, "detail", warning.Message)
		}
	}
	for code := range before {
		if !now[code] {
			s.log.Info("no longer needs attention", "code", code)
		}
	}
	return now
}

// Notify tells the service manager, if there is one. One that cannot be reached
// acts on the silence by itself.
func Notify(state string) { _, _ = daemon.SdNotify(false, state) }
