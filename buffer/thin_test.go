package buffer

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// fill sends QoS 1 until every device is refused.
func (b *box) fill() {
	b.t.Helper()
	for refused := 0; refused < 100; {
		device, m := heartbeat(b.sent, 1)
		if refused > 0 {
			device = fmt.Sprintf("phone-%03d", refused)
		}
		err := b.offer(device, m)
		if errors.Is(err, ErrFull) {
			refused++
			continue
		}
		must(b.t, err)
		refused, b.sent = 0, b.sent+1
	}
}

func (b *box) wantWithinQuota() {
	b.t.Helper()
	if used := b.diskUse("buffer"); used > b.options.MaxSize {
		b.t.Fatalf("the files take %d of %d bytes", used, b.options.MaxSize)
	}
}

func TestOverfillThinsOldestQoS0AndReportsIt(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{MaxSize: MinSize})
		const count = 12_000
		ids := map[int]ID{}
		for n := range count {
			ids[n] = ID{b.memory.lanes[Normal].Stream, uint64(n + 1)}
			if n%10 == 0 {
				b.send(1, 1)
			} else {
				b.send(1, 0)
			}
			time.Sleep(10 * time.Millisecond)
		}
		must(t, b.sync())
		b.wantWithinQuota()
		if !b.warns("buffer_full") {
			t.Errorf("warnings: %v", b.Warnings())
		}
		b.crash()                 // before most drops were reported
		b.reports = b.reports[:1] // the rest came from closing the box that crashed
		b.open()

		stats := b.Stats()
		reports, records := b.drain(Priority), b.drain(Normal)
		got := numbers(t, records)
		if int64(len(got)) != stats.Waiting[Normal] || int64(len(got))+stats.Dropped != count || !slices.IsSorted(got) {
			t.Fatalf("%d records, with %+v", len(got), stats)
		}
		// Each device keeps its newest. A lighter one may keep a longer stretch, though none from the first half.
		keeps, firstQoS0, lastDropped := map[string]bool{}, count, 0
		for n := range count {
			device, _ := heartbeat(n, 0)
			i, found := slices.BinarySearch(got, n)
			if !found && (n%10 == 0 || keeps[device]) || found && (records[i].ID != ids[n] || n%10 != 0 && n < count/2) {
				t.Fatalf("heartbeat %d: found %v; the first QoS 0 is %d", n, found, firstQoS0)
			}
			if !found {
				lastDropped = n
			} else if n%10 != 0 {
				keeps[device], firstQoS0 = true, min(firstQoS0, n)
			}
		}
		events := b.events(report.Dropped)
		var reported int64
		for _, e := range events {
			reported += e.Count
		}
		from, to := events[0].From.At, events[len(events)-1].To.At
		if reported != stats.Dropped || len(reports) != len(events) || len(events) > 3 ||
			from != clock.Instant(10*time.Millisecond) || to != clock.Instant(lastDropped)*clock.Instant(10*time.Millisecond) {
			t.Errorf("%d dropped up to %d; %d reports; events %+v", stats.Dropped, lastDropped, len(reports), events)
		}
	})
}

func TestFullBufferRefusesButKeepsReportsAndTables(t *testing.T) {
	t.Parallel()
	b := runBox(t, Options{MaxSize: MinSize})
	b.send(1000, 0)
	b.fill()
	must(t, b.offer("quiet", &message.Message{Topic: "a", QoS: 0}))
	for range 50 {
		b.Report(report.Report{Verdict: &report.Verdict[clock.Stamp]{Device: "a", State: report.Failed}})
	}
	b.edit(func(c *Change) { c.Put(Queues, "k", noise(int(b.StateRoom()))) })
	must(t, b.sync())
	b.wantWithinQuota()

	b.restart()
	if err := b.offer(heartbeat(0, 1)); !errors.Is(err, ErrFull) || !b.warns("buffer_full") {
		t.Errorf("after a restart: %v, with %v", err, b.Warnings())
	}
	verdicts := slices.DeleteFunc(b.drain(Priority), func(r Record) bool { return !r.Retain })
	if len(verdicts) != 50 || len(b.table(Queues)) != 1 {
		t.Errorf("%d verdicts and %d keys", len(verdicts), len(b.table(Queues)))
	}
	records := b.drain(Normal)
	if last := records[len(records)-1]; last.Device != "quiet" {
		t.Errorf("a quiet device found no room: the last is %+v", last)
	}
	// Heavy senders are refused a little before the log is full, so the newest few QoS 0 may stay.
	first := numberOf(t, records[0])
	if first < 950 || first > 1000 {
		t.Errorf("the first record is heartbeat %d, and QoS 1 began at 1000", first)
	}
	wantRun(t, records[:len(records)-1], first, b.sent)
	b.store(1, 1, 1)
}

func TestThinningKeepsEachTopicsLatestRetainedValue(t *testing.T) {
	t.Parallel()
	b := runBox(t, Options{MaxSize: MinSize})
	latest := map[string]int{}
	retain := func(count int, suffix string) {
		for range count {
			device, m := heartbeat(b.sent, 0)
			m.Topic, m.Retain = m.Topic[:len("gate/phone-00")]+suffix, true
			must(t, b.offer(device, m))
			latest[m.Topic] = b.sent
			b.sent++
		}
	}
	retain(1500, "/once")
	b.restart() // which forgets what is latest
	retain(3000, "/often")
	b.fill()
	retain(3000, "/often")
	must(t, b.sync())
	b.wantWithinQuota()
	got := numbers(t, b.drain(Normal))
	for topic, n := range latest {
		if !slices.Contains(got, n) {
			t.Errorf("%s lost its latest value, %d", topic, n)
		}
	}
	if dropped := b.Stats().Dropped; dropped < 7000 {
		t.Errorf("only %d were thinned", dropped)
	}
}

func TestManyCyclesOfFillAndDrainStayBounded(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{MaxSize: 1 << 20})
		cycles := 6
		if testing.Short() {
			cycles = 2
		}
		for range cycles {
			from := b.sent
			b.fill()
			b.wantWithinQuota()
			if full := b.diskUse("buffer"); full < 1<<19 {
				t.Errorf("full at %d bytes", full)
			}
			wantRun(t, b.drain(Normal), from, b.sent)
			pass(2 * time.Second)
			if left := b.diskUse("buffer.db") - b.diskUse("buffer.db-tail"); left > 32<<10 {
				t.Fatalf("%d bytes after the drain", left)
			}
		}
		b.crashAndRun()
		if b.warns("buffer_damaged") {
			t.Error(b.Warnings())
		}
	})
}

func TestWarningAndEstimateComeBeforeAnyDrop(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{MaxSize: 1 << 20})
		second := func() {
			b.send(100, 0)
			pass(time.Second)
		}
		for !b.warns("buffer_filling") {
			second()
		}
		stats, lasted := b.Stats(), int64(0)
		for ; b.Stats().Dropped == 0; lasted++ {
			second()
		}
		if stats.Dropped > 0 || stats.RoomSeconds < lasted*8/10 || stats.RoomSeconds > lasted*12/10 {
			t.Errorf("it lasted %d s, after %+v", lasted, stats)
		}
		if age := b.Stats().OldestAgeSeconds; age < lasted || age >= int64(b.sent/100) {
			t.Errorf("the oldest is %d s old, after %d s", age, b.sent/100)
		}
	})
}

func TestLoweringTheLimitShrinksTheFiles(t *testing.T) {
	for name, lower := range map[string]func(*box){
		"reload":  func(b *box) { b.Reconfigure(b.options.MaxSize, 0) },
		"restart": (*box).restart,
	} {
		for _, size := range []int64{MinSize, 1 << 20} {
			t.Run(fmt.Sprint(name, size), func(t *testing.T) {
				bubble(t, func(t *testing.T) {
					b := runBox(t, Options{})
					for ; b.sent < 150; b.sent++ {
						_, m := heartbeat(b.sent, 0)
						m.Properties = &message.Properties{CorrelationData: noise(16 << 10)}
						must(t, errors.Join(b.offer("a", m), b.sync()))
					}
					b.options.MaxSize = size
					lower(b)
					pass(0)
					b.wantWithinQuota()
					wantRun(t, b.drain(Normal), int(b.Stats().Dropped), b.sent)
				})
			})
		}
	}
}

func TestMessageThatCanNeverFitIsWarnedOf(t *testing.T) {
	bubble(t, func(t *testing.T) {
		b := runBox(t, Options{MaxSize: MinSize})
		if err := b.offer("a", &message.Message{Topic: "a", QoS: 1, Payload: noise(200_000)}); !errors.Is(err, ErrFull) || !b.warns("buffer_full") {
			t.Errorf("%v, with %v", err, b.Warnings())
		}
		if b.Reconfigure(1<<20, 0); b.warns("buffer_full") {
			t.Errorf("with room for it: %v", b.Warnings())
		}
	})
}

func TestNobodyWaitsWhileALoweredLimitIsMet(t *testing.T) {
	for name, lower := range map[string]func(*box){
		"reload":  func(b *box) { b.Reconfigure(b.options.MaxSize, 0) },
		"restart": func(b *box) { must(b.t, b.close()); b.open() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := openBox(t, Options{})
			for range 20 {
				must(t, b.offer("camera", &message.Message{Topic: "image", Payload: noise(33 << 10)}))
			}
			must(t, b.sync())
			b.options.MaxSize = MinSize
			lower(b)
			for commits := 0; b.memory.logBytes() > b.Stats().Capacity; commits++ {
				var c Change
				device, m := heartbeat(b.sent, byte(commits%2))
				c.Append(Normal, Sender{Device: device}, b.clock.Now(), m)
				if _, err := b.Submit(&c); err != nil || commits > 100 {
					t.Fatalf("after %d commits: %v", commits, err)
				}
				b.sent++
				must(t, b.sync())
			}
			if b.sent < 3 {
				t.Errorf("the thinning took only %d commits", b.sent)
			}
			wantRun(t, slices.DeleteFunc(b.drain(Normal), func(r Record) bool { return r.Device == "camera" }), 0, b.sent)
		})
	}
}

// Page by page, that takes minutes once thinning has mixed up a large file.
func TestADrainedFileIsGivenBackInOneStep(t *testing.T) {
	t.Parallel()
	b := openBox(t, Options{MaxSize: 1 << 20})
	b.edit(func(c *Change) { c.Put(Sessions, "s", []byte("v")) })
	b.flood(func(int) Sender { return Sender{Device: "camera"} }, func(int) message.Message { return message.Message{Topic: "image"} })
	b.drain(Normal)
	must(t, errors.Join(b.Flush(), b.Flush())) // one deletes the rows
	if left := b.diskUse("buffer.db"); left > 32<<10 {
		t.Errorf("%d bytes are left", left)
	}
	b.store(10, 10, 1)
	b.crashAndRun()
	if wantRun(t, b.drain(Normal), 0, 10); b.table(Sessions)["s"] != "v" || b.warns("buffer_damaged") {
		t.Errorf("sessions %v, with %v", b.table(Sessions), b.Warnings())
	}
}
