package poll

import (
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// ErrWouldBlock says that there is nothing to read now. It is a timeout, which
// is the one error after which a TLS connection can be read again.
var ErrWouldBlock = os.ErrDeadlineExceeded

// Socket is a net.Conn that never blocks, unless it is lent to a goroutine.
// Only Control, AwaitsPeer and ReadWhileLent are safe for concurrent use.
type Socket struct {
	Remote netip.AddrPort

	closing    sync.Mutex // keeps fd from being closed, and reused, under Control
	fd         int
	drained    bool
	budget     int
	largest    int // read
	lentBytes  atomic.Int32
	backlog    []byte // what Write accepted and the kernel has not
	broken     unix.Errno
	ready      <-chan struct{}
	awaitsPeer atomic.Bool
}

// FD returns the descriptor, or -1 after Release.
func (s *Socket) FD() int { return s.fd }

// Lend makes Read wait on ready where it would block, and fail once ready is
// closed. Lend(nil) undoes that.
func (s *Socket) Lend(ready <-chan struct{}) { s.ready = ready }

// AwaitsPeer reports whether the borrower is waiting for the peer.
func (s *Socket) AwaitsPeer() bool { return s.awaitsPeer.Load() }

// ReadWhileLent returns how many bytes the borrower has read.
func (s *Socket) ReadWhileLent() int64 { return int64(s.lentBytes.Load()) }

// LargestRead returns the most that one Read has returned.
func (s *Socket) LargestRead() int { return s.largest }

// StartTurn lets Reads go on until they have emptied the socket, or taken about
// budget bytes. Without the budget, TLS records that hold no data could keep one
// Read of the layer above going for ever.
func (s *Socket) StartTurn(budget int) { s.drained, s.budget = false, budget }

// TurnIsOver reports whether the budget is spent, so that more may be waiting.
func (s *Socket) TurnIsOver() bool { return s.budget <= 0 }

// Read implements net.Conn.
func (s *Socket) Read(p []byte) (int, error) {
	if s.TurnIsOver() && s.ready == nil {
		return 0, ErrWouldBlock
	}
	n, err := s.receive(p)
	s.budget -= n
	s.largest = max(s.largest, n)
	if s.ready != nil {
		s.lentBytes.Add(int32(n))
	}
	return n, err
}

func (s *Socket) receive(p []byte) (int, error) {
	for {
		if !s.drained {
			n, errno := transfer(unix.SYS_RECVFROM, s.fd, p, 0)
			s.drained = n < len(p)
			switch {
			case n > 0 || len(p) == 0:
				return n, nil
			case errno == 0 && s.broken != 0:
				return 0, s.broken // the kernel reports a failure once, and an earlier call heard it
			case errno == 0:
				return 0, io.EOF
			case errno != unix.EAGAIN:
				return 0, errno
			}
		}
		if s.ready == nil {
			return 0, ErrWouldBlock
		}
		s.awaitsPeer.Store(true)
		_, open := <-s.ready
		s.awaitsPeer.Store(false)
		if !open {
			return 0, net.ErrClosed
		}
		s.drained = false
		s.Flush()
	}
}

// Write accepts all of p, because TLS cannot resume a write. It never fails:
// what the peer sent before it went can still be read, and Read then says why
// it did.
func (s *Socket) Write(p []byte) (int, error) {
	rest := p
	if len(s.backlog) == 0 {
		rest = s.send(p)
	}
	s.backlog = append(s.backlog, rest...)
	return len(p), nil
}

// Backlog returns how many written bytes wait for Flush.
func (s *Socket) Backlog() int { return len(s.backlog) }

// Flush hands the kernel as much of the backlog as it takes.
func (s *Socket) Flush() {
	s.backlog = s.send(s.backlog)
	if len(s.backlog) == 0 {
		s.backlog = nil
	}
}

func (s *Socket) send(p []byte) (rest []byte) {
	if len(p) == 0 || s.broken != 0 {
		return nil
	}
	n, errno := transfer(unix.SYS_SENDTO, s.fd, p, unix.MSG_NOSIGNAL)
	if errno != 0 && errno != unix.EAGAIN {
		s.broken = errno
		return nil
	}
	return p[n:]
}

// Close ends the writing half. The descriptor stays until Release, so that a
// TLS layer cannot close it under the poller.
func (s *Socket) Close() error { return unix.Shutdown(s.fd, unix.SHUT_WR) }

// Release closes the descriptor, which also takes it out of any Poller.
func (s *Socket) Release() {
	s.closing.Lock()
	defer s.closing.Unlock()
	closeSocket(s.fd)
	s.fd, s.backlog = -1, nil
}

// Control runs f on the descriptor, and fails after Release.
func (s *Socket) Control(f func(fd uintptr)) error {
	s.closing.Lock()
	defer s.closing.Unlock()
	if s.fd < 0 {
		return net.ErrClosed
	}
	f(uintptr(s.fd))
	return nil
}

// Local returns the gateway's end of the connection.
func (s *Socket) Local() netip.AddrPort {
	_, address, _ := addressCall(unix.SYS_GETSOCKNAME, s.fd, 0) // the zero address stands for a failure
	return address
}

// LocalAddr implements net.Conn.
func (s *Socket) LocalAddr() net.Addr { return net.TCPAddrFromAddrPort(s.Local()) }

// RemoteAddr implements net.Conn.
func (s *Socket) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(s.Remote) }

// SetDeadline implements net.Conn. It does nothing: the owner keeps the time.
func (s *Socket) SetDeadline(time.Time) error { return nil }

// SetReadDeadline is as SetDeadline.
func (s *Socket) SetReadDeadline(time.Time) error { return nil }

// SetWriteDeadline is as SetDeadline.
func (s *Socket) SetWriteDeadline(time.Time) error { return nil }
