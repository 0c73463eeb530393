package bridge

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

// socket is a TCP connection whose reads and writes are raw system calls. They
// cannot block, and an ordinary one would wake the runtime's monitor thread,
// which on a mostly idle gateway costs as much as all the rest of a message.
type socket struct {
	*net.TCPConn
	raw           syscall.RawConn
	reads, writes transfer
}

// transfer is one direction's call in progress.
type transfer struct {
	call  uintptr
	data  []byte
	n     int
	errno syscall.Errno
	try   func(fd uintptr) bool // attempt, bound once so that no call allocates
}

func newSocket(conn *net.TCPConn) *socket {
	s := &socket{TCPConn: conn, reads: transfer{call: syscall.SYS_READ}, writes: transfer{call: syscall.SYS_WRITE}}
	s.raw, _ = conn.SyscallConn() // it fails only for a nil connection
	s.reads.try, s.writes.try = s.reads.attempt, s.writes.attempt
	return s
}

// abandon makes Close silent, on a path that is gone. A packet toward the dead
// link would start an ARP query, and when the link returns the next connection
// would wait up to a second for that query's timer. If either step fails, that
// second is all that is lost.
func (s *socket) abandon() {
	_ = s.SetLinger(0)            // one reset, in place of data and FIN again and again
	_ = bindToDevice(s.raw, "lo") // and that goes nowhere
}

func (t *transfer) attempt(fd uintptr) (done bool) {
	n, _, errno := syscall.RawSyscall(t.call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(t.data))), uintptr(len(t.data)))
	t.n, t.errno = int(n), errno
	return errno != syscall.EAGAIN
}

func (t *transfer) run(name string, whenReady func(func(uintptr) bool) error, data []byte) (int, error) {
	t.data = data
	err := whenReady(t.try)
	if t.data = nil; err != nil {
		return 0, err
	}
	if t.errno != 0 {
		return 0, os.NewSyscallError(name, t.errno)
	}
	return t.n, nil
}

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.reads.run("read", s.raw.Read, p)
	if n == 0 && err == nil && len(p) > 0 {
		return 0, io.EOF
	}
	return n, err
}

func (s *socket) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		var n int
		n, err = s.writes.run("write", s.raw.Write, p[written:])
		written += n
	}
	return written, err
}
