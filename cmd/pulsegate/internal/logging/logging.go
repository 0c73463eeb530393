// Package logging gives the gateway a log that a device cannot forge or flood.
package logging

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"sync"

	"github.com/coreos/go-systemd/v22/journal"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
)

// ToStderr returns a logger on standard error. Under systemd each line carries
// its level for the journal in place of a time.
func ToStderr(level slog.Leveler) *slog.Logger {
	toJournal, _ := journal.StderrIsJournalStream()
	return New(os.Stderr, level, toJournal)
}

// New returns a logger that writes one line a record: the message, then its
// attributes as key=value.
func New(w io.Writer, level slog.Leveler, toJournal bool) *slog.Logger {
	out := &output{w: w, toJournal: toJournal, repeats: map[string]*repeat{}}
	attrs := slog.NewTextHandler(&out.attrs, &slog.HandlerOptions{Level: level, ReplaceAttr: dropBuiltIn})
	return slog.New(handler{attrs, out})
}

func dropBuiltIn(groups []string, attr slog.Attr) slog.Attr {
	if groups == nil && slices.Contains([]string{slog.TimeKey, slog.LevelKey, slog.MessageKey}, attr.Key) {
		return slog.Attr{}
	}
	return attr
}

// handler leaves the quoting of attributes to slog's text handler.
type handler struct {
	slog.Handler
	out *output
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.Handler.WithAttrs(attrs), h.out}
}

func (h handler) WithGroup(name string) slog.Handler {
	return handler{h.Handler.WithGroup(name), h.out}
}

func (h handler) Handle(ctx context.Context, record slog.Record) error {
	h.out.mu.Lock()
	defer h.out.mu.Unlock()
	if record.Level > slog.LevelDebug && !h.out.admit(record) {
		return nil
	}
	h.out.attrs.Reset()
	if err := h.Handler.Handle(ctx, record); err != nil {
		return err
	}
	return h.out.write(record, bytes.TrimSpace(h.out.attrs.Bytes()))
}

type output struct {
	w         io.Writer
	toJournal bool

	mu      sync.Mutex
	attrs   bytes.Buffer
	repeats map[string]*repeat // by message, of which there is a fixed number
}

func (o *output) write(record slog.Record, attrs []byte) error {
	var line []byte
	if o.toJournal {
		line = fmt.Appendf(line, "<%d>", priority(record.Level))
	} else {
		line = fmt.Appendf(line, "%s %-5s ", record.Time.Format("2006-01-02 15:04:05.000"), record.Level)
	}
	line = append(line, words.Safe(record.Message)...)
	if len(attrs) > 0 {
		line = append(append(line, ": "...), attrs...)
	}
	_, err := o.w.Write(append(line, '\n'))
	return err
}

func priority(level slog.Level) journal.Priority {
	switch {
	case level >= slog.LevelError:
		return journal.PriErr
	case level >= slog.LevelWarn:
		return journal.PriWarning
	case level >= slog.LevelInfo:
		return journal.PriInfo
	}
	return journal.PriDebug
}
