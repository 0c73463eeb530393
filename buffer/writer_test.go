package buffer

import (
	"errors"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/internal/drops"
	"github.com/pulsegate/pulsegate/buffer/internal/lane"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

func TestFailedSyncAcknowledgesNothingAndRecovers(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{})
		b.store(10, 5, 1)
		b.failSyncs(syscall.EIO)
		b.send(1, 1)
		b.edit(func(c *Change) { c.Put(Meta, "kept", []byte("v")) })
		if err := b.sync(); !errors.Is(err, ErrUnavailable) || !b.warns("disk_failing") {
			t.Fatalf("the commit gave %v, with %v", err, b.Warnings())
		}
		if err := b.offer(heartbeat(0, 1)); !errors.Is(err, ErrUnavailable) {
			t.Errorf("QoS 1 gave %v", err)
		}
		began := time.Now()
		if err := b.sync(); err == nil || time.Since(began) > 0 {
			t.Errorf("a barrier gave %v after %v", err, time.Since(began))
		}

		b.send(5, 0)
		b.Report(report.Report{Verdict: &report.Verdict[clock.Stamp]{Device: "a"}})
		pass(time.Minute)
		wantRun(t, take(t, b.NewReader(Normal), all), 0, 16)
		if got := b.drain(Priority); len(got) != 1 {
			t.Errorf("%d reports flowed", len(got))
		}

		b.failSyncs(nil)
		pass(4 * time.Second)
		if b.warns("disk_failing") {
			t.Errorf("still %v", b.Warnings())
		}
		b.crashAndRun()
		wantRun(t, b.drain(Normal), 0, 16)
		if b.table(Meta)["kept"] != "v" {
			t.Error("the table's write was lost")
		}
	})
}

func TestMemoryIsBoundedWhileTheDiskFails(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{MaxSize: 4 << 20})
		b.failSyncs(syscall.ENOSPC)
		b.send(1, 0)
		_ = b.sync()
		b.send(3999, 0)
		pass(2 * time.Second)
		stats, events := b.Stats(), b.events(report.Dropped)
		if stats.Bytes > b.memory.quota.Memory+lane.SegmentSize || stats.Waiting[Normal]+stats.Dropped != 4000 {
			t.Errorf("%+v", stats)
		}
		if len(events) != 1 || events[0].Count != stats.Dropped || events[0].Cause != drops.DiskFailing {
			t.Errorf("events: %+v", events)
		}
	})
}

func TestKeysThatComeAndGoWhileTheDiskFailsLeaveNothing(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{MaxSize: 1 << 20})
		b.edit(func(c *Change) { c.Put(Retained, "stored", []byte("v")) })
		must(t, b.Flush())
		b.failSyncs(syscall.EIO)
		b.edit(func(c *Change) { c.Delete(Retained, "stored") })
		_ = b.sync()
		for n := range 5000 {
			b.edit(func(c *Change) { c.Put(Retained, fmt.Sprint(n), []byte("v")) })
			b.edit(func(c *Change) { c.Delete(Retained, fmt.Sprint(n)) })
			pass(0)
			if size := b.memory.tables.Unwritten; size > b.memory.quota.Memory {
				t.Fatalf("%d bytes wait after %d keys", size, n)
			}
		}
		b.failSyncs(nil)
		b.restart()
		if got := b.table(Retained); len(got) > 0 {
			t.Errorf("left: %v", got)
		}
	})
}

func TestTrickledMessagesAreMerged(t *testing.T) {
	t.Parallel()
	b := openBox(t, Options{})
	const count = 2500
	b.store(count, 1, 1)
	must(t, b.close())
	if each := b.diskUse("buffer.db") / count; each > 60 {
		t.Errorf("%d bytes each", each)
	}
	b.open()
	wantRun(t, b.drain(Normal), 0, count)
}

func TestMessageLargerThanASegment(t *testing.T) {
	t.Parallel()
	b := runBox(t, Options{})
	b.store(1, 1, 1)
	device, m := heartbeat(1, 1)
	m.Payload = append(m.Payload, noise(5<<20)...)
	must(t, b.offer(device, m))
	b.sent++
	b.store(1, 1, 1)
	b.crashAndRun()
	records := b.drain(Normal)
	if wantRun(t, records, 0, 3); string(records[1].Payload) != string(m.Payload) {
		t.Error("the payload changed")
	}
}

func TestStopOnAFailingDiskIsNotTakenForDamage(t *testing.T) {
	t.Parallel()
	b := runBox(t, Options{})
	b.store(10, 5, 1)
	b.failSyncs(syscall.ENOSPC)
	for range 2 { // the second run never writes at all
		if err := b.close(); !errors.Is(err, ErrUnavailable) {
			t.Errorf("Close = %v", err)
		}
		b.open()
		if b.wantWaiting(10); b.warns("buffer_damaged") {
			t.Fatal(b.Warnings())
		}
	}
	b.failSyncs(nil)
	must(t, b.close())
	if files := fingerprint(t, b.options.Dir); files["buffer.db-wal"] != "" || files["buffer.partial-wal"] != "" {
		t.Error("a clean stop left a WAL")
	}
}
