package history

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
)

// server is a monitor's history, on a clock that the test moves.
type server struct {
	*History
	now    time.Time
	synced bool
}

func newServer(t testing.TB) *server {
	s := &server{now: newYear}
	h, err := Open(Options{Dir: t.TempDir(), MaxSize: 1 << 30, Now: func() time.Time { return s.now }, Synced: func() bool { return s.synced }})
	rig.Check(t, err)
	t.Cleanup(func() { h.Close() })
	s.History = h
	h.Observing()
	return s
}

func (s *server) wait(seconds int) { s.now = s.now.Add(time.Duration(seconds) * time.Second) }
func (s *server) ago(seconds int) report.Time {
	return report.Time{Time: s.now.Add(-time.Duration(seconds) * time.Second)}
}

func (s *server) verdict(device string, state report.State, ago int) Verdict {
	return Verdict{Device: device, State: state, Since: s.ago(ago), Decided: s.ago(ago)}
}

func (s *server) expect(t *testing.T, span int, want Seconds) {
	t.Helper()
	if got := tallyOf(t, s.History, "pump", time.Duration(span)*time.Second).Seconds; got != want {
		t.Errorf("\n got %+v\nwant %+v", got, want)
	}
}

func TestASiteOutOfReachIsUnknownUntilItAccountsForThatTime(t *testing.T) {
	s := newServer(t)
	site := s.Site("gw")
	site.Presence(s.ago(0), Running, "")
	site.Verdict(s.verdict("pump", report.Online, 3600))
	s.wait(100)
	site.Presence(s.ago(0), Away, "connection_lost")
	s.wait(100)
	s.expect(t, 300, Seconds{Online: 100, Unknown: 200})

	// It was off for 40 s, and then without its uplink, while the pump failed.
	site.Presence(s.ago(0), Running, "")
	site.Event(Event{Type: report.Restart, Cause: "crash", Time: s.ago(60), From: s.ago(100), To: s.ago(60)})
	site.Verdict(s.verdict("pump", report.Failed, 25))
	site.Event(Event{Type: report.UplinkOutage, Time: s.ago(0), From: s.ago(60), To: s.ago(0)})
	s.expect(t, 200, Seconds{Online: 135, Gateway: 40, Device: 25})
}

func TestACrashIsNoUplinkOutage(t *testing.T) {
	s := newServer(t)
	site := s.Site("gw")
	for _, state := range [][2]report.State{{Running, Up}, {Away, Down}, {Running, Up}} {
		site.Presence(s.ago(0), state[0], "")
		site.Uplink(s.ago(0), state[1], "")
		s.wait(40)
	}
	site.Event(Event{Type: report.Restart, Time: s.ago(41), From: s.ago(81), To: s.ago(41)})
	r, err := s.Report(Query{Since: Bound{Ago: 120 * time.Second}})
	rig.Check(t, err)
	if uplink := r.Sites[0].Uplink; uplink.Outages != 0 || uplink.Seconds != (Seconds{Online: 79, Gateway: 40, Unknown: 1}) {
		t.Errorf("the uplink has %+v", uplink)
	}
}

func TestAMonitorThatWasCutOffCountsNoGoodTime(t *testing.T) {
	s := newServer(t)
	site := s.Site("gw")
	site.Presence(s.ago(0), Running, "")
	site.Uplink(s.ago(0), Up, "")
	site.Verdict(s.verdict("pump", report.Online, 0))
	s.wait(110)
	s.CutOff(s.ago(10).Time)
	s.wait(90)
	s.Observing()
	site.Verdict(s.verdict("pump", report.Online, 20)) // the retained one overtakes the queue
	site.Superseded(s.verdict("pump", report.Failed, 50))
	s.wait(10)
	s.expect(t, 210, Seconds{Online: 110, Device: 30, Unknown: 70})
	r, err := s.Report(Query{Since: Bound{Ago: 210 * time.Second}})
	if rig.Check(t, err); r.Sites[0].Uplink.Seconds != (Seconds{Online: 110, Unknown: 100}) {
		t.Errorf("the uplink has %+v", r.Sites[0].Uplink.Seconds)
	}
}

func TestAWrongClockCannotRewriteThePast(t *testing.T) {
	s := newServer(t)
	site := s.Site("gw")
	site.Presence(s.ago(0), Running, "")
	site.Verdict(s.verdict("pump", report.Online, 0))
	s.wait(100)
	const years = 5 * 365 * 86400
	site.Verdict(s.verdict("pump", report.Failed, years))
	site.Event(Event{Origin: report.Origin{TimeUncertain: true}, Type: report.Restart, Time: s.ago(0), From: s.ago(years), To: s.ago(0)})
	s.wait(10)
	site.Verdict(s.verdict("pump", report.Online, -years))
	s.wait(10)
	s.expect(t, 120, Seconds{Online: 110, Device: 10})
}

func TestAMonitorThatStartsInThePastKeepsItsHistory(t *testing.T) {
	s := newServer(t)
	s.Site("gw").Presence(s.ago(0), Running, "")
	s.Site("gw").Verdict(s.verdict("pump", report.Online, 0))
	s.wait(100)
	rig.Check(t, s.Close())

	s.now = time.Unix(30, 0)
	h, err := Open(s.options)
	rig.Check(t, err)
	defer h.Close()
	s.History = h
	h.Observing()
	s.Site("gw").Verdict(s.verdict("pump", report.Failed, 0))
	s.now = newYear.Add(150 * time.Second)
	s.expect(t, 150, Seconds{Online: 100, Device: 50})

	s.now, s.synced = newYear.Add(120*time.Second), true
	s.expect(t, 120, Seconds{Online: 100, Device: 20})
}

func TestRoomIsMadeALittleAtATime(t *testing.T) {
	s := newServer(t)
	const entries = 6000 // of 1,500 devices, which is more than one commit counts
	rig.Check(t, s.file.exec(`WITH RECURSIVE i(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM i WHERE n < ?)
		INSERT INTO log SELECT n, 'gw', n % 1500, ? - n, 0, zeroblob(200) FROM i`, entries, dated(s.ago(0))))
	const size = 2 << 20
	s.Resize(size)
	var left int
	for before := entries; ; before = left {
		s.queue.add(true, func(*file) error { return nil })
		rig.Check(t, s.Commit())
		rig.Check(t, s.file.row("SELECT count(*) FROM log").Scan(&left))
		if before-left > 2*trimWork/workToDrop {
			t.Fatalf("one commit dropped %d entries", before-left)
		}
		if s.file.round == nil {
			break
		}
	}
	if used, _ := s.file.used(); used > size-walSize(size) || left < entries/2 {
		t.Errorf("%d entries take %d bytes", left, used)
	}
}

func TestWhatHasExpiredGoesFirstAndThenTheLongestTracks(t *testing.T) {
	s := newServer(t)
	site := s.Site("gw")
	site.Presence(s.ago(0), Running, "")
	flap := func(device string, times int) {
		labels := []*Label{newLabel(report.Online, ""), newLabel(report.Failed, "")}
		var points []point
		for i := range times {
			points = append(points, point{dated(s.ago(0)), labels[i%2]})
			s.wait(1)
		}
		s.queue.add(true, func(f *file) error {
			return f.edit(track{"gw", deviceTrack, device}, 0, func([]point) []point { return points })
		})
	}
	flap("old", 10*pointsPerRow)
	s.wait(401 * 86400)
	flap("pump", 10*pointsPerRow)
	flap("flapper", 500*pointsPerRow)
	s.Resize(MinSize)
	for range 50 {
		site.Presence(s.ago(0), Running, "")
		rig.Check(t, s.Commit())
	}
	var old, pump, flapper int
	rig.Check(t, s.file.row("SELECT sum(device = 'old'), sum(device = 'pump'), sum(device = 'flapper') FROM tracks").Scan(&old, &pump, &flapper))
	r, err := s.Report(Query{})
	if err != nil || old != 1 || pump != 10 || flapper < 100 || flapper > 400 || r.Cut.IsZero() {
		t.Errorf("the tracks have %d, %d and %d rows, cut at %v: %v", old, pump, flapper, r.Cut, err)
	}
}

func TestBetweenEqualSeriesTheOldestGivesWay(t *testing.T) {
	var got []string
	for _, s := range allot([]series{
		{track: track{device: "new"}, rows: 2, oldest: 9}, {track: track{device: "old"}, rows: 2, oldest: 2},
		{track: track{device: "long"}, rows: 5, oldest: 5}, {track: track{device: "short"}, rows: 1, oldest: 1},
	}, 4) {
		got = append(got, fmt.Sprint(s.device, " ", s.excess))
	}
	if strings.Join(got, ", ") != "old 1, long 3" {
		t.Error(got)
	}
}

func TestTroubleFromBeforeTheRecordIsDrawnButNotCounted(t *testing.T) {
	s := newServer(t)
	s.Site("gw").Presence(s.ago(500), Running, "")
	s.Site("gw").Verdict(s.verdict("pump", report.Failed, 100))
	s.wait(10)
	s.expect(t, 200, Seconds{Device: 10, Unknown: 190})
	rig.Check(t, s.View(200*time.Second, func(v *View) error {
		timeline, err := v.Timeline("gw", "pump")
		if got := timeline.Stretches; len(got) != 2 || got[1].State != report.Failed || got[1].To-got[1].From != 110_000 {
			t.Errorf("the timeline is %+v", got)
		}
		return err
	}))
}

func TestAGatewayCanSilenceOnlyItself(t *testing.T) {
	s := newServer(t)
	s.Site("*").Event(Event{Origin: report.Origin{Gateway: "*"}, Type: report.Silenced, Silence: "x", Device: "*", From: s.ago(0), To: s.ago(-60)})
	own := Silencer[report.Time]{s.Site(""), s.Site("").Event}
	_, err := own.Begin(SilenceRequest{Gateways: "north-*", Pattern: "pump", For: time.Minute})
	rig.Check(t, err)
	if in := s.Silences(); in.Cover("south", "pump") || !in.Cover("*", "") || !in.Cover("north-1", "pump") || in.Cover("north-1", "") {
		t.Errorf("the silences are %+v", in.At(""))
	}
	if _, err := own.End("x"); err == nil || !strings.Contains(err.Error(), "end it there") {
		t.Errorf("ending a gateway's silence: %v", err)
	}
}

// The report agrees with a count of each second, over any span, however the rows are cut.
func TestReportsAgreeWithACountOfEachSecond(t *testing.T) {
	for seed := range uint64(4) {
		s, random := newServer(t), rand.New(rand.NewPCG(seed, 0))
		site := s.Site("gw")
		site.Presence(s.ago(0), Running, "")
		var truth []Owner
		var off, silenced []bool
		for range 500 {
			state, length := []report.State{report.Online, report.Failed, report.Unreachable, report.Left}[random.IntN(4)], 1+random.IntN(20)
			site.State(s.verdict("pump", state, 0))
			s.wait(length)
			for range length {
				truth, off, silenced = append(truth, ownerOf(state, "")), append(off, false), append(silenced, false)
			}
			from := 1 + random.IntN(len(truth))
			to := max(from-1-random.IntN(60), 0)
			e, marks := Event{Type: report.Restart, Time: s.ago(0), From: s.ago(from), To: s.ago(to)}, off
			if random.IntN(2) == 0 {
				e.Type, e.Silence, e.Device, marks = report.Silenced, fmt.Sprint(len(truth)), "p*", silenced
			}
			if random.IntN(10) == 0 {
				site.Event(e)
				for i := len(truth) - from; i < len(truth)-to; i++ {
					marks[i] = true
				}
			}
		}
		for range 20 {
			from := 1 + random.IntN(len(truth))
			to := random.IntN(from)
			var want [owners]int64
			for i := len(truth) - from; i < len(truth)-to; i++ {
				owner := truth[i]
				if off[i] && owner != Left {
					owner = Gateway
				}
				if silenced[i] && owner != Online {
					owner = Maintenance
				}
				want[owner]++
			}
			r, err := s.Report(Query{Since: Bound{At: s.ago(from).Time}, Until: Bound{At: s.ago(to).Time}})
			rig.Check(t, err)
			if got := r.Devices[0].Seconds; got != (Seconds{want[0], want[1], want[2], want[3], want[4], want[5], want[6]}) {
				t.Fatalf("seed %d, from %d to %d s ago: got %+v, want %v", seed, from, to, got, want)
			}
		}
	}
}

func TestTheWorstComeFirstAndTheForgottenDropOut(t *testing.T) {
	s := newServer(t)
	for i, name := range []string{"a", "b"} {
		s.Site(name).Presence(s.ago(0), Running, "")
		s.Site(name).State(s.verdict("fine", report.Online, 0))
		s.Site(name).State(s.verdict("gone", []report.State{report.Online, report.Failed}[i], 0))
	}
	s.wait(100)
	s.Site("b").Forget("gone")
	s.wait(100)
	for span, want := range map[time.Duration]string{time.Hour: "b a b/gone a/fine a/gone b/fine", time.Minute: "a b a/fine a/gone b/fine"} {
		r, err := s.Report(Query{Since: Bound{Ago: span}})
		rig.Check(t, err)
		var got []string
		for _, site := range r.Sites {
			got = append(got, site.Gateway)
		}
		for _, d := range r.Devices {
			got = append(got, d.Gateway+"/"+d.Device)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("over %v: %v", span, got)
		}
	}
}

func TestNamesStayTextInASpreadsheet(t *testing.T) {
	for name, want := range map[string]string{
		"pump-3": "pump-3", "Kühlraum": "Kühlraum", "marine-1": "marine-1", `a,"b"`: `"a,""b"""`, "a;=1": `"a;=1"`, "=1+1": "'=1+1", "+1": "'+1", "-x": "'-x", "@x": "'@x",
		" =1": "' =1", "\t=1": "\"'\t=1\"", "007": "'007", "1e5": "'1e5", "TRUE": "'TRUE", "March-1": "'March-1", "'a": "''a",
	} {
		var out strings.Builder
		rig.Check(t, Report{Devices: []DeviceReport{{Gateway: name, Device: name}}}.WriteCSV(&out, false))
		if _, row, _ := strings.Cut(out.String(), "\n"); row != want+","+want+",,0,0,0,0,0,0,0,0\n" {
			t.Errorf("%q is written as %q", name, row)
		}
	}
}

func TestBoundsAreAgesOrDates(t *testing.T) {
	for text, want := range map[string]Bound{
		"30d": {Ago: 30 * day}, "1y": {Ago: 365 * day}, "1h 30m": {Ago: 90 * time.Minute}, "2027-01-01T00:00:00Z": {At: newYear},
		"2027-01-01T01:00+01:00": {At: newYear}, "2026-12-31 19:00:00-05:00": {At: newYear},
		"2027-02": {At: time.Date(2027, 2, 1, 0, 0, 0, 0, time.Local)}, "2027-02-03 14:00": {At: time.Date(2027, 2, 3, 14, 0, 0, 0, time.Local)},
	} {
		var got, again Bound
		rig.Check(t, got.UnmarshalText([]byte(text)))
		rig.Check(t, again.UnmarshalText([]byte(got.String())))
		if again.Ago != want.Ago || !again.At.Equal(want.At) {
			t.Errorf("%s is %v", text, again)
		}
	}
	for _, text := range []string{"yesterday", "30", "-1h", "2027-13-01", "999999y"} {
		if new(Bound).UnmarshalText([]byte(text)) == nil {
			t.Errorf("%s was taken", text)
		}
	}
}

func FuzzPoints(f *testing.F) {
	f.Add(encodePoints([]point{{5, newLabel(report.Failed, "hung")}, {1 << 50, &Label{count: 300}}}))
	f.Fuzz(func(t *testing.T, row []byte) {
		points, err := appendPoints(nil, 0, row)
		if err != nil || len(points) == 0 || len(points) > pointsPerRow {
			return
		}
		again, err := appendPoints(nil, points[0].at, encodePoints(points))
		for i := range points {
			if err != nil || again[i].at != points[i].at || *again[i].label != *points[i].label {
				t.Fatalf("point %d changed: %v", i, err)
			}
		}
	})
}

// fillYear gives each device of each site an outage at about the given interval, for a year that ends now.
func fillYear(b testing.TB, s *server, sites, devices int, interval time.Duration) {
	random, start := rand.New(rand.NewPCG(1, 2)), dated(s.ago(0))
	s.now = s.now.Add(365 * day)
	labels := []*Label{newLabel(report.Online, ""), newLabel(report.Failed, "hung"), newLabel(report.Online, ""), newLabel(report.Unreachable, "lan_down")}
	for site := range sites {
		name := fmt.Sprint("site-", site)
		s.Site(name).Presence(report.UnixMilli(int64(start)), Running, "")
		for week := range 52 {
			s.Site(name).Event(Event{Type: report.Restart, Time: s.ago(week * 7 * 86400), From: s.ago(week*7*86400 + 60), To: s.ago(week * 7 * 86400)})
		}
		for device := range devices {
			var points []point
			for at := start; at < dated(s.ago(0)); {
				points = append(points, point{at, labels[len(points)%4]})
				at += moment(1 + random.Int64N([]int64{300_000, 2 * interval.Milliseconds()}[len(points)%2]))
			}
			s.queue.add(true, func(f *file) error {
				return f.edit(track{name, deviceTrack, fmt.Sprint("plc-", device)}, 0, func([]point) []point { return points })
			})
		}
		rig.Check(b, s.Commit())
	}
}

// BenchmarkReport answers for a year of 10,000 devices at 100 sites.
func BenchmarkReport(b *testing.B) {
	for name, interval := range map[string]time.Duration{"weekly-outages": 7 * day, "daily-outages": day} {
		b.Run(name, func(b *testing.B) {
			s := newServer(b)
			fillYear(b, s, 100, 100, interval)
			for b.Loop() {
				r, err := s.Report(Query{Since: Bound{Ago: 365 * day}})
				if err != nil || len(r.Devices) != 10_000 {
					b.Fatal(len(r.Devices), err)
				}
			}
			used, _ := s.file.used()
			b.ReportMetric(float64(used)/(1<<20), "MiB")
		})
	}
}

// BenchmarkLog records verdicts past the size of a gateway's history, and reads them back.
func BenchmarkLog(b *testing.B) {
	s := newServer(b)
	s.Resize(32 << 20)
	var n int
	var slowest time.Duration
	record := func() {
		v := s.verdict(fmt.Sprint("plc-", n%1000), []report.State{report.Online, report.Failed}[n/1000%2], 0)
		v.Evidence = []string{strings.Repeat("It has not connected again. ", 5)}
		s.Site("gw").Verdict(v)
		s.wait(60)
		if n++; n%1000 == 0 {
			began := time.Now()
			rig.Check(b, s.Commit())
			slowest = max(slowest, time.Since(began))
		}
	}
	b.Run("record", func(b *testing.B) {
		for b.Loop() {
			for range 100_000 {
				record()
			}
		}
		b.ReportMetric(float64(slowest.Milliseconds()), "slowest-commit-ms")
	})
	b.Run("read", func(b *testing.B) {
		for b.Loop() {
			b.ReportMetric(float64(len(entriesOf(b, s.History, Query{Since: Bound{Ago: Retention}}))), "entries")
		}
	})
}

// BenchmarkTrim goes on recording in a monitor's history that has reached its 1 GiB.
func BenchmarkTrim(b *testing.B) {
	s := newServer(b)
	rig.Check(b, s.file.exec(`WITH RECURSIVE i(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM i WHERE n < 1800000)
		INSERT INTO log SELECT n, 'site-' || (n % 100), 'plc-' || (n / 100 % 100), ? - 1800000 + n, 0, CAST(printf('%-400s', '{}') AS BLOB) FROM i`, dated(s.ago(0))))
	rig.Check(b, s.Commit())
	var slowest time.Duration
	var commits int
	for b.Loop() {
		for ; commits == 0 || s.file.round != nil; commits++ {
			s.wait(1)
			s.Site("gw").Verdict(s.verdict("pump", report.Online, 0))
			began := time.Now()
			rig.Check(b, s.Commit())
			slowest = max(slowest, time.Since(began))
		}
	}
	b.ReportMetric(float64(slowest.Milliseconds()), "slowest-commit-ms")
	b.ReportMetric(float64(commits), "commits")
	for name, q := range map[string]Query{"device": {Devices: "plc-7"}, "site": {Gateways: "site-7", Devices: "plc-7"}, "none": {Devices: "x*"}} {
		began := time.Now()
		entriesOf(b, s.History, q)
		b.ReportMetric(float64(time.Since(began).Milliseconds()), name+"-events-ms")
	}
}
