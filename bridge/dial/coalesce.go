package dial

import (
	"time"

	"golang.org/x/sys/unix"
)

// A broker acknowledges each publish in a segment of its own, and waking up for each costs
// more than all the rest of a message. So with many in flight, a read waits for more to gather.
const (
	coalesceAbove = 128 // publishes in flight: enough to keep the broker busy meanwhile
	coalesceTime  = time.Millisecond
	// While it waits, the kernel does not wake the process for fewer bytes than this.
	coalesceBytes = 16 << 10
)

// coalesce is called before a read that is likely to find little.
func (s *socket) coalesce() {
	l := s.link.Load()
	if l == nil || l.InFlight() < coalesceAbove {
		return
	}
	s.setLowWater(coalesceBytes)
	time.Sleep(coalesceTime)
	s.setLowWater(1)
}

func (s *socket) setLowWater(bytes int) {
	// It fails only once closed, as the read will.
	s.control(func(fd int) { _ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT, bytes) })
}
