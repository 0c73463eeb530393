package bridge

import (
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/pulsegate/pulsegate/buffer/report"
)

// The codes of the bridge's warnings. docs/upstream.md explains each.
const (
	warnNoTimestamps   = "no_timestamps"
	warnNoRetain       = "retain_unavailable"
	warnRefused        = "upstream_refuses"
	warnReportsRefused = "reports_refused"
	warnStatusRefused  = "status_refused"
	warnSubscribe      = "subscribe_refused"
	warnCommandsHeld   = "commands_held"
	warnWindow         = "window_limited"
	warnRate           = "rate_limited"
	warnDuplicateID    = "duplicate_id"
)

type warnings struct {
	log     *slog.Logger
	changed func()

	mu     sync.Mutex
	raised []report.Warning
}

func (w *warnings) raise(code, format string, args ...any) {
	warning := report.Warning{Code: code, Message: fmt.Sprintf(format, args...)}
	w.mu.Lock()
	defer w.mu.Unlock()
	if i := w.index(code); i >= 0 {
		w.raised[i] = warning
		return
	}
	w.raised = append(w.raised, warning)
	w.log.Warn("the uplink needs attention", "code", code, "problem", warning.Message)
	w.changed()
}

func (w *warnings) clear(codes ...string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, code := range codes {
		if i := w.index(code); i >= 0 {
			w.raised = slices.Delete(w.raised, i, i+1)
			w.changed()
		}
	}
}

func (w *warnings) clearAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.raised = nil
}

func (w *warnings) list() []report.Warning {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.raised)
}

func (w *warnings) index(code string) int {
	return slices.IndexFunc(w.raised, func(warning report.Warning) bool { return warning.Code == code })
}
