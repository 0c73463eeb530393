package logging

import (
	"fmt"
	"log/slog"
	"sync"
)

const (
	recentLines   = 500
	maxRecentLine = 1000 // in characters
)

// Recent holds the last lines at info and above, for an operator who cannot log in.
type Recent struct {
	mu    sync.Mutex
	lines []string
}

// Confidential marks an error that may quote the config. It stays out of Recent.
type Confidential struct{ Err error }

func (c Confidential) String() string { return c.Err.Error() }

func (r *Recent) add(record slog.Record, attrs []byte) {
	if r == nil || record.Level < slog.LevelInfo {
		return
	}
	for attr := range record.Attrs {
		if _, ok := attr.Value.Any().(Confidential); ok {
			attrs = []byte("the details are only in the log on the box")
		}
	}
	record.Time = record.Time.UTC()
	line := fmt.Sprintf("%.*s", maxRecentLine, timed(record)+text(record, attrs))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lines = append(r.lines[max(0, len(r.lines)+1-recentLines):], line)
}

// Last returns up to count lines, oldest first.
func (r *Recent) Last(count int) []string {
	if r == nil {
		return []string{}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return append([]string{}, r.lines[len(r.lines)-min(max(count, 0), len(r.lines)):]...)
}
