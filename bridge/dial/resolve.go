package dial

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/bridge/transport"
)

const (
	// The head start of a name server over the next. One that works but is slow
	// should still be the one that answers: it may know names that the next does not.
	serverStagger = time.Second
	// How long DNS may take when an earlier answer can stand in for it. All three
	// servers of a resolv.conf are asked by then.
	cachedLookupTimeout = 2500 * time.Millisecond
	// How long one address family waits for the other: some routers never answer AAAA.
	familyWait, familyWaitAfterFailure = 250 * time.Millisecond, 3 * time.Second
)

// resolver asks every name server over every interface, until one answers.
type resolver struct {
	paths *pathTable
	meter *Meter
	// lookup replaces DNS in tests.
	lookup func(ctx context.Context, network, host string) ([]netip.Addr, error)
	cache  map[string]answer
}

type answer struct {
	addrs []netip.Addr
	took  time.Duration
	stale bool // it stood in for DNS after only a short wait
}

// resolve returns at least one address. When DNS fails it returns the last answer,
// since the name servers are often behind the very link that died. That is quick
// only every other time, so that slow DNS can still tell of a broker that has moved.
func (r *resolver) resolve(ctx context.Context, host string, timeout time.Duration, afterFailure bool) ([]netip.Addr, error) {
	addr, err := netip.ParseAddr(host)
	if err == nil {
		return []netip.Addr{addr.Unmap()}, nil
	}
	last, cached := r.cache[host]
	if cached && !last.stale {
		timeout = min(timeout, cachedLookupTimeout+2*last.took)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	began := time.Now()
	var addrs []netip.Addr
	if r.lookup != nil {
		addrs, err = r.lookup(ctx, "ip", host)
	} else {
		addrs, err = r.ask(ctx, host, afterFailure)
	}
	switch {
	case err == nil:
		last = answer{addrs: alternateFamilies(addrs), took: time.Since(began)}
	case cached:
		last.stale = !last.stale
	default:
		return nil, &transport.Error{Stage: transport.DNS, Err: err}
	}
	r.cache[host] = last
	return last.addrs, nil
}

func (r *resolver) ask(ctx context.Context, host string, afterFailure bool) ([]netip.Addr, error) {
	addrs, servers, err := hostsFileOrServers(ctx, host)
	if err == nil || len(servers) == 0 {
		return addrs, err
	}
	endpoints, err := r.paths.endpoints(servers)
	if err != nil {
		return nil, err
	}
	wait := familyWait
	if afterFailure {
		wait = familyWaitAfterFailure
	}
	return r.askBothFamilies(ctx, host, endpoints, wait)
}

// hostsFileOrServers lets Go's resolver read the system's files, and sends nothing.
// It returns the addresses from /etc/hosts, or else the name servers that would be asked.
func hostsFileOrServers(ctx context.Context, host string) (addrs []netip.Addr, servers []netip.AddrPort, err error) {
	var mu sync.Mutex
	noting := net.Resolver{PreferGo: true, Dial: func(_ context.Context, _, address string) (net.Conn, error) {
		mu.Lock()
		defer mu.Unlock()
		server, err := netip.ParseAddrPort(address)
		if err == nil && !slices.Contains(servers, server) {
			servers = append(servers, server)
		}
		return nil, errors.ErrUnsupported
	}}
	addrs, err = noting.LookupNetIP(context.WithoutCancel(ctx), "ip", host)
	return addrs, servers, err
}

func (r *resolver) askBothFamilies(ctx context.Context, host string, servers []endpoint, wait time.Duration) ([]netip.Addr, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	began := time.Now()
	var found [2][]netip.Addr
	var errs [2]error
	var both sync.WaitGroup
	for i, family := range []string{"ip6", "ip4"} {
		both.Go(func() {
			found[i], _, errs[i] = race[[]netip.Addr]{
				stagger: serverStagger, again: 2 * serverStagger, discard: func([]netip.Addr) {},
				try: func(ctx context.Context, server endpoint) ([]netip.Addr, error) {
					return r.askOne(ctx, server, family, host)
				},
			}.run(ctx, servers)
			if slices.ContainsFunc(found[i], r.paths.reachable) {
				time.AfterFunc(wait+time.Since(began)/4, cancel)
			}
		})
	}
	both.Wait()
	addrs := slices.Concat(found[:]...)
	if len(addrs) > 0 {
		return addrs, nil
	}
	return nil, cmp.Or(errs[1], errs[0])
}

// askOne waits for one server for as long as ctx lasts.
func (r *resolver) askOne(ctx context.Context, server endpoint, family, host string) ([]netip.Addr, error) {
	one := net.Resolver{PreferGo: true, Dial: func(_ context.Context, network, _ string) (net.Conn, error) {
		conn, err := server.dial(ctx, network, usualSegment)
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, func() { conn.Close() })
		udp, ok := conn.(*net.UDPConn)
		if ok {
			return query{udp, r.meter}, nil
		}
		return conn, nil
	}}
	addrs, err := one.LookupNetIP(ctx, family, host)
	if failure, ok := errors.AsType[*net.DNSError](err); ok {
		named := *failure
		named.Server = server.remote.String()
		return nil, &named
	}
	return addrs, err
}

// query is a socket to a name server. It ignores the resolver's deadline of
// five seconds, which a slow link never meets.
type query struct {
	*net.UDPConn
	meter *Meter
}

func (query) SetDeadline(time.Time) error { return nil }

func (q query) Write(p []byte) (int, error) {
	q.meter.add(len(p) + udpHeaders)
	return q.UDPConn.Write(p)
}

func (q query) Read(p []byte) (int, error) {
	n, err := q.UDPConn.Read(p)
	if err == nil {
		q.meter.add(n + udpHeaders)
	}
	return n, err
}

// alternateFamilies keeps the resolver's order within each family (RFC 8305, 4).
func alternateFamilies(addrs []netip.Addr) (mixed []netip.Addr) {
	var first, second []netip.Addr
	for _, addr := range addrs {
		addr = addr.Unmap()
		if addr.Is4() == addrs[0].Unmap().Is4() {
			first = append(first, addr)
		} else {
			second = append(second, addr)
		}
	}
	for i := range min(max(len(first), len(second)), maxDestinations/4) {
		for _, family := range [][]netip.Addr{first, second} {
			if i < len(family) {
				mixed = append(mixed, family[i])
			}
		}
	}
	return mixed
}
