package status

import (
	"fmt"
	"slices"
	"sync"

	"github.com/pulsegate/pulsegate/buffer/report"
)

// The codes of the bridge's warnings. docs/upstream.md explains each.
const (
	NoTimestamps     = "no_timestamps"
	NoRetain         = "retain_unavailable"
	UpstreamRefuses  = "upstream_refuses"
	ReportsRefused   = "reports_refused"
	StatusRefused    = "status_refused"
	SubscribeRefused = "subscribe_refused"
	CommandsHeld     = "commands_held"
	CommandsStalled  = "commands_stalled"
	WindowLimited    = "window_limited"
	RateLimited      = "rate_limited"
	DuplicateID      = "duplicate_id"
)

// Warnings are the problems that need a person. The gateway logs them. They are safe for concurrent use.
type Warnings struct {
	Changed func()

	mu     sync.Mutex
	raised []report.Warning
}

// Raise adds a warning, or rewords it.
func (w *Warnings) Raise(code, format string, args ...any) {
	warning := report.Warning{Code: code, Message: fmt.Sprintf(format, args...)}
	w.mu.Lock()
	defer w.mu.Unlock()
	if i := w.index(code); i >= 0 {
		w.raised[i] = warning
		return
	}
	w.raised = append(w.raised, warning)
	w.Changed()
}

// Set raises a warning if it applies, and otherwise clears it.
func (w *Warnings) Set(code string, applies bool, text string) {
	if applies {
		w.Raise(code, "%s", text)
	} else {
		w.Clear(code)
	}
}

// Clear takes warnings back.
func (w *Warnings) Clear(codes ...string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, code := range codes {
		if i := w.index(code); i >= 0 {
			w.raised = slices.Delete(w.raised, i, i+1)
			w.Changed()
		}
	}
}

// ClearAll takes all back.
func (w *Warnings) ClearAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.raised = nil
}

// List returns them, oldest first.
func (w *Warnings) List() []report.Warning {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.raised)
}

func (w *Warnings) index(code string) int {
	return slices.IndexFunc(w.raised, func(warning report.Warning) bool { return warning.Code == code })
}
