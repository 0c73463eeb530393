package liveness

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const second = time.Second

type verdict = report.Verdict[clock.Stamp]

// world plays the broker, the kernel and the devices around a judge, in simulated time.
type world struct {
	t      testing.TB
	judge  *Judge
	config Config
	now    clock.Instant
	swept  clock.Instant
	local  netip.Addr
	nodes  []*node

	noCarrier, deadSwitch, blind bool

	told      map[string][]verdict
	forgotten []string
	stored    map[string][]byte

	sweeps, writes, probes int
}

// node is a simulated device.
type node struct {
	w         *world
	name      string
	clientID  string // its name, unless set
	address   netip.Addr
	period    time.Duration // zero: it sends no heartbeats
	keepalive time.Duration
	visits    edge.Ending // if set, it connects for each heartbeat and ends so

	frozen, unpowered bool
	redial            func() time.Duration // if set, it reconnects by itself after this long
	loseProbe         func(n int) bool

	conn                               *Conn
	nextBeat, lastBeat, ping, nextDial clock.Instant

	probeEvery     time.Duration
	nextProbe, ack clock.Instant
	probed, nudged int
}

func newWorld(t testing.TB, config Config) *world {
	w := &world{
		t: t, config: config, now: clock.Instant(time.Hour), local: netip.MustParseAddr("10.0.0.1"),
		told: map[string][]verdict{}, stored: map[string][]byte{},
	}
	w.start(0, clock.Stamp{})
	return w
}

func (w *world) InterfaceWith(netip.Addr) (string, bool, bool) { return "lan0", !w.noCarrier, true }

func (w *world) start(downtime time.Duration, crash clock.Stamp) {
	w.judge = New(1, w.now)
	w.judge.Configure(w.config, w.now)
	age := func(s clock.Stamp) time.Duration { return w.now.Sub(s.At) }
	for name, value := range w.stored {
		if err := w.judge.Restore(name, value, Downtime{Length: downtime, Crash: crash, Age: age}); err != nil {
			w.t.Fatal(err)
		}
	}
	w.judge.Configure(w.config, w.now)
}

// restart stops the gateway for a while. The devices are left to be reconnected.
func (w *world) restart(downtime time.Duration) {
	for _, n := range w.nodes {
		n.close(edge.EndedByShutdown)
	}
	w.apply(w.judge.Checkpoint())
	w.now = w.now.Add(downtime)
	w.start(downtime, clock.Stamp{})
}

func (w *world) node(name string, period time.Duration) *node {
	id := len(w.nodes)
	n := &node{w: w, name: name, period: period, keepalive: time.Minute, address: netip.AddrFrom4([4]byte{10, 1, byte(id >> 8), byte(id)})}
	w.nodes = append(w.nodes, n)
	return n
}

// fleet connects devices whose heartbeats are spread over the period.
func (w *world) fleet(prefix string, count int, period time.Duration) []*node {
	nodes := make([]*node, count)
	for i := range nodes {
		nodes[i] = w.node(fmt.Sprint(prefix, i), period).connect()
		w.run(period / time.Duration(count))
	}
	return nodes
}

func (n *node) connect() *node {
	w := n.w
	n.conn, n.frozen, n.unpowered = new(Conn), false, false
	w.judge.Accepted(n.address, w.now)
	w.judge.Connected(n.conn, edge.Peer{
		Device: n.name, ClientID: cmp.Or(n.clientID, n.name), Keepalive: n.keepalive,
		Local: netip.AddrPortFrom(w.local, 8883), Remote: netip.AddrPortFrom(n.address, 50000),
	}, w.now)
	if n.hear(); n.period != 0 {
		n.beat()
	}
	return n
}

func (n *node) hear() {
	n.conn.Heard(n.w.now)
	n.ack, n.ping = n.w.now, n.w.now.Add(n.keepalive)
}

func (n *node) beat() {
	n.hear()
	n.w.judge.Heartbeat(n.conn, n.name, n.w.now)
	n.lastBeat, n.nextBeat = n.w.now, n.w.now.Add(n.period)
	if n.visits != 0 {
		n.close(n.visits)
	}
}

func (n *node) close(how edge.Ending) {
	if n.conn != nil {
		n.w.judge.Closed(n.conn, how, n.w.now)
		n.conn, n.probeEvery = nil, 0
	}
}

func (n *node) reachable() bool { return !n.unpowered && !n.w.noCarrier && !n.w.deadSwitch }

// step does what the node has to do by now, and returns when there is more.
func (n *node) step() clock.Instant {
	now, next := n.w.now, Forever
	running := !n.frozen && !n.unpowered
	if n.conn == nil && n.redial != nil && running {
		if n.nextDial == 0 || now >= n.nextDial && !n.reachable() {
			n.nextDial = now.Add(n.redial())
		}
		if now < n.nextDial {
			return n.nextDial
		}
		n.connect().nextDial = 0
	}
	if n.period != 0 && running && (n.conn != nil || n.visits != 0) {
		switch {
		case now < n.nextBeat:
		case !n.reachable() || n.conn != nil && n.conn.held:
			n.nextBeat = now.Add(min(n.period, 3*second))
			if n.visits != 0 {
				n.nextBeat = now.Add(n.period)
			}
		case n.conn == nil:
			n.connect()
		default:
			n.beat()
		}
		next = n.nextBeat
	}
	if n.conn == nil {
		return next
	}
	if n.probeEvery != 0 {
		if now >= n.nextProbe {
			n.probed++
			n.w.probes++
			if n.reachable() && (n.loseProbe == nil || !n.loseProbe(n.probed)) {
				n.ack = now
			}
			n.nextProbe = now.Add(n.probeEvery)
		}
		next = min(next, n.nextProbe)
	}
	if n.keepalive == 0 || n.conn.held {
		return next
	}
	if running && now >= n.ping {
		if n.ping = now.Add(3 * second); n.reachable() {
			n.hear()
		}
	}
	expiry := n.conn.lastHeard().Add(n.keepalive * 3 / 2)
	if now >= expiry {
		n.close(edge.EndedByKeepalive)
		return n.step()
	}
	if running {
		next = min(next, n.ping)
	}
	return min(next, expiry)
}

// run lets time pass, and sweeps as package watch does.
func (w *world) run(d time.Duration) {
	for end := w.now.Add(d); ; {
		next := end
		for _, n := range w.nodes {
			next = min(next, n.step())
		}
		if due := max(w.judge.Next(), w.swept.Add(100*time.Millisecond)); due <= w.now {
			w.sweep()
		} else if w.now >= end {
			return
		} else {
			w.now = min(next, due)
		}
	}
}

func (w *world) sweep() {
	for _, n := range w.nodes {
		if n.probeEvery != 0 {
			w.judge.Probed(n.conn, Sample{Blind: w.blind, AnswerAge: w.now.Sub(n.ack)}, w.now)
		}
	}
	w.sweeps++
	w.swept = w.now
	w.apply(w.judge.Advance(w, w.now))
}

func (w *world) apply(out Outcome) {
	for _, order := range out.Orders {
		i := slices.IndexFunc(w.nodes, func(n *node) bool { return n.conn == order.Conn })
		switch {
		case i < 0:
		case order.Nudge:
			w.nodes[i].nudged++
		default:
			n := w.nodes[i]
			n.probeEvery, n.nextProbe = order.Every, max(w.now.Add(time.Millisecond), n.ack.Add(order.Every))
		}
	}
	for _, r := range out.Reports {
		if r.Verdict != nil {
			w.told[r.Verdict.Device] = append(w.told[r.Verdict.Device], *r.Verdict)
		} else {
			w.forgotten = append(w.forgotten, r.Forget)
		}
	}
	for _, r := range out.Records {
		if w.writes++; r.Value == nil {
			delete(w.stored, r.Device)
		} else {
			w.stored[r.Device] = r.Value
		}
	}
}

// carrier changes the link, and wakes the judge as netlink would.
func (w *world) carrier(up bool) {
	w.noCarrier = !up
	w.sweep()
}

// stall freezes the gateway. Live devices' heartbeats are read when it wakes.
func (w *world) stall(d time.Duration) {
	w.now = w.now.Add(d)
	w.judge.Stalled(d, w.now)
	w.sweep()
}

func word(v verdict) string {
	if v.Cause != "" {
		return string(v.Cause)
	}
	return string(v.State)
}

// story returns what the upstream was told of a device, such as "online hung".
func (w *world) story(name string) string {
	var words []string
	for _, v := range w.told[name] {
		words = append(words, word(v))
	}
	return strings.Join(words, " ")
}

func (w *world) want(story string, nodes ...*node) {
	w.t.Helper()
	for _, n := range nodes {
		if got := w.story(n.name); got != story {
			w.t.Fatalf("%s was reported %q, want %q\n%+v", n.name, got, story, w.told[n.name])
		}
	}
}

func (n *node) last() verdict { return n.w.told[n.name][len(n.w.told[n.name])-1] }

func (n *node) present() verdict {
	v, _ := n.w.judge.Verdict(n.name, n.w.now)
	return v
}

func (n *node) wantEvidence(part string) {
	n.w.t.Helper()
	if evidence := strings.Join(n.last().Evidence, " "); !strings.Contains(evidence, part) {
		n.w.t.Fatalf("%s: the evidence %q lacks %q", n.name, evidence, part)
	}
}

func (n *node) wantDecided(from clock.Instant, within time.Duration) {
	n.w.t.Helper()
	if took := n.last().Decided.At.Sub(from); took < 0 || took > within {
		n.w.t.Fatalf("%s was found %s after %v, want within %v", n.name, word(n.last()), took, within)
	}
}
