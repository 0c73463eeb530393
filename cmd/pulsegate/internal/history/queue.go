package history

import (
	"slices"
	"sync"

	"github.com/pulsegate/pulsegate/netwatch/wake"
)

// Some megabytes of changes wait for a failing disk. Past that the history has a gap.
const maxPending = 20_000

// A change is applied again if its transaction is rolled back.
type change func(*file) error

// queue holds the changes that are not on disk yet, and knows how far the disk can be believed.
type queue struct {
	due chan struct{} // wakes Run; never closed

	// mu is never held across I/O.
	mu      sync.Mutex
	pending []change
	urgent  int // how many of pending it takes to include all that are worth a write of their own
	progress
}

// progress is how far the writing has come.
type progress struct {
	committed moment // the disk knows of everything up to here
	failure   error  // of the last commit
	gap       bool   // changes were dropped, so the tracks are out of date
}

// add queues c. Unless it is urgent, it waits for the next write that something else causes.
func (q *queue) add(urgent bool, c change) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.failure != nil && len(q.pending) >= maxPending {
		q.gap = true
		return
	}
	q.pending = append(q.pending, c)
	if urgent {
		q.urgent = len(q.pending)
		wake.Signal(q.due)
	}
}

// after returns the changes that follow the first n.
func (q *queue) after(n int) []change {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.pending[n:]
}

// state also reports whether the disk lacks some news.
func (q *queue) state() (p progress, behind bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.progress, q.urgent > 0 || q.gap
}

// written says that the first n changes are on disk, with all that is known up to a moment.
func (q *queue) written(n int, upTo moment) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.pending = slices.Clone(q.pending[n:]) // a burst's room is given back
	q.urgent, q.committed, q.failure = max(q.urgent-n, 0), upTo, nil
}

// failed asks for another try. With lost, what the disk held is gone.
func (q *queue) failed(err error, lost bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.failure, q.gap = err, q.gap || lost
	wake.Signal(q.due)
}

// closeGap returns when the gap began, if there was one.
func (q *queue) closeGap() (from moment, found bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	found, q.gap = q.gap, false
	return q.committed, found
}
