package watch

import (
	"context"
	"fmt"
	"hash/crc32"
	"log/slog"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness"
	"github.com/pulsegate/pulsegate/netwatch/clock"
	"github.com/pulsegate/pulsegate/netwatch/clock/clocktest"
)

var today = time.Date(2027, time.March, 1, 12, 0, 0, 0, time.UTC)

// box is a watcher on a real store, with a link that a test can cut.
type box struct {
	*Watcher
	t      testing.TB
	source *clocktest.Source
	clock  *clock.Clock
	store  *buffer.Store
	stop   func()

	cut     atomic.Bool
	changed chan struct{}
	sweeps  atomic.Int64

	mu   sync.Mutex
	told map[string]string
}

func (b *box) Subscribe() <-chan struct{} { return b.changed }

func (b *box) InterfaceWith(netip.Addr) (string, bool, bool) {
	b.sweeps.Add(1)
	return "lan0", !b.cut.Load(), true
}

func (b *box) Carrier(string) bool { return !b.cut.Load() }

func (b *box) Locate(hosts []liveness.Endpoints) []liveness.Route {
	return make([]liveness.Route, len(hosts))
}

func startBox(t testing.TB, dir string, source *clocktest.Source) *box {
	b := &box{t: t, source: source, clock: clock.New(source), changed: make(chan struct{}, 1), told: map[string]string{}}
	log := slog.New(slog.DiscardHandler)
	var err error
	b.store, err = buffer.Open(buffer.Options{Dir: dir, Gateway: "gw", Clock: b.clock, Log: log, OnReport: b.note})
	b.check(err)
	b.Watcher, err = New(Config{}, Deps{Store: b.store, Clock: b.clock, Log: log, Links: b})
	b.check(err)
	b.pinger = noPinger{}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- b.Run(ctx) }()
	b.stop = sync.OnceFunc(func() {
		cancel()
		b.check(<-done)
		b.check(b.store.Close())
	})
	t.Cleanup(b.stop)
	return b
}

func (b *box) check(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *box) note(r report.Report, _ string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if v := r.Verdict; v != nil {
		b.told[v.Device] += " " + strings.TrimSuffix(string(v.State)+"/"+string(v.Cause), "/")
	} else if r.Forget != "" {
		b.told[r.Forget] += " forgotten"
	}
}

func (b *box) story(device string) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.TrimSpace(b.told[device])
}

func (b *box) want(device, story string) {
	b.t.Helper()
	if got := b.story(device); got != story {
		b.t.Fatalf("%s was reported %q, want %q", device, got, story)
	}
}

// noPinger keeps datagrams to the made-up hosts from leaving the machine.
type noPinger struct{}

func (noPinger) send(netip.Addr, clock.Instant) {}
func (noPinger) collect(clock.Instant) []answer { return nil }
func (noPinger) isOpen() bool                   { return false }
func (noPinger) close()                         {}

// noSocket is a connection that cannot be probed.
type noSocket struct{}

func (noSocket) Control(func(uintptr)) error { return net.ErrClosed }

type client struct {
	edge.Presence
	topic string
}

func (b *box) connect(name string) client { return b.connectOver(name, noSocket{}) }

func (b *box) connectOver(name string, socket edge.Socket) client {
	return client{b.Connected(edge.Peer{
		Device: name, ClientID: name, Keepalive: time.Minute, Socket: socket,
		Local: netip.MustParseAddrPort("10.0.0.1:8883"), Remote: netip.AddrPortFrom(addressOf(name), 50000),
	}, b.clock.Now()), "gate/" + name + "/heartbeat"}
}

// addressOf gives each name a host of its own.
func addressOf(name string) netip.Addr {
	sum := crc32.ChecksumIEEE([]byte(name))
	return netip.AddrFrom4([4]byte{10, byte(sum >> 16), byte(sum >> 8), byte(sum)})
}

func (c client) beat(at clock.Instant) {
	c.Heard(at)
	c.Published(c.topic, nil, at)
}

// beat has the clients send a heartbeat every ten seconds.
func (b *box) beat(times int, clients ...client) {
	for range times {
		for _, c := range clients {
			c.beat(b.clock.Now())
		}
		time.Sleep(10 * time.Second)
	}
}

func inBox(t *testing.T, f func(*testing.T, *box)) {
	synctest.Test(t, func(t *testing.T) { f(t, startBox(t, t.TempDir(), clocktest.Boot(1, today))) })
}

func TestWallClockStepsRaiseNoAlarm(t *testing.T) {
	inBox(t, func(_ *testing.T, b *box) {
		c := b.connect("d")
		for _, step := range []time.Duration{0, 400 * 24 * time.Hour, -800 * 24 * time.Hour} {
			b.source.Step(step)
			b.clock.Refresh()
			b.beat(5, c)
		}
		b.want("d", "online")
	})
}

func TestSuspendFailsNobody(t *testing.T) {
	inBox(t, func(_ *testing.T, b *box) {
		c := b.connect("d")
		b.beat(5, c)
		b.source.Skip(time.Hour)
		c.Closed(edge.EndedByReset, b.clock.Now())
		time.Sleep(5 * time.Minute)
		b.beat(5, b.connect("d"))
		b.want("d", "online unknown/gateway_stall online")
	})
}

func TestLinkChangeIsSeenAtOnce(t *testing.T) {
	inBox(t, func(_ *testing.T, b *box) {
		b.connect("d").beat(b.clock.Now())
		time.Sleep(2 * time.Second)
		b.cut.Store(true)
		b.changed <- struct{}{}
		time.Sleep(500 * time.Millisecond)
		b.want("d", "online unreachable/lan_down")
	})
}

func TestNoPollingWhileAllIsWell(t *testing.T) {
	inBox(t, func(t *testing.T, b *box) {
		c := b.connect("d")
		b.beat(5, c)
		before := b.sweeps.Load()
		b.beat(100, c)
		if b.sweeps.Load()-before > 101 {
			t.Fatalf("%d sweeps for 100 heartbeats", b.sweeps.Load()-before)
		}
	})
}

func TestRosterSurvivesARebootWithTrueTimes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		b := startBox(t, dir, clocktest.Boot(1, today))
		clients := []client{b.connect("a"), b.connect("b"), b.connect("died"), b.connect("gone")}
		b.beat(5, clients...)
		for _, c := range clients {
			c.Closed(edge.EndedByShutdown, b.clock.Now())
		}
		b.Forget("gone")
		b.stop()
		b.want("gone", "online forgotten")

		b = startBox(t, dir, clocktest.Boot(2, today.Add(time.Minute)))
		if counts := b.Counts(); counts[report.Unknown] != 3 || len(counts) != 1 {
			t.Fatalf("after the reboot: %v", counts)
		}
		b.beat(8, b.connect("a"), b.connect("b"))
		b.want("a", "")
		b.want("died", "unknown/gateway_restart failed/silent")
		v := report.DateVerdict(b.clock, slices.Collect(b.Verdicts)[2], report.Origin{})
		if seen := today.Add(40 * time.Second); !v.LastSeen.Equal(seen) || !v.Since.Equal(seen) || v.PeriodMS != 10_000 {
			t.Fatalf("want it last seen at %v: %+v", seen, v)
		}
		if history, _ := b.History("died"); len(history) != 3 || history[0].State != report.Online {
			t.Fatalf("its history is %+v", history)
		}
	})
}

func TestHeartbeatTopicChangesOnReload(t *testing.T) {
	inBox(t, func(t *testing.T, b *box) {
		if b.Reconfigure(Config{HeartbeatTopics: []string{"{name}"}}) == nil {
			t.Fatal("an unknown placeholder was accepted")
		}
		b.check(b.Reconfigure(Config{HeartbeatTopics: []string{"alive/+/{device}"}}))
		c := b.connect("auto-1")
		c.Published("alive/hall/plc", nil, b.clock.Now())
		c.Published("gate/other/heartbeat", nil, b.clock.Now())
		time.Sleep(time.Minute)
		if verdicts := slices.Collect(b.Verdicts); len(verdicts) != 1 || verdicts[0].Device != "plc" {
			t.Fatalf("verdicts: %+v", verdicts)
		}
	})
}

func heapInUse() int {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

// crowd connects devices that have shown a period of ten seconds, and returns
// when their next heartbeat is due. Run is stopped, and the caller keeps time.
func (b *box) crowd(n int) ([]client, clock.Instant) {
	b.stop()
	clients, at := make([]client, n), b.clock.Now()
	for i := range clients {
		clients[i] = b.connect(fmt.Sprintf("dev-%05d", i))
	}
	for range 10 {
		for _, c := range clients {
			c.beat(at)
		}
		b.judge.Advance(b, at)
		at = at.Add(10 * time.Second)
	}
	return clients, at
}

func TestHealthyDeviceIsSmallAndAllocatesNothing(t *testing.T) {
	b := startBox(t, t.TempDir(), clocktest.Boot(1, today))
	b.stop()
	const devices, testsOwn = 2000, 56
	before := heapInUse()
	clients, at := b.crowd(devices)
	each := (heapInUse()-before)/devices - testsOwn
	t.Logf("%d bytes a device", each)
	if each > 1400 {
		t.Errorf("a device takes %d bytes", each)
	}
	if allocs := testing.AllocsPerRun(100, func() {
		clients[0].beat(at)
		clients[0].Published("gate/dev-00000/temperature", nil, at)
		at = at.Add(10 * time.Second)
	}); allocs != 0 {
		t.Errorf("a heartbeat allocates %v times", allocs)
	}
}

func BenchmarkHeartbeat(b *testing.B) {
	clients, at := startBox(b, b.TempDir(), clocktest.Boot(1, today)).crowd(1)
	for i := 0; b.Loop(); i++ {
		clients[0].beat(at.Add(time.Duration(i%7) * time.Millisecond))
		at = at.Add(10 * time.Second)
	}
}

func BenchmarkOtherPublish(b *testing.B) {
	clients, at := startBox(b, b.TempDir(), clocktest.Boot(1, today)).crowd(1)
	for b.Loop() {
		clients[0].Heard(at)
		clients[0].Published("gate/dev-00000/temperature", nil, at)
	}
}

// BenchmarkTenThousandDevices has each operation stand for ten seconds of a
// healthy fleet: every heartbeat, and every sweep that the judge asks for.
func BenchmarkTenThousandDevices(b *testing.B) {
	box := startBox(b, b.TempDir(), clocktest.Boot(1, today))
	clients, at := box.crowd(10_000)
	period := func() {
		for _, c := range clients {
			c.beat(at)
			if at >= box.judge.Next() {
				box.judge.Advance(box, at)
			}
			at = at.Add(time.Millisecond)
		}
	}
	for range 20 {
		period() // the heartbeats spread out, which is late at first
	}
	if online := box.Counts()[report.Online]; online != len(clients) {
		b.Fatalf("%d devices are online", online)
	}
	for b.Loop() {
		period()
	}
	b.ReportMetric(100*b.Elapsed().Seconds()/float64(b.N)/10, "%core")
}

// BenchmarkRestart stops a watcher and its store, and starts them again with a roster of 10,000 devices.
func BenchmarkRestart(b *testing.B) {
	dir, source := b.TempDir(), clocktest.Boot(1, today)
	box := startBox(b, dir, source)
	for i := range 10_000 {
		box.connect(fmt.Sprintf("dev-%05d", i)).beat(box.clock.Now())
	}
	for b.Loop() {
		box.stop()
		box = startBox(b, dir, source)
	}
	if unknown := box.Counts()[report.Unknown]; unknown != 10_000 {
		b.Fatalf("%d devices were restored", unknown)
	}
}
