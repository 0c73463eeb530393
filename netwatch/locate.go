package netwatch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Endpoints are the two addresses of a connection. Local may be left out. Like
// Path, it and Location are aliases.
type Endpoints = struct{ Local, Remote netip.Addr }

// A Location is what the kernel knows of the way to a host. Any part may be unknown.
type Location = struct {
	Interface string
	Port      string // of a bridge
	NextHop   netip.Addr
}

// A neighbour is an address on a link.
type neighbour struct {
	link    uint32
	address netip.Addr
}

// Carrier reports whether an interface exists and can carry traffic. It reads a cache.
func (w *Watcher) Carrier(name string) bool {
	return slices.ContainsFunc(*w.links.Load(), func(l link) bool { return l.name == name && l.carrier })
}

// Locate asks the kernel where some hosts are. It sends them nothing. A bridge
// forgets a host when its port loses carrier, so ask while all is well.
func (w *Watcher) Locate(hosts []Endpoints) []Location {
	w.mu.Lock()
	defer w.mu.Unlock()
	// A link that is not yet in the cache would seem to be down.
	changed, err := w.rereadLinks()
	if changed {
		w.wake()
	}
	ls := *w.links.Load()
	var ports map[neighbour]uint32
	if err == nil && slices.ContainsFunc(ls, func(l link) bool { return l.enslaved }) {
		ports, err = w.kernel.ports()
	}
	found := make([]Location, len(hosts))
	for i, host := range hosts {
		r, routeErr := routeBack(w.kernel, ls, host)
		l, known := ls.byIndex(r.link)
		if routeErr != nil && !errors.Is(routeErr, errNoRoute) {
			err = routeErr
		}
		if routeErr != nil || !known || r.local {
			continue
		}
		first := host.Remote.WithZone("")
		if r.nextHop.IsValid() {
			first = r.nextHop
		}
		if r.nextHop.Is6() && r.nextHop.IsLinkLocalUnicast() {
			r.nextHop = r.nextHop.WithZone(l.name)
		}
		port, _ := ls.byIndex(ports[neighbour{l.index, first}])
		found[i] = Location{Interface: l.name, Port: port.name, NextHop: r.nextHop}
	}
	if err != nil {
		w.log.Warn("cannot find out where devices are; a fault on the way to them may be laid to the whole interface", "error", err)
	}
	return found
}

func routeBack(k kernel, ls links, host Endpoints) (route, error) {
	if host.Remote.Zone() == "" {
		return firstRoute(k, query{dst: host.Remote}, slices.Compact([]netip.Addr{host.Local.WithZone(""), {}}))
	}
	for _, l := range ls {
		if l.inZone(host.Remote) {
			return route{link: l.index}, nil
		}
	}
	return route{}, errNoRoute
}

// ports returns the bridge port that each neighbour is behind. The neighbour's
// link may be the bridge, or a VLAN on it.
func (k *netlinkKernel) ports() (map[neighbour]uint32, error) {
	forwarding, err := k.neighbours(unix.AF_BRIDGE)
	if err != nil {
		return nil, fmt.Errorf("list the bridges' hosts: %w", err)
	}
	portOf := map[string]uint32{}
	for _, entry := range forwarding {
		if entry.bridged && !entry.permanent {
			portOf[entry.mac] = entry.link
		}
	}
	if len(portOf) == 0 {
		return nil, nil
	}
	addresses, err := k.neighbours(unix.AF_UNSPEC)
	if err != nil {
		return nil, fmt.Errorf("list neighbours: %w", err)
	}
	ports := map[neighbour]uint32{}
	for _, entry := range addresses {
		if port, ok := portOf[entry.mac]; ok {
			ports[entry.neighbour] = port
		}
	}
	return ports, nil
}

// neighbourEntry is a row of the ARP or NDP table, or of a bridge's forwarding table.
type neighbourEntry struct {
	neighbour
	mac       string
	bridged   bool
	permanent bool // for a bridge: the address is the box's own
}

func (k *netlinkKernel) neighbours(family byte) ([]neighbourEntry, error) {
	request := make([]byte, unix.SizeofNdMsg)
	request[0] = family
	answers, err := k.ask(unix.RTM_GETNEIGH, netlink.Dump, request)
	if err != nil {
		return nil, err
	}
	entries := make([]neighbourEntry, len(answers))
	for i, answer := range answers {
		entries[i], err = decodeNeighbour(answer.Data)
		if err != nil {
			return nil, err
		}
	}
	return entries, nil
}

// decodeNeighbour does not use rtnetlink, which refuses a link-layer address that is not Ethernet's.
func decodeNeighbour(data []byte) (neighbourEntry, error) {
	var header unix.NdMsg
	size, err := binary.Decode(data, binary.NativeEndian, &header)
	if err != nil {
		return neighbourEntry{}, err
	}
	entry := neighbourEntry{neighbour: neighbour{link: uint32(header.Ifindex)}, permanent: header.State&unix.NUD_PERMANENT != 0}
	attributes, err := netlink.NewAttributeDecoder(data[size:])
	if err != nil {
		return entry, err
	}
	for attributes.Next() {
		switch attributes.Type() {
		case unix.NDA_DST:
			entry.address, _ = netip.AddrFromSlice(attributes.Bytes())
		case unix.NDA_LLADDR:
			entry.mac = string(attributes.Bytes())
		case unix.NDA_MASTER:
			entry.bridged = true
		}
	}
	return entry, attributes.Err()
}
