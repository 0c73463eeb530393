package netwatch

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
)

// A Path is one way to a destination. To take it, bind a socket to both the
// interface and the source address. It is an alias, so that other packages can
// name the same type without importing this one.
type Path = struct {
	Interface string
	Source    netip.Addr
	Carrier   bool
}

var errNoRoute = errors.New("no route")

// A query asks how a socket would reach dst, when bound to the source and the
// interface that are not zero.
type query struct {
	dst, source netip.Addr
	link        uint32
}

type route struct {
	link    uint32
	source  netip.Addr
	nextHop netip.Addr
	metric  uint32
	local   bool
}

func findPaths(k kernel, ls links, dst netip.Addr) ([]Path, error) {
	var first route
	if dst.Zone() == "" {
		var err error
		first, err = preferredRoute(k, ls, dst)
		if errors.Is(err, errNoRoute) {
			return nil, nil // a bound IPv6 socket could slip past a blackhole route, and must not
		} else if err != nil {
			return nil, err
		}
	}

	var others []route
	for _, l := range ls {
		if first.local || l.loopback || l.index == first.link || !l.inZone(dst) {
			continue
		}
		r, err := routeThrough(k, l, dst.WithZone(""))
		if err == nil {
			others = append(others, r)
		} else if !errors.Is(err, errNoRoute) {
			return nil, err
		}
	}
	slices.SortStableFunc(others, func(a, b route) int { return cmp.Compare(a.metric, b.metric) })

	var paths []Path
	for _, r := range slices.Insert(others, 0, first) {
		if l, ok := ls.byIndex(r.link); ok {
			paths = append(paths, Path{Interface: l.name, Source: r.source, Carrier: l.carrier})
		}
	}
	return paths, nil
}

// preferredRoute lets the kernel choose the source, and failing that tries each
// address of the box: OpenWrt's IPv6 default routes all name their sources.
func preferredRoute(k kernel, ls links, dst netip.Addr) (route, error) {
	sources := []netip.Addr{{}}
	for _, l := range ls {
		sources = append(sources, l.sourcesFor(dst)...)
	}
	return firstRoute(k, query{dst: dst}, sources)
}

// routeThrough does the same with one link's addresses, which finds the tables
// that a rule selects by source.
func routeThrough(k kernel, l link, dst netip.Addr) (route, error) {
	sources := l.sourcesFor(dst)
	if len(sources) == 0 {
		return route{}, errNoRoute
	}
	return firstRoute(k, query{dst: dst, link: l.index}, slices.Insert(sources, 0, netip.Addr{}))
}

func firstRoute(k kernel, q query, sources []netip.Addr) (route, error) {
	for _, q.source = range sources {
		r, err := k.route(q)
		if errors.Is(err, errNoRoute) {
			continue
		}
		// To IPv6 the interface is only a preference, and a default route outlives
		// the global address that made it useful.
		if err != nil || r.local || (q.link == 0 || r.link == q.link) && canReach(r.source, q.dst) {
			return r, err
		}
	}
	return route{}, errNoRoute
}

func (l link) sourcesFor(dst netip.Addr) (sources []netip.Addr) {
	for _, own := range l.addrs {
		if !own.Addr().IsLoopback() && canReach(own.Addr(), dst) {
			sources = append(sources, own.Addr())
		}
	}
	return sources
}

// canReach allows link-local IPv4 sources, which some clouds and modems translate.
func canReach(source, dst netip.Addr) bool {
	if dst.Is4() {
		return source.Is4()
	}
	return source.Is6() && !source.IsLoopback() && (!source.IsLinkLocalUnicast() || dst.IsLinkLocalUnicast())
}
