package history

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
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
	// One in RAM costs no flash. It dates a crash.
	aliveInRAM = time.Second
)

// Run writes the history until ctx ends. If changes had to be dropped while the
// disk failed, it calls recordPresent, which is to record every present state.
func (h *History) Run(ctx context.Context, recordPresent func()) {
	var marker sync.WaitGroup
	defer marker.Wait()
	marker.Go(func() { h.keepMarker(ctx) })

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

// The marker is a file in RAM that holds two moments: the last commit, which
// ties it to the history on disk, and the latest sign of life.
const markerSize = 16

func (h *History) markerPath() string {
	dir := os.Getenv("RUNTIME_DIRECTORY")
	if dir == "" {
		dir = "/dev/shm"
	}
	path, _ := filepath.Abs(h.path()) // the same on each run, even if it fails
	digest := sha256.Sum256([]byte(path))
	return filepath.Join(dir, fmt.Sprintf("pulsegate-%x.alive", digest[:8]))
}

// openMarker takes only a file of the history's owner, since anyone may make one in /dev/shm.
func (h *History) openMarker(flags int) *os.File {
	var own, found syscall.Stat_t
	if syscall.Stat(h.path(), &own) != nil {
		return nil
	}
	marker, err := os.OpenFile(h.markerPath(), flags|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0o600)
	if err != nil {
		return nil
	}
	err = syscall.Fstat(int(marker.Fd()), &found)
	if err != nil || found.Uid != own.Uid || found.Nlink != 1 {
		marker.Close()
		return nil
	}
	return marker
}

func (h *History) keepMarker(ctx context.Context) {
	marker := h.openMarker(os.O_WRONLY | os.O_CREATE)
	if marker == nil {
		return // a crash is then dated as a power cut is
	}
	defer marker.Close()
	for wake.After(ctx, aliveInRAM) {
		now := h.boots.now()
		h.mu.Lock()
		committed, behind := h.committed, h.urgent > 0 || h.gap
		h.mu.Unlock()
		if !behind { // or a crash would count time whose news it lost
			_, _ = marker.WriteAt(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, uint64(committed)), uint64(now)), 0)
		}
	}
}

func (h *History) readMarker() moment {
	marker := h.openMarker(os.O_RDONLY)
	if marker == nil {
		return 0
	}
	defer marker.Close()
	var content [markerSize]byte
	_, err := marker.ReadAt(content[:], 0)
	if err != nil || h.committed == 0 || moment(binary.BigEndian.Uint64(content[:])) != h.committed {
		return 0
	}
	return moment(binary.BigEndian.Uint64(content[8:]))
}

func (h *History) removeMarker() {
	if h.options.Dir != "" {
		_ = os.Remove(h.markerPath()) // there may be none
	}
}
