package buffer

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

func (b *box) readAside(queue string) (records []Record) {
	b.t.Helper()
	for after, chunk := Position(0), make([]Record, 50); ; {
		n, err := b.ReadAside(queue, after, chunk)
		must(b.t, err)
		if n == 0 {
			return records
		}
		records, after = append(records, chunk[:n]...), chunk[n-1].Position
	}
}

// refuseAll does what the bridge does with a lane that the upstream will not take.
func (b *box) refuseAll(queue string) []Record {
	b.t.Helper()
	return b.refuseLane(Normal, queue)
}

func (b *box) refuseLane(lane Lane, queue string) []Record {
	b.t.Helper()
	records := take(b.t, b.NewReader(lane), all)
	for _, r := range records {
		err := b.SetAside(queue, r, "refused")
		for ; errors.Is(err, ErrBusy); err = b.SetAside(queue, r, "refused") {
			must(b.t, b.Flush())
		}
		must(b.t, err)
		b.Ack(lane, r.Position)
	}
	return records
}

func TestDeadLettersAreKeptListedRetriedAndDropped(t *testing.T) {
	t.Parallel()
	b := runBox(t, Options{})
	b.send(3, 0)
	records := b.refuseAll("q")
	b.restart()
	i := 0
	for d, err := range b.DeadLetters() {
		must(t, err)
		records[i].logged = 0
		if !reflect.DeepEqual(d.Record, records[i]) || d.Reason != "refused" {
			t.Errorf("got %+v; want %+v", d, records[i])
		}
		i++
	}
	if queues := b.AsideQueues(); i != 3 || b.Stats().DeadLetters != 3 || len(queues) != 1 || queues[0] != (AsideQueue{"q", records[2].Device}) {
		t.Fatalf("%d letters in %+v", i, queues)
	}
	if _, err := b.DropDeadLetters(records[1].ID, ID{1, 1}); err == nil {
		t.Error("an unknown id was accepted")
	}
	dropped, dropErr := b.DropDeadLetters(records[0].ID)
	retried, retryErr := b.RetryDeadLetters()
	must(t, errors.Join(dropErr, retryErr))
	if dropped != 1 || retried != 2 || b.RetryRequests() != 2 {
		t.Errorf("dropped %d, retried %d, with %d retryRequests", dropped, retried, b.RetryRequests())
	}
	b.crashAndRun()
	wantRun(t, b.readAside("q"), 1, 3)
	b.wantWaiting(0)
}

func TestThousandsOfDeadLettersAreSmallAndDrainInOrder(t *testing.T) {
	t.Parallel()
	b := runBox(t, Options{})
	const count = 5000
	for range count / 100 {
		b.send(100, 1)
		b.refuseAll("q")
		must(t, b.sync())
	}
	before := b.Stats()
	b.crashAndRun()
	if stats := b.Stats(); stats.DeadLetters != count || stats.Bytes != before.Bytes || stats.Bytes > 60*count {
		t.Fatalf("%+v; before the crash %+v", stats, before)
	}
	records := b.readAside("q")
	wantRun(t, records, 0, count)
	b.RemoveAside("q", records[99].Position, records[count-2].Position)
	b.RemoveAside("q", 0, records[49].Position)
	b.restart()
	left := b.readAside("q")
	wantRun(t, left[:50], 50, 100)
	wantRun(t, left[50:], count-1, count)
	b.RemoveAside("q", 0, left[50].Position)
	if stats := b.Stats(); stats.DeadLetters != 0 || stats.Bytes != 0 {
		t.Errorf("%+v", stats)
	}
}

func TestCursorNeverPassesADeadLetterThatIsNotOnDisk(t *testing.T) {
	t.Parallel()
	failures := 0
	b := openBox(t, Options{BeforeSync: func() error {
		if failures--; failures >= 0 {
			return syscall.ENOSPC
		}
		return nil
	}})
	b.store(500, 500, 1)
	b.refuseAll("q")
	failures = 1 // the commit fails, and then one that only makes room succeeds
	if b.Flush() == nil {
		t.Fatal("the commit did not fail")
	}
	b.crashAndRun()
	wantRun(t, append(b.readAside("q"), b.drain(Normal)...), 0, 500)
}

func TestRefusedQoS0IsThinnedWithinTheBacklogsRoom(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{MaxSize: MinSize})
		for range 100 {
			for range 100 {
				_, m := heartbeat(b.sent, 0)
				must(t, b.offer("talker", m))
				b.sent++
			}
			b.refuseAll("q")
		}
		pass(time.Minute)
		b.wantWithinQuota()
		dropped := int(b.Stats().Dropped)
		wantRun(t, b.readAside("q"), dropped, b.sent)
		if events := b.events(report.Dropped); dropped == 0 || events[0].Device != "talker" {
			t.Errorf("%d were dropped: %+v", dropped, events)
		}
	})
}

// refuseImages sends and sets aside twice the backlog's room at QoS 0.
func (b *box) refuseImages(queue func(n int) string) {
	b.t.Helper()
	const size = 4 << 10
	pixels := noise(2 * int(b.Stats().Capacity))
	for n := range len(pixels) / size {
		must(b.t, b.offer("camera", &message.Message{Topic: queue(n), Payload: pixels[n*size:][:size]}))
		b.refuseAll(queue(n))
	}
	pass(time.Minute)
}

func TestRefusedQoS0OnEverNewTopicsLeavesRoomForOthers(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{MaxSize: 1 << 20})
		b.refuseImages(func(n int) string { return fmt.Sprint("image/", n) })
		b.store(200, 50, 1)
		wantRun(t, b.drain(Normal), 0, 200)
		b.wantWithinQuota()
	})
}

func TestRefusedQoS0GivesWayDuringAnOutage(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{MaxSize: 1 << 20})
		b.refuseImages(func(int) string { return "image" })
		before := b.Stats()
		b.store(10_000, 100, 1) // about half of the room
		pass(time.Minute)
		if stats := b.Stats(); stats.Dropped == before.Dropped || stats.DeadLetters+stats.Dropped != before.DeadLetters+before.Dropped {
			t.Errorf("%+v; before the outage %+v", stats, before)
		}
		wantRun(t, b.drain(Normal), 0, 10_000)
	})
}

func TestRefusedReportsKeepWithinTheirOwnRoom(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{MaxSize: MinSize})
		for n := range 1000 {
			text := fmt.Sprintf("%x", noise(n + 200)[n:])
			b.Report(report.Report{Event: &report.Event[clock.Stamp]{Type: report.DeadLetter, Time: b.clock.Stamp(), Message: text}})
			b.refuseLane(Priority, fmt.Sprint("report/", n%500))
		}
		pass(time.Minute)
		b.store(200, 50, 1)
		b.wantWithinQuota()
		if events := b.events(report.Dropped); len(events) == 0 || events[0].Cause != "reports_full" {
			t.Errorf("%+v", events)
		}
	})
}

func TestRefusedQoS0DoesNotStopItsLaneWhileTheDiskFails(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{MaxSize: MinSize})
		b.failSyncs(syscall.EROFS)
		b.send(1, 0)
		if b.sync() == nil {
			t.Fatal("the commit did not fail")
		}
		for range 1000 {
			b.send(1, 0)
			for _, r := range take(t, b.NewReader(Normal), all) {
				must(t, b.SetAside("q", r, "refused"))
				b.Ack(Normal, r.Position)
			}
		}
		if stats := b.Stats(); stats.Dropped == 0 || stats.Dropped+stats.DeadLetters != 1001 {
			t.Errorf("%+v", stats)
		}
	})
}

func TestLargeDeadLettersAreReadAFewAtATime(t *testing.T) {
	t.Parallel()
	b := runBox(t, Options{})
	for range 4 {
		must(t, b.offer("camera", &message.Message{Topic: "image", Payload: make([]byte, asideReadBytes), QoS: 1}))
	}
	b.refuseAll("q")
	if n, err := b.ReadAside("q", 0, make([]Record, 64)); n != 1 || err != nil || len(b.readAside("q")) != 4 {
		t.Errorf("one call read %d, with %v", n, err)
	}
}

func TestDeadLettersOnAFilesystemThatOthersFillHoldUpNobodyElse(t *testing.T) {
	t.Parallel()
	b, image := openBox(t, Options{}), &message.Message{Topic: "image", Payload: noise(2 << 20), QoS: 1}
	must(t, b.offer("camera", image))
	b.refuseAll("image")
	must(t, b.Flush())
	b.memory.quota.Fit(b.memory.logBytes(), 0, 1<<30)
	must(t, b.Flush())

	b.store(100, 10, 1)
	b.send(100, 0)
	wantRun(t, b.drain(Normal), 0, 200)
	image.Payload = image.Payload[:100<<10]
	if err := b.offer("camera", image); !errors.Is(err, ErrFull) {
		t.Errorf("the camera got %v", err)
	}
	if advice := fmt.Sprint(b.Warnings()); !strings.Contains(advice, "`pulsegate buffer dead` lists, or free some space") {
		t.Errorf("the advice is %s", advice)
	}
}
