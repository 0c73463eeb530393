// Package dial takes the bridge from a list of URLs to an MQTT connection, over
// whichever address and interface works, and watches that connection's path.
package dial

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/bridge/backoff"
	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/transport"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Deps are the dialer's neighbours.
type Deps struct {
	Network Network
	Clock   *clock.Clock
	Log     *slog.Logger
	Meter   *Meter
	// Lookup replaces DNS, if it is set.
	Lookup func(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// Dialer makes one connection at a time, and learns from each attempt. Only
// PathGained may be called while Dial or a connection's Watch runs.
type Dialer struct {
	config   Config
	deps     Deps
	timing   Timing
	paths    *pathTable
	resolver *resolver
	passed   func(stage transport.Stage, detail string)

	brokers   map[transport.URL]*broker
	probes    backoff.Backoff
	firstURL  int  // where the next round of attempts begins
	failed    bool // the last round did
	waits     waits
	abandoned time.Time // when an attempt last ended that may have sent its CONNECT
}

// broker is what has been learned about one URL.
type broker struct {
	experience
	versions link.Negotiator
	noRetain bool // it refuses a retained will
}

// New returns a dialer for a config that is valid.
func New(config Config, deps Deps, timing Timing) *Dialer {
	paths := &pathTable{network: deps.Network, seen: map[netip.Addr][]Path{}}
	d := &Dialer{
		config: config, deps: deps, timing: timing, paths: paths,
		resolver: &resolver{paths: paths, meter: deps.Meter, lookup: deps.Lookup, cache: map[string]answer{}},
		passed:   func(transport.Stage, string) {}, brokers: map[transport.URL]*broker{},
		probes: backoff.Backoff{First: timing.FirstProbe, Max: 5 * time.Minute},
	}
	for _, url := range config.URLs {
		d.brokers[url] = &broker{}
	}
	return d
}

// PathGained reports whether the broker or a name server has a working path that it lacked when last asked.
func (d *Dialer) PathGained() bool { return d.paths.gained() }

// MayTakeOver reports whether an attempt that was given up can still reach the broker, and end a later connection.
func (d *Dialer) MayTakeOver() bool { return time.Since(d.abandoned) < time.Minute }

// SkipOnce makes the next Dial begin with the URL after c's.
func (d *Dialer) SkipOnce(c *Conn) { d.firstURL = c.urlIndex + 1 }

// Stalled notes that c timed out, so that the next connection tries another
// address family or interface, smaller packets, and in the end longer waits.
// A stall over one message says that packets may be too large, and not that the waits are too short.
func (d *Dialer) Stalled(c *Conn, delivered, overMessage bool) {
	lasted, weight := time.Since(c.started), 2
	switch {
	case overMessage:
		lasted, weight = 0, 0
	case delivered:
		weight = 1
	}
	d.brokers[c.URL].stalled(c.endpoint, lasted, weight, time.Now())
}

// Dial tries each URL once, and returns nil if all fail. It completes o from
// the config. Each URL that fails goes to failed.
func (d *Dialer) Dial(ctx context.Context, o link.Options, failed func(url string, primary bool, f *Failure)) *Conn {
	o.ClientID, o.SessionExpiry = d.config.ClientID, d.config.SessionExpiry
	urls, first := d.config.URLs, d.firstURL
	d.firstURL = 0
	mayBeSlow := false
	for i := range urls {
		index := (first + i) % len(urls)
		conn, err := d.connect(ctx, urls[index], o)
		if err == nil {
			d.waits.timeouts, d.waits.roundTrip, d.failed, conn.urlIndex = 0, conn.RoundTrip, false, index
			return conn
		}
		if ctx.Err() != nil {
			return nil
		}
		mayBeSlow = mayBeSlow || d.mayBeSlow(err)
		failed(urls[index].String(), index == 0, Explain(err, d.deps.Clock))
	}
	d.failed = true
	if mayBeSlow {
		d.waits.timeouts++
	}
	return nil
}

// mayBeSlow reports whether a longer wait might have prevented err.
func (d *Dialer) mayBeSlow(err error) bool {
	network, ok := errors.AsType[net.Error](err)
	return ok && network.Timeout() || Explain(err, d.deps.Clock).Cause == TimedOut
}

// connect opens a session at url, on the newest protocol that the broker speaks.
func (d *Dialer) connect(ctx context.Context, url transport.URL, o link.Options) (*Conn, error) {
	o.Version, o.KeepAlive, o.MaxIncoming = versions[d.config.Protocol], d.config.KeepAlive, d.config.MaxIncoming
	o.Username, o.Password = cmp.Or(url.Username, d.config.Username), cmp.Or(url.Password, d.config.Password)
	b := d.brokers[url]
	if o.Will != nil {
		o.Will.Retain = !d.config.NoRetain && !b.noRetain
	}
	// Each answer has its own wait. This one only ends a peer that trickles.
	ctx, cancel := context.WithTimeout(ctx, 20*d.waits.next(d.timing.Dial))
	defer cancel()
	conn := &Conn{URL: url, dialer: d}
	var err error
	conn.Link, err = b.versions.Connect(ctx, o, func() (net.Conn, error) { return d.open(ctx, conn) })
	if err != nil && conn.tcp != nil && (ctx.Err() != nil || d.mayBeSlow(err)) {
		d.abandoned = time.Now()
	}
	if err != nil && ctx.Err() == nil {
		d.noteFailure(conn, err)
	}
	switch {
	case link.RefusedWith(err, link.RetainUnsupported) && o.Will != nil && o.Will.Retain:
		b.noRetain = true
		return d.connect(ctx, url, o)
	case err == nil && conn.MaxQoS == 0:
		conn.Disconnect(ctx)
		fallthrough
	case link.RefusedWith(err, link.QoSUnsupported):
		return nil, Failed(Rejected, "the broker takes only QoS 0, so it cannot confirm that a message arrived")
	case link.RefusedWith(err, link.BadClientID) && strings.ContainsAny(o.ClientID, NATSForbids):
		return nil, Failed(Rejected, "the broker said: %v; NATS takes no dot or space in a client id such as %q, so give the gateway an id without them", err, o.ClientID)
	case err != nil:
		return nil, err
	}
	b.noRetain, conn.Interface, conn.started = !conn.Retain, conn.endpoint.Interface, time.Now()
	conn.tcp.link.Store(conn.Link)
	conn.RoundTrip, conn.Slack = conn.tcp.establish(), b.slack()
	return conn, nil
}

// NATSForbids are the characters that NATS refuses in a client id, and in a topic. Its
// later versions take the dot in a topic.
const NATSForbids = ". "

// noteFailure learns from a connection that failed before CONNACK.
func (d *Dialer) noteFailure(conn *Conn, err error) {
	switch b := d.brokers[conn.URL]; {
	case conn.tcp == nil:
		b.outage()
	case d.mayBeSlow(err):
		b.stalled(conn.endpoint, 0, 0, time.Now())
	case Explain(err, d.deps.Clock).mayBeCaptive():
		b.avoid(conn.endpoint, time.Now())
	}
}

// open dials conn.URL, and notes the endpoint that it reached.
func (d *Dialer) open(ctx context.Context, conn *Conn) (net.Conn, error) {
	options, err := d.config.transport(func() time.Time {
		now, _ := d.deps.Clock.Wall(d.deps.Clock.Stamp())
		return now
	})
	if err != nil {
		return nil, &transport.Error{Stage: transport.TLS, Err: err}
	}
	options.Passed = d.passed
	options.TCP = func(ctx context.Context, host string, port uint16) (net.Conn, error) {
		var err error
		conn.tcp, conn.endpoint, err = d.reach(ctx, &d.brokers[conn.URL].experience, host, port)
		if err != nil {
			return nil, err
		}
		return conn.tcp, nil
	}
	return transport.Dial(ctx, conn.URL, options)
}

// reach makes a TCP connection to host.
func (d *Dialer) reach(ctx context.Context, x *experience, host string, port uint16) (tcp *socket, at endpoint, err error) {
	wait := d.waits.next(d.timing.Dial)
	addrs, err := d.resolver.resolve(ctx, host, wait, d.failed || len(x.routes) > 0)
	if err != nil {
		return nil, at, err
	}
	d.passed(transport.DNS, fmt.Sprint(slices.SortedFunc(slices.Values(addrs), netip.Addr.Compare)))
	remotes := make([]netip.AddrPort, len(addrs))
	for i, addr := range addrs {
		remotes[i] = netip.AddrPortFrom(addr, port)
	}
	endpoints, err := d.paths.endpoints(remotes)
	if err != nil {
		return nil, at, &transport.Error{Stage: transport.TCP, Err: err}
	}
	for _, tier := range x.tiers(endpoints, time.Now()) {
		tcp, at, err = d.connectTCP(ctx, tier, wait, x.segment())
		if err == nil {
			d.passed(transport.TCP, fmt.Sprintf("%v over %s", at.remote, at.Interface))
			break
		}
	}
	return tcp, at, err
}
