package dial

import (
	"sync"
	"time"
)

// The sizes of headers over IPv4, TCP's with timestamps.
const tcpHeaders, udpHeaders, synSize, ipv6Extra = 52, 28, 60, 20

const day, leastSpan = 24 * time.Hour, 20 * time.Second

// Meter counts what the uplink costs as a carrier does: IP packets in both
// directions, with DNS, handshakes and failed attempts. The zero value is ready,
// and it is safe for concurrent use.
type Meter struct {
	mu       sync.Mutex
	closed   int64
	open     map[*socket]bool
	readings []reading // about one an hour, for the last day
}

type reading struct {
	at    time.Time
	total int64
}

func (m *Meter) add(bytes int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed += int64(bytes)
}

func (m *Meter) track(s *socket) *socket {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.open == nil {
		m.open = map[*socket]bool{}
	}
	m.open[s] = true
	return s
}

func (m *Meter) release(s *socket) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.open[s] {
		delete(m.open, s)
		m.closed += s.onTheWire() + 3*tcpHeaders // the FINs are yet to come
	}
}

// Settle ends the start-up, whose handshake and first reports do not come again.
func (m *Meter) Settle(now time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.readings = []reading{{now, m.total()}}
}

func (m *Meter) total() int64 {
	total := m.closed
	for s := range m.open {
		total += s.onTheWire()
	}
	return total
}

// Read returns the bytes since the start, and those of the last day. During the first
// day it projects the rate since Settle, once there is enough to go by.
func (m *Meter) Read(now time.Time) (total, perDay int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	total = m.total()
	if len(m.readings) == 0 || now.Sub(m.readings[0].at) < leastSpan {
		return total, 0
	}
	if now.Sub(m.readings[len(m.readings)-1].at) >= time.Hour {
		m.readings = append(m.readings, reading{now, total})
	}
	for len(m.readings) > 1 && now.Sub(m.readings[1].at) >= day {
		m.readings = m.readings[1:]
	}
	first := m.readings[0]
	return total, int64(float64(total-first.total) * float64(day) / float64(now.Sub(first.at)))
}
