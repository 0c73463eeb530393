package dial

import (
	"context"
	"math/bits"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/transport"
)

// The head start of each TCP attempt over the next (RFC 8305, 5).
const attemptDelay = 250 * time.Millisecond

// socket is a TCP connection that counts its bytes. Until its handshakes are
// over it also times the peer's answers, and gives up on one that is overdue.
type socket struct {
	*net.TCPConn
	meter        *Meter
	metered      bool
	bytes, calls atomic.Int64
	link         atomic.Pointer[link.Link] // once established
	drained      bool                      // the last read left nothing

	established atomic.Bool
	mu          sync.Mutex
	wait        time.Duration
	asked       time.Time     // of a write that has had no answer
	roundTrip   time.Duration // of the last answer
}

// connectTCP returns the first connection that one of the endpoints makes within wait.
func (d *Dialer) connectTCP(ctx context.Context, endpoints []endpoint, wait time.Duration, segment int) (*socket, endpoint, error) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	meter := d.deps.Meter
	// The kernel repeats a SYN ever more seldom, so a long wait needs fresh ones.
	s, at, err := race[*socket]{
		stagger: attemptDelay, again: d.timing.Dial + attemptDelay, discard: func(s *socket) { s.Close() },
		try: func(ctx context.Context, e endpoint) (*socket, error) {
			began := time.Now()
			conn, err := e.dial(ctx, "tcp", segment)
			took := time.Since(began)
			if err != nil {
				meter.add(synSize * (2 + bits.Len(uint(took/time.Second))))
				return nil, err
			}
			return meter.track(&socket{TCPConn: conn.(*net.TCPConn), meter: meter, metered: d.config.Metered, wait: max(wait, d.timing.Dial+2*took)}), nil
		},
	}.run(ctx, endpoints)
	if err != nil {
		return nil, at, &transport.Error{Stage: transport.TCP, Err: err}
	}
	return s, at, nil
}

func (s *socket) Read(p []byte) (int, error) {
	if s.drained {
		s.coalesce()
	}
	n, err := s.TCPConn.Read(p)
	s.drained = n < len(p)
	s.count(n, false)
	return n, err
}

func (s *socket) Write(p []byte) (int, error) {
	s.count(len(p), true)
	if s.metered && s.established.Load() {
		// After an idle minute the kernel would acknowledge each of the broker's small answers at once.
		s.control(func(fd int) { _ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_QUICKACK, 0) })
	}
	return s.TCPConn.Write(p)
}

func (s *socket) count(n int, writing bool) {
	s.bytes.Add(int64(n))
	s.calls.Add(1)
	if n == 0 || s.established.Load() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	switch {
	case s.established.Load():
		return
	case writing:
		s.asked = now
	case !s.asked.IsZero():
		s.roundTrip, s.asked = now.Sub(s.asked), time.Time{}
		s.wait = max(s.wait, 3*s.roundTrip)
	}
	_ = s.SetReadDeadline(now.Add(s.wait)) // it fails only once closed
}

// establish ends the handshakes, and returns the round trip of the last.
func (s *socket) establish() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.established.Store(true)
	_ = s.SetReadDeadline(time.Time{})
	return s.roundTrip
}

func (s *socket) Close() error {
	s.meter.release(s)
	return s.TCPConn.Close()
}

// control calls f, unless the socket is closed.
func (s *socket) control(f func(fd int)) {
	raw, _ := s.SyscallConn() // it fails only for a nil connection
	_ = raw.Control(func(fd uintptr) { f(int(fd)) })
}

// info is zero in whatever the kernel does not tell.
func (s *socket) info() (info unix.TCPInfo) {
	s.control(func(fd int) {
		read, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		if err == nil {
			info = *read
		}
	})
	return info
}

// onTheWire estimates the size of the connection's IP packets so far, in both directions.
func (s *socket) onTheWire() int64 {
	// Before Linux 4.2 the kernel counts no segments, and each call stands for one.
	segments, resent := s.calls.Load(), int64(0)
	if info := s.info(); info.Segs_out > 0 {
		segments, resent = int64(info.Segs_out)+int64(info.Segs_in), int64(info.Bytes_retrans)
	}
	headers := int64(tcpHeaders)
	remote, _ := s.RemoteAddr().(*net.TCPAddr)
	if remote != nil && remote.IP.To4() == nil {
		headers += ipv6Extra
	}
	return s.bytes.Load() + resent + segments*headers
}
