package journal

import (
	"log/slog"
	"syscall"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/field"
	"github.com/pulsegate/pulsegate/netwatch/clock"
	"github.com/pulsegate/pulsegate/netwatch/clock/clocktest"
)

func TestPointIsSyncedOnlyByACommitThatSucceeds(t *testing.T) {
	var fault error
	store, err := buffer.Open(buffer.Options{
		Dir: t.TempDir(), Clock: clock.New(clocktest.Boot(1, time.Now())), Log: slog.New(slog.DiscardHandler),
		BeforeSync: func() error { return fault },
	})
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	j := New(store)
	j.State.Put(buffer.Sessions, "key", field.AppendUvarints(nil, 300))
	point := j.AwaitIf(true)
	for _, fault = range []error{syscall.EIO, nil} {
		j.AwaitIf(true)
		j.Seal(0)
		_ = store.Flush()
		j.Advance(0)
		if !j.Settled(point) || j.Synced(point) != (fault == nil) || j.Failing() != (fault != nil) {
			t.Fatalf("after a commit with %v: settled %v, synced %v", fault, j.Settled(point), j.Synced(point))
		}
	}
	var got uint64
	removed, err := j.Load(buffer.Sessions, func(_ string, value *field.Reader) bool { got = value.Uvarint(); return false })
	if got != 300 || removed != 1 || err != nil || !j.Pending() {
		t.Fatalf("read %d and removed %d: %v", got, removed, err)
	}
}
