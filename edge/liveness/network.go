package liveness

import (
	"net/netip"
	"slices"

	"github.com/pulsegate/pulsegate/edge/liveness/verdict"
	"github.com/pulsegate/pulsegate/edge/shrink"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// network holds the elements that have devices behind them.
type network struct {
	*agenda
	config *Config
	roster *roster

	hosts   map[netip.Addr]*host
	sources []*source
	hops    []*hop
	byName  map[hopName]*hop

	recovering bool // some element has a recovery
}

type hopName struct {
	kind kind
	name string
}

func (n *network) hop(k kind, name string, address netip.Addr) *hop {
	e := n.byName[hopName{k, name}]
	if e == nil {
		e = &hop{element: newElement(k, name, address), changed: never, lastLoss: never}
		n.byName[hopName{k, name}], n.hops = e, append(n.hops, e)
	}
	if e.address != address {
		e.address, e.ping, e.route = address, noPing, Route{}
	}
	return e
}

// hostAt returns the host with an address. One that has none is a host of its own.
func (n *network) hostAt(remote, local netip.Addr) *host {
	h := n.hosts[remote]
	if h == nil {
		h = &host{source: newSource(hostElement, remote.String()), located: never, handshake: never}
		h.host, h.address = h, remote
		n.sources = append(n.sources, &h.source)
		if remote.IsValid() {
			n.hosts[remote] = h
		}
	}
	h.stale, h.local = h.stale || h.local != local, local
	return h
}

// hostOf returns the host that a device's connection comes from.
func (n *network) hostOf(c *Conn, d *device, at clock.Instant) *source {
	h := n.hostAt(c.remote.Addr(), c.local)
	lasts := routeLasts
	if d.sleeper {
		lasts = sleepersRouteLasts
	}
	moved := d.source == nil || d.source.host != h
	if moved || at.Sub(h.located) > lasts {
		n.locate(h, at)
	}
	h.stale, h.forwarded = h.stale || moved || h.forwarded != c.forwarded, c.forwarded
	if moved {
		n.wakeBy(at.Add(soon))
		return &h.source
	}
	return d.source
}

// locate asks the caller for the route to a host.
func (n *network) locate(h *host, now clock.Instant) {
	if h.address.IsValid() && !h.isGateway() && !h.address.IsLoopback() && now.Sub(h.located) > soon {
		h.located = now
		n.out.Lookups = append(n.out.Lookups, Endpoints{h.local, h.address})
		n.wakeBy(now.Add(soon))
	}
}

// Located answers one of Outcome.Lookups. What the kernel has forgotten, as it
// does a port that loses its carrier, stays as it was.
func (j *Judge) Located(asked Endpoints, found Route, now clock.Instant) {
	n := &j.network
	if found.Interface == "" {
		return
	}
	for _, e := range n.hops {
		if e.kind == equipmentElement && e.address == asked.Remote && e.route != found {
			e.route = found
			n.rebuildPaths()
			n.wakeBy(now)
		}
	}
	h := n.hosts[asked.Remote]
	if h == nil {
		return
	}
	if found.Port == "" && found.Interface == h.route.Interface && found.NextHop == h.route.NextHop {
		found.Port = h.route.Port
	}
	if found != h.route {
		h.route, h.stale, h.moved = found, true, true
		n.wakeBy(now)
	}
}

func (n *network) rebuildPaths() {
	for _, s := range n.sources {
		if s.host != nil {
			s.host.stale = true
		}
	}
}

// update builds the paths that have changed, and returns the devices whose hosts have moved.
func (n *network) update(links Links, now clock.Instant) (moved []*device) {
	for _, s := range n.sources {
		s.used, s.names, s.rows, s.absentBytes = s.incident != nil, 0, 0, 0
		if h := s.hub; h != nil {
			s.used, h.hasChildren = s.used || !h.owner.dropped, false
		}
	}
	for _, d := range n.roster.all {
		if d.parent != nil {
			d.parent.hub.hasChildren = true
		}
		if d.source == nil {
			continue
		}
		if h := d.source.host; h != nil {
			n.place(d, links, now)
			h.used = true
			if h.moved && d.told != verdict.Unjudged {
				moved = append(moved, d)
			}
		}
		s := d.source
		s.used = true
		if d.enrolled {
			s.countRow(d)
		}
		if d.enrolled && !d.status.Gone() {
			s.names++
		}
	}
	n.prune()
	return moved
}

// prune drops what no device is behind.
func (n *network) prune() {
	for _, e := range n.hops {
		e.used = e.incident != nil
	}
	for _, s := range n.sources {
		if h := s.host; h != nil {
			h.moved = false
			if !h.used && n.hosts[h.address] == h {
				delete(n.hosts, h.address)
			}
		}
		for _, e := range s.path {
			e.used = e.used || s.used
		}
	}
	for _, e := range n.hops {
		if !e.used {
			delete(n.byName, hopName{e.kind, e.name})
		}
	}
	n.sources = shrink.Slice(slices.DeleteFunc(n.sources, func(s *source) bool { return !s.used }))
	n.hops = shrink.Slice(slices.DeleteFunc(n.hops, func(e *hop) bool { return !e.used }))
}

// place brings a device's path up to date.
func (n *network) place(d *device, links Links, now clock.Instant) {
	h := d.source.host
	if h.stale {
		h.path, h.stale = n.pathTo(h, d, links, now), false
		h.version++
	}
	switch {
	case !h.isNAT():
		d.source = &h.source
	case d.source == &h.source:
		d.source = new(newSource(hostElement, h.name))
		d.source.host, n.sources = h, append(n.sources, d.source)
	}
	if s := d.source; s.version != h.version {
		s.path, s.version = n.pathTo(h, d, links, now), h.version
	}
}

func (n *network) pathTo(h *host, d *device, links Links, now clock.Instant) []*hop {
	if h.isGateway() || h.address.IsLoopback() || h.local.IsLoopback() || !h.local.IsValid() {
		return nil
	}
	var none netip.Addr
	var path []*hop
	name := h.route.Interface
	if name == "" {
		name, _, _ = links.InterfaceWith(h.local)
	}
	if name != "" {
		path = append(path, n.hop(interfaceElement, name, none))
	}
	path = append(path, n.hop(addressElement, h.local.String(), h.local))
	if h.route.Port != "" {
		path = append(path, n.hop(portElement, h.route.Port, none))
	}
	router := h.route.NextHop
	if h.isNAT() {
		router = h.address
	}
	var beyond []*hop
	for _, named := range n.config.Equipment {
		if !named.serves(d.name, h.address) && (named.Address != router || !router.IsValid()) {
			continue
		}
		e := n.hop(equipmentElement, named.Name, named.Address)
		if e.address.IsValid() && e.route.Interface == "" && e.ping.sent == never {
			n.out.Lookups = append(n.out.Lookups, Endpoints{Remote: e.address})
		}
		if router.IsValid() && e.route.NextHop == router {
			beyond = append(beyond, e)
		} else {
			path = append(path, e)
		}
	}
	// A router that the operator has named goes by that name.
	if router.IsValid() && !slices.ContainsFunc(path, func(e *hop) bool { return e.address == router }) {
		path = append(path, n.hop(routerElement, router.String(), router))
	}
	n.wakeBy(now.Add(soon))
	return slices.Clip(append(path, beyond...))
}

// readLinks notes the links that went down or came back.
func (n *network) readLinks(links Links, now clock.Instant) {
	for _, e := range n.hops {
		var up bool
		switch e.kind {
		case interfaceElement, portElement:
			up = links.Carrier(e.name)
		case addressElement:
			_, _, up = links.InterfaceWith(e.address)
		default:
			continue
		}
		switch {
		case up != e.down:
			continue
		case up:
			n.recover(&e.element, n.config.graceAfter(verdict.LANDown, e.changed, now))
		case now.Sub(e.changed) > linkFlapsWithin:
			e.flaps = 1
		default:
			e.flaps++
		}
		e.down, e.changed = !up, now
		if e.down && e.kind == portElement {
			n.relocateBehind(e, now)
		}
	}
}

// relocateBehind asks again for the hosts on a port, which may have roamed to another.
func (n *network) relocateBehind(port *hop, now clock.Instant) {
	for _, s := range n.sources {
		if slices.Contains(s.path, port) {
			n.locate(s.host, now)
		}
	}
}
