package edge

import (
	"github.com/pulsegate/pulsegate/edge/deadline"
	"github.com/pulsegate/pulsegate/edge/poll"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// connections are all the accepted sockets, and the lists of those that need attention.
type connections struct {
	poller  *poll.Poller
	timers  *deadline.Schedule
	abandon func(*conn, error)

	byFD                             []*conn
	open                             int
	readable, writable, awaitingSync worklist
	// No silence counts from before the gateway last came out of a freeze or suspend.
	resumed clock.Instant
}

func (cs *connections) all(yield func(*conn) bool) {
	for _, c := range cs.byFD {
		if c != nil && !yield(c) {
			return
		}
	}
}

func (cs *connections) add(c *conn) {
	for len(cs.byFD) <= c.socket.FD() {
		cs.byFD = append(cs.byFD, nil)
	}
	cs.byFD[c.socket.FD()] = c
	cs.open++
}

func (cs *connections) remove(c *conn) {
	cs.byFD[c.socket.FD()] = nil
	cs.open--
}

// watch brings what the poller is asked about c up to date.
func (cs *connections) watch(c *conn) {
	if c.phase == released {
		return
	}
	want := c.interest()
	if err := cs.poller.Watch(c.socket.FD(), c.watching, want); err != nil {
		cs.abandon(c, err)
		return
	}
	c.watching = want
}

// worklist holds connections that need one kind of attention, each once.
type worklist struct {
	flag         listing
	conns, spare []*conn
}

// listing says which worklists and lines a connection is in.
type listing uint8

const (
	inReadable listing = 1 << iota
	inWritable
	inAwaitingSync
	inReadLine
	inWriteLine
	inOutputLine
)

func (w *worklist) add(c *conn) {
	if c.listed&w.flag == 0 {
		c.listed |= w.flag
		w.conns = append(w.conns, c)
	}
}

// drain visits those that are ready, and the others stay at the front. What visit adds waits for the next drain.
func (w *worklist) drain(ready func(*conn) bool, visit func(*conn)) {
	conns := w.conns
	w.conns = w.spare
	stay := conns[:0]
	for _, c := range conns {
		if !ready(c) {
			stay = append(stay, c)
			continue
		}
		c.listed &^= w.flag
		if c.phase != released {
			visit(c)
		}
	}
	clear(conns[len(stay):])
	added := w.conns
	w.conns, w.spare = append(stay, added...), added[:0]
	clear(added)
}

func always(*conn) bool { return true }
