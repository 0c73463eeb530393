package buffer

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
)

func TestDeletedDatabaseIsReplacedAndItsLossReported(t *testing.T) {
	for _, pattern := range []string{"buffer.db", "buffer.db-wal", "*", ""} {
		for when, then := range map[string]func(*box){
			"idle":    func(b *box) { pass(measureEvery); b.memory.wakeCommitter(); pass(0) },
			"busy":    func(b *box) { b.store(1, 1, 1) },
			"stopped": (*box).restart,
		} {
			t.Run(pattern+" "+when, func(t *testing.T) {
				bubble(t, func(t *testing.T) {
					b := runBox(t, Options{})
					b.edit(func(c *Change) { c.Put(Sessions, "s", []byte("v")) })
					b.store(600, 600, 1) // so many at once go to the database, and leave memory
					paths, _ := filepath.Glob(b.file(pattern))
					for _, path := range paths {
						must(t, os.RemoveAll(path))
					}
					then(b)
					b.store(1, 1, 1)
					if _, err := Open(b.options); !errors.Is(err, ErrLocked) {
						t.Errorf("a second gateway got %v", err)
					}
					b.crashAndRun()
					lost, session := 600, ""
					if pattern == "buffer.db-wal" { // the database itself is still there
						lost, session = 0, "v"
					}
					wantRun(t, b.drain(Normal), lost, b.sent)
					if reports := b.drain(Priority); len(reports) != 1 || b.Stats().Dropped != int64(lost) || b.table(Sessions)["s"] != session {
						t.Errorf("%d reports, %+v, sessions %v", len(reports), b.Stats(), b.table(Sessions))
					}
				})
			})
		}
	}
}

func TestDatabasePutInPlaceOfTheOneInUseIsSetAside(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{})
		b.store(300, 300, 1)
		must(t, os.CopyFS(b.file("v1"), os.DirFS("testdata/v1")))
		must(t, os.Rename(b.file("v1/buffer.db"), b.file("buffer.db")))
		pass(measureEvery)
		b.store(1, 1, 1)
		b.crashAndRun()
		wantRun(t, b.drain(Normal), 300, 301)
		if n, err := b.Import(t.Context(), b.file("buffer.aside-1.db")); n != 143+1 || err != nil { // with a dead letter
			t.Errorf("Import = %d, %v", n, err)
		}
	})
}

func TestDeletedLockIsTakenAgain(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{})
		must(t, os.Remove(b.file("buffer.lock")))
		pass(measureEvery)
		b.store(1, 1, 1)
		if _, err := Open(b.options); !errors.Is(err, ErrLocked) {
			t.Errorf("a second gateway got %v", err)
		}
	})
}

func TestDatabaseThatIsMissingAtStartIsReported(t *testing.T) {
	t.Parallel()
	b := crashedBox(t)
	must(t, os.Remove(b.file("buffer.db")))
	b.open()
	b.run()
	b.store(1, 1, 1)
	records, events := b.drain(Normal), b.events(report.BufferDamaged)
	wantRun(t, records, b.sent-1, b.sent)
	if len(events) != 1 || events[0].Cause != causeDeleted {
		t.Errorf("events: %+v", events)
	}
}

func TestWALCutShortWhileInUseIsDamageAndNotAFailingDisk(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{})
		b.store(3000, 500, 1)
		must(t, os.Truncate(b.file("buffer.db-wal"), 0))
		records := take(t, b.NewReader(Normal), all)
		pass(time.Second)
		if events := b.events(report.BufferDamaged); len(events) != 1 || int(events[0].Count) != b.sent-len(records) {
			t.Errorf("%d of %d records, and %+v", len(records), b.sent, events)
		}
		b.store(1, 1, 1)
	})
}

func TestOlderCopyOfTheDatabaseIsNotDamage(t *testing.T) {
	t.Parallel()
	b := openBox(t, Options{})
	b.store(10, 10, 1)
	must(t, b.close())
	older, err := os.ReadFile(b.file("buffer.db"))
	must(t, err)
	b.open()
	b.store(10, 1, 1)
	must(t, b.close())
	must(t, os.WriteFile(b.file("buffer.db"), older, 0o600))
	b.open()
	wantRun(t, b.drain(Normal), 0, 10)
	if b.warns("buffer_damaged") || b.diskUse("buffer.damaged") > 0 {
		t.Errorf("it was salvaged: %v", b.Warnings())
	}
}

func TestWrongTotalsAreCorrectedWithoutASalvage(t *testing.T) {
	t.Parallel()
	b := openBox(t, Options{})
	b.store(600, 600, 1)
	b.memory.lanes[Normal].Waiting += 5
	wantRun(t, b.drain(Normal), 0, 600)
	must(t, b.Flush())
	b.wantWaiting(0)
	if events := b.events(report.BufferDamaged); len(events) != 1 || events[0].Count != 5 || b.diskUse("buffer.damaged") > 0 {
		t.Errorf("events: %+v", events)
	}
}
