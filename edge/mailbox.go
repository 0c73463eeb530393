package edge

import (
	"sync"

	"github.com/pulsegate/pulsegate/edge/poll"
)

// mailbox carries work from other goroutines to the loop, in order.
type mailbox struct {
	mu     sync.Mutex
	work   []func()
	poller *poll.Poller
	closed bool
}

func (m *mailbox) wakeWith(p *poll.Poller) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.poller = p
}

// post reports whether f will run.
func (m *mailbox) post(f func()) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return false
	}
	m.work = append(m.work, f)
	if m.poller != nil {
		m.poller.Wake()
	}
	return true
}

func (m *mailbox) deliver() {
	m.mu.Lock()
	work := m.work
	m.work = nil
	m.mu.Unlock()
	for _, f := range work {
		f()
	}
}

func (m *mailbox) closeIfEmpty() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = len(m.work) == 0
	return m.closed
}
