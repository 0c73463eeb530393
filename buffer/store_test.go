package buffer

import (
	"errors"
	"maps"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/internal/lane"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

func TestRecordIsTheSameFromMemoryAndFromDisk(t *testing.T) {
	t.Parallel()
	b := runBox(t, Options{})
	m := message.Message{Topic: "gate/a/x", Payload: []byte{0, 255}, QoS: 2, Retain: true, Properties: &message.Properties{
		ContentType: "x/y", User: []message.UserProperty{{Name: "k", Value: "v"}},
	}}
	at := clock.Instant(90*time.Second + 7*time.Microsecond)
	b.edit(func(c *Change) { c.Append(Priority, Sender{Device: "a"}, at, &m) })
	early := take(t, b.NewReader(Priority), all)
	want := []Record{{Message: m, ID: early[0].ID, Lane: Priority, Position: 1, Device: "a", Received: b.clock.StampAt(at), logged: 1}}
	if !reflect.DeepEqual(early, want) {
		t.Fatalf("from memory: %+v; want %+v", early, want)
	}
	b.restart()
	if late := b.drain(Priority); !reflect.DeepEqual(late, want) {
		t.Errorf("from disk: %+v; want %+v", late, want)
	}
	if id, err := ParseID(want[0].ID.String()); id != want[0].ID || err != nil {
		t.Errorf("ParseID(%v) = %v, %v", want[0].ID, id, err)
	}
}

func TestBacklogSurvivesRestartAndCrashWithExactCounts(t *testing.T) {
	t.Parallel()
	b := runBox(t, Options{})
	b.store(3000, 700, 1)
	b.store(300, 7, 0)
	b.restart()
	b.wantWaiting(3300)
	b.Ack(Normal, take(t, b.NewReader(Normal), 1234)[1233].Position)
	b.wantWaiting(3300 - 1234)
	b.store(10, 1, 1)
	b.crashAndRun()
	b.wantWaiting(3310 - 1234)
	wantRun(t, b.drain(Normal), 1234, 3310)
	if stats := b.Stats(); stats.Messages != 0 || stats.Bytes != 0 || len(b.events(report.BufferDamaged)) > 0 {
		t.Errorf("after the drain: %+v, %v", stats, b.events(report.BufferDamaged))
	}
}

func TestIDOfALostMessageIsNotUsedAgain(t *testing.T) {
	t.Parallel()
	b := openBox(t, Options{})
	b.send(1, 0)
	sent := take(t, b.NewReader(Normal), all)
	b.crashAndRun()
	b.send(1, 0)
	if next := b.drain(Normal); len(next) != 1 || next[0].ID == sent[0].ID {
		t.Errorf("after %v came %v", sent[0].ID, next)
	}
}

func TestSecondGatewayIsRefused(t *testing.T) {
	t.Parallel()
	b := runBox(t, Options{})
	for _, readOnly := range []bool{false, true} {
		options := b.options
		options.ReadOnly = readOnly
		if _, err := Open(options); !errors.Is(err, ErrLocked) {
			t.Errorf("read-only %v: Open = %v; want ErrLocked", readOnly, err)
		}
	}
	b.store(1, 1, 1)
}

func TestPreviousRunIsKnown(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{})
		if got := b.Stats().Previous; !got.LastSeen.IsZero() {
			t.Errorf("first run: %+v", got)
		}
		pass(time.Hour)
		b.restart()
		if got, want := b.Stats().Previous, (PreviousRun{Clean: true, LastSeen: b.clock.Stamp()}); got != want {
			t.Errorf("after a stop: %+v; want %+v", got, want)
		}
		pass(time.Hour)
		b.store(1, 1, 1)
		want := PreviousRun{LastSeen: b.clock.Stamp()}
		b.crash()
		pass(time.Hour)
		b.open() // a command, which must not hide the crash from the next run
		b.restart()
		if got := b.Stats().Previous; got != want || b.warns("buffer_damaged") {
			t.Errorf("after a crash: %+v, %v; want %+v", got, b.Warnings(), want)
		}
	})
}

func TestReadOnlyChangesNoFile(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*box){"stopped": func(b *box) { must(t, b.close()) }, "crashed": (*box).crash} {
		b := runBox(t, Options{})
		b.store(500, 20, 1)
		end(b)
		before := fingerprint(t, b.options.Dir)
		b.options.ReadOnly = true
		b.open()
		summary, err := b.Summarize(t.Context())
		must(t, err)
		if summary.Messages != 500 || b.Stats().Messages != 500 {
			t.Errorf("%s: %d and %d messages", name, summary.Messages, b.Stats().Messages)
		}
		if _, err := b.DropDeadLetters(); !errors.Is(err, ErrUnavailable) {
			t.Errorf("%s: a write gave %v", name, err)
		}
		must(t, b.close())
		if !maps.Equal(before, fingerprint(t, b.options.Dir)) {
			t.Errorf("%s: the files changed", name)
		}
	}
}

func TestReadOnlyMakesNoDirectory(t *testing.T) {
	t.Parallel()
	b := openBox(t, Options{Dir: t.TempDir() + "/none", ReadOnly: true})
	b.wantWaiting(0)
	if _, err := os.Stat(b.options.Dir); err == nil {
		t.Error("the directory was made")
	}
}

func TestDirectoryNameIsNotReadAsAURI(t *testing.T) {
	t.Parallel()
	b := runBox(t, Options{Dir: t.TempDir() + "/a b?mode=memory#%41"})
	b.store(3, 1, 1)
	b.restart()
	wantRun(t, b.drain(Normal), 0, 3)
}

func TestReloadDuringAnOutageKeepsTheBacklog(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{})
		b.store(10_000, 1000, 1)
		b.Reconfigure(MinSize, time.Millisecond)
		pass(0) // for the writer to find that nothing can be thinned
		if err := b.offer(heartbeat(0, 1)); !errors.Is(err, ErrFull) {
			t.Errorf("over the new limit, Submit = %v", err)
		}
		b.Reconfigure(0, 0)
		b.store(1, 1, 1)
		wantRun(t, b.drain(Normal), 0, 10_001)
	})
}

func TestReportIsRenderedWithItsID(t *testing.T) {
	t.Parallel()
	b := runBox(t, Options{})
	b.Report(report.Report{Verdict: &report.Verdict[clock.Stamp]{Device: "plc", State: report.Failed, Since: b.clock.StampAt(0)}})
	b.restart()
	r := b.drain(Priority)[0]
	if payload := string(r.Payload); !r.Own || !r.Retain || r.Topic != "pulsegate/gw/devices/plc" ||
		!strings.Contains(payload, `"id":"`+r.ID.String()) || !strings.Contains(payload, `"since":"2027-03-01T12:00:00.000Z"`) {
		t.Errorf("got %+v: %s", r, payload)
	}
}

func TestRecordsStoredBehindAnAcknowledgedTailAreRead(t *testing.T) {
	t.Parallel()
	b := runBox(t, Options{})
	b.store(1, 1, 1)
	reader := b.NewReader(Normal)
	b.Ack(Normal, take(t, reader, all)[0].Position)
	// The first does not fit beside the acknowledged record, and leaves memory once it is on disk.
	for _, size := range []int{2 * lane.SegmentSize, 1} {
		must(t, b.offer("a", &message.Message{Topic: "gate/a/x", Payload: noise(size), QoS: 1}))
		must(t, b.sync())
	}
	if got := take(t, reader, all); len(got) != 2 {
		t.Errorf("read %d of 2 records", len(got))
	}
}
