// Package admission looks after connections from accept to CONNECT, and runs
// their handshakes. It keeps them by host, so that the noisiest is the one that
// waits or is closed.
package admission

import (
	"container/list"
	"errors"
	"net/netip"
	"sync"
	"time"

	"github.com/pulsegate/pulsegate/buffer/fifo"
	"github.com/pulsegate/pulsegate/netwatch/clock"
	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// A connection that waits for its handshake costs almost nothing, so only some
// run at once, and hosts take turns.
const (
	// MaxBusy handshakes may compete for the processor. One that is found waiting
	// for its peer stops counting, so slow devices do not slow the rest.
	MaxBusy = 128
	// MaxRunning may exist, each with a goroutine and its buffers. One host may have half.
	MaxRunning = 1024
	// When those are all taken, one that still waits for its peer after
	// StallTimeout is closed.
	StallTimeout = 4 * time.Second
)

// Queue holds the pending connections, of type C. It is for one goroutine.
type Queue[C any] struct {
	Capacity int // handshakes that may exist
	counts   Counts
	hosts    map[netip.Addr]*host
	turns    fifo.Queue[*host] // hosts that could start a handshake
	jobs     chan func()       // to idle workers; Close closes it
	workers  sync.WaitGroup
}

// Counts are the pending connections, their hosts and their handshakes.
type Counts struct{ Pending, Hosts, Running, Busy int }

type host struct {
	address netip.Addr
	pending list.List // of *Pending, oldest first
	waiting list.List // those that wait for a handshake
	running int
	hasTurn bool
}

// Pending is a connection's place in the queue.
type Pending[C any] struct {
	Conn     C
	Deadline clock.Instant
	// Readable wakes its running handshake. Remove closes it, to give up.
	Readable chan struct{}

	host           *host
	place, waiting *list.Element
	started        clock.Instant
	busy           bool
}

// New returns an empty queue.
func New[C any]() *Queue[C] {
	return &Queue[C]{Capacity: MaxRunning, hosts: map[netip.Addr]*host{}, jobs: make(chan func())}
}

// Counts returns the present counts.
func (q *Queue[C]) Counts() Counts {
	q.counts.Hosts = len(q.hosts)
	return q.counts
}

// Add notes a new connection.
func (q *Queue[C]) Add(conn C, from netip.Addr, deadline clock.Instant) *Pending[C] {
	if q.hosts[from] == nil {
		q.hosts[from] = &host{address: from}
	}
	p := &Pending[C]{Conn: conn, Deadline: deadline, host: q.hosts[from]}
	p.place = p.host.pending.PushBack(p)
	q.counts.Pending++
	return p
}

// Remove forgets p. If its handshake runs, Finished must still follow.
func (q *Queue[C]) Remove(p *Pending[C]) {
	if p.Readable != nil {
		close(p.Readable)
	}
	p.host.pending.Remove(p.place)
	if p.waiting != nil {
		p.host.waiting.Remove(p.waiting)
	}
	q.counts.Pending--
	q.review(p.host)
}

// Readable notes that bytes have come for p's handshake.
func (q *Queue[C]) Readable(p *Pending[C]) {
	if p.Readable != nil {
		wake.Signal(p.Readable)
	} else if p.waiting == nil {
		p.waiting = p.host.waiting.PushBack(p)
		q.review(p.host)
	}
}

// review gives h a turn if it can use one, and forgets it once it has left.
func (q *Queue[C]) review(h *host) {
	switch {
	case h.pending.Len() == 0 && h.running == 0:
		if q.hosts[h.address] == h {
			delete(q.hosts, h.address)
		}
	case !h.hasTurn && h.waiting.Len() > 0 && h.running < q.Capacity/2:
		h.hasTurn = true
		q.turns.Push(h)
	}
}

// Start calls start for each handshake that may now run, each host's newest first:
// those that have waited longest are the likeliest to have given up.
func (q *Queue[C]) Start(now clock.Instant, start func(*Pending[C])) {
	for q.counts.Running < q.Capacity && q.counts.Busy < MaxBusy && q.turns.Len() > 0 {
		h := q.turns.Pop()
		h.hasTurn = false
		if newest := h.waiting.Back(); newest != nil {
			p := h.waiting.Remove(newest).(*Pending[C])
			p.waiting, p.Readable, p.started, p.busy = nil, make(chan struct{}, 1), now, true
			h.running++
			q.counts.Running++
			q.counts.Busy++
			q.review(h)
			start(p)
		}
	}
}

// Finished notes the end of p's handshake.
func (q *Queue[C]) Finished(p *Pending[C]) {
	p.Readable = nil
	p.host.running--
	q.counts.Running--
	q.clearBusy(p)
	q.review(p.host)
}

func (q *Queue[C]) clearBusy(p *Pending[C]) {
	if p.busy {
		p.busy = false
		q.counts.Busy--
	}
}

// Check says why p must be closed, if it must.
func (q *Queue[C]) Check(p *Pending[C], now clock.Instant, awaitsPeer bool) error {
	h := p.host
	inTheWay := h.waiting.Len() > 0 && h.running >= q.Capacity/2 || q.turns.Len() > 0 && q.counts.Running >= q.Capacity
	switch {
	case now >= p.Deadline:
		return errors.New("it took longer than limits.connect_timeout")
	case awaitsPeer && inTheWay && now.Sub(p.started) >= StallTimeout:
		return errors.New("its handshake stalled while others waited")
	case awaitsPeer:
		q.clearBusy(p)
	}
	return nil
}

// Victim returns the oldest connection of the host that has the most. The queue
// must not be empty.
func (q *Queue[C]) Victim() C {
	noisiest := &host{}
	for _, h := range q.hosts {
		if h.pending.Len() > noisiest.pending.Len() {
			noisiest = h
		}
	}
	return noisiest.pending.Front().Value.(*Pending[C]).Conn
}

// Go runs a handshake on another goroutine. One that has just done so has its
// stack already grown, so it takes more jobs until it is a second old.
func (q *Queue[C]) Go(job func()) {
	select {
	case q.jobs <- job:
		return
	default:
	}
	q.workers.Go(func() {
		for old := time.After(time.Second); job != nil; {
			job()
			select {
			case job = <-q.jobs:
			case <-old:
				return
			}
		}
	})
}

// Close waits for the jobs that Go started.
func (q *Queue[C]) Close() {
	close(q.jobs)
	q.workers.Wait()
}
