package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/transport"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// connection is a link with the way that it took.
type connection struct {
	*link.Link
	url transport.URL
	way way
	tcp *socket
}

// connector takes a URL from DNS to CONNACK, and learns each broker's habits.
type connector struct {
	config Config
	clock  *clock.Clock
	dialer *dialer
	passed func(stage transport.Stage, detail string)
	habits map[transport.URL]*habits
	// distrusted is an interface that made a TCP connection which led nowhere, as
	// behind a captive portal. It is used only if there is no other.
	distrusted string
	last       way // of the latest TCP connection
}

type habits struct {
	speaks5  bool
	oldUntil time.Time // MQTT 5 is not tried before this: a broker may be upgraded
	noRetain bool      // it refuses a retained will
}

func newConnector(config Config, c *clock.Clock, d *dialer) *connector {
	connector := &connector{config: config, clock: c, dialer: d, passed: func(transport.Stage, string) {}, habits: map[transport.URL]*habits{}}
	for _, url := range config.URLs {
		connector.habits[url] = &habits{}
	}
	return connector
}

// visitor returns the options of a connection that leaves the gateway's session alone.
func (c *connector) visitor() link.Options {
	return link.Options{ClientID: c.config.ClientID + "-check", Clean: true, KeepAlive: c.config.KeepAlive, MaxIncoming: c.config.MaxCommand}
}

// connect opens a session at url, on the newest protocol that the broker speaks.
func (c *connector) connect(ctx context.Context, url transport.URL, o link.Options) (*connection, error) {
	h := c.habits[url]
	if c.config.Protocol == MQTT311 || time.Now().Before(h.oldUntil) {
		return c.connectAs(ctx, url, o, link.V311)
	}
	conn, err := c.connectAs(ctx, url, o, link.V5)
	if err != nil && c.config.Protocol == Auto && !h.speaks5 && c.hungUp(err) {
		// Some old brokers just close on MQTT 5. So does one that is starting, and to
		// settle for 3.1.1 would lose the timestamps. Only a second refusal, after
		// 3.1.1 has worked, tells them apart.
		visit := o
		visit.Will, visit.Receive = nil, nil
		old, oldErr := c.connectAs(ctx, url, visit, link.V311)
		if oldErr != nil {
			return nil, oldErr
		}
		old.Disconnect(ctx)
		if conn, err = c.connectAs(ctx, url, o, link.V5); err != nil && c.hungUp(err) {
			err = &link.Refusal{Code: link.UnsupportedVersion}
		}
	}
	if c.config.Protocol == Auto && refusedWith(err, link.UnsupportedVersion) {
		h.oldUntil = time.Now().Add(time.Hour)
		return c.connectAs(ctx, url, o, link.V311)
	}
	h.speaks5 = h.speaks5 || err == nil
	return conn, err
}

func (c *connector) hungUp(err error) bool {
	cause := explain(err, c.clock).cause
	return cause == closed || errors.Is(err, link.ErrMalformed)
}

// ledNowhere reports whether the path, rather than the broker, may be why an attempt failed.
func (f *failure) ledNowhere() bool {
	return slices.Contains([]cause{timedOut, tlsFailed, notMQTT, upgradeFailed}, f.cause)
}

func refusedWith(err error, code link.Code) bool {
	refusal, ok := errors.AsType[*link.Refusal](err)
	return ok && refusal.Code == code
}

func (c *connector) connectAs(ctx context.Context, url transport.URL, o link.Options, version link.Version) (*connection, error) {
	conn := &connection{url: url}
	stream, err := c.open(ctx, conn)
	if err != nil {
		return nil, err
	}
	o.Version, o.Username, o.Password = version, c.config.Username, c.config.Password
	if url.Username != "" {
		o.Username, o.Password = url.Username, cmp.Or(url.Password, o.Password)
	}
	h := c.habits[url]
	if o.Will != nil {
		o.Will.Retain = !c.config.Limits.NoRetain && !h.noRetain
	}
	conn.Link, err = link.Connect(ctx, stream, o)
	switch {
	case refusedWith(err, link.RetainUnsupported) && o.Will != nil && o.Will.Retain:
		h.noRetain = true
		return c.connectAs(ctx, url, o, version)
	case err == nil && conn.MaxQoS == 0:
		conn.Disconnect(ctx)
		fallthrough
	case refusedWith(err, link.QoSUnsupported):
		return nil, failed(rejected, "the broker takes only QoS 0, so it cannot confirm that a message arrived")
	case err != nil && version != link.V5 && o.Will != nil && explain(err, c.clock).cause == closed:
		return nil, failed(closed, "the broker closed the connection without answering CONNECT; on MQTT 3.1.1 that may be how it refuses the will, which needs QoS 1 and, unless no_retain = true, retained messages")
	case err != nil:
		return nil, err
	}
	h.noRetain = !conn.Retain
	return conn, nil
}

// open dials conn.url, and notes the way that it took.
func (c *connector) open(ctx context.Context, conn *connection) (net.Conn, error) {
	options, err := c.config.transport(func() time.Time {
		now, _ := c.clock.Wall(c.clock.Stamp())
		return now
	})
	if err != nil {
		return nil, &transport.Error{Stage: transport.TLS, Err: err}
	}
	options.Passed = c.passed
	options.TCP = func(ctx context.Context, host string, port uint16) (net.Conn, error) {
		addrs, err := c.dialer.resolve(ctx, host)
		if err != nil {
			return nil, err
		}
		c.passed(transport.DNS, fmt.Sprint(addrs))
		ways, err := c.dialer.ways(addrs, port)
		if err != nil {
			return nil, &transport.Error{Stage: transport.TCP, Err: err}
		}
		if others := slices.DeleteFunc(slices.Clone(ways), func(w way) bool { return w.Interface == c.distrusted }); len(others) > 0 {
			ways = others
		}
		conn.tcp, conn.way, err = race(ctx, ways)
		if c.last = conn.way; err != nil {
			return nil, err
		}
		c.passed(transport.TCP, fmt.Sprintf("%v over %s", conn.way.remote, conn.way.Interface))
		return conn.tcp, nil
	}
	return transport.Dial(ctx, conn.url, options)
}
