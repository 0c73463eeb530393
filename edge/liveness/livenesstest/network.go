package livenesstest

import (
	"net/netip"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Kind is what a box is.
type Kind string

// The kinds of box.
const (
	Interface Kind = "interface"
	Port      Kind = "bridge port"
	Switch    Kind = "switch or access point" // which the kernel cannot see
	Router    Kind = "router"
	NAT       Kind = "NAT box"
	Proxy     Kind = "proxy"
)

// Box is one part of the network.
type Box struct {
	Kind    Kind
	Name    string
	Address netip.Addr
	Above   *Box

	Dead      bool // it passes nothing and answers nothing
	NoCarrier bool // of an interface or port
	Deaf      bool // it never answers a ping
	Frozen    bool // a proxy's program does not run, and its connections stay open
	Killed    bool // or has ended
}

// Add puts a box behind another, or with nil on the gateway.
func (s *Site) Add(kind Kind, name string, above *Box) *Box {
	b := &Box{Kind: kind, Name: name, Above: above, Address: netip.AddrFrom4([4]byte{10, 0, 1, byte(len(s.Boxes))})}
	s.Boxes = append(s.Boxes, b)
	return b
}

// passes reports whether packets get from the gateway to just behind b.
func (b *Box) passes() bool {
	return b == nil || !b.Dead && !b.NoCarrier && b.Above.passes()
}

// Under reports whether b is other, or behind it.
func (b *Box) Under(other *Box) bool { return b != nil && (b == other || b.Above.Under(other)) }

// Hidden reports whether the gateway cannot know of b: it is beyond a NAT box or
// a proxy, or is a router beyond another.
func (b *Box) Hidden() bool {
	return b.Above.highest(NAT, Proxy) != nil || b.Kind == Router && b.Routed()
}

// Routed reports whether there is a router between the gateway and b.
func (b *Box) Routed() bool { return b.Above.highest(Router) != nil }

// highest returns the box of some kinds that is nearest to the gateway, from b upwards.
func (b *Box) highest(kinds ...Kind) (found *Box) {
	for ; b != nil; b = b.Above {
		if slices.Contains(kinds, b.Kind) {
			found = b
		}
	}
	return found
}

// Carrier changes a link, and wakes the judge as netlink would.
func (s *Site) Carrier(b *Box, up bool) {
	b.NoCarrier = !up
	s.Sweep()
}

// KillProxy ends a proxy's program, whose host then closes its connections.
func (s *Site) KillProxy(b *Box) {
	b.Killed = true
	for _, d := range s.Devices {
		if d.Behind.Under(b) && b.passes() {
			d.Close(edge.EndedByEOF)
		}
	}
}

// links is the kernel's view of the site.
type links struct{ *Site }

func (l links) InterfaceWith(local netip.Addr) (string, bool, bool) {
	return l.LAN.Name, !l.LAN.NoCarrier, local == l.Local
}

func (l links) Carrier(name string) bool {
	return slices.ContainsFunc(l.Boxes, func(b *Box) bool { return b.Name == name && !b.NoCarrier })
}

// at returns what an address is directly behind, and whether it would answer a ping.
func (s *Site) at(address netip.Addr) (behind *Box, answers bool) {
	for _, b := range s.Boxes {
		if b.Address == address {
			return b.Above, !b.Dead && !b.Deaf
		}
	}
	for _, d := range s.Devices {
		if d.Address == address {
			return d.Behind, d.awake() && !d.Deaf
		}
	}
	return nil, false
}

func (s *Site) route(address netip.Addr) (r liveness.Route) {
	behind, _ := s.at(address)
	if top := behind.highest(Interface); top != nil {
		r.Interface = top.Name
	}
	if port := behind.highest(Port); port != nil && !port.NoCarrier {
		r.Port = port.Name
	}
	if router := behind.highest(Router); router != nil {
		r.NextHop = router.Address
	}
	return r
}

type answer struct {
	at   clock.Instant
	from netip.Addr
}

func (s *Site) ping(address netip.Addr) {
	s.Pings++
	if behind, answers := s.at(address); answers && behind.passes() && !s.exchangeLost() {
		s.answers = append(s.answers, answer{s.Now.Add(time.Millisecond), address})
	}
}

func (s *Site) deliverAnswers() clock.Instant {
	for len(s.answers) > 0 && s.answers[0].at <= s.Now {
		s.Judge.Pinged(s.answers[0].from, true, s.Now)
		s.answers = s.answers[1:]
	}
	if len(s.answers) > 0 {
		return s.answers[0].at
	}
	return liveness.Forever
}
