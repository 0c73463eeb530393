package netwatch

import (
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// events is a queue of the kernel's announcements, of which only the arrival counts.
type events interface {
	// wait returns once there is an event, or os.ErrDeadlineExceeded at a deadline that is not zero.
	wait(deadline time.Time) error
	// discard drops the events so far, which a re-read that follows will cover.
	discard()
	Close() error
}

const (
	// A short queue makes the kernel drop a storm of events, which is cheaper than reading it.
	eventQueueBytes = 4096
	// maxDiscard is more than that queue holds, and ends the loop when events come as fast as they are read.
	maxDiscard = 32
)

var eventGroups = []uint32{
	unix.RTNLGRP_LINK, unix.RTNLGRP_NEXTHOP,
	unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV4_RULE, unix.RTNLGRP_IPV4_NETCONF,
	unix.RTNLGRP_IPV6_IFADDR, unix.RTNLGRP_IPV6_ROUTE, unix.RTNLGRP_IPV6_RULE, unix.RTNLGRP_IPV6_NETCONF,
}

type netlinkEvents struct {
	*os.File
	raw syscall.RawConn
}

func (*netlinkKernel) subscribe() (events, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	address := &unix.SockaddrNetlink{Family: unix.AF_NETLINK}
	for _, group := range eventGroups {
		address.Groups |= 1 << (group - 1)
	}
	file := os.NewFile(uintptr(fd), "netlink")
	raw, err := file.SyscallConn()
	err = errors.Join(err,
		os.NewSyscallError("setsockopt", unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, eventQueueBytes)),
		os.NewSyscallError("bind", unix.Bind(fd, address)))
	if err != nil {
		file.Close()
		return nil, err
	}
	return netlinkEvents{file, raw}, nil
}

func (e netlinkEvents) wait(deadline time.Time) error {
	if err := e.SetReadDeadline(deadline); err != nil {
		return err
	}
	return e.raw.Read(takeEvent)
}

func (e netlinkEvents) discard() {
	_ = e.raw.Control(func(fd uintptr) { // fails only once closed, which wait reports
		for i := 0; i < maxDiscard && takeEvent(fd); i++ {
		}
	})
}

// takeEvent removes one event, unread. ENOBUFS says that events were lost, and is as good as one.
func takeEvent(fd uintptr) bool {
	_, err := unix.Read(int(fd), make([]byte, 1))
	return !errors.Is(err, unix.EAGAIN)
}
