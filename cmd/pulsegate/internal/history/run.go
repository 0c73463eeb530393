package history

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"github.com/pulsegate/pulsegate/netwatch/wake"
)

const (
	// The verdicts of one cause come together, and share a write.
	gatherDelay = 100 * time.Millisecond
	// News is written at once while it is rare, and otherwise this often, to spare the flash.
	commitEvery, commitBurst = 30 * time.Second, 30
	// A disk that has failed is tried again this often.
	retryEvery = 10 * time.Second
	// With no news, a sign of life is written this often. It dates a power cut.
	aliveOnDisk = 15 * time.Minute
)

// Run writes the history until ctx ends. If changes had to be dropped while the
// disk failed, it calls recordPresent, which is to record every present state.
func (h *History) Run(ctx context.Context, recordPresent func()) {
	budget := rate.NewLimiter(rate.Every(commitEvery), commitBurst)
	for failing := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-h.due:
		case <-time.After(aliveOnDisk):
		}
		delay := max(budget.Reserve().Delay(), gatherDelay)
		if failing {
			delay = retryEvery
		}
		if !wake.After(ctx, delay) {
			return
		}
		select {
		case <-h.due: // this commit covers it
		default:
		}
		failing = h.Commit() != nil
		if !failing && h.closeGap() {
			recordPresent()
		}
	}
}

// closeGap marks the time for which changes were dropped, and reports whether there was any.
func (h *History) closeGap() bool {
	h.mu.Lock()
	gap, from := h.gap, h.committed
	h.gap = false
	h.mu.Unlock()
	if gap {
		h.paint(track{kind: presenceTrack}, from, h.boots.now(), func(*Label) *Label { return noRecord })
	}
	return gap
}

// NoteAlive says that the owner has been at its work until now. The last call
// dates a crash. It writes nothing to disk.
func (h *History) NoteAlive() {
	now := h.boots.now()
	h.mu.Lock()
	committed, behind := h.committed, h.urgent > 0 || h.gap
	h.mu.Unlock()
	if !behind { // or a crash would count time whose news it lost
		h.marker.write(committed, now)
	}
}
