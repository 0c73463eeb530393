package bridge

import (
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/pulsegate/pulsegate/bridge/transport"
)

// How long DNS may take when an earlier answer can stand in for it.
const cachedLookupTimeout = 2 * time.Second

type lookupFunc func(ctx context.Context, network, host string) ([]netip.Addr, error)

// resolve returns at least one address. When DNS fails it returns the last
// answer, since the name servers are often behind the very link that died.
func (d *dialer) resolve(ctx context.Context, host string) ([]netip.Addr, error) {
	if addr, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{addr.Unmap()}, nil
	}
	d.mu.Lock()
	last := d.addresses[host]
	d.dnsBlocked = nil
	d.mu.Unlock()
	if last != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, cachedLookupTimeout)
		defer cancel()
	}
	addrs, err := d.lookup(ctx, "ip", host)

	d.mu.Lock()
	defer d.mu.Unlock()
	if err == nil {
		d.addresses[host] = alternateFamilies(addrs)
		return d.addresses[host], nil
	}
	d.dnsFailures++
	switch {
	case last != nil:
		return last, nil
	case d.dnsBlocked != nil:
		err = d.dnsBlocked
	}
	return nil, &transport.Error{Stage: transport.DNS, Err: err}
}

// dialNameServer moves on to the next interface each time that a look-up fails.
func (d *dialer) dialNameServer(ctx context.Context, network, address string) (net.Conn, error) {
	server, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	ways, err := d.ways([]netip.Addr{server.Addr()}, server.Port())
	d.mu.Lock()
	turn := d.dnsFailures
	d.dnsBlocked = err
	d.mu.Unlock()
	if err != nil {
		return nil, err
	}
	return ways[turn%len(ways)].dial(ctx, network)
}

// alternateFamilies keeps the resolver's order within each family (RFC 8305, 4).
func alternateFamilies(addrs []netip.Addr) (mixed []netip.Addr) {
	var first, second []netip.Addr
	for _, addr := range addrs[:min(len(addrs), maxDestinations/2)] {
		if addr = addr.Unmap(); addr.Is4() == addrs[0].Unmap().Is4() {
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
