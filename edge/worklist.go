package edge

import "github.com/pulsegate/pulsegate/edge/ledger"

// connections are all the accepted sockets, and the lists of those that need attention.
type connections struct {
	byFD                             []*conn
	open                             int
	sentAtOnce                       int // bytes, in this round
	readable, writable, awaitingSync worklist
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

// drainFairly is drain, but those whose device has had its time stay, at the front.
func (w *worklist) drainFairly(work ledger.Work, visit func(*conn)) {
	conns := w.conns
	w.conns = w.spare
	stay := conns[:0]
	for _, c := range conns {
		if c.account != nil && !c.account.MayRun(work, !c.heavy[work]) {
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

// drain empties the list. What visit adds waits for the next drain.
func (w *worklist) drain(visit func(*conn)) {
	conns := w.conns
	w.conns = w.spare
	for _, c := range conns {
		c.listed &^= w.flag
		if c.phase != released {
			visit(c)
		}
	}
	clear(conns)
	w.spare = conns[:0]
}
