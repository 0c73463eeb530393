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
	link   uint32
	source netip.Addr
	metric uint32
	local  bool
}

func findPaths(k kernel, ls links, dst netip.Addr) ([]Path, error) {
	var first route
	if dst.Zone() == "" {
		var err error
		if first, err = usableRoute(k, query{dst: dst}); err != nil && !errors.Is(err, errNoRoute) {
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

// routeThrough lets the kernel choose the source, and failing that tries each of
// the link's addresses, which finds tables that a rule selects by source.
func routeThrough(k kernel, l link, dst netip.Addr) (route, error) {
	var sources []netip.Addr
	for _, own := range l.addrs {
		if canReach(own.Addr(), dst) {
			sources = append(sources, own.Addr())
		}
	}
	if len(sources) == 0 {
		return route{}, errNoRoute
	}
	for _, source := range slices.Insert(sources, 0, netip.Addr{}) {
		r, err := usableRoute(k, query{dst: dst, source: source, link: l.index})
		switch {
		case err == nil && (r.link == l.index || r.local): // to IPv6 the interface is only a preference
			return r, nil
		case err != nil && !errors.Is(err, errNoRoute):
			return route{}, err
		}
	}
	return route{}, errNoRoute
}

// usableRoute refuses a route without a fit source: an IPv6 default route
// outlives the global address that made it useful.
func usableRoute(k kernel, q query) (route, error) {
	r, err := k.route(q)
	if err == nil && !r.local && !canReach(r.source, q.dst) {
		return route{}, errNoRoute
	}
	return r, err
}

// canReach allows link-local IPv4 sources, which some clouds and modems translate.
func canReach(source, dst netip.Addr) bool {
	if dst.Is4() {
		return source.Is4()
	}
	return source.Is6() && !source.IsLoopback() && (!source.IsLinkLocalUnicast() || dst.IsLinkLocalUnicast())
}
