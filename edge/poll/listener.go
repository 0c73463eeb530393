package poll

import (
	"context"
	"errors"
	"net"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// KernelBacklog is how much the kernel takes for a peer that does not read. Left to
// itself it takes megabytes for each, which count against the box as the heap does.
const KernelBacklog = 128 << 10

// Listener is a listening TCP socket that never blocks.
type Listener struct {
	FD   int
	Addr net.Addr
}

// Listen opens a port. Its connections have Nagle's algorithm and TCP
// keepalive off.
func Listen(address string) (*Listener, error) {
	var config net.ListenConfig
	config.SetMultipathTCP(false) // whose sockets hide TCP_INFO and the keepalive options
	network := "tcp"
	if strings.HasPrefix(address, "0.0.0.0:") {
		network = "tcp4" // or it would serve IPv6 too, which may be public where IPv4 is not
	}
	opened, err := config.Listen(context.Background(), network, address)
	if err != nil {
		return nil, err
	}
	// Keeping only a copy of the descriptor takes it out of the runtime's poller.
	defer opened.Close()
	raw, err := opened.(syscall.Conn).SyscallConn()
	if err != nil {
		return nil, err
	}
	l := &Listener{Addr: opened.Addr()}
	controlErr := raw.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_SAVE_SYN, 1)                  // for FirstTTL; Linux 4.2 and later
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, KernelBacklog) // Linux 3.12 and later
		err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
		if err == nil {
			l.FD, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0)
		}
	})
	return l, errors.Join(err, controlErr)
}

// Accept returns the next connection, or ErrWouldBlock.
func (l *Listener) Accept() (*Socket, error) {
	fd, peer, errno := addressCall(unix.SYS_ACCEPT4, l.FD, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
	switch errno {
	case 0:
		return &Socket{fd: fd, Remote: peer}, nil
	case unix.EAGAIN, unix.ECONNABORTED:
		return nil, ErrWouldBlock
	}
	return nil, errno
}

// Close closes the port.
func (l *Listener) Close() { unix.Close(l.FD) }
