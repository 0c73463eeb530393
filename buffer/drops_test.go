package buffer

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/internal/drops"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

func (b *box) reportedDrops() (count int64) {
	for _, event := range b.events(report.Dropped) {
		count += event.Count
	}
	return count
}

func TestDropsThatWaitForTheirEventSurviveACrash(t *testing.T) {
	for _, cause := range []string{drops.Full, "queue_full"} {
		t.Run(cause, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				b := runBox(t, Options{})
				for _, count := range []int64{1, 20} { // in an outage the second waits for an hour
					b.NoteDropped("", cause, count, b.clock.Stamp(), b.clock.Stamp())
					pass(2 * dropsUnsaved)
				}
				for _, want := range []int64{20, 0} {
					b.crash()
					b.reports = nil
					b.open()
					b.run()
					pass(5 * time.Second)
					if got, total := b.reportedDrops(), b.Stats().Dropped; got != want || total != 21 {
						t.Errorf("%d reported, of %d; want %d, of 21", got, total, want)
					}
				}
			})
		})
	}
}

func TestDropEventsStopGrowingWhenReportsHaveNoRoom(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{MaxSize: MinSize})
		b.fill()
		for b.Stats().Dropped == 0 {
			b.Report(report.Report{Event: &report.Event[clock.Stamp]{Message: string(noise(2000))}})
			must(t, b.Flush())
		}
		before := b.Stats()
		for range 24 {
			b.NoteDropped("", "queue_full", 1, b.clock.Stamp(), b.clock.Stamp())
			pass(time.Hour)
		}
		b.restart()
		if grown := b.Stats().Messages - before.Messages; grown != 0 {
			t.Errorf("%d more events wait", grown)
		}
		if b.drain(Priority); b.reportedDrops() != before.Dropped+24 {
			t.Errorf("%d were reported; want %d", b.reportedDrops(), before.Dropped+24)
		}
	})
}

func TestDropsThatACrashLeavesUnreportedStillNameTheirDevice(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{})
		for _, cause := range []string{"buffer_full", "queue_full"} {
			b.NoteDropped("camera", cause, 3, b.clock.Stamp(), b.clock.Stamp())
			b.NoteDropped("meter", cause, 1, b.clock.Stamp(), b.clock.Stamp())
		}
		b.store(1, 1, 1)
		b.crash()
		b.reports = nil // of the stop that ends a simulated crash
		b.open()
		b.run()
		pass(time.Minute)
		events := b.events(report.Dropped)
		if len(events) != 2 || b.Stats().Dropped != 8 {
			t.Fatalf("%+v, with %+v", events, b.Stats())
		}
		for _, e := range events {
			if e.Device != "camera" || e.Count != 4 {
				t.Errorf("%+v", e)
			}
		}
	})
}

func TestAStopOnAFullDiskCountsWhatMemoryHeld(t *testing.T) {
	for _, hasTail := range []bool{true, false} {
		t.Run(fmt.Sprint("tail ", hasTail), func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				var b *box
				full := false
				b = runBox(t, Options{BeforeSync: func() error {
					if full && (hasTail || b.diskUse("buffer.ballast") > 0) {
						return syscall.ENOSPC
					}
					return nil
				}})
				b.store(5, 5, 1)
				b.committer.mu.Lock()
				full = true
				if !hasTail {
					b.committer.files.CloseTail()
				}
				b.committer.mu.Unlock()
				b.send(7, 0)
				b.NoteDropped("", drops.DiskFailing, 100, b.clock.Stamp(), b.clock.Stamp()) // its event is in memory at the stop
				b.send(3, 1)                                                                // their publishers get no acknowledgement
				if err := b.close(); err == nil || !strings.HasSuffix(err.Error(), "lost from memory: 7") {
					t.Errorf("Close = %v", err)
				}
				full, b.reports = false, nil
				b.open()
				b.run()
				b.drain(Priority)
				wantRun(t, b.drain(Normal), 0, 5)
				events, stats := b.events(report.Dropped), b.Stats()
				if len(events) != 1 || events[0].Count != 107 || stats.Dropped != 107 || !stats.Previous.Clean || b.warns("buffer_damaged") {
					t.Errorf("%+v, with %+v and %v", events, stats, b.Warnings())
				}
			})
		})
	}
}
