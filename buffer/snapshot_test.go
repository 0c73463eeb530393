package buffer

import (
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
)

// restore opens a snapshot of b in a directory of its own.
func (b *box) restore() *box {
	b.t.Helper()
	dir := b.t.TempDir()
	must(b.t, b.Snapshot(b.t.Context(), filepath.Join(dir, "buffer.db")))
	if files, _ := os.ReadDir(dir); len(files) != 1 {
		b.t.Fatalf("it left %v", files)
	}
	restored := openBox(b.t, Options{Dir: dir})
	if restored.warns("buffer_damaged") || !restored.Stats().Previous.Clean {
		b.t.Fatalf("%v, after %+v", restored.Warnings(), restored.Stats().Previous)
	}
	return restored
}

func TestSnapshotUnderLoadHasAllThatWasAcknowledged(t *testing.T) {
	t.Parallel()
	b := runBox(t, Options{MaxSize: 8 << 20}) // its WAL is small, so checkpoints are many
	var acknowledged atomic.Int64
	var stop atomic.Bool
	var load sync.WaitGroup
	load.Go(func() {
		for i := 0; !stop.Load() && b.sent < 100_000; i++ {
			b.store([]int{1, 700}[i%2], 700, 1)
			acknowledged.Store(int64(b.sent))
		}
	})
	defer load.Wait()
	defer stop.Store(true)
	for range 4 {
		least := int(acknowledged.Load())
		records := b.restore().drain(Normal)
		wantRun(t, records, 0, max(least, len(records)))
	}
}

func TestSnapshotOfACrashedOrEmptyBuffer(t *testing.T) {
	t.Parallel()
	b := crashedBox(t)
	b.options.ReadOnly = true
	b.open()
	restored := b.restore()
	wantRun(t, restored.drain(Normal), 0, b.sent)
	if restored.table(Sessions)["s"] != "v" {
		t.Error("the session was lost")
	}
	openBox(t, Options{ReadOnly: true}).restore().wantWaiting(0)
}
