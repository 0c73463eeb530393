package watch

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// Traceroute's first port, on which nothing listens.
	unusedPort = 33434
	// ARP gives up within this time.
	slowestAnswer = 10 * time.Second
)

// pinger finds out whether a box is there.
type pinger interface {
	send(to netip.Addr, now clock.Instant)
	collect(now clock.Instant) []answer
	isOpen() bool
	close()
}

// udpPinger needs no privilege: it sends an empty
// datagram to a closed port, and reads the ICMP error from the socket's error queue.
type udpPinger struct {
	sockets map[int]int // by family; open only while answers may come
	sent    map[netip.Addr]sentPing
	failed  []answer
}

type sentPing struct {
	to netip.Addr // with its zone
	at clock.Instant
}

// answer is dated by its ping, because it is read some time after it came.
type answer struct {
	sentPing
	reached bool
}

func (p *udpPinger) send(to netip.Addr, now clock.Instant) {
	family, address := sockaddr(to)
	fd, err := p.socket(family)
	if err != nil {
		return // as a box that never answers
	}
	p.sent[to.WithZone("")] = sentPing{to, now}
	// An earlier answer that has not been read fails one send.
	for range 3 {
		err = unix.Sendto(fd, nil, 0, address)
		if err == nil {
			return
		}
	}
	if errors.Is(err, unix.ENETUNREACH) {
		p.failed = append(p.failed, answer{sentPing: sentPing{to, now}})
	}
}

func sockaddr(a netip.Addr) (int, unix.Sockaddr) {
	if a.Is4() {
		return unix.AF_INET, &unix.SockaddrInet4{Addr: a.As4(), Port: unusedPort}
	}
	address := &unix.SockaddrInet6{Addr: a.As16(), Port: unusedPort}
	if a.Zone() != "" {
		if link, err := net.InterfaceByName(a.Zone()); err == nil {
			address.ZoneId = uint32(link.Index)
		}
	}
	return unix.AF_INET6, address
}

func (p *udpPinger) socket(family int) (int, error) {
	if fd, ok := p.sockets[family]; ok {
		return fd, nil
	}
	fd, err := unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	level, option := unix.IPPROTO_IP, unix.IP_RECVERR
	if family == unix.AF_INET6 {
		level, option = unix.IPPROTO_IPV6, unix.IPV6_RECVERR
	}
	if err := unix.SetsockoptInt(fd, level, option, 1); err != nil {
		return 0, errors.Join(err, unix.Close(fd))
	}
	if p.sockets == nil {
		p.sockets, p.sent = map[int]int{}, map[netip.Addr]sentPing{}
	}
	p.sockets[family] = fd
	return fd, nil
}

// collect returns the answers that have come, and closes the sockets if no more can.
func (p *udpPinger) collect(now clock.Instant) []answer {
	answers := p.failed
	p.failed = nil
	for _, fd := range p.sockets {
		for range len(p.sent) * 8 {
			to, from, ok := readError(fd)
			if !ok {
				break
			}
			if ping, asked := p.sent[to]; asked && from.IsValid() {
				answers = append(answers, answer{ping, from == to})
			}
		}
	}
	for address, ping := range p.sent {
		if now.Sub(ping.at) > slowestAnswer {
			delete(p.sent, address)
		}
	}
	if len(p.sent) == 0 {
		p.close()
	}
	return answers
}

// readError returns where a datagram was going, and who said that it did not get to a program.
func readError(fd int) (to, from netip.Addr, ok bool) {
	var control [128]byte
	_, size, _, destination, err := unix.Recvmsg(fd, nil, control[:], unix.MSG_ERRQUEUE)
	if err != nil {
		return to, from, false
	}
	_, data, _, err := unix.ParseOneSocketControlMessage(control[:size])
	var header unix.SockExtendedErr
	n, headerErr := binary.Decode(data, binary.NativeEndian, &header)
	if err != nil || headerErr != nil {
		return to, from, true
	}
	// The offender's sockaddr follows.
	switch offender := data[n:]; a := destination.(type) {
	case *unix.SockaddrInet4:
		to = netip.AddrFrom4(a.Addr)
		from, _ = netip.AddrFromSlice(offender[min(len(offender), 4):min(len(offender), 8)])
	case *unix.SockaddrInet6:
		to = netip.AddrFrom16(a.Addr)
		from, _ = netip.AddrFromSlice(offender[min(len(offender), 8):min(len(offender), 24)])
	}
	if unix.Errno(header.Errno) == unix.ECONNREFUSED {
		from = to // a box with several addresses may answer from another
	}
	return to, from, true
}

func (p *udpPinger) isOpen() bool { return p.sockets != nil }

func (p *udpPinger) close() {
	for _, fd := range p.sockets {
		_ = unix.Close(fd)
	}
	p.sockets, p.sent = nil, nil
}
