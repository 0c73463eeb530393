package buffer

import (
	"bytes"
	"os"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
)

const inTail = 100

// tailBox has crashed with its last commits, of ten messages each, in the tail.
func tailBox(t *testing.T) *box {
	b := runBox(t, Options{})
	b.store(1000, 500, 1)
	b.edit(func(c *Change) { c.Put(Sessions, "s", []byte("v")) })
	b.store(inTail, 10, 1)
	b.crash()
	return b
}

// lastEntry returns where the tail's content ends.
func lastEntry(content []byte) int { return len(bytes.TrimRight(content, "\x00")) - 1 }

func TestTailIsReadByEveryWayOfOpening(t *testing.T) {
	t.Parallel()
	b := tailBox(t)
	other := runBox(t, Options{})
	if n, err := other.Import(t.Context(), b.file("buffer.db")); int(n) != b.sent || err != nil {
		t.Errorf("Import = %d, %v", n, err)
	}
	for _, readOnly := range []bool{true, false} {
		b.options.ReadOnly = readOnly
		b.open()
		wantRun(t, take(t, b.NewReader(Normal), all), 0, b.sent)
		wantRun(t, b.restore().drain(Normal), 0, b.sent)
		if b.table(Sessions)["s"] != "v" || b.warns("buffer_damaged") {
			t.Errorf("sessions %v, with %v", b.table(Sessions), b.Warnings())
		}
		must(t, b.close())
	}
	if b.diskUse("buffer.db-") > 0 {
		t.Error("a clean stop left a tail or a WAL")
	}
}

func TestDamagedTailCostsOnlyWhatWasHitAndIsReported(t *testing.T) {
	for name, test := range map[string]struct {
		file    string
		damage  func([]byte) []byte
		least   int
		counted bool
	}{
		"an entry in the middle": {"buffer.db-tail", func(c []byte) []byte { clear(c[lastEntry(c)/2/4096*4096:][:512]); return c }, 1000 + inTail - 10, true},
		"the last entry":         {"buffer.db-tail", func(c []byte) []byte { c[lastEntry(c)] ^= 1; return c }, 1000 + inTail - 10, false},
		"all of it":              {"buffer.db-tail", func([]byte) []byte { return nil }, 1000, false},
		"the WAL before it":      {"buffer.db-wal", func([]byte) []byte { return nil }, inTail, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := tailBox(t)
			b.spoil(test.file, test.damage)
			b.open()
			b.run()
			b.store(1, 1, 1)
			b.crashAndRun()
			records, events := b.drain(Normal), b.events(report.BufferDamaged)
			wantGenuine(t, records)
			if len(records) <= test.least || len(events) != 1 || test.counted && int(events[0].Count) != b.sent-len(records) {
				t.Errorf("%d of %d records, and %+v", len(records), b.sent, events)
			}
		})
	}
}

func TestTornEntryThatWasNeverAcknowledgedIsNotDamage(t *testing.T) {
	t.Parallel()
	b := runBox(t, Options{})
	b.store(10, 5, 1)
	lock, err := os.ReadFile(b.file("buffer.lock"))
	must(t, err)
	b.store(5, 5, 1)
	b.crash()
	b.spoil("buffer.lock", func([]byte) []byte { return lock })
	b.spoil("buffer.db-tail", func(c []byte) []byte { c[lastEntry(c)] ^= 1; return c })
	b.open()
	wantRun(t, b.drain(Normal), 0, 10)
	if b.warns("buffer_damaged") {
		t.Error(b.Warnings())
	}
}

func TestDeletedTailLosesNothing(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{})
		for range 2 {
			b.store(10, 5, 1)
			must(t, os.Remove(b.file("buffer.db-tail")))
			b.store(1, 1, 1)
			pass(time.Minute)
		}
		b.crashAndRun()
		wantRun(t, b.drain(Normal), 0, b.sent)
	})
}

func TestTailFollowsTheDatabaseThatAnOlderReleaseSetAside(t *testing.T) {
	t.Parallel()
	b := tailBox(t)
	for _, suffix := range []string{"", "-wal"} { // as 0.1.0 does, which knows no tail
		must(t, os.Rename(b.file("buffer.db"+suffix), b.file("buffer.aside-1.db"+suffix)))
	}
	must(t, os.CopyFS(b.options.Dir, os.DirFS("testdata/v1")))
	b.open()
	if n, err := b.Import(t.Context(), b.file("buffer.aside-1.db")); int(n) != b.sent || err != nil || b.warns("buffer_damaged") {
		t.Errorf("Import = %d, %v, with %v", n, err, b.Warnings())
	}
}
