package dial

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/pulsegate/pulsegate/bridge/transport"
)

const (
	// The head start of each attempt over the next (RFC 8305, 5).
	attemptDelay = 250 * time.Millisecond
	// The addresses whose paths are followed. A name that rotates must not grow the table.
	maxDestinations = 32
)

// endpoint is one address of the broker, over one interface.
type endpoint struct {
	Path
	remote netip.AddrPort
	// forced is set when the kernel would choose another interface, as it does
	// even when that one has lost its carrier.
	forced bool
}

// Path is one interface's route to a destination.
type Path = struct {
	Interface string
	Source    netip.Addr
	Carrier   bool
}

// Network is what the kernel says about interfaces and routes.
type Network interface {
	Subscribe() <-chan struct{}
	InterfaceWith(local netip.Addr) (name string, carrier, ok bool)
	Paths(dst netip.Addr) []Path
}

// pathTable remembers the paths to each address that was dialled, to notice a new one.
type pathTable struct {
	network Network

	mu   sync.Mutex
	seen map[netip.Addr][]Path
}

// paths asks the network, and remembers the answer for gained.
func (t *pathTable) paths(dst netip.Addr) []Path {
	paths := t.network.Paths(dst)
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, known := t.seen[dst]; !known && len(t.seen) >= maxDestinations {
		clear(t.seen)
	}
	t.seen[dst] = paths
	return paths
}

// gained reports whether a destination has a working path that it lacked when last asked.
func (t *pathTable) gained() (gained bool) {
	t.mu.Lock()
	before := maps.Clone(t.seen)
	t.mu.Unlock()
	for dst, old := range before {
		gained = slices.ContainsFunc(t.paths(dst), func(p Path) bool { return p.Carrier && !slices.Contains(old, p) }) || gained
	}
	return gained
}

// endpoints lists the ways to addrs in the order to try them, or says why there is none.
func (t *pathTable) endpoints(addrs []netip.Addr, port uint16) ([]endpoint, error) {
	var endpoints []endpoint
	none := Failed(NoRoute, "there is no route to %v", addrs[0])
	// Two addresses, one of each family, get every interface before the next two get any.
	for pair := range slices.Chunk(addrs, 2) {
		start := len(endpoints)
		rank := map[endpoint]int{}
		for _, addr := range pair {
			for i, path := range t.paths(addr) {
				if !path.Carrier {
					none = Failed(NoCarrier, "%s has no carrier", path.Interface)
					continue
				}
				e := endpoint{path, netip.AddrPortFrom(addr, port), i > 0}
				endpoints, rank[e] = append(endpoints, e), i
			}
		}
		slices.SortStableFunc(endpoints[start:], func(a, b endpoint) int { return rank[a] - rank[b] })
	}
	if len(endpoints) == 0 {
		return nil, none
	}
	return endpoints, nil
}

// race tries the endpoints at short intervals, and keeps the first that connects.
func race(ctx context.Context, endpoints []endpoint) (*net.TCPConn, endpoint, error) {
	type result struct {
		conn     net.Conn
		endpoint endpoint
		err      error
	}
	ctx, cancel := context.WithCancel(ctx)
	results, running := make(chan result), 0
	defer func() {
		for cancel(); running > 0; running-- {
			if loser := <-results; loser.err == nil {
				loser.conn.Close()
			}
		}
	}()
	var firstErr error
	for len(endpoints) > 0 || running > 0 {
		var next <-chan time.Time
		if len(endpoints) > 0 {
			e := endpoints[0]
			endpoints, running, next = endpoints[1:], running+1, time.After(attemptDelay)
			go func() {
				conn, err := e.dial(ctx, "tcp")
				results <- result{conn, e, err}
			}()
		}
		select {
		case <-next:
		case r := <-results:
			running--
			if r.err == nil {
				return r.conn.(*net.TCPConn), r.endpoint, nil
			}
			if firstErr == nil || errors.Is(r.err, syscall.ECONNREFUSED) {
				firstErr = r.err
			}
		}
	}
	return nil, endpoint{}, &transport.Error{Stage: transport.TCP, Err: firstErr}
}

func (e endpoint) dial(ctx context.Context, network string) (net.Conn, error) {
	// MQTT's keep-alive does the job of TCP's, which would cost a packet every 15 s.
	dialer := net.Dialer{KeepAlive: -1}
	// Even the first path may exist only for its source address, by a routing rule.
	switch source := netip.AddrPortFrom(e.Source, 0); {
	case !source.IsValid():
	case network == "udp":
		dialer.LocalAddr = net.UDPAddrFromAddrPort(source)
	default:
		dialer.LocalAddr = net.TCPAddrFromAddrPort(source)
	}
	if e.forced {
		dialer.Control = func(_, _ string, socket syscall.RawConn) error {
			// Before Linux 5.7 this needs CAP_NET_RAW. The source address alone
			// still selects the interface where there are rules for it.
			if err := bindToDevice(socket, e.Interface); !errors.Is(err, syscall.EPERM) {
				return err
			}
			return nil
		}
	}
	return dialer.DialContext(ctx, network, e.remote.String())
}

func bindToDevice(socket syscall.RawConn, name string) (err error) {
	controlErr := socket.Control(func(fd uintptr) { err = syscall.BindToDevice(int(fd), name) })
	return cmp.Or(controlErr, err)
}
