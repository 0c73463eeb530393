package watch

import (
	"math"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pulsegate/pulsegate/edge/liveness"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// prober asks the kernel to probe connections, and reads what it found. Errors
// are not reported: a socket that has closed is about to be reported as closed,
// and one that refuses an option shows as blind.
type prober struct {
	active map[*liveness.Conn]*probing
}

type probing struct {
	every       time.Duration
	next        clock.Instant // the earliest time for another sample
	userTimeout int           // the socket's own, to be put back
	refused     bool
}

type sample struct {
	liveness.Sample
	conn *liveness.Conn
	at   clock.Instant
}

func (p *prober) obey(order liveness.Probe) {
	socket, state := order.Conn.Socket(), p.active[order.Conn]
	switch {
	case order.Every == 0 && state != nil:
		_ = socket.Control(func(fd uintptr) { state.stop(int(fd)) })
		delete(p.active, order.Conn)
		if len(p.active) == 0 {
			p.active = nil // a map does not shrink
		}
	case order.Every != 0:
		if p.active == nil {
			p.active = map[*liveness.Conn]*probing{}
		}
		first := state == nil
		if first {
			state = &probing{}
			p.active[order.Conn] = state
		}
		state.every, state.next = order.Every, 0
		_ = socket.Control(func(fd uintptr) { state.start(int(fd), first) })
	}
}

func (s *probing) start(fd int, first bool) {
	if first {
		s.userTimeout, _ = unix.GetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT)
	}
	seconds := int(s.every / time.Second)
	for _, option := range [...]struct{ level, name, value int }{
		// With a user timeout the kernel does not count probes, so they never
		// end the connection.
		{unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, math.MaxInt32},
		{unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, seconds},
		{unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1},
		// Last, because setting it is what sends the first probe at once.
		{unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, seconds},
	} {
		s.refused = unix.SetsockoptInt(fd, option.level, option.name, option.value) != nil
		if s.refused {
			return
		}
	}
}

func (s *probing) stop(fd int) {
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 0)
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, s.userTimeout)
}

// sample reads the connections that are due for it.
func (p *prober) sample(c *clock.Clock) []sample {
	var samples []sample
	now := c.Now()
	for conn, state := range p.active {
		if now < state.next {
			continue
		}
		_ = conn.Socket().Control(func(fd uintptr) {
			s := sample{Sample: read(int(fd)), conn: conn, at: c.Now()}
			s.Blind = s.Blind || state.refused
			samples = append(samples, s)
		})
		state.next = now.Add(state.every * 3 / 10)
	}
	return samples
}

func read(fd int) liveness.Sample {
	waiting, _ := unix.IoctlGetInt(fd, unix.SIOCINQ)
	s := liveness.Sample{Unread: waiting > 0}
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	// qemu-user passes on only the first four bytes; a real socket has an RTO.
	s.Blind = err != nil || info.Rto == 0
	if s.Blind {
		return s
	}
	unsent, _ := unix.IoctlGetInt(fd, unix.SIOCOUTQNSD) // TCP_INFO has it only from Linux 4.6
	// A host whose program has stopped reading closes its window. The kernel then
	// probes ever more seldom, and Probes counts those that went unanswered.
	if windowClosed := unsent > 0 && info.Unacked == 0 && info.Backoff > 0; !windowClosed || info.Probes > 1 {
		s.AnswerAge = time.Duration(info.Last_ack_recv) * time.Millisecond
	}
	return s
}
