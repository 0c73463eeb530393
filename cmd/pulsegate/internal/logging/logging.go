// Package logging gives the gateway a log that a device cannot forge or flood.
package logging

import (
	"bytes"
	"context"
	"log/slog"
	"slices"
	"sync"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
)

// ToStderr returns a logger on standard error.
func ToStderr(level slog.Leveler) *slog.Logger { return New(Stderr(), level, nil) }

// New returns a logger that writes one line a record: the message, then its
// attributes as key=value. recent may be nil.
func New(sink Sink, level slog.Leveler, recent *Recent) *slog.Logger {
	out := &output{sink: sink, recent: recent, repeats: map[string]*repeat{}}
	attrs := slog.NewTextHandler(&out.attrs, &slog.HandlerOptions{Level: level, ReplaceAttr: tidy})
	return slog.New(handler{attrs, out})
}

// A device chooses its topics, which may have 65,535 bytes, and the log may be on flash.
const longestText = 2000

// tidy leaves out what a line has elsewhere, and cuts long text.
func tidy(groups []string, attr slog.Attr) slog.Attr {
	if groups == nil && slices.Contains([]string{slog.TimeKey, slog.LevelKey, slog.MessageKey}, attr.Key) {
		return slog.Attr{}
	}
	if attr.Value.Kind() == slog.KindString {
		return slog.String(attr.Key, words.Clip(attr.Value.String(), longestText))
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
	sink   Sink
	recent *Recent

	mu      sync.Mutex
	attrs   bytes.Buffer
	repeats map[string]*repeat // by message, of which there is a fixed number
}

func (o *output) write(record slog.Record, attrs []byte) error {
	o.recent.add(record, attrs)
	return o.sink(record, text(record, attrs))
}

func text(record slog.Record, attrs []byte) string {
	if len(attrs) == 0 {
		return words.Safe(record.Message)
	}
	return words.Safe(record.Message) + ": " + string(attrs)
}
