package liveness

import (
	"math/bits"
	"net/netip"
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

// hop is an element that several hosts can be behind.
type hop struct {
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
	// One of these is set. Behind a NAT box, each device is a source of its own with the box for its host.
	host *host
	hub  *hub

	notAlone bool   // others have fallen silent with it
	version  uint8  // of its host's route, when the path was built
	path     []*hop // from the gateway down; a hub has none, since its own device does

	names       int // enrolled devices that are not gone
	rows        int // and all of them
	absentBytes int // the names of those that have no connection

	doubt    doubt
	programs programs
	// From when it was missed in a group until that group came back. Another
	// that fell silent meanwhile, and still is, has some other cause.
	inGroup span
}

// host is an address that devices connect from.
type host struct {
	source
	local   netip.Addr
	route   Route
	located clock.Instant // when its route was last asked for

	handshake clock.Instant // a TCP connection from it has been accepted, and has not said CONNECT
	unnamed   *Conn         // its latest connection with an unknown client id
	byTopic   *device       // its latest device that topics name

	stale     bool // its path must be built again
	moved     bool // and stored
	forwarded bool // its packets have passed a router
}

// hub is a device that publishes for others, as an element on their paths.
type hub struct {
	source
	owner       *device
	successor   *device // its owner under a new client id
	hasChildren bool    // some device has its owner for a parent
}

// isNAT reports whether the host is a router: it is on the link, and yet its packets have passed one.
func (h *host) isNAT() bool {
	return h.forwarded && h.route.Interface != "" && !h.route.NextHop.IsValid()
}

func newElement(k kind, name string, address netip.Addr) element {
	return element{kind: k, name: name, address: address, used: true, contact: never, wanted: never, ping: noPing}
}

func newSource(k kind, name string) source {
	return source{element: newElement(k, name, netip.Addr{}), doubt: noDoubt, programs: programs{heard: never, doubted: never}, inGroup: span{never, never}}
}

// isGateway reports whether the source is the gateway's own box.
func (s *source) isGateway() bool {
	return s.host != nil && s.address == s.host.local
}

// mayBeProxy reports whether the probes of its connections may end short of the devices.
func (s *source) mayBeProxy() bool { return s.host != nil && s.names > 1 && !s.isGateway() }

// top returns the source's interface, or nil.
func (s *source) top() *hop {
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

func (e *hop) noteLoss(lost bool, at clock.Instant) {
	if at.Sub(e.lastLoss) >= lossRemembered {
		e.losses = 0
	}
	e.losses <<= 1
	if lost {
		e.losses, e.lastLoss = e.losses|1, at
	}
}

// cutFrom returns when an element whose link is down counts as such.
func (e *hop) cutFrom() clock.Instant {
	if e.flaps > linkFlaps {
		return e.changed.Add(flappingLinkSettles)
	}
	return e.changed.Add(linkSettles)
}
