package edge

import (
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/edge/access"
	"github.com/pulsegate/pulsegate/edge/admission"
	"github.com/pulsegate/pulsegate/edge/tlspsk"
	"github.com/pulsegate/pulsegate/netwatch/clock"
	"github.com/pulsegate/pulsegate/netwatch/clock/clocktest"
)

// Only a failure uses this up.
const testTimeout = 60 * time.Second

// The listeners of every test gateway.
const (
	openPort     = iota // plain, access = "all"
	confinedPort        // plain
	pskPort
	extraPort // if the test adds one
)

// The tests mostly wait, for a sync or for real time, so more run at once than there are cores.
func TestMain(m *testing.M) {
	must(0, flag.Set("test.parallel", fmt.Sprint(2*runtime.GOMAXPROCS(0))))
	goleak.VerifyTestMain(m)
}

// gateway is a real broker on loopback, with a real store.
type gateway struct {
	*Broker
	t       testing.TB
	config  Config
	options buffer.Options
	time    *clocktest.Source
	store   *buffer.Store
	log     transcript
	seen    transcript // what the observer was told
	sockets sync.Map   // device to Socket
	stop    func()

	diskGate  sync.RWMutex // held to stall the disk
	diskFails atomic.Bool
}

func keyOf(identity string) []byte {
	sum := sha256.Sum256([]byte(identity))
	return sum[:16]
}

func startGateway(t testing.TB, adjust ...func(*gateway)) *gateway {
	t.Helper()
	g := &gateway{t: t, time: clocktest.Boot(1, time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC))}
	g.options = buffer.Options{Dir: t.TempDir(), Gateway: "gw", BeforeSync: g.beforeSync}
	g.config = Config{
		Gateway: "gw", Version: "1.2.3",
		Listeners: []Listener{
			{Address: "127.0.0.1:0", Security: Plain, Access: access.All},
			{Address: "127.0.0.1:0", Security: Plain},
			{Address: "127.0.0.1:0"},
		},
		Keys:   map[string][]byte{"plc": keyOf("plc"), "pump": keyOf("pump"), "apm": keyOf("apm"), "apm2": keyOf("apm2")},
		Shared: []string{"apm", "apm2"},
		Route:  func(name string) (buffer.Lane, bool) { return buffer.Normal, strings.HasPrefix(name, "gate/") },
	}
	for _, f := range adjust {
		f(g)
	}
	g.start()
	t.Cleanup(func() {
		g.stop()
		if t.Failed() {
			t.Logf("log:\n%.8000s", g.log.String())
		}
	})
	return g
}

func withLimits(l Limits) func(*gateway) { return func(g *gateway) { g.config.Limits = l } }

func (g *gateway) beforeSync() error {
	g.diskGate.RLock()
	defer g.diskGate.RUnlock()
	if g.diskFails.Load() {
		return syscall.EIO
	}
	return nil
}

func (g *gateway) start() {
	g.t.Helper()
	log := slog.New(slog.NewTextHandler(&g.log, nil))
	g.options.Clock, g.options.Log = clock.New(g.time), log
	store := must(buffer.Open(g.options))
	broker := must(New(g.config, Deps{Store: store, Clock: g.options.Clock, Log: log, Observer: g}))
	check(g.t, broker.Listen())
	check(g.t, store.Flush())
	g.Broker, g.store = broker, store
	stopStore, stopBroker := run(store.Run), run(broker.Run)
	check(g.t, store.Ping(context.Background())) // Run begins with a commit, which no test should count
	g.stop = sync.OnceFunc(func() {
		if err := errors.Join(stopBroker(), stopStore(), store.Close()); err != nil && !g.diskFails.Load() {
			g.t.Errorf("stop: %v", err)
		}
	})
}

func run(f func(context.Context) error) (stop func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- f(ctx) }()
	return func() error { cancel(); return <-done }
}

func (g *gateway) restart() {
	g.stop()
	g.start()
}

// crash loses all that is not yet synced, as a power cut does.
func (g *gateway) crash() {
	g.diskFails.Store(true)
	g.stop()
	g.diskFails.Store(false)
	g.start()
}

// stallDisk holds every sync until the result is called.
func (g *gateway) stallDisk() (resume func()) {
	g.diskGate.Lock()
	resume = sync.OnceFunc(g.diskGate.Unlock)
	g.t.Cleanup(resume)
	return resume
}

func (g *gateway) reconfigure(change func(*Config)) {
	g.config.Listeners = slices.Clone(g.config.Listeners)
	change(&g.config)
	g.Reconfigure(g.config)
}

// skip lets time pass at once, as in a suspend.
func (g *gateway) skip(d time.Duration) {
	g.sync()
	g.time.Skip(d)
	g.sync()
}

// sync returns after a whole round has run.
func (g *gateway) sync() {
	for range 2 {
		must(0, g.Ping(context.Background()))
	}
}

func (g *gateway) waitConnections(n int) {
	g.t.Helper()
	eventually(g.t, fmt.Sprint(n, " connections"), func() bool { return g.Stats().Connections == n })
}

// inspect runs f between rounds.
func (g *gateway) inspect(f func() bool) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return f()
}

func (g *gateway) awaitNoPending() {
	g.t.Helper()
	eventually(g.t, "no pending connections", func() bool {
		return g.inspect(func() bool {
			return g.admission.Counts() == admission.Counts{} && g.conns.open == g.stats.Connections
		})
	})
}

// backlog returns the payloads that wait for the upstream.
func (g *gateway) backlog() (payloads []string) {
	for record, err := range g.store.Backlog() {
		check(g.t, err)
		if !record.Own {
			payloads = append(payloads, string(record.Payload))
		}
	}
	return payloads
}

func (g *gateway) rows(tables ...buffer.Table) (keys []string) {
	g.sync()
	check(g.t, g.store.Flush())
	for _, table := range tables {
		check(g.t, g.store.Scan(table, func(key string, _ []byte) error { keys = append(keys, key); return nil }))
	}
	return keys
}

func (g *gateway) warns(code string) bool {
	for _, warning := range g.Warnings() {
		if warning.Code == code {
			return true
		}
	}
	return false
}

func (g *gateway) dial(port int) net.Conn { return g.dialFrom("127.0.0.1", port) }

func (g *gateway) dialFrom(source string, port int) net.Conn {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(source)}}
	conn := must(dialer.Dial("tcp", g.Addrs()[port].String()))
	g.t.Cleanup(func() { conn.Close() })
	return conn
}

func (g *gateway) dialPSK(identity string) net.Conn {
	return tlspsk.Client(g.dial(pskPort), &tlspsk.Config{Identity: identity, PSK: keyOf(identity)})
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("%s: got %.300s, want %.300s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testTimeout); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// transcript is text that one goroutine writes and another searches.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *transcript) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p[:min(len(p), max(4<<20-s.text.Len(), 0))])
}

func (s *transcript) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

func (s *transcript) await(t testing.TB, texts ...string) {
	t.Helper()
	for _, text := range texts {
		eventually(t, text, func() bool { return strings.Contains(s.String(), text) })
	}
}

// The gateway is its broker's observer, for devices whose name starts with "seen".

func (*gateway) Refused(string, clock.Instant) {}

func (*gateway) Revoked(string, clock.Instant) {}

func (*gateway) RefusedCertificate(Fingerprint, clock.Instant) {}

func (g *gateway) Accepted(netip.Addr, clock.Instant) {}

func (g *gateway) Connected(peer Peer, _ clock.Instant) Presence {
	if !strings.HasPrefix(peer.Device, "seen") {
		return recorder{io.Discard, ""}
	}
	g.sockets.Store(peer.Device, peer.Socket)
	fmt.Fprintf(&g.seen, "%s connected; ", peer.Device)
	return recorder{&g.seen, peer.Device}
}

type recorder struct {
	to     io.Writer
	device string
}

func (recorder) Heard(clock.Instant) {}

func (recorder) Subscribed(bool) {}

func (recorder) Waiting(bool, clock.Instant) {}

func (w recorder) Published(topic string, _ []byte, _ clock.Instant) {
	if w.device != "" {
		fmt.Fprintf(w.to, "%s published %s; ", w.device, topic)
	}
}

func (w recorder) Held(held bool, _ clock.Instant) { fmt.Fprintf(w.to, "%s held %v; ", w.device, held) }

func (w recorder) Closed(how Ending, _ clock.Instant) {
	names := []string{"", "disconnect", "eof", "reset", "network", "keepalive", "takeover", "gateway", "shutdown", "revocation"}
	fmt.Fprintf(w.to, "%s closed by %s; ", w.device, names[how])
}
