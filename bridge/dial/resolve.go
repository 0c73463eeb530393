package dial

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/bridge/transport"
)

// How long DNS may take when an earlier answer can stand in for it.
const cachedLookupTimeout = 2 * time.Second

// resolver asks DNS over whichever interface works.
type resolver struct {
	paths  *pathTable
	lookup func(ctx context.Context, network, host string) ([]netip.Addr, error)

	mu       sync.Mutex
	cache    map[string][]netip.Addr // the last answer for each host
	failures int
	blocked  error // why no name server could be asked
}

// resolve returns at least one address. When DNS fails it returns the last
// answer, since the name servers are often behind the very link that died.
func (r *resolver) resolve(ctx context.Context, host string) ([]netip.Addr, error) {
	if addr, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{addr.Unmap()}, nil
	}
	r.mu.Lock()
	last := r.cache[host]
	r.blocked = nil
	r.mu.Unlock()
	if last != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, cachedLookupTimeout)
		defer cancel()
	}
	addrs, err := r.lookup(ctx, "ip", host)

	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil {
		r.cache[host] = alternateFamilies(addrs)
		return r.cache[host], nil
	}
	r.failures++
	switch {
	case last != nil:
		return last, nil
	case r.blocked != nil:
		err = r.blocked
	}
	return nil, &transport.Error{Stage: transport.DNS, Err: err}
}

// dialNameServer moves on to the next interface each time that a look-up fails.
func (r *resolver) dialNameServer(ctx context.Context, network, address string) (net.Conn, error) {
	server, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	endpoints, err := r.paths.endpoints([]netip.Addr{server.Addr()}, server.Port())
	r.mu.Lock()
	turn := r.failures
	r.blocked = err
	r.mu.Unlock()
	if err != nil {
		return nil, err
	}
	return endpoints[turn%len(endpoints)].dial(ctx, network)
}

// alternateFamilies keeps the resolver's order within each family (RFC 8305, 4).
func alternateFamilies(addrs []netip.Addr) (mixed []netip.Addr) {
	var first, second []netip.Addr
	for _, addr := range addrs[:min(len(addrs), maxDestinations/2)] {
		addr = addr.Unmap()
		if addr.Is4() == addrs[0].Unmap().Is4() {
			first = append(first, addr)
		} else {
			second = append(second, addr)
		}
	}
	for i := range max(len(first), len(second)) {
		for _, family := range [][]netip.Addr{first, second} {
			if i < len(family) {
				mixed = append(mixed, family[i])
			}
		}
	}
	return mixed
}
