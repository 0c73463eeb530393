// Package history is the durable past of one gateway, or of a monitor's fleet:
// a log of verdicts and events, and tracks from which availability is worked
// out. docs/internals/history.md describes the file.
package history

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// FileName is the history's file in its folder.
	FileName = "history.db"
	// Retention is how long everything is kept, if it fits: a year, and a month to look back on it.
	Retention = 400 * 24 * time.Hour
	// MinSize holds the empty tables and a few hundred entries.
	MinSize = 256 << 10
)

// Options say whose history it is, and where.
type Options struct {
	Dir     string // with none, nothing outlasts Close
	MaxSize int64
	// ReadOnly opens the history of a program that is not running.
	ReadOnly bool
	Log      *slog.Logger
	// Written, if set, is told how many bytes each commit wrote.
	Written func(bytes int64)

	// Clock makes it one gateway's own history, kept on the boot clock. With
	// none it is a monitor's, kept in the dates that the gateways give.
	Clock   *clock.Clock
	Gateway string // the id that goes with Clock; by default the last one

	// A monitor's clock, and whether a time service vouches for it. By default they are the kernel's.
	Now    func() time.Time
	Synced func() bool
}

// History is safe for concurrent use. Recording never waits for the disk.
type History struct {
	options  Options
	maxSize  atomic.Int64
	volatile error // why the history is kept in memory, if it is
	boots    *boots
	silences silences
	marker   marker
	previous moment // the last sign of life of the run before this one
	queue    queue
	logged   signal // at each new entry in the log

	disk    sync.Mutex
	file    *file
	applied int // how many of the queue's changes the file's open transaction holds
}

// Open opens or makes a history. A file that cannot be used never keeps its
// owner from running: Warnings then says what became of it.
func Open(options Options) (*History, error) {
	if options.Now == nil {
		options.Now = time.Now
	}
	if options.Synced == nil {
		options.Synced = kernelSynced
	}
	if options.Log == nil {
		options.Log = slog.New(slog.DiscardHandler)
	}
	options.MaxSize = max(options.MaxSize, MinSize)
	h := &History{options: options, queue: queue{due: make(chan struct{}, 1)}}
	err := h.load(h.path())
	if isDamage(err) && !options.ReadOnly {
		err = errors.Join(h.setAside(err), h.load(h.path()))
	}
	if err != nil && !options.ReadOnly {
		h.volatile, h.options.MaxSize = err, min(options.MaxSize, 4*MinSize)
		err = h.load("")
	}
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", h.path(), err)
	}
	h.maxSize.Store(h.options.MaxSize)
	h.previous = lastAlive(h.path(), h.queue.committed)
	h.boots.latest = h.previous
	if options.ReadOnly {
		return h, nil
	}
	if h.volatile == nil {
		h.marker = openMarker(runtimeDir(), h.path(), os.O_WRONLY|os.O_CREATE)
	}
	if h.previous != 0 {
		h.set(track{kind: presenceTrack}, h.previous, h.absence())
	}
	return h, nil
}

func (h *History) path() string {
	if h.options.Dir == "" {
		return ""
	}
	return filepath.Join(h.options.Dir, FileName)
}

func (h *History) load(path string) (err error) {
	h.file, err = openFile(path, h.options)
	if err != nil {
		return err
	}
	h.boots, h.queue.committed, err = loadBoots(h.file, h.options)
	if err == nil {
		err = h.silences.load(h.file)
	}
	if err != nil {
		return errors.Join(err, h.file.close())
	}
	h.options.Gateway = h.file.gateway
	return nil
}

// setAside keeps a damaged file for whoever wants to salvage it.
func (h *History) setAside(cause error) error {
	h.options.Log.Error("the history cannot be used, so a new one is started", "file", h.path(), "cause", cause)
	return setAside(h.path())
}

// absence is the label of the time when the history's owner was not running.
func (h *History) absence() *Label {
	if !h.Fleet() {
		return newLabel(Off, "")
	}
	return newLabel(Unobserved, monitorOff)
}

// Fleet reports whether this is a monitor's history.
func (h *History) Fleet() bool { return h.options.Clock == nil }

// IsNew reports whether no earlier run wrote to the history.
func (h *History) IsNew() bool { return h.previous == 0 }

// LastAlive returns the last sign of life of the gateway's previous run, or the zero stamp.
func (h *History) LastAlive() clock.Stamp { return h.boots.stamp(h.previous) }

// Now returns the end of the history. It differs from the wall clock only while that is not set.
func (h *History) Now() time.Time { return time.UnixMilli(h.boots.calendar().wall(h.boots.now())) }

// Resize changes the size that the history is kept within. The file does not shrink.
func (h *History) Resize(maxSize int64) {
	if h.volatile == nil {
		h.maxSize.Store(max(maxSize, MinSize))
	}
}

// read calls f with everything that has been recorded, written yet or not. If
// some of that cannot be had, the reader knows where the record ends.
func (h *History) read(f func(*reader) error) error {
	h.disk.Lock()
	defer h.disk.Unlock()
	r := &reader{calendar: h.boots.calendar(), silences: h.silences.all(), gateway: h.options.Gateway}
	r.now = r.wall(h.boots.now())
	err := h.apply()
	if err != nil {
		h.fail(err)
	}
	switch p, _ := h.queue.state(); {
	case h.options.ReadOnly:
		r.end = []step{{r.wall(h.previous), h.absence()}}
	case err != nil || p.gap:
		r.end = []step{{r.wall(p.committed), noRecord}}
	}
	r.file = h.file
	err = f(r)
	if isDamage(err) && !h.options.ReadOnly {
		h.fail(err)
	}
	return err
}

// Snapshot writes a copy of the history to a new file.
func (h *History) Snapshot(_ context.Context, path string) error {
	if !h.options.ReadOnly {
		_ = h.Commit() // a full disk is no reason to give no backup
	}
	h.disk.Lock()
	defer h.disk.Unlock()
	h.file.rollback() // a reader may have begun a transaction since
	h.applied = 0
	return h.file.exec("VACUUM INTO ?", path)
}

// Warnings lists what needs a person.
func (h *History) Warnings() []report.Warning {
	var message string
	switch p, _ := h.queue.state(); {
	case h.volatile != nil:
		message = fmt.Sprintf("The history is kept only in memory, because %s cannot be used: %v. Mend that, and restart.", h.path(), h.volatile)
	case p.failure != nil:
		message = fmt.Sprintf("The history cannot be written to %s: %v. Check that disk; it is tried again.", h.path(), p.failure)
	default:
		return nil
	}
	return []report.Warning{{Code: "history_failing", Message: message}}
}

// Close writes what is left. Call it after Run has returned.
func (h *History) Close() error {
	if !h.options.ReadOnly {
		if err := h.Commit(); err != nil {
			h.options.Log.Error("the end of the history is lost", "cause", err)
		}
		h.marker.remove()
	}
	h.disk.Lock()
	defer h.disk.Unlock()
	return h.file.close()
}
