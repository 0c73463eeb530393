package dial

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/transport"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// ErrPreferred means that a preferred URL or interface works again.
var ErrPreferred = errors.New("a preferred URL or interface works again")

// Conn is a link with the path that it took.
type Conn struct {
	*link.Link
	URL       transport.URL
	Interface string
	RoundTrip time.Duration // of CONNECT
	Slack     int           // multiplies the waits for the broker's answers

	dialer   *Dialer
	urlIndex int
	endpoint endpoint
	tcp      *socket
	started  time.Time
	pinned   bool // to its interface; belongs to watchPath
}

// DiscardUnsent makes Close drop what the kernel holds, which the next connection sends anyway.
func (c *Conn) DiscardUnsent() { _ = c.tcp.SetLinger(0) }

// Progress returns when TCP last confirmed bytes of ours, or zero if none are on their way.
// It shows a slow link at work on a long message, which the broker cannot answer before its end.
func (c *Conn) Progress() time.Time {
	info := c.tcp.info()
	if info.Unacked == 0 {
		return time.Time{}
	}
	return time.Now().Add(-time.Duration(info.Last_ack_recv) * time.Millisecond)
}

// Reachable reports whether any interface has a path to the connection's address.
func (c *Conn) Reachable() bool {
	return c.dialer.paths.reachable(c.endpoint.remote.Addr())
}

// Watch returns a *Failure once the connection's path is gone, ErrPreferred once
// it should move, or nil when ctx ends. changes is the Network's subscription.
func (c *Conn) Watch(ctx context.Context, changes <-chan struct{}) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	improved := make(chan struct{}, 1)
	var prober sync.WaitGroup
	var preferred error
	prober.Go(func() {
		preferred = c.awaitPreferred(ctx, improved)
		cancel()
	})
	lost := c.watchPath(ctx, changes, improved)
	cancel()
	prober.Wait()
	return cmp.Or(lost, preferred)
}

// watchPath signals improved when a preferred interface appears.
func (c *Conn) watchPath(ctx context.Context, changes <-chan struct{}, improved chan<- struct{}) error {
	var better []endpoint
	for {
		now, err := c.checkPath()
		if err != nil {
			// Close must be silent. A packet toward the dead link would start an ARP query,
			// and when the link returns the next connection would wait up to a second for
			// that query's timer. If either step fails, that second is all that is lost.
			c.DiscardUnsent()
			_ = c.bindTo("lo")
			return err
		}
		if len(now) > 0 && !slices.Equal(now, better) {
			wake.Signal(improved)
		}
		better = now
		select {
		case <-ctx.Done():
			return nil
		case <-changes:
		}
	}
}

func (c *Conn) bindTo(name string) error {
	socket, _ := c.tcp.SyscallConn() // it fails only for a nil connection
	return bindToDevice(socket, name)
}

// checkPath returns the working endpoints that the kernel prefers to ours.
func (c *Conn) checkPath() (better []endpoint, err error) {
	remote := c.endpoint.remote.Addr()
	paths := c.dialer.paths.paths(remote)
	local := c.tcp.LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
	_, carrier, addressed := c.dialer.deps.Network.InterfaceWith(local)
	i := slices.IndexFunc(paths, func(p Path) bool { return p.Interface == c.Interface })
	switch {
	case !addressed:
		return nil, Failed(NoAddress, "%s lost its address %v", c.Interface, local)
	case !carrier || i >= 0 && !paths[i].Carrier:
		return nil, Failed(NoCarrier, "%s has no carrier", c.Interface)
	case i < 0:
		return nil, Failed(NoRoute, "%s has no route to %v", c.Interface, remote)
	case i > 0 && !c.endpoint.forced && !c.pinned:
		// Or the kernel would send our packets out of the other interface, with this one's address.
		err := c.bindTo(c.Interface)
		if err != nil {
			return nil, Failed(NoRoute, "the route to %v moved to %s", remote, paths[0].Interface)
		}
		c.pinned = true
	}
	return c.preferredEndpoints(), nil
}

func (c *Conn) preferredEndpoints() (better []endpoint) {
	for i, path := range c.dialer.deps.Network.Paths(c.endpoint.remote.Addr()) {
		if path.Interface == c.Interface {
			break
		}
		if path.Carrier {
			better = append(better, endpoint{path, c.endpoint.remote, i > 0})
		}
	}
	return better
}

// awaitPreferred probes while the present connection carries on.
func (c *Conn) awaitPreferred(ctx context.Context, improved <-chan struct{}) error {
	d := c.dialer
	for {
		var again <-chan time.Time
		switch {
		case c.urlIndex > 0 || len(c.preferredEndpoints()) > 0:
			again = time.After(d.probes.Next())
		case time.Since(c.started) < d.timing.Stable:
			again = time.After(d.timing.Stable)
		default:
			d.probes.Reset()
		}
		select {
		case <-ctx.Done():
			return nil
		case <-again:
		case <-improved:
			wake.After(ctx, d.timing.Settle)
		}
		if ctx.Err() == nil && (c.preferredURLWorks(ctx) || c.preferredInterfaceWorks(ctx)) {
			return ErrPreferred
		}
	}
}

func (c *Conn) preferredURLWorks(ctx context.Context) bool {
	for _, url := range c.dialer.config.URLs[:c.urlIndex] {
		if c.dialer.answers(ctx, url) {
			c.dialer.deps.Log.Info("moving back to a preferred URL", "url", url)
			return true
		}
	}
	return false
}

func (c *Conn) preferredInterfaceWorks(ctx context.Context) bool {
	d, better := c.dialer, c.preferredEndpoints()
	if len(better) == 0 {
		return false
	}
	tcp, reached, err := d.connectTCP(ctx, better, d.timing.Probe+2*c.RoundTrip, usualSegment)
	if err != nil {
		return false
	}
	tcp.Close()
	if x := d.brokers[c.URL]; x.avoids(reached) {
		delete(x.routes, reached.route())
		if !c.leadsToBroker(ctx) {
			x.avoid(reached, time.Now())
			return false
		}
	}
	d.deps.Log.Info("moving back to a preferred interface", "interface", reached.Interface)
	return true
}

// leadsToBroker reports whether a new connection gets to the broker, and not to a captive portal.
// TLS proves that without a CONNECT, which some brokers would take for the gateway's own.
func (c *Conn) leadsToBroker(ctx context.Context) bool {
	if !c.URL.Secure() {
		return c.dialer.answers(ctx, c.URL)
	}
	stream, err := c.dialer.open(ctx, &Conn{URL: c.URL})
	if err == nil {
		stream.Close()
	}
	return err == nil
}
