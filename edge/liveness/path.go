package liveness

import (
	"math/bits"
	"net/netip"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// A carrier that returns sooner was a blip, which TCP hides.
	linkSettles = 300 * time.Millisecond
	// A link that keeps going down must stay down this long to be reported again.
	flappingLinkSettles = 5 * time.Second
	linkFlaps           = 3
	linkFlapsWithin     = time.Minute

	// A host that connects again may have moved. A sleeper does so too often to ask each time.
	routeLasts, sleepersRouteLasts = 5 * time.Second, time.Hour
)

// Links is where the state of the gateway's interfaces comes from.
type Links interface {
	// InterfaceWith finds the interface that has an address.
	InterfaceWith(local netip.Addr) (name string, carrier, ok bool)
	// Carrier reports whether an interface exists and can carry traffic.
	Carrier(name string) bool
}

// Endpoints are the two addresses of a connection. Local may be unknown.
type Endpoints = struct{ Local, Remote netip.Addr }

// Route is what the kernel knows of the way to an address. Any part may be unknown.
// Like Endpoints it is an alias, so that package netwatch can name it without importing this one.
type Route = struct {
	Interface string
	Port      string // of a bridge
	NextHop   netip.Addr
}

// kind is what sort of thing an element is, in the order of a path.
type kind uint8

const (
	interfaceElement kind = iota + 1
	addressElement        // the gateway's address that the device connects to
	portElement
	equipmentElement // named by the operator
	routerElement    // a next hop, or a NAT box
	hostElement
	hubElement
)

// element is something that lies between the gateway and some devices.
type element struct {
	kind    kind
	used    bool // the last sweep found a device behind it
	name    string
	address netip.Addr // where it can be pinged

	// contact is the last sign of any host behind it or, of a host, of itself.
	contact clock.Instant
	// wanted is the moment since which a verdict needs to know that it works.
	wanted clock.Instant
	ping   ping

	incident *incident
	recovery *recovery // to be given to the devices behind it
}

// shared is an element that several hosts can be behind.
type shared struct {
	element
	route Route // of equipment

	// What the kernel says, of an interface, address or port.
	down    bool
	changed clock.Instant
	flaps   int

	tally     tally
	dark      bool // all that is known says that it does not work
	darkSince clock.Instant

	losses   uint16 // one bit for each of the last hosts that were probed: whether it showed loss
	lastLoss clock.Instant
	// Of an interface: silences that no other host shared, and that ended well.
	blackouts, lostWakeUps rate
}

// source is what a device's messages come from: a host, or a hub. It is one
// witness, however many names it carries.
type source struct {
	element
	path      []*shared // from the gateway down; a hub's is its own device's
	local     netip.Addr
	route     Route
	owner     *device // of a hub
	successor *device // the hub under a new client id
	byTopic   *device // its latest device that topics name
	nat       *source // the address that it is behind, where each device is a host of its own

	located   clock.Instant // when its route was last asked for
	handshake clock.Instant // a TCP connection from it has been accepted, and has not said CONNECT
	stranger  clock.Instant // when an unknown client id last connected from it

	names    int // enrolled devices that are not gone
	rows     int // and all of them
	doubt    doubt
	programs programs

	stale       bool  // its path must be built again
	moved       bool  // and stored
	version     uint8 // of its path
	forwarded   bool  // its packets have passed a router
	isNAT       bool
	hasChildren bool // of a hub: some device has its owner for a parent
	shared      bool // its silence is not its alone
}

func newElement(k kind, name string, address netip.Addr) element {
	return element{kind: k, name: name, address: address, used: true, contact: never, wanted: never, ping: noPing}
}

func newSource(k kind, name string) *source {
	return &source{
		element: newElement(k, name, netip.Addr{}), located: never, handshake: never, stranger: never,
		doubt: noDoubt, programs: programs{heard: never},
	}
}

// host returns what stands for the source's address.
func (s *source) host() *source {
	if s.nat != nil {
		return s.nat
	}
	return s
}

// isGateway reports whether the source is the gateway's own box.
func (s *source) isGateway() bool {
	return s.kind == hostElement && s.address == s.local
}

// mayBeProxy reports whether the probes of its connections may end short of the devices.
func (s *source) mayBeProxy() bool { return s.kind == hostElement && s.names > 1 && !s.isGateway() }

// top returns the source's interface, or nil.
func (s *source) top() *shared {
	if s == nil || len(s.path) == 0 {
		return nil
	}
	return s.path[0]
}

// lossy reports whether several hosts near this one have lately lost packets.
func (s *source) lossy(now clock.Instant) bool {
	const several = 4
	if len(s.path) == 0 {
		return false
	}
	nearest := s.path[len(s.path)-1]
	return bits.OnesCount16(nearest.losses) >= several && now.Sub(nearest.lastLoss) < lossRemembered
}

func (e *shared) noteLoss(lost bool, at clock.Instant) {
	if at.Sub(e.lastLoss) >= lossRemembered {
		e.losses = 0
	}
	e.losses <<= 1
	if lost {
		e.losses, e.lastLoss = e.losses|1, at
	}
}

// cutFrom returns when an element whose link is down counts as such.
func (e *shared) cutFrom() clock.Instant {
	if e.flaps > linkFlaps {
		return e.changed.Add(flappingLinkSettles)
	}
	return e.changed.Add(linkSettles)
}

// network holds the elements that have devices behind them.
type network struct {
	hosts    map[netip.Addr]*source
	sources  []*source
	elements []*shared
	byName   map[elementName]*shared

	doubted    bool // the last census left something to watch
	recovering bool // some element has a recovery
}

type elementName struct {
	kind kind
	name string
}

func newNetwork() network {
	return network{hosts: map[netip.Addr]*source{}, byName: map[elementName]*shared{}}
}

func (n *network) addSource(s *source) *source {
	n.sources = append(n.sources, s)
	return s
}

func (n *network) element(k kind, name string, address netip.Addr) *shared {
	e := n.byName[elementName{k, name}]
	if e == nil {
		e = &shared{element: newElement(k, name, address), changed: never, lastLoss: never}
		n.byName[elementName{k, name}], n.elements = e, append(n.elements, e)
	}
	if e.address != address {
		e.address, e.ping, e.route = address, noPing, Route{}
	}
	return e
}

// hostAt returns the host with an address. One that has none is a host of its own.
func (n *network) hostAt(remote, local netip.Addr) *source {
	h := n.hosts[remote]
	if h == nil {
		h = n.addSource(newSource(hostElement, remote.String()))
		h.address = remote
		if remote.IsValid() {
			n.hosts[remote] = h
		}
	}
	h.stale, h.local = h.stale || h.local != local, local
	return h
}

// hostOf returns the host that a device's connection comes from.
func (j *Judge) hostOf(c *Conn, d *device, at clock.Instant) *source {
	h := j.network.hostAt(c.remote.Addr(), c.local)
	lasts := routeLasts
	if d.sleeper {
		lasts = sleepersRouteLasts
	}
	moved := d.source == nil || d.source.host() != h
	if moved || at.Sub(h.located) > lasts {
		j.locate(h, at)
	}
	h.stale, h.forwarded = h.stale || moved || h.forwarded != c.forwarded, c.forwarded
	if moved {
		j.wakeBy(at.Add(soon))
		return h
	}
	return d.source
}

// locate asks the caller for the route to a host.
func (j *Judge) locate(h *source, now clock.Instant) {
	if h.address.IsValid() && !h.isGateway() && !h.address.IsLoopback() && now.Sub(h.located) > soon {
		h.located = now
		j.out.Lookups = append(j.out.Lookups, Endpoints{h.local, h.address})
		j.wakeBy(now.Add(soon))
	}
}

// Located answers one of Outcome.Lookups. What the kernel has forgotten, as it
// does a port that loses its carrier, stays as it was.
func (j *Judge) Located(asked Endpoints, found Route, now clock.Instant) {
	if found.Interface == "" {
		return
	}
	for _, e := range j.network.elements {
		if e.kind == equipmentElement && e.address == asked.Remote && e.route != found {
			e.route = found
			j.network.rebuildPaths()
			j.wakeBy(now)
		}
	}
	h := j.network.hosts[asked.Remote]
	if h == nil {
		return
	}
	if found.Port == "" && found.Interface == h.route.Interface && found.NextHop == h.route.NextHop {
		found.Port = h.route.Port
	}
	if found != h.route {
		h.route, h.stale, h.moved = found, true, true
		j.wakeBy(now)
	}
}

func (n *network) rebuildPaths() {
	for _, s := range n.sources {
		s.stale = true
	}
}

// updatePaths builds the paths that have changed, and drops what no device is behind.
func (j *Judge) updatePaths(links Links, now clock.Instant) {
	n := &j.network
	for _, s := range n.sources {
		s.used, s.names, s.rows, s.hasChildren = s.incident != nil || s.kind == hubElement && !s.owner.dropped, 0, 0, false
	}
	for _, d := range j.roster.all {
		j.followSuccessor(d, now)
		if d.parent != nil {
			d.parent.hub.hasChildren = true
		}
		if d.source == nil {
			continue
		}
		j.place(d, links, now)
		s := d.source
		s.used, s.host().used = true, true
		if d.enrolled {
			s.rows++
		}
		if d.enrolled && !d.status.gone() {
			s.names++
		}
	}
	for _, s := range n.sources {
		if s.successor != nil && s.owner.enrolled && s.owner.conn == nil {
			j.forget(s.owner, now)
		}
		s.successor = nil
	}
	for _, e := range n.elements {
		e.used = e.incident != nil
	}
	for _, s := range n.sources {
		s.moved = false
		if !s.used && n.hosts[s.address] == s {
			delete(n.hosts, s.address)
		}
		for _, e := range s.path {
			e.used = e.used || s.used
		}
	}
	for _, e := range n.elements {
		if !e.used {
			delete(n.byName, elementName{e.kind, e.name})
		}
	}
	n.sources = compact(n.sources, func(s *source) bool { return !s.used })
	n.elements = compact(n.elements, func(e *shared) bool { return !e.used })
}

// followSuccessor moves a device to its hub's new name, and forgets the old one.
func (j *Judge) followSuccessor(d *device, now clock.Instant) {
	if !d.relayed() || d.source.successor == nil {
		return
	}
	old, next := d.parent, d.source.successor
	if !next.dropped && j.setParent(d, next) {
		j.graceBehind(next, old.lastHeard(), now)
		d.source, d.unsaved = next.hub, true
	}
}

// place brings a device's path up to date.
func (j *Judge) place(d *device, links Links, now clock.Instant) {
	if d.relayed() {
		return
	}
	h := d.source.host()
	if h.stale {
		// A host on the link whose packets have passed a router is that router.
		h.isNAT = h.forwarded && h.route.Interface != "" && !h.route.NextHop.IsValid()
		h.path, h.stale = j.pathTo(h, d, links, now), false
		h.version++
	}
	switch {
	case !h.isNAT:
		d.source = h
	case d.source == h:
		d.source = j.network.addSource(newSource(hostElement, h.name))
		d.source.nat, d.source.local = h, h.local
	}
	if s := d.source; s.version != h.version {
		s.path, s.version = j.pathTo(h, d, links, now), h.version
	}
	if h.moved && d.told != unjudged {
		j.save(d, true)
	}
}

func (j *Judge) pathTo(h *source, d *device, links Links, now clock.Instant) []*shared {
	if h.isGateway() || h.address.IsLoopback() || h.local.IsLoopback() || !h.local.IsValid() {
		return nil
	}
	n, none := &j.network, netip.Addr{}
	var path []*shared
	name := h.route.Interface
	if name == "" {
		name, _, _ = links.InterfaceWith(h.local)
	}
	if name != "" {
		path = append(path, n.element(interfaceElement, name, none))
	}
	path = append(path, n.element(addressElement, h.local.String(), h.local))
	if h.route.Port != "" {
		path = append(path, n.element(portElement, h.route.Port, none))
	}
	router := h.route.NextHop
	if h.isNAT {
		router = h.address
	}
	var beyond []*shared
	for _, named := range j.config.Equipment {
		if !named.serves(d.name, h.address) && (named.Address != router || !router.IsValid()) {
			continue
		}
		e := n.element(equipmentElement, named.Name, named.Address)
		if e.address.IsValid() && e.route.Interface == "" && e.ping.sent == never {
			j.out.Lookups = append(j.out.Lookups, Endpoints{Remote: e.address})
		}
		if router.IsValid() && e.route.NextHop == router {
			beyond = append(beyond, e)
		} else {
			path = append(path, e)
		}
	}
	// A router that the operator has named goes by that name.
	if router.IsValid() && !slices.ContainsFunc(path, func(e *shared) bool { return e.address == router }) {
		path = append(path, n.element(routerElement, router.String(), router))
	}
	j.wakeBy(now.Add(soon))
	return slices.Clip(append(path, beyond...))
}

// readLinks notes the links that went down or came back.
func (j *Judge) readLinks(links Links, now clock.Instant) {
	for _, e := range j.network.elements {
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
			j.recover(&e.element, j.graceAfter(lanDown, e.changed, now), Forever)
		case now.Sub(e.changed) > linkFlapsWithin:
			e.flaps = 1
		default:
			e.flaps++
		}
		e.down, e.changed = !up, now
		if e.down && e.kind == portElement {
			j.relocateBehind(e, now)
		}
	}
}

// relocateBehind asks again for the hosts on a port, which may have roamed to another.
func (j *Judge) relocateBehind(port *shared, now clock.Instant) {
	for _, s := range j.network.sources {
		if slices.Contains(s.path, port) {
			j.locate(s.host(), now)
		}
	}
}
