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
		case <-h.queue.due:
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
		case <-h.queue.due: // this commit covers it
		default:
		}
		failing = h.Commit() != nil
		if failing {
			continue
		}
		from, found := h.queue.closeGap()
		if found {
			h.paint(track{kind: presenceTrack}, from, h.boots.now(), func(*Label) *Label { return noRecord })
			recordPresent()
		}
	}
}

// NoteAlive says that the owner has been at its work until now. The last call
// dates a crash. It writes nothing to disk.
func (h *History) NoteAlive() {
	now := h.boots.now()
	if p, behind := h.queue.state(); !behind { // or a crash would count time whose news it lost
		h.marker.write(p.committed, now)
	}
}
