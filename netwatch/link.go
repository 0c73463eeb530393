package netwatch

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
)

// A link is a network interface.
type link struct {
	index    uint32
	name     string
	carrier  bool
	loopback bool
	enslaved bool           // it is a port of a bridge, or the like
	addrs    []netip.Prefix // the usable ones, host bits included
}

func (l link) equal(other link) bool {
	return l.index == other.index && l.name == other.name && l.carrier == other.carrier && slices.Equal(l.addrs, other.addrs)
}

// inZone reports whether addr may belong to l. A zone is a name or an index.
func (l link) inZone(addr netip.Addr) bool {
	zone := addr.Zone()
	if zone == "" || zone == l.name {
		return true
	}
	var digits [10]byte
	return zone == string(strconv.AppendUint(digits[:0], uint64(l.index), 10))
}

func (l link) holds(addr netip.Addr) bool {
	bare := addr.WithZone("")
	return slices.ContainsFunc(l.addrs, func(own netip.Prefix) bool {
		// A loopback interface answers for its whole IPv4 prefix, as in 127.0.0.2.
		return own.Addr() == bare || l.loopback && bare.Is4() && own.Contains(bare)
	}) && l.inZone(addr)
}

// links is an immutable snapshot, in order of index.
type links []link

func (ls links) byIndex(index uint32) (link, bool) {
	if i, ok := ls.position(index); ok {
		return ls[i], true
	}
	return link{}, false
}

func (ls links) position(index uint32) (int, bool) {
	return slices.BinarySearchFunc(ls, link{index: index}, compareIndex)
}

// holding finds the link with an address. Where several have it, as when Wi-Fi
// backs up Ethernet, one with carrier counts.
func (ls links) holding(addr netip.Addr) (found link, ok bool) {
	for _, l := range ls {
		if l.holds(addr) && (!ok || l.carrier && !found.carrier) {
			found, ok = l, true
		}
	}
	return found, ok
}

// inUse leaves out the links that have no address and are no port, whose changes interest nobody.
func (ls links) inUse() links {
	return slices.DeleteFunc(slices.Clone(ls), func(l link) bool { return len(l.addrs) == 0 && !l.enslaved })
}

func compareIndex(a, b link) int { return cmp.Compare(a.index, b.index) }
