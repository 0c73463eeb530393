package buffer

import (
	"bytes"
	"database/sql"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/buffer/report"
)

const (
	inDatabase = 6000
	inWAL      = 2000
	perRow     = 200
)

// crashedBox has a backlog that is partly in the database and partly in its WAL.
func crashedBox(t *testing.T) *box {
	b := openBox(t, Options{})
	b.edit(func(c *Change) { c.Put(Sessions, "s", []byte("v")) })
	b.store(inDatabase, perRow, 1)
	must(t, b.close())
	b.open() // and not run, so that it has no tail
	b.store(inWAL, perRow, 1)
	b.crash()
	return b
}

func (b *box) spoil(name string, f func([]byte) []byte) {
	b.t.Helper()
	content, err := os.ReadFile(b.file(name))
	must(b.t, err)
	must(b.t, os.WriteFile(b.file(name), f(content), 0o600))
}

func zeroPage(page func(pages int) int) func([]byte) []byte {
	return func(c []byte) []byte {
		clear(c[page(len(c)/disk.PageSize)*disk.PageSize:][:disk.PageSize])
		return c
	}
}

// wantGenuine checks that records are in order, and are what was sent.
func wantGenuine(t *testing.T, records []Record) {
	t.Helper()
	previous := -1
	for _, r := range records {
		n := numberOf(t, r)
		if _, m := heartbeat(n, 1); n <= previous || !bytes.Equal(r.Payload, m.Payload) || r.Topic != m.Topic {
			t.Fatalf("after heartbeat %d came %s: %s", previous, r.Topic, r.Payload)
		}
		previous = n
	}
}

func TestDamageCostsOnlyWhatItHit(t *testing.T) {
	zeros := func(c []byte) []byte { return make([]byte, len(c)) }
	empty := func([]byte) []byte { return nil }
	half := func(c []byte) []byte { return c[:len(c)/2] }
	const total = inDatabase + inWAL
	crashed := os.DirFS(crashedBox(t).options.Dir)
	for _, test := range []struct {
		name, file string
		spoil      func([]byte) []byte
		least      int
		counted    bool // the ledger survives, so the loss is known exactly
	}{
		{"database zero-filled", "buffer.db", zeros, inWAL, true},
		{"database empty", "buffer.db", empty, inWAL, true},
		{"database cut short", "buffer.db", half, inWAL + inDatabase/3, true},
		{"page in mid-queue", "buffer.db", zeroPage(func(n int) int { return n / 2 }), total - 4*perRow, true},
		{"one bit", "buffer.db", func(c []byte) []byte { c[len(c)/2] ^= 1; return c }, total - perRow, true},
		{"WAL zero-filled", "buffer.db-wal", zeros, inDatabase, false},
		{"WAL empty", "buffer.db-wal", empty, inDatabase, false},
		{"WAL cut short", "buffer.db-wal", half, inDatabase + inWAL/3, false},
		{"WAL header", "buffer.db-wal", func(c []byte) []byte { clear(c[:32]); return c }, total, true},
		{"frame in mid-WAL", "buffer.db-wal", zeroPage(func(n int) int { return n / 2 }), total - 2*perRow, true},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			must(t, os.CopyFS(dir, crashed))
			(&box{t: t, options: Options{Dir: dir}}).spoil(test.file, test.spoil)
			b := runBox(t, Options{Dir: dir})
			b.sent = total
			b.store(1, 1, 1)
			records := take(t, b.NewReader(Normal), all)
			wantGenuine(t, records)
			events := b.events(report.BufferDamaged)
			if len(records) <= test.least || len(events) != 1 || !b.warns("buffer_damaged") {
				t.Fatalf("%d records, want over %d; events %+v", len(records), test.least, events)
			}
			if lost := int64(total + 1 - len(records)); test.counted && events[0].Count != lost {
				t.Errorf("%d were lost, and the event says %+v", lost, events[0])
			}
			b.restart()
			b.wantWaiting(len(records))
			if again := b.drain(Normal); !slices.Equal(numbers(t, again), numbers(t, records)) || b.warns("buffer_damaged") {
				t.Errorf("after a restart: %d records, and %v", len(again), b.Warnings())
			}
			if _, err := os.Stat(b.file("buffer.damaged.db")); err != nil {
				t.Error(err)
			}
			if test.file == "buffer.db-wal" && b.table(Sessions)["s"] != "v" {
				t.Error("the session was lost")
			}
		})
	}
}

func TestLostHeaderAndTreeLoseNoMessage(t *testing.T) {
	t.Parallel()
	b := openBox(t, Options{})
	b.store(inDatabase, perRow, 1)
	b.Ack(Normal, take(t, b.NewReader(Normal), 1100)[1099].Position)
	must(t, b.close())
	const logRoot = 5 // after the header, the pointer map, the ledger, the state and its index
	b.spoil("buffer.db", zeroPage(func(int) int { return 0 }))
	b.spoil("buffer.db", zeroPage(func(int) int { return logRoot }))
	b.open()
	wantRun(t, b.drain(Normal), 1100, inDatabase)
}

// Whatever page is hit, and however, what arrives is genuine and the rest is reported.
func TestRandomDamageIsNeverDeliveredNorHidden(t *testing.T) {
	t.Parallel()
	const count = 1500
	original := openBox(t, Options{})
	original.store(count, 100, 1)
	must(t, original.close())
	content, err := os.ReadFile(original.file("buffer.db"))
	must(t, err)
	for seed := range uint64(len(content) / disk.PageSize) {
		random, spoiled := rand.New(rand.NewPCG(seed, 0)), bytes.Clone(content)
		page := spoiled[seed*disk.PageSize:][:disk.PageSize]
		for range 1 + random.IntN(3) {
			page[random.IntN([]int{12, disk.PageSize}[random.IntN(2)])] ^= 1 << random.IntN(8)
		}
		dir := t.TempDir()
		must(t, os.WriteFile(dir+"/buffer.db", spoiled, 0o600))
		b := openBox(t, Options{Dir: dir})
		b.sent = count
		b.store(1, 1, 1)
		records := b.drain(Normal)
		wantGenuine(t, records)
		if lost := count + 1 - len(records); lost > 0 && !b.warns("buffer_damaged") || lost > 900 { // a leaf holds up to nine rows
			t.Errorf("page %d: lost %d, with %v", seed+1, lost, b.Warnings())
		}
		b.wantWaiting(0)
		must(t, b.close())
	}
}

func TestRowsThatABadPageHidesFromTheSearchAreSaved(t *testing.T) {
	t.Parallel()
	b := openBox(t, Options{})
	b.store(6000, 300, 1)
	b.NoteDropped("", "expired", 1, b.clock.Stamp(), b.clock.Stamp()) // which left no gap
	b.drain(Priority)
	must(t, b.close())
	const logRoot, cellCount = 5, 4
	b.spoil("buffer.db", func(c []byte) []byte { c[logRoot*disk.PageSize+cellCount] = 1; return c }) // only its first and last children are left
	b.open()
	wantRun(t, b.drain(Normal), 0, 6000)
	if !b.warns("buffer_damaged") {
		t.Error("no damage was found")
	}
}

func TestDamagedFileGivesWayToTheBacklog(t *testing.T) {
	t.Parallel()
	b := openBox(t, Options{MaxSize: 1 << 20})
	b.store(8000, perRow, 1)
	must(t, b.close())
	b.spoil("buffer.db", zeroPage(func(int) int { return 0 }))
	b.open()
	b.run()
	must(t, b.sync())
	if b.wantWithinQuota(); b.diskUse("buffer.damaged") == 0 {
		t.Error("the damaged file is gone already")
	}
	b.fill()
	b.wantWithinQuota()
	wantRun(t, b.drain(Normal), 0, b.sent)
}

func TestPowerCutInTheMiddleOfARebuild(t *testing.T) {
	t.Parallel()
	b := openBox(t, Options{})
	b.store(10, 10, 1)
	must(t, b.close())
	must(t, os.Rename(b.file("buffer.db"), b.file("buffer.rebuilt")))
	for _, name := range []string{"buffer.db", "buffer.db-wal", "buffer.partial"} {
		must(t, os.WriteFile(b.file(name), noise(5000), 0o600))
	}
	b.open()
	wantRun(t, b.drain(Normal), 0, 10)
}

func setVersion(t *testing.T, path, version string) {
	t.Helper()
	db, err := sql.Open("sqlite", path)
	must(t, err)
	_, err = db.Exec("PRAGMA user_version = " + version)
	must(t, errors.Join(err, db.Close()))
}

func TestNewerDatabaseIsSetAsideUntouchedAndImportedLater(t *testing.T) {
	t.Parallel()
	b := openBox(t, Options{})
	b.store(1000, 300, 1)
	want := take(t, b.NewReader(Normal), all)
	must(t, b.close())
	setVersion(t, b.file("buffer.db"), "3")
	before := fingerprint(t, b.options.Dir)["buffer.db"]

	b.open()
	b.restart()
	b.wantWaiting(0)
	aside := b.AsideDatabases()
	if len(aside) != 1 || !b.warns("buffer_set_aside") || b.warns("buffer_damaged") {
		t.Fatalf("set aside %v, with %v", aside, b.Warnings())
	}
	if _, err := b.Import(t.Context(), aside[0]); err == nil || !strings.Contains(err.Error(), "newer version") {
		t.Errorf("Import = %v", err)
	}
	if fingerprint(t, b.options.Dir)["buffer.aside-1.db"] != before {
		t.Error("the file has changed")
	}

	setVersion(t, aside[0], "2") // as after an upgrade: it can be read now
	if n, err := b.Import(t.Context(), aside[0]); n != 1000 || err != nil || b.warns("buffer_set_aside") {
		t.Fatalf("Import = %d, %v, with %v", n, err, b.Warnings())
	}
	b.store(1, 1, 1)
	b.crashAndRun()
	got := b.drain(Normal)
	wantRun(t, got, 0, 1001)
	for i, r := range want {
		if got[i].ID != r.ID || got[i].Received != r.Received {
			t.Fatalf("%+v became %+v", r, got[i])
		}
	}
	if b.diskUse("buffer.aside-1.db.imported") == 0 || len(b.AsideDatabases()) > 0 {
		t.Error("the file was not renamed")
	}
}

func TestFirstAcknowledgementAfterDamageIsNotLate(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := crashedBox(t)
		b.spoil("buffer.db-wal", func([]byte) []byte { return nil })
		b.open()
		b.run()
		began := time.Now()
		if b.store(1, 1, 1); time.Since(began) > 0 {
			t.Errorf("it took %v", time.Since(began))
		}
	})
}

func TestCrashBeforeTheRebuiltDatabaseHasACommitStillReportsTheLoss(t *testing.T) {
	t.Parallel()
	b := crashedBox(t)
	b.spoil("buffer.db", zeroPage(func(n int) int { return n / 2 }))
	b.open()
	take(t, b.NewReader(Normal), all) // meets the damage
	b.failSyncs(syscall.EIO)
	if err := b.Flush(); !errors.Is(err, ErrUnavailable) || b.committer.files.Salvaging() {
		t.Fatalf("the copy should be made, and the commit after it fail: %v", err)
	}
	b.crash()
	b.failSyncs(nil)
	for _, want := range []int{1, 0} {
		b.reports = nil
		b.open()
		b.run()
		events, lost := b.events(report.BufferDamaged), int64(b.sent)-b.Stats().Waiting[Normal]
		if len(events) != want || lost == 0 || want > 0 && events[0].Count != lost {
			t.Fatalf("%d were lost; want %d events, and got %+v", lost, want, events)
		}
		b.crash()
	}
}

func TestCrashBeforeTheRebuiltDatabaseHasACommitLosesNoDeadLetter(t *testing.T) {
	t.Parallel()
	b := crashedBox(t)
	b.spoil("buffer.db", zeroPage(func(n int) int { return n / 2 }))
	b.open()
	b.failSyncs(syscall.EIO)
	refused := take(t, b.NewReader(Normal), all)[:50]
	for _, r := range refused {
		must(t, b.SetAside("q", r, "refused"))
		b.Ack(Normal, r.Position)
	}
	if err := b.Flush(); !errors.Is(err, ErrUnavailable) || b.committer.files.Salvaging() {
		t.Fatalf("the copy should be made, and the commit after it fail: %v", err)
	}
	b.crash()
	b.failSyncs(nil)
	b.open()
	b.run()
	wantRun(t, append(b.readAside("q"), b.drain(Normal)...)[:len(refused)], 0, len(refused))
}
