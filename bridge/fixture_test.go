package bridge

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/pulsegate/pulsegate/bridge/aside"
	"github.com/pulsegate/pulsegate/bridge/dial"
	"github.com/pulsegate/pulsegate/bridge/transport"
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/downlink"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
	"github.com/pulsegate/pulsegate/netwatch/clock/clocktest"
	"github.com/pulsegate/pulsegate/scripts/rig/mock"
	"github.com/pulsegate/pulsegate/scripts/rig/mqtt"
)

const (
	beatTopic   = "gate/d/heartbeat"
	statusTopic = "pulsegate/gw/status"
	eventsTopic = "pulsegate/gw/events"
)

// Waits that only cost time are short. Those whose end is taken for a fault stay long.
var testTiming = timing{
	firstRetry: 10 * time.Millisecond, stable: time.Minute, dial: 30 * time.Second, silence: 30 * time.Second,
	goodbye: 10 * time.Second, settle: 10 * time.Millisecond, firstProbe: 20 * time.Millisecond, resendGap: 2 * time.Millisecond,
	firstOmission: time.Minute, firstYield: time.Minute, statusGap: time.Millisecond, statusRepeat: time.Minute, replayQuiet: time.Minute,
	limitedAfter: 20 * time.Millisecond, aside: aside.Timing{Retry: 20 * time.Millisecond, ClosingRetry: 50 * time.Millisecond},
}

// fixture is a bridge with a real buffer, on a network and a local broker that the test controls.
type fixture struct {
	*Bridge
	t       testing.TB
	dir     string
	source  *clocktest.Source
	clock   *clock.Clock
	store   *buffer.Store
	network *fakeNetwork
	stop    func()
	close   func()
	sent    int
	badDisk atomic.Bool
	unheard bool // no device subscribes

	mu      sync.Mutex
	logged  bytes.Buffer
	ran     []message.Message
	inject  func(stored func(error)) // by default, a command is safe at once
	kept    map[string]string        // what came down retained
	devices map[report.State]int
	checks  int // of the health
}

func newFixture(t testing.TB, config Config, addresses ...string) *fixture {
	return bootFixture(t, t.TempDir(), clocktest.Boot(1, time.Now()), 0, config, addresses...)
}

func bootFixture(t testing.TB, dir string, source *clocktest.Source, maxSize int64, config Config, addresses ...string) *fixture {
	f := &fixture{t: t, dir: dir, source: source, clock: clock.New(source), network: newFakeNetwork(), stop: func() {}, kept: map[string]string{}}
	log := slog.New(slog.NewTextHandler(f, nil))
	var err error
	f.store, err = buffer.Open(buffer.Options{Dir: dir, Gateway: "gw", Clock: f.clock, Log: log, MaxSize: maxSize, BeforeSync: f.commit})
	must(t, err)
	stopStore := background(t, f.store.Run)
	f.close = sync.OnceFunc(func() {
		f.stop()
		stopStore()
		must(t, f.store.Close())
	})
	t.Cleanup(func() {
		f.close()
		if t.Failed() {
			t.Logf("%+v %+v %+v\n%.4000s", f.Uplink(), f.Warnings(), f.store.Stats(), f.output())
		}
	})
	f.Bridge = New(configFor(t, config, addresses...), Deps{Store: f.store, Clock: f.clock, Log: log, Network: f.network, Local: f, Health: f.health, Changed: func() {}})
	f.env.timing = testTiming
	return f
}

func configFor(t testing.TB, config Config, addresses ...string) Config {
	config.Gateway = "gw"
	if config.MaxBackoff == 0 {
		config.MaxBackoff = 50 * time.Millisecond
	}
	for _, address := range addresses {
		if !strings.Contains(address, "://") {
			address = "mqtt://" + address
		}
		url, err := transport.ParseURL(address)
		must(t, err)
		config.URLs = append(config.URLs, url)
	}
	must(t, config.Validate())
	return config
}

func background(t testing.TB, run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- run(ctx) }()
	return sync.OnceFunc(func() {
		cancel()
		must(t, <-done)
	})
}

func (f *fixture) start() *fixture {
	f.stop = background(f.t, f.Run)
	return f
}

func (f *fixture) commit() error {
	if f.badDisk.Load() {
		return syscall.EIO
	}
	return nil
}

func (f *fixture) Write(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.logged.Write(p)
}

func (f *fixture) output() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.logged.String()
}

func (f *fixture) Inject(c downlink.Command) {
	var change buffer.Change
	c.Record(&change)
	_, _ = f.store.Submit(&change) // it fails only once the store is closed
	f.mu.Lock()
	if !c.Quiet {
		f.ran = append(f.ran, c.Message)
	}
	if c.Retain {
		f.kept[c.Topic] = string(c.Payload)
	}
	f.mu.Unlock()
	c.Published()
	switch {
	case !f.unheard || c.Quiet:
	case c.Missed != nil:
		c.Missed()
	default:
		f.store.Report(downlink.NoSubscriber(f.clock.Stamp(), c.Upstream, c.Topic))
	}
	if f.inject == nil {
		c.Stored(nil)
	} else {
		f.inject(c.Stored)
	}
}

func (f *fixture) keptValue(topic string) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.kept[topic]
}

func (f *fixture) payloadsRun() (texts []string) {
	for _, m := range f.commandsRun() {
		texts = append(texts, string(m.Payload))
	}
	return texts
}

func (f *fixture) commandsRun() []message.Message {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.ran)
}

func (f *fixture) health() report.Health {
	f.mu.Lock()
	devices := f.devices
	f.checks++
	f.mu.Unlock()
	return report.Health{Version: "test", Buffer: f.store.Stats().BufferHealth, Devices: devices, Warnings: f.Warnings()}
}

// setDevices changes the health, and waits until the session has looked at it.
func (f *fixture) setDevices(devices map[report.State]int) {
	f.t.Helper()
	f.mu.Lock()
	f.devices, f.checks = devices, 0
	f.mu.Unlock()
	f.HealthChanged()
	eventually(f.t, "the health is checked", func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		return f.checks > 0
	})
}

// barrier returns once b has all that the session would send now. A status leads
// each turn of the session's loop, so a whole turn lies between two of them.
func (f *fixture) barrier(b *mock.Broker) {
	f.t.Helper()
	for range 2 {
		n := len(taken(b, statusTopic)) + 1
		f.setDevices(map[report.State]int{report.Unknown: n})
		waitTaken(f.t, b, statusTopic, n)
	}
}

// put appends messages as edge would, in the lane that their route names.
func (f *fixture) put(messages ...message.Message) {
	f.t.Helper()
	for chunk := range slices.Chunk(messages, 500) {
		var change buffer.Change
		for _, m := range chunk {
			lane, _ := f.config.Routes.Up(m.Topic)
			change.Append(lane, buffer.Sender{Device: "d"}, f.clock.Now(), &m)
		}
		_, err := f.store.Submit(&change)
		must(f.t, err)
		must(f.t, f.store.Flush())
	}
}

// beats appends n heartbeats whose payloads count on from the last.
func (f *fixture) beats(n int) {
	f.t.Helper()
	messages := make([]message.Message, n)
	for i := range messages {
		messages[i] = message.Message{Topic: beatTopic, Payload: []byte(strconv.Itoa(f.sent + i)), QoS: 1}
	}
	f.put(messages...)
	f.sent += n
}

func (f *fixture) waitDrained() {
	f.t.Helper()
	eventually(f.t, "the buffer drains", func() bool { return f.store.Stats().Messages == 0 })
}

// waitSetAside waits until the lanes are empty, and n messages are all that is left.
func (f *fixture) waitSetAside(n int) {
	f.t.Helper()
	eventually(f.t, fmt.Sprint(n, " messages are set aside"), func() bool {
		stats := f.store.Stats()
		return stats.Messages == 0 && stats.DeadLetters == int64(n)
	})
}

func (f *fixture) waitUp() {
	f.t.Helper()
	eventually(f.t, "the uplink is up", func() bool { return f.Uplink().State == report.UplinkUp })
}

func (f *fixture) waitDown(c dial.Cause) {
	f.t.Helper()
	eventually(f.t, "the uplink is down with "+string(c), func() bool { return f.Uplink().Cause == string(c) })
}

func (f *fixture) warning(code string) string {
	for _, w := range append(f.Warnings(), f.store.Warnings()...) {
		if w.Code == code {
			return w.Message
		}
	}
	return ""
}

func (f *fixture) waitWarning(code, text string) {
	f.t.Helper()
	eventually(f.t, "status warns "+code+" with "+text, func() bool { return strings.Contains(f.warning(code), text) })
}

func (f *fixture) deadLetters() (payloads []string) {
	for letter, err := range f.store.DeadLetters() {
		must(f.t, err)
		payloads = append(payloads, fmt.Sprintf("%.20s", letter.Payload))
	}
	return payloads
}

// fakeNetwork has one interface, which carries everything.
type fakeNetwork struct {
	changed chan struct{}

	mu   sync.Mutex
	lost dial.Cause
}

func newFakeNetwork() *fakeNetwork { return &fakeNetwork{changed: make(chan struct{}, 1)} }

func (n *fakeNetwork) lose(what dial.Cause) {
	n.mu.Lock()
	n.lost = what
	n.mu.Unlock()
	select {
	case n.changed <- struct{}{}:
	default:
	}
}

func (n *fakeNetwork) Subscribe() <-chan struct{} { return n.changed }

func (n *fakeNetwork) InterfaceWith(netip.Addr) (string, bool, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return "lo", n.lost != dial.NoCarrier, n.lost != dial.NoAddress
}

func (n *fakeNetwork) Paths(dst netip.Addr) []dial.Path {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.lost == dial.NoRoute || n.lost == dial.NoAddress || !dst.IsLoopback() {
		return nil
	}
	return []dial.Path{{Interface: "lo", Source: dst, Carrier: n.lost != dial.NoCarrier}}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never: %s", what)
		}
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if g, w := fmt.Sprint(got), fmt.Sprint(want); g != w {
		t.Errorf("%s: got %.400s, want %.400s", what, g, w)
	}
}

func eachProtocol(t *testing.T, test func(*testing.T, dial.Protocol)) {
	t.Parallel()
	for _, protocol := range []dial.Protocol{dial.MQTT5, dial.MQTT311} {
		t.Run(string(protocol), func(t *testing.T) {
			t.Parallel()
			test(t, protocol)
		})
	}
}

// taken returns the publishes that b accepted on topics that match filter.
func taken(b *mock.Broker, filter string) (publishes []mock.Publish) {
	for _, p := range b.Log().Publishes {
		if p.Answer == mock.Accept && topic.Match(filter, p.Topic) {
			publishes = append(publishes, p)
		}
	}
	return publishes
}

func waitTaken(t testing.TB, b *mock.Broker, filter string, n int) []mock.Publish {
	t.Helper()
	eventually(t, fmt.Sprint(n, " on ", filter), func() bool { return len(taken(b, filter)) >= n })
	return taken(b, filter)
}

func payloads(publishes []mock.Publish) (texts []string) {
	for _, p := range publishes {
		texts = append(texts, string(p.Payload))
	}
	return texts
}

// firstArrivals drops the repeats that delivery at least once allows.
func firstArrivals(texts []string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(texts, func(text string) bool {
		defer func() { seen[text] = true }()
		return seen[text]
	})
}

// counting returns "0" to n-1, without the exceptions.
func counting(n int, except ...int) (texts []string) {
	for i := range n {
		if !slices.Contains(except, i) {
			texts = append(texts, strconv.Itoa(i))
		}
	}
	return texts
}

func decode[T any](t testing.TB, payload []byte) (value T) {
	t.Helper()
	must(t, json.Unmarshal(payload, &value))
	return value
}

func waitEvent(t testing.TB, b *mock.Broker, kind report.EventType) (event report.Event[report.Time]) {
	t.Helper()
	eventually(t, "an event "+string(kind), func() bool {
		return slices.ContainsFunc(taken(b, eventsTopic), func(p mock.Publish) bool {
			event = decode[report.Event[report.Time]](t, p.Payload)
			return event.Type == kind
		})
	})
	return event
}

// onData answers devices' messages, and accepts the gateway's own.
func onData(answer func(mqtt.Message) mock.Answer) mock.Script {
	return mock.Script{Publish: func(_ *mock.Conn, m mqtt.Message) mock.Answer {
		if strings.HasPrefix(m.Topic, "pulsegate/") && !strings.HasSuffix(m.Topic, "/batch") {
			return mock.Accept
		}
		return answer(m)
	}}
}

// when returns answer if condition holds, and otherwise accepts.
func when(condition bool, answer mock.Answer) mock.Answer {
	if condition {
		return answer
	}
	return mock.Accept
}

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }
