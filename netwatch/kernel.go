package netwatch

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/jsimonetti/rtnetlink/v2"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// kernel is where tests inject faults. Only subscribe is safe for concurrent use.
type kernel interface {
	links() (links, error)
	route(query) (route, error) // errNoRoute if there is none
	ports() (map[neighbour]uint32, error)
	subscribe() (events, error)
	release()
}

// answerTimeout ends the wait for an answer that the kernel had no memory to send.
const answerTimeout = 5 * time.Second

// netlinkKernel keeps its socket open, so that it still answers when devices
// have taken every file descriptor.
type netlinkKernel struct{ conn *netlink.Conn }

func (k *netlinkKernel) release() {
	if k.conn != nil {
		k.conn.Close()
		k.conn = nil
	}
}

func (k *netlinkKernel) ask(kind netlink.HeaderType, flags netlink.HeaderFlags, request []byte) ([]netlink.Message, error) {
	if k.conn == nil {
		conn, err := netlink.Dial(unix.NETLINK_ROUTE, nil)
		if err != nil {
			return nil, err
		}
		k.conn = conn
	}
	if err := k.conn.SetDeadline(time.Now().Add(answerTimeout)); err != nil {
		return nil, err
	}
	answers, err := k.conn.Execute(netlink.Message{Header: netlink.Header{Type: kind, Flags: netlink.Request | flags}, Data: request})
	if kind == unix.RTM_GETROUTE && meansNoRoute(err) {
		return nil, errNoRoute
	}
	if err != nil {
		k.release() // the rest of this answer would be taken for the next
	}
	return answers, err
}

func meansNoRoute(err error) bool {
	errno, _ := errors.AsType[unix.Errno](err)
	switch errno {
	case unix.ENETUNREACH, unix.EHOSTUNREACH,
		unix.EINVAL, unix.EACCES, unix.EAGAIN, // blackhole, prohibit and throw routes
		unix.ENODEV, unix.ENETDOWN, // the interface has just gone
		unix.EOPNOTSUPP, unix.EAFNOSUPPORT: // a kernel without IPv6
		return true
	}
	return false
}

func (k *netlinkKernel) links() (links, error) {
	linkAnswers, err := k.ask(unix.RTM_GETLINK, netlink.Dump, make([]byte, unix.SizeofIfInfomsg))
	if err != nil {
		return nil, fmt.Errorf("list interfaces: %w", err)
	}
	for i, answer := range linkAnswers {
		linkAnswers[i] = k.hurried(answer)
	}
	addrAnswers, err := k.ask(unix.RTM_GETADDR, netlink.Dump, make([]byte, unix.SizeofIfAddrmsg))
	if err != nil {
		return nil, fmt.Errorf("list addresses: %w", err)
	}
	return decodeLinks(linkAnswers, addrAnswers)
}

// hurried asks again about a link whose new carrier the kernel has yet to act on.
// A question about one link makes a recent kernel act at once, not within a second.
func (k *netlinkKernel) hurried(answer netlink.Message) netlink.Message {
	header, err := decodeLinkHeader(answer.Data)
	if err != nil || header.Flags&(unix.IFF_LOWER_UP|unix.IFF_RUNNING) != unix.IFF_LOWER_UP {
		return answer
	}
	fresh, err := k.ask(unix.RTM_GETLINK, 0, answer.Data[:unix.SizeofIfInfomsg])
	if err != nil || len(fresh) != 1 {
		return answer // it has just gone, and an event follows
	}
	return fresh[0]
}

func decodeLinks(linkAnswers, addrAnswers []netlink.Message) (links, error) {
	var ls links
	for _, answer := range linkAnswers {
		l, err := decodeLink(answer.Data)
		if err != nil {
			return nil, fmt.Errorf("decode an interface: %w", err)
		}
		ls = append(ls, l)
	}
	slices.SortFunc(ls, compareIndex)

	for _, answer := range addrAnswers {
		if len(answer.Data) > 0 && answer.Data[0] != unix.AF_INET && answer.Data[0] != unix.AF_INET6 {
			continue
		}
		var m rtnetlink.AddressMessage
		if err := m.UnmarshalBinary(answer.Data); err != nil {
			return nil, fmt.Errorf("decode an address: %w", err)
		}
		i, known := ls.position(m.Index)
		if addr := usableAddress(m); known && addr.IsValid() {
			ls[i].addrs = append(ls[i].addrs, netip.PrefixFrom(addr, int(m.PrefixLength)))
		}
	}
	return ls, nil
}

// decodeLinkHeader gives rtnetlink the header alone. It refuses a whole link for one
// attribute of a size that it does not expect, such as a newer kernel's
// statistics or an 802.15.4 broadcast address.
func decodeLinkHeader(data []byte) (m rtnetlink.LinkMessage, err error) {
	err = m.UnmarshalBinary(data[:min(len(data), unix.SizeofIfInfomsg)])
	return m, err
}

func decodeLink(data []byte) (link, error) {
	m, err := decodeLinkHeader(data)
	if err != nil {
		return link{}, err
	}
	// IFF_RUNNING is operstate "up" or "unknown" (ppp, tun, wwan, lo), and not Wi-Fi
	// that is still authenticating. It trails IFF_LOWER_UP by up to a second.
	const working = unix.IFF_UP | unix.IFF_RUNNING | unix.IFF_LOWER_UP
	l := link{index: m.Index, carrier: m.Flags&working == working, loopback: m.Flags&unix.IFF_LOOPBACK != 0}

	attributes, err := netlink.NewAttributeDecoder(data[unix.SizeofIfInfomsg:])
	if err != nil {
		return link{}, err
	}
	for attributes.Next() {
		switch attributes.Type() {
		case unix.IFLA_IFNAME:
			l.name = attributes.String()
		case unix.IFLA_MASTER:
			l.enslaved = true
		}
	}
	return l, attributes.Err()
}

func usableAddress(m rtnetlink.AddressMessage) netip.Addr {
	unproven := m.Flags&(unix.IFA_F_TENTATIVE|unix.IFA_F_OPTIMISTIC) == unix.IFA_F_TENTATIVE
	if m.Attributes == nil || unproven || m.Flags&unix.IFA_F_DADFAILED != 0 {
		return netip.Addr{}
	}
	// Where both are given, as on a point-to-point link, Address is the peer's.
	local, _ := netip.AddrFromSlice(m.Attributes.Local)
	address, _ := netip.AddrFromSlice(m.Attributes.Address)
	return cmp.Or(local, address)
}

func (k *netlinkKernel) route(q query) (route, error) {
	m, err := k.lookUp(q, 0)
	if err != nil {
		return route{}, err
	}
	chosen, _ := netip.AddrFromSlice(m.Attributes.Src)
	r := route{link: m.Attributes.OutIface, source: cmp.Or(q.source, chosen), local: m.Type == unix.RTN_LOCAL}
	r.nextHop, _ = netip.AddrFromSlice(m.Attributes.Gateway)
	if q.link != 0 {
		// Given an interface and no route, IPv4 assumes that the destination is on
		// the link. Asking for the table's entry tells that from a real route.
		m, err = k.lookUp(q, unix.RTM_F_FIB_MATCH)
		if err != nil {
			return route{}, err
		}
		r.metric = m.Attributes.Priority
		// Before Linux 4.13 the flag is ignored, and the answer is the same again.
		// A way with no next hop may then be only assumed, so it is tried last.
		if m.Flags&unix.RTM_F_CLONED != 0 && !r.nextHop.IsValid() {
			r.metric = math.MaxUint32
		}
	}
	return r, nil
}

func (k *netlinkKernel) lookUp(q query, flags uint32) (m rtnetlink.RouteMessage, err error) {
	header := unix.RtMsg{Family: unix.AF_INET6, Dst_len: uint8(q.dst.BitLen()), Src_len: uint8(q.source.BitLen()), Flags: flags}
	if q.dst.Is4() {
		header.Family = unix.AF_INET
	}
	encoder := netlink.NewAttributeEncoder() // rtnetlink cannot encode RTA_SRC
	encoder.Bytes(unix.RTA_DST, q.dst.AsSlice())
	if q.source.IsValid() {
		encoder.Bytes(unix.RTA_SRC, q.source.AsSlice())
	}
	if q.link != 0 {
		encoder.Uint32(unix.RTA_OIF, q.link)
	}
	request, headerErr := binary.Append(nil, binary.NativeEndian, header)
	attributes, attributesErr := encoder.Encode()
	if err := errors.Join(headerErr, attributesErr); err != nil {
		return m, err
	}

	answers, err := k.ask(unix.RTM_GETROUTE, 0, append(request, attributes...))
	if err != nil {
		return m, err
	}
	if len(answers) == 0 {
		return m, errNoRoute
	}
	err = m.UnmarshalBinary(answers[0].Data)
	return m, err
}
