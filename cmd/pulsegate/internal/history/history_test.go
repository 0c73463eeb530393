package history

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
	"github.com/pulsegate/pulsegate/netwatch/clock/clocktest"
	"github.com/pulsegate/pulsegate/scripts/rig"
)

var newYear = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

const day = 24 * time.Hour

// box is a gateway's history on a real file, and on clocks that the test moves.
type box struct {
	*History
	t       *testing.T
	options Options
	source  *clocktest.Source
	boots   clock.BootID
}

// inBox runs test in simulated time, on a box that has just booted at newYear.
func inBox(t *testing.T, test func(*box)) {
	t.Setenv("RUNTIME_DIRECTORY", t.TempDir())
	synctest.Test(t, func(t *testing.T) {
		b := &box{t: t, options: Options{Dir: t.TempDir(), MaxSize: 1 << 20, Gateway: "gw"}}
		b.boot(newYear)
		defer func() { b.file.close() }()
		test(b)
	})
}

func (b *box) boot(wall time.Time) {
	b.boots++
	b.source = clocktest.Boot(b.boots, wall)
	b.wait(time.Second)
	b.start()
}

func (b *box) start() {
	b.options.Clock = clock.New(b.source)
	h, err := Open(b.options)
	rig.Check(b.t, err)
	if b.History = h; !b.options.ReadOnly {
		h.Observing()
	}
}

func (b *box) stop()                { rig.Check(b.t, b.Close()) }
func (b *box) crash()               { rig.Check(b.t, b.file.close()) }
func (b *box) wait(d time.Duration) { b.source.Skip(d) }

func (b *box) judge(device string, state report.State, cause report.Cause, ago time.Duration) {
	now := b.options.Clock.Stamp()
	b.Own().Verdict(report.Verdict[clock.Stamp]{
		Device: device, State: state, Cause: cause, Since: b.options.Clock.StampAt(now.At.Add(-ago)), Decided: now,
		Evidence: []string{"The connection closed without DISCONNECT, and it did not come back within 4 s."},
	})
}

func (b *box) silencer() Silencer[clock.Stamp] {
	return Silencer[clock.Stamp]{b.Own(), b.Own().Event}
}

func tallyOf(t testing.TB, h *History, device string, span time.Duration) Tally {
	t.Helper()
	r, err := h.Report(Query{Since: Bound{Ago: span}, Devices: device})
	rig.Check(t, err)
	if len(r.Devices) != 1 {
		t.Fatalf("the report on %s has %+v", device, r.Devices)
	}
	return r.Devices[0].Tally
}

func (b *box) expect(device string, span time.Duration, want Seconds) {
	b.t.Helper()
	if got := tallyOf(b.t, b.History, device, span).Seconds; got != want {
		b.t.Errorf("%s:\n got %+v\nwant %+v", device, got, want)
	}
}

func entriesOf(t testing.TB, h *History, q Query) (all []Entry) {
	t.Helper()
	rig.Check(t, h.Entries(context.Background(), q, false, func(some []Entry) error {
		all = append(all, some...)
		return nil
	}))
	return all
}

func TestEachSecondHasOneOwner(t *testing.T) {
	inBox(t, func(b *box) {
		for _, s := range []struct {
			state  report.State
			cause  report.Cause
			length time.Duration
		}{
			{report.Online, "", 100}, {report.Failed, report.Hung, 20}, {report.Online, "", 100}, {report.Unreachable, report.LANDown, 30},
			{report.Unknown, report.Throttled, 5}, {report.Late, "", 7}, {report.Left, "", 40},
		} {
			b.judge("pump", s.state, s.cause, 0)
			b.wait(s.length * time.Second)
		}
		b.expect("pump", 1000*time.Second, Seconds{Online: 207, Device: 20, Network: 30, Gateway: 5, Left: 40, Unknown: 698})
		b.expect("pump", 60*time.Second, Seconds{Online: 7, Network: 8, Gateway: 5, Left: 40})
		if got := tallyOf(t, b.History, "pump", day); got.Outages != 2 || *got.Availability != 0.790076 {
			t.Errorf("%d outages, and %v available", got.Outages, *got.Availability)
		}
	})
}

func TestAFailureCountsFromItsOnset(t *testing.T) {
	inBox(t, func(b *box) {
		b.judge("pump", report.Online, "", 0)
		b.wait(100 * time.Second)
		b.judge("pump", report.Failed, report.Silent, 10*time.Second)
		b.wait(5 * time.Second)
		b.judge("pump", report.Unreachable, report.SegmentSilent, 15*time.Second) // on second thoughts
		b.wait(5 * time.Second)
		b.judge("pump", report.Online, "", 110*time.Second) // good news is never backdated over bad
		b.wait(10 * time.Second)
		b.expect("pump", 120*time.Second, Seconds{Online: 100, Network: 20})
	})
}

func TestTheTimeThatTheGatewayWasOffIsItsOwn(t *testing.T) {
	inBox(t, func(b *box) {
		b.judge("pump", report.Online, "", 0)
		b.judge("phone", report.Left, "", 0)
		b.wait(100 * time.Second)
		b.stop()
		b.wait(30 * time.Second)

		b.options.ReadOnly = true
		b.start()
		b.expect("pump", 130*time.Second, Seconds{Online: 100, Gateway: 30})
		b.stop()

		b.wait(10 * time.Second)
		b.options.ReadOnly = false
		b.start()
		b.wait(60 * time.Second)
		b.expect("pump", 200*time.Second, Seconds{Online: 160, Gateway: 40})
		b.expect("phone", 200*time.Second, Seconds{Left: 200})
		if n := len(entriesOf(t, b.History, Query{})); n != 2 {
			t.Errorf("%d entries survived the restart", n)
		}
	})
}

// run has Run write the history for a while.
func (b *box) run(d time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), d+time.Millisecond)
	defer cancel()
	b.Run(ctx, b.Observing)
}

func TestACrashIsDatedToTheSecondWithNoWriteToDisk(t *testing.T) {
	inBox(t, func(b *box) {
		b.judge("pump", report.Online, "", 0)
		b.run(10 * time.Second)
		written := b.queue.committed
		b.run(590 * time.Second)
		b.NoteAlive()
		if b.queue.committed != written {
			t.Error("an idle history was written")
		}
		b.crash()
		b.wait(40 * time.Second)
		b.start()
		b.expect("pump", 640*time.Second, Seconds{Online: 600, Gateway: 40})
	})
}

func TestAPowerCutIsDatedByTheLastSignOfLifeOnDisk(t *testing.T) {
	inBox(t, func(b *box) {
		b.judge("pump", report.Online, "", 0)
		b.run(20 * time.Minute)
		b.crash()
		rig.Check(t, os.Remove(b.marker.file.Name()))
		b.boot(newYear.Add(time.Hour))
		b.expect("pump", time.Hour, Seconds{Online: 900, Gateway: 2700})
	})
}

func TestSettingTheClockRedatesThePast(t *testing.T) {
	inBox(t, func(b *box) {
		b.judge("pump", report.Online, "", 0)
		b.wait(99 * time.Second)
		b.stop()

		b.boot(time.Unix(0, 0)) // an hour later, with no battery
		b.wait(50 * time.Second)
		b.judge("pump", report.Failed, report.Hung, 0)
		b.wait(10 * time.Second)
		b.expect("pump", 159*time.Second, Seconds{Online: 149, Device: 10})

		b.source.Step(newYear.Add(100*time.Second + time.Hour).Sub(time.Unix(0, 0)))
		b.source.Sync()
		b.options.Clock.Refresh()
		for range 2 {
			b.expect("pump", time.Hour+160*time.Second, Seconds{Online: 149, Device: 10, Gateway: 3601})
			recent := entriesOf(t, b.History, Query{Since: Bound{Ago: time.Minute}})
			if len(recent) != 1 || !recent[0].Verdict.Since.Equal(newYear.Add(time.Hour+151*time.Second)) || recent[0].Verdict.TimeUncertain {
				t.Errorf("the last minute holds %+v", recent)
			}
			b.stop()
			b.start()
		}

		b.source.Step(-30 * day)
		b.options.Clock.Refresh()
		b.expect("pump", 159*time.Second, Seconds{Online: 149, Device: 10})
	})
}

func TestAContainersUptimeGoesOnAcrossItsBoots(t *testing.T) {
	inBox(t, func(b *box) {
		b.judge("pump", report.Online, "", 0)
		b.wait(99 * time.Second)
		b.stop()
		b.source = clocktest.Boot(77, newYear)
		b.wait(130 * time.Second)
		b.start()
		b.wait(10 * time.Second)
		b.expect("pump", time.Hour, Seconds{Online: 109, Gateway: 30, Unknown: 3461})
		b.expect("pump", time.Minute, Seconds{Online: 30, Gateway: 30})
	})
}

func TestSilencedTroubleIsMaintenance(t *testing.T) {
	inBox(t, func(b *box) {
		b.judge("pump-1", report.Online, "", 0)
		b.judge("valve", report.Failed, report.Hung, 0)
		begun, err := b.silencer().Begin(SilenceRequest{Pattern: "pump-*", For: 100 * time.Second, Reason: "seals"})
		rig.Check(t, err)
		b.wait(10 * time.Second)
		b.judge("pump-1", report.Failed, report.Crashed, 0)
		b.stop()
		b.start()
		if s := b.Silences(); !s.Cover("gw", "pump-1") || s.Cover("gw", "valve") || s.Cover("gw", "") || !slices.Equal(s.At("gw"), []report.Silence{begun.Silence}) {
			t.Errorf("after a restart the silences are %+v", s.At(""))
		}
		b.wait(120 * time.Second)
		b.expect("pump-1", 130*time.Second, Seconds{Online: 10, Maintenance: 90, Device: 30})
		b.expect("valve", 130*time.Second, Seconds{Device: 130})

		_, err = b.silencer().Begin(SilenceRequest{Pattern: report.WholeSite, For: day})
		rig.Check(t, err)
		b.wait(20 * time.Second)
		if !b.Silences().Cover("gw", "") {
			t.Error("the site is not silenced")
		}
		if ended, err := b.silencer().End("*"); len(ended) != 1 || err != nil {
			t.Errorf("ended %v: %v", ended, err)
		}
		b.wait(5 * time.Second)
		b.expect("valve", 155*time.Second, Seconds{Device: 135, Maintenance: 20})
		if _, err := b.silencer().End(begun.ID); err == nil {
			t.Error("a silence that had run out was ended")
		}
	})
}

func TestBadSilencesAreRefused(t *testing.T) {
	inBox(t, func(b *box) {
		for complaint, request := range map[string]SilenceRequest{
			"name the devices": {For: time.Hour},
			"--for":            {Pattern: "a"},
			"400d":             {Pattern: "a", For: 401 * day},
			"no pattern":       {Pattern: "a[", For: time.Hour},
			"slash":            {Pattern: "gw/a", For: time.Hour},
			"--fleet":          {Pattern: "a", For: time.Hour, Gateways: "gw"},
			"256 bytes":        {Pattern: "a", For: time.Hour, Reason: strings.Repeat("x", 257)},
		} {
			if _, err := b.silencer().Begin(request); err == nil || !strings.Contains(err.Error(), complaint) {
				t.Errorf("%s: %v", complaint, err)
			}
		}
	})
}

func TestADeviceThatFlapsPushesOutOnlyItsOwnPast(t *testing.T) {
	inBox(t, func(b *box) {
		b.stop()
		b.options.MaxSize = MinSize
		b.start()
		b.judge("steady", report.Failed, report.Hung, 0)
		b.wait(time.Minute)
		b.judge("steady", report.Online, "", 0)
		const flaps = 800
		flapper := strings.Repeat("f", 200) // its entries would fill the history twice over
		for i := range flaps {
			b.judge(flapper, []report.State{report.Online, report.Failed}[i%2], "", 0)
			b.wait(10 * time.Second)
			if i%50 == 0 {
				rig.Check(t, b.Commit())
			}
		}
		var size int64
		for _, suffix := range []string{"", "-wal"} {
			info, err := os.Stat(b.path() + suffix)
			rig.Check(t, err)
			size += info.Size()
		}
		if size > MinSize {
			t.Errorf("the files take %d bytes", size)
		}
		b.expect(flapper, flaps*10*time.Second, Seconds{Online: flaps * 5, Device: flaps * 5})
		entries := entriesOf(t, b.History, Query{Since: Bound{Ago: day}, Devices: "steady"})
		if len(entries) != 3 || entries[0].Event.Type != Cut || entries[1].Verdict.State != report.Failed {
			t.Errorf("of the steady device there is %+v", entries)
		}
	})
}

func TestAFailingDiskLosesNothingUntilMemoryIsFull(t *testing.T) {
	inBox(t, func(b *box) {
		refuseWrites := func(refuse bool) { rig.Check(t, b.file.exec(fmt.Sprint("PRAGMA query_only = ", refuse))) }
		b.judge("pump", report.Online, "", 0)
		rig.Check(t, b.Commit())
		refuseWrites(true)
		b.wait(10 * time.Second)
		b.judge("pump", report.Failed, report.Hung, 0)
		b.wait(10 * time.Second)
		if b.Commit() == nil || len(b.Warnings()) != 1 {
			t.Fatal("the failure went unnoticed")
		}
		b.expect("pump", 20*time.Second, Seconds{Unknown: 20})
		refuseWrites(false)
		rig.Check(t, b.Commit())
		b.expect("pump", 20*time.Second, Seconds{Online: 10, Device: 10})

		b.judge("pump", report.Online, "", 0)
		rig.Check(t, b.Commit())
		refuseWrites(true)
		_ = b.Commit()
		for range maxPending + 1 {
			b.queue.add(true, func(*file) error { return nil })
		}
		b.wait(time.Minute)
		refuseWrites(false)
		b.run(time.Second)
		if got := tallyOf(t, b.History, "pump", 61*time.Second).Seconds; got != (Seconds{Online: 1, Unknown: 60}) || len(b.Warnings()) > 0 {
			t.Errorf("after a gap: %+v, and %v", got, b.Warnings())
		}
	})
}

func TestAFileThatCannotBeUsedNeverStopsTheGateway(t *testing.T) {
	inBox(t, func(b *box) {
		b.stop()
		junk := strings.Repeat("not a database", 1000)
		rig.WriteFile(t, b.path(), junk)
		b.start()
		if kept, _ := os.ReadFile(b.path() + damagedSuffix); string(kept) != junk || len(b.Warnings()) > 0 {
			t.Errorf("the damaged file was not set aside: %v", b.Warnings())
		}

		rig.Check(t, b.file.exec("PRAGMA user_version = 2"))
		b.stop()
		before, _ := os.ReadFile(b.path())
		b.start()
		b.judge("pump", report.Online, "", 0)
		b.wait(time.Minute)
		b.expect("pump", time.Minute, Seconds{Online: 60})
		rig.Check(t, b.Commit())
		if after, _ := os.ReadFile(b.path()); string(after) != string(before) || !strings.Contains(b.Warnings()[0].Message, "newer version") {
			t.Errorf("a newer file was changed, or %v", b.Warnings())
		}
	})
}

func TestADeletedHistoryIsBegunAgain(t *testing.T) {
	inBox(t, func(b *box) {
		b.judge("pump", report.Online, "", 0)
		_, err := b.silencer().Begin(SilenceRequest{Pattern: "valve", For: day})
		rig.Check(t, errors.Join(err, os.RemoveAll(b.options.Dir), os.Mkdir(b.options.Dir, 0o700)))
		b.judge("pump", report.Failed, report.Hung, 0)
		b.run(time.Minute)
		b.stop()
		b.start()
		if got := tallyOf(t, b.History, "pump", day).Seconds; got.Device < 45 || got.Online > 0 || !b.Silences().Cover("gw", "valve") {
			t.Errorf("the new history has %+v and %v", got, b.Silences().At(""))
		}
	})
}

func TestARosterTooLargeForTheHistoryKeepsItsPresentStates(t *testing.T) {
	inBox(t, func(b *box) {
		b.Resize(MinSize)
		const devices = 400
		for i := range devices {
			b.judge(fmt.Sprintf("%0800d", i), report.Online, "", 0)
		}
		b.wait(time.Minute)
		r, err := b.Report(Query{Since: Bound{Ago: time.Minute}})
		used, _ := b.file.used()
		if err != nil || r.Total.Seconds != (Seconds{Online: devices * 60}) || used <= MinSize {
			t.Errorf("%d bytes hold %+v: %v", used, r.Total.Seconds, err)
		}
		if entries := entriesOf(t, b.History, Query{}); len(entries) == 0 {
			t.Error("the newest entry was dropped")
		}
	})
}

func TestASnapshotIsAWholeHistory(t *testing.T) {
	inBox(t, func(b *box) {
		b.judge("pump", report.Online, "", 0)
		b.wait(59 * time.Second)
		spare := t.TempDir()
		rig.Check(t, b.Snapshot(t.Context(), filepath.Join(spare, FileName)))
		b.stop()
		b.options.Dir = spare
		b.boot(newYear.Add(100 * time.Second))
		b.expect("pump", 100*time.Second, Seconds{Online: 59, Gateway: 41})
	})
}

func TestEntriesComeInOrderAndOnce(t *testing.T) {
	inBox(t, func(b *box) {
		b.Resize(8 << 20)
		const past = 2*entriesAtOnce + 10
		for i := range past {
			b.judge(fmt.Sprint("d", i), report.Online, "", 0)
			b.wait(time.Duration(i%2) * time.Second)
		}
		for _, c := range []struct {
			query    Query
			first, n int
		}{
			{Query{}, past - recentEntries, recentEntries},
			{Query{Since: Bound{Ago: day}}, 0, past},
			{Query{Since: Bound{Ago: 10 * time.Second}, Until: Bound{Ago: 6 * time.Second}}, past - 20, 10},
			{Query{Devices: "d7"}, 7, 1},
			{Query{Devices: "d[7-9]", Gateways: "g?"}, 7, 3},
			{Query{Devices: `\d1?`, Since: Bound{Ago: day}}, 10, 10},
		} {
			entries := entriesOf(t, b.History, c.query)
			if len(entries) != c.n {
				t.Fatalf("%+v: %d entries", c.query, len(entries))
			}
			for i, e := range entries {
				if e.Verdict.Device != fmt.Sprint("d", c.first+i) || e.Verdict.Gateway != "gw" {
					t.Fatalf("%+v: entry %d of %d is %+v", c.query, i, len(entries), e.Verdict)
				}
			}
		}

		ctx, cancel := context.WithCancel(context.Background())
		var followed []Entry
		go func() {
			_ = b.Entries(ctx, Query{Devices: "d7"}, true, func(some []Entry) error {
				followed = append(followed, some...)
				return nil
			})
		}()
		synctest.Wait()
		b.judge("d7", report.Failed, report.Hung, 0)
		synctest.Wait()
		if cancel(); len(followed) != 2 || followed[1].Verdict.State != report.Failed {
			t.Errorf("followed %+v", followed)
		}
	})
}

func TestASilenceSaysWhenItMatchesNothing(t *testing.T) {
	inBox(t, func(b *box) {
		b.judge("pump-1", report.Online, "", 0)
		b.judge("gone", report.Online, "", 0)
		b.wait(time.Second)
		b.Own().Forget("gone")
		b.wait(time.Second)
		for pattern, want := range map[string]bool{"pump-*": false, "*": false, "pmup-*": true, "gone": true} {
			begun, err := b.silencer().Begin(SilenceRequest{Pattern: pattern, For: time.Hour})
			if err != nil || begun.MatchesNothing != want {
				t.Errorf("%s: %+v, %v", pattern, begun, err)
			}
		}
	})
}

func TestAnOutageThatOutlastsASilenceIsOne(t *testing.T) {
	inBox(t, func(b *box) {
		b.judge("pump", report.Failed, report.Hung, 0)
		b.wait(time.Minute)
		_, err := b.silencer().Begin(SilenceRequest{Pattern: "pump", For: time.Minute})
		rig.Check(t, err)
		b.wait(time.Hour)
		if got := tallyOf(t, b.History, "pump", day); got.Outages != 1 {
			t.Errorf("%d outages", got.Outages)
		}
	})
}

// The history's clock decides, and not that of the machine that asks.
func TestASpanThatHoldsNoTimeIsRefused(t *testing.T) {
	inBox(t, func(b *box) {
		b.wait(day)
		at := func(d time.Duration) Bound { return Bound{At: newYear.Add(d)} }
		for complaint, q := range map[string]Query{
			"in the future": {Since: at(2 * day)},
			"is empty":      {Since: at(2 * time.Hour), Until: at(time.Hour)},
			"no pattern":    {Devices: "a["},
		} {
			_, err := b.Report(q)
			for _, err := range []error{err, b.Entries(t.Context(), q, false, nil)} {
				if err == nil || !strings.Contains(err.Error(), complaint) {
					t.Errorf("%s: %v", complaint, err)
				}
			}
		}
		r, err := b.Report(Query{Since: at(time.Hour), Until: at(2 * day)})
		if err != nil || !r.To.Equal(b.Now()) {
			t.Errorf("a span that ends tomorrow: %+v, %v", r, err)
		}
	})
}

// jffs2 cannot map a file, and the history would be kept only in memory there.
func TestTheFileIsOpenedWithNoSharedMemory(t *testing.T) {
	inBox(t, func(b *box) {
		b.stop()
		b.start()
		rig.Check(t, b.Commit())
		if _, err := os.Stat(b.path() + "-shm"); err == nil {
			t.Error("it has a -shm file")
		}
	})
}

func TestABurstIsWrittenInSeveralTransactions(t *testing.T) {
	inBox(t, func(b *box) {
		for i := range 600 {
			b.judge(fmt.Sprintf("%0100d", i), report.Online, "", 0)
		}
		b.wait(time.Minute)
		b.expect(fmt.Sprintf("%0100d", 599), time.Minute, Seconds{Online: 60})
		wal, err := os.Stat(b.path() + "-wal")
		if err != nil || wal.Size() > walSize(b.options.MaxSize) {
			t.Errorf("the write-ahead log is %+v: %v", wal, err)
		}
	})
}
