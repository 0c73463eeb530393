package buffer

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock/clocktest"
)

// Every later release must pass this test with the file as it is.
func TestVersion1Opens(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	b := openBox(t, Options{Dir: dir, ReadOnly: true})
	must(t, b.close())
	b.options.ReadOnly, b.time = false, clocktest.Boot(2, noon.Add(day))
	b.open()
	if stats := b.Stats(); stats.Messages != 143 || stats.DeadLetters != 1 || b.warns("buffer_damaged") || b.table(Meta)["key"] != "value" {
		t.Fatalf("%+v, with %v", stats, b.Warnings())
	}
	records, reports := b.drain(Normal), b.drain(Priority)
	wantRun(t, records, 10, 151)
	last := records[len(records)-1]
	wall, certain := b.clock.Wall(last.Received)
	if last.QoS != 2 || !last.Retain || last.Properties.Expiry != 60 || !certain || wall.Sub(noon).Abs() > time.Minute {
		t.Errorf("the last is %+v, received at %v", last, wall)
	}
	if !strings.Contains(string(reports[1].Payload), `"device":"plc","state":"failed","cause":"hung"`) {
		t.Errorf("the verdict is %s", reports[1].Payload)
	}
	b.restart()
	wantRun(t, b.readAside("\x00"+func() string { device, _ := heartbeat(9, 1); return device }()), 9, 10)
}

func TestImportBringsDatesAndDeadLettersButRetainsNothing(t *testing.T) {
	t.Parallel()
	b := openBox(t, Options{})
	must(t, b.close())
	b.options.Dir, b.time = t.TempDir(), clocktest.Boot(2, noon.Add(day))
	b.open()
	if n, err := b.Import(t.Context(), "testdata/v1/buffer.db"); n != 143+1 || err != nil {
		t.Fatalf("Import = %d, %v", n, err)
	}
	b.restart()
	for r, err := range b.Backlog() {
		must(t, err)
		if wall, _ := b.clock.Wall(r.Received); r.Retain || r.Own != (r.Lane == Priority) || wall.Sub(noon).Abs() > time.Minute {
			t.Fatalf("%+v, received at %v", r, wall)
		}
	}
	if stats := b.Stats(); stats.Messages != 143 || stats.DeadLetters != 1 {
		t.Errorf("%+v", stats)
	}
}

func TestImportRefusesWhatItCannotTake(t *testing.T) {
	t.Parallel()
	b := runBox(t, Options{MaxSize: MinSize})
	must(t, os.WriteFile(b.file("noise"), noise(5000), 0o600))
	must(t, errors.Join(syscall.Mkfifo(b.file("pipe"), 0o600), os.WriteFile(b.file("empty"), nil, 0o600)))
	for _, suffix := range []string{"-wal", "-tail"} { // a sound database, with a pipe beside it
		must(t, os.CopyFS(b.file("with"+suffix), os.DirFS("testdata/v1")))
		must(t, syscall.Mkfifo(b.file("with"+suffix+"/buffer.db"+suffix), 0o600))
	}
	for _, path := range []string{b.file("pipe"), b.file("with-wal/buffer.db"), b.file("with-tail/buffer.db"), "/dev/zero", b.file("empty"),
		b.file("buffer.db"), b.file("noise"), b.file("absent"), b.options.Dir} {
		if n, err := b.Import(t.Context(), path); n != 0 || err == nil {
			t.Errorf("Import(%s) = %d, %v", path, n, err)
		}
	}
	b.fill()
	if _, err := b.Import(t.Context(), "testdata/v1/buffer.db"); !errors.Is(err, ErrFull) {
		t.Errorf("into a full buffer: %v", err)
	}
}

func TestImportOfADamagedDatabaseReportsWhatWasLost(t *testing.T) {
	t.Parallel()
	old := crashedBox(t)
	old.spoil("buffer.db", zeroPage(func(n int) int { return n / 2 }))
	b := runBox(t, Options{})
	n, err := b.Import(t.Context(), old.file("buffer.db"))
	if err == nil || !strings.Contains(err.Error(), "known to be lost") {
		t.Errorf("Import = %v", err)
	}
	if events := b.events(report.BufferDamaged); len(events) != 1 || events[0].Count == 0 || int(n+events[0].Count) != old.sent {
		t.Errorf("%d of %d were imported, with %+v", n, old.sent, events)
	}
}

func TestImportOfATruncatedDatabaseFailsAndSaysWhatItSaved(t *testing.T) {
	t.Parallel()
	old := openBox(t, Options{})
	old.store(5000, 500, 1)
	must(t, old.close())
	for _, size := range []int64{old.diskUse("buffer.db") - 100, old.diskUse("buffer.db") / 3, 2048, 100} {
		must(t, os.Truncate(old.file("buffer.db"), size))
		b := openBox(t, Options{})
		n, err := b.Import(t.Context(), old.file("buffer.db"))
		if err == nil || n >= 5000 || n > 0 && !strings.Contains(err.Error(), fmt.Sprintf("messages saved: %d; known to be lost: %d", n, 5000-n)) {
			t.Errorf("cut to %d bytes: Import = %d, %v", size, n, err)
		}
		b.wantWaiting(int(n))
	}
}
