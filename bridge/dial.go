package bridge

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

// way is one address of the broker, over one interface.
type way struct {
	Path
	remote netip.AddrPort
	// forced is set when the kernel would choose another interface, as it does
	// even when that one has lost its carrier.
	forced bool
}

// dialer opens TCP connections over whichever interface works.
type dialer struct {
	network Network
	lookup  lookupFunc

	mu          sync.Mutex
	seen        map[netip.Addr][]Path
	addresses   map[string][]netip.Addr // the last answer for each host
	dnsFailures int
	dnsBlocked  error // why no name server could be asked
}

func newDialer(network Network, lookup lookupFunc) *dialer {
	d := &dialer{network: network, lookup: lookup, seen: map[netip.Addr][]Path{}, addresses: map[string][]netip.Addr{}}
	if lookup == nil {
		d.lookup = (&net.Resolver{PreferGo: true, Dial: d.dialNameServer}).LookupNetIP
	}
	return d
}

// paths asks the network, and remembers the answer for gained.
func (d *dialer) paths(dst netip.Addr) []Path {
	paths := d.network.Paths(dst)
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, known := d.seen[dst]; !known && len(d.seen) >= maxDestinations {
		clear(d.seen)
	}
	d.seen[dst] = paths
	return paths
}

// gained reports whether a destination has a working path that it lacked when last asked.
func (d *dialer) gained() (gained bool) {
	d.mu.Lock()
	before := maps.Clone(d.seen)
	d.mu.Unlock()
	for dst, old := range before {
		gained = slices.ContainsFunc(d.paths(dst), func(p Path) bool { return p.Carrier && !slices.Contains(old, p) }) || gained
	}
	return gained
}

// ways lists the ways to addrs in the order to try them, or says why there is none.
func (d *dialer) ways(addrs []netip.Addr, port uint16) ([]way, error) {
	var ways []way
	none := failed(noRoute, "there is no route to %v", addrs[0])
	// Two addresses, one of each family, get every interface before the next two get any.
	for pair := range slices.Chunk(addrs, 2) {
		start := len(ways)
		rank := map[way]int{}
		for _, addr := range pair {
			for i, path := range d.paths(addr) {
				if !path.Carrier {
					none = failed(noCarrier, "%s has no carrier", path.Interface)
					continue
				}
				w := way{path, netip.AddrPortFrom(addr, port), i > 0}
				ways, rank[w] = append(ways, w), i
			}
		}
		slices.SortStableFunc(ways[start:], func(a, b way) int { return rank[a] - rank[b] })
	}
	if len(ways) == 0 {
		return nil, none
	}
	return ways, nil
}

// race tries the ways at short intervals, and keeps the first that connects.
func race(ctx context.Context, ways []way) (*socket, way, error) {
	type result struct {
		conn net.Conn
		way  way
		err  error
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
	var telling error
	for len(ways) > 0 || running > 0 {
		var next <-chan time.Time
		if len(ways) > 0 {
			w := ways[0]
			ways, running, next = ways[1:], running+1, time.After(attemptDelay)
			go func() {
				conn, err := w.dial(ctx, "tcp")
				results <- result{conn, w, err}
			}()
		}
		select {
		case <-next:
		case r := <-results:
			if running--; r.err == nil {
				return newSocket(r.conn.(*net.TCPConn)), r.way, nil
			}
			if telling == nil || errors.Is(r.err, syscall.ECONNREFUSED) {
				telling = r.err
			}
		}
	}
	return nil, way{}, &transport.Error{Stage: transport.TCP, Err: telling}
}

func (w way) dial(ctx context.Context, network string) (net.Conn, error) {
	// MQTT's keep-alive does the job of TCP's, which would cost a packet every 15 s.
	dialer := net.Dialer{KeepAlive: -1}
	// Even the first path may exist only for its source address, by a routing rule.
	switch source := netip.AddrPortFrom(w.Source, 0); {
	case !source.IsValid():
	case network == "udp":
		dialer.LocalAddr = net.UDPAddrFromAddrPort(source)
	default:
		dialer.LocalAddr = net.TCPAddrFromAddrPort(source)
	}
	if w.forced {
		dialer.Control = func(_, _ string, socket syscall.RawConn) error {
			// Before Linux 5.7 this needs CAP_NET_RAW. The source address alone
			// still selects the interface where there are rules for it.
			if err := bindToDevice(socket, w.Interface); !errors.Is(err, syscall.EPERM) {
				return err
			}
			return nil
		}
	}
	return dialer.DialContext(ctx, network, w.remote.String())
}

func bindToDevice(socket syscall.RawConn, name string) (err error) {
	controlErr := socket.Control(func(fd uintptr) { err = syscall.BindToDevice(int(fd), name) })
	return cmp.Or(controlErr, err)
}
