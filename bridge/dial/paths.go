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
)

// The addresses whose paths are followed. A name that rotates must not grow the table.
const maxDestinations = 32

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

// reachable reports whether any interface with a carrier has a route to dst.
func (t *pathTable) reachable(dst netip.Addr) bool {
	return slices.ContainsFunc(t.paths(dst.Unmap()), func(p Path) bool { return p.Carrier })
}

// endpoints lists the ways to addrs in the order to try them, or says why there is none.
func (t *pathTable) endpoints(addrs []netip.AddrPort) ([]endpoint, error) {
	var endpoints []endpoint
	none := Failed(NoRoute, "there is no route to %v", addrs[0].Addr())
	// Two addresses, one of each family, get every interface before the next two get any.
	for pair := range slices.Chunk(addrs, 2) {
		start := len(endpoints)
		rank := map[endpoint]int{}
		for _, addr := range pair {
			for i, path := range t.paths(addr.Addr()) {
				if !path.Carrier {
					none = Failed(NoCarrier, "%s has no carrier", path.Interface)
					continue
				}
				e := endpoint{path, addr, i > 0}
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

// dial opens a socket to e. On TCP, neither side sends segments above the given size.
func (e endpoint) dial(ctx context.Context, network string, segment int) (net.Conn, error) {
	// MQTT's keep-alive does the job of TCP's, which would cost a packet every 15 s.
	dialer := net.Dialer{KeepAlive: -1}
	// Even the first path may exist only for its source address, by a routing rule.
	source := e.Source
	if source.Is6() && source.IsLinkLocalUnicast() {
		source = source.WithZone(e.Interface)
	}
	switch local := netip.AddrPortFrom(source, 0); {
	case !local.IsValid():
	case network == "udp":
		dialer.LocalAddr = net.UDPAddrFromAddrPort(local)
	default:
		dialer.LocalAddr = net.TCPAddrFromAddrPort(local)
	}
	dialer.Control = func(_, _ string, socket syscall.RawConn) error {
		if network == "tcp" && !e.remote.Addr().IsLoopback() {
			// If this fails, the kernel's own size serves on all but broken paths.
			_ = socket.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_MAXSEG, segment) })
		}
		if !e.forced {
			return nil
		}
		// Before Linux 5.7 this needs CAP_NET_RAW. The source address alone
		// still selects the interface where there are rules for it.
		err := bindToDevice(socket, e.Interface)
		if errors.Is(err, syscall.EPERM) {
			return nil
		}
		return err
	}
	return dialer.DialContext(ctx, network, e.remote.String())
}

func bindToDevice(socket syscall.RawConn, name string) (err error) {
	controlErr := socket.Control(func(fd uintptr) { err = syscall.BindToDevice(int(fd), name) })
	return cmp.Or(controlErr, err)
}
