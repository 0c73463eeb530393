package rig

import (
	"fmt"
	"os"
	"strings"
)

// NIC is one end of a cable.
type NIC struct {
	Host *Host
	Name string
	Peer *NIC // taking the peer down is how this end loses its carrier
}

// Cable joins two hosts, and returns the end on a. Addresses are such as
// "10.0.0.1/24"; an empty one is left out.
func Cable(a *Host, aName, aAddress string, b *Host, bName, bAddress string) *NIC {
	a.t.Helper()
	near, far := &NIC{Host: a, Name: aName}, &NIC{Host: b, Name: bName}
	near.Peer, far.Peer = far, near
	a.IP("link add name %s type veth peer name %s netns /proc/%d/fd/%d", aName, bName, os.Getpid(), b.ns.Fd())
	near.configure(aAddress)
	far.configure(bAddress)
	Eventually(a.t, aName+" to come up", func() bool {
		return strings.Contains(a.Run("ip", "link", "show", "dev", aName), "state UP")
	})
	return near
}

func (n *NIC) configure(address string) {
	commands := "link set dev " + n.Name + " up"
	if address != "" {
		commands += fmt.Sprintf("\naddress add %s dev %s", address, n.Name)
	}
	if strings.Contains(address, ":") {
		commands += " nodad" // usable at once
	}
	n.Host.IP("%s", commands)
}

// Down takes the interface down, which also removes its routes.
func (n *NIC) Down() { n.Host.IP("link set dev %s down", n.Name) }

// Up brings the interface up.
func (n *NIC) Up() { n.Host.IP("link set dev %s up", n.Name) }

// Lose drops this share of the frames in each direction, ARP included, while the
// carrier stays: 100 is a blackhole and 0 mends the cable.
func (n *NIC) Lose(percent int) {
	n.Host.t.Helper()
	rule := ""
	switch {
	case percent >= 100:
		rule = "drop"
	case percent > 0:
		rule = fmt.Sprintf("numgen random mod 100 < %d drop", percent)
	}
	// Dropping on arrival hides the loss from the sender's own kernel.
	for _, end := range []*NIC{n, n.Peer} {
		end.Host.Nft(`table netdev loss_%[1]s
			delete table netdev loss_%[1]s
			table netdev loss_%[1]s {
				chain arrivals {
					type filter hook ingress device %[1]q priority 0
					%[2]s
				}
			}`, end.Name, rule)
	}
}

// Switch is an Ethernet switch: a bridge named br0 on a host of its own.
type Switch struct {
	*Host
	ports int
}

// NewSwitch returns a switch with nothing plugged in.
func NewSwitch(t T) *Switch {
	t.Helper()
	s := &Switch{Host: NewHost(t)}
	s.IP("link add br0 type bridge forward_delay 0\nlink set br0 up")
	return s
}

// Plug connects a host to the switch, and returns the host's end of the cable.
func (s *Switch) Plug(h *Host, name, address string) *NIC {
	s.t.Helper()
	s.ports++
	nic := Cable(h, name, address, s.Host, fmt.Sprint("port", s.ports), "")
	s.IP("link set dev %s master br0", nic.Peer.Name)
	return nic
}
