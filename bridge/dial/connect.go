// Package dial takes the bridge from a list of URLs to an MQTT connection, over
// whichever address and interface works, and watches that connection's path.
package dial

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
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

	brokers  map[transport.URL]*broker
	probes   backoff.Backoff
	firstURL int // where the next round of attempts begins
	timeouts int // rounds in a row that ended so
	// captive is an interface that made a TCP connection which led nowhere. It is
	// used only if there is no other.
	captive string
	last    endpoint // of the latest TCP connection
}

// broker is what has been learned about one URL.
type broker struct {
	versions link.Negotiator
	noRetain bool // it refuses a retained will
}

// New returns a dialer for a config that is valid.
func New(config Config, deps Deps, timing Timing) *Dialer {
	paths := &pathTable{network: deps.Network, seen: map[netip.Addr][]Path{}}
	d := &Dialer{
		config: config, deps: deps, timing: timing, paths: paths,
		resolver: &resolver{paths: paths, lookup: deps.Lookup, cache: map[string][]netip.Addr{}},
		passed:   func(transport.Stage, string) {}, brokers: map[transport.URL]*broker{},
		probes: backoff.Backoff{First: timing.FirstProbe, Max: 5 * time.Minute},
	}
	if deps.Lookup == nil {
		d.resolver.lookup = (&net.Resolver{PreferGo: true, Dial: d.resolver.dialNameServer}).LookupNetIP
	}
	for _, url := range config.URLs {
		d.brokers[url] = &broker{}
	}
	return d
}

// PathGained reports whether the broker or a name server has a working path that it lacked when last asked.
func (d *Dialer) PathGained() bool { return d.paths.gained() }

// SkipOnce makes the next Dial begin with the URL after c's.
func (d *Dialer) SkipOnce(c *Conn) { d.firstURL = c.urlIndex + 1 }

// Dial tries each URL once, and returns nil if all fail. It completes o from
// the config. A failure of the first URL goes to primaryFailed, and others to the log.
func (d *Dialer) Dial(ctx context.Context, o link.Options, primaryFailed func(url string, f *Failure)) *Conn {
	o.ClientID = d.config.ClientID
	timeout := d.timing.Dial
	if d.timeouts%3 == 2 {
		timeout *= 4 // perhaps the link is only very slow
	}
	urls, first := d.config.URLs, d.firstURL
	d.firstURL = 0
	var captive string
	for i := range urls {
		index := (first + i) % len(urls)
		attempt, cancel := context.WithTimeout(ctx, timeout)
		conn, err := d.connect(attempt, urls[index], o)
		cancel()
		if err == nil {
			d.timeouts, conn.urlIndex = 0, index
			return conn
		}
		if ctx.Err() != nil {
			break
		}
		f := Explain(err, d.deps.Clock)
		if f.mayBeCaptive() {
			captive = cmp.Or(captive, d.last.Interface)
		}
		if index > 0 {
			d.deps.Log.Warn("a fallback URL failed", "url", urls[index], "cause", f.Cause, "detail", f.Detail)
			continue
		}
		primaryFailed(urls[index].String(), f)
		if f.Cause == TimedOut {
			d.timeouts++
		}
	}
	d.captive = captive
	return nil
}

// probeOptions are those of a connection that leaves the gateway's session alone.
func (d *Dialer) probeOptions() link.Options {
	return link.Options{ClientID: d.config.ClientID + "-check", Clean: true}
}

// connect opens a session at url, on the newest protocol that the broker speaks.
func (d *Dialer) connect(ctx context.Context, url transport.URL, o link.Options) (*Conn, error) {
	o.Version, o.KeepAlive, o.MaxIncoming = versions[d.config.Protocol], d.config.KeepAlive, d.config.MaxIncoming
	o.Username, o.Password = d.config.Username, d.config.Password
	if url.Username != "" {
		o.Username, o.Password = url.Username, cmp.Or(url.Password, o.Password)
	}
	b := d.brokers[url]
	if o.Will != nil {
		o.Will.Retain = !d.config.NoRetain && !b.noRetain
	}
	conn := &Conn{URL: url, dialer: d}
	var err error
	conn.Link, err = b.versions.Connect(ctx, o, func() (net.Conn, error) { return d.open(ctx, conn) })
	old := o.Version == link.V311 || b.versions.FellBack()
	switch {
	case link.RefusedWith(err, link.RetainUnsupported) && o.Will != nil && o.Will.Retain:
		b.noRetain = true
		return d.connect(ctx, url, o)
	case err == nil && conn.MaxQoS == 0:
		conn.Disconnect(ctx)
		fallthrough
	case link.RefusedWith(err, link.QoSUnsupported):
		return nil, Failed(Rejected, "the broker takes only QoS 0, so it cannot confirm that a message arrived")
	case err != nil && old && o.Will != nil && Explain(err, d.deps.Clock).Cause == Closed:
		return nil, Failed(Closed, "the broker closed the connection without answering CONNECT; on MQTT 3.1.1 that may be how it refuses the will, which needs QoS 1 and, unless no_retain = true, retained messages")
	case err != nil:
		return nil, err
	}
	b.noRetain, conn.Interface, conn.started = !conn.Retain, conn.endpoint.Interface, time.Now()
	return conn, nil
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
		addrs, err := d.resolver.resolve(ctx, host)
		if err != nil {
			return nil, err
		}
		d.passed(transport.DNS, fmt.Sprint(addrs))
		endpoints, err := d.paths.endpoints(addrs, port)
		if err != nil {
			return nil, &transport.Error{Stage: transport.TCP, Err: err}
		}
		others := slices.DeleteFunc(slices.Clone(endpoints), func(e endpoint) bool { return e.Interface == d.captive })
		if len(others) > 0 {
			endpoints = others
		}
		conn.tcp, conn.endpoint, err = race(ctx, endpoints)
		d.last = conn.endpoint
		if err != nil {
			return nil, err
		}
		d.passed(transport.TCP, fmt.Sprintf("%v over %s", conn.endpoint.remote, conn.endpoint.Interface))
		return conn.tcp, nil
	}
	return transport.Dial(ctx, conn.URL, options)
}
