package edge

import (
	"context"
	"sync"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/edge/poll"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// Losing more time than this is a freeze or a suspend, not scheduling.
	stallThreshold = time.Second
	// Slow timers fire together, so that a large idle fleet wakes the loop seldom.
	timerGrain = clock.Instant(100 * time.Millisecond)
)

func (b *Broker) loop(ctx context.Context) {
	var (
		events            []poll.Event
		wakeAt            time.Time // on the runtime's clock, which stops in a suspend
		planned           clock.Instant
		last, lastRuntime = b.clock.Now(), time.Now()
	)
	for ctx.Err() == nil {
		b.turn.Lock()
		now, runtimeNow := b.clock.Now(), time.Now()
		suspended := now.Sub(last)-runtimeNow.Sub(lastRuntime) > stallThreshold
		frozen := !wakeAt.IsZero() && runtimeNow.Sub(wakeAt) > stallThreshold
		if suspended || frozen {
			b.resumed, planned = now, 0
		}
		b.now, last, lastRuntime = now, now, runtimeNow

		b.round(events)

		busy := len(b.ready.conns)+len(b.dirty.conns) > 0
		if next, ok := b.nextWork(); !ok {
			planned, wakeAt = 0, time.Time{}
		} else if next != planned || !wakeAt.After(runtimeNow) {
			planned, wakeAt = next, runtimeNow.Add(next.Sub(now))
		}
		doze := b.shouldDoze(len(events))
		b.turn.Unlock()
		switch {
		case busy:
			events = b.poller.Poll()
		case doze:
			events = b.poller.Doze(runtimeNow.Add(dozeTime))
		default:
			events = b.poller.Wait(wakeAt)
		}
	}
}

func (b *Broker) round(events []poll.Event) {
	b.settle()
	for _, event := range events {
		b.dispatch(event)
	}
	b.mailbox.deliver()
	b.ready.drain(inReady, b.offerRead)
	b.incoming.Serve(b.now, b.takeReadTurn)
	b.timers.FireDue(b.now)
	b.startHandshakes()
	b.journal.seal(b.now) // before the writes, so that the disk works meanwhile
	b.dirty.drain(inDirty, b.offerWrite)
	b.outgoing.Serve(b.now, b.takeWriteTurn)
	b.journal.seal(b.now)
	b.show()
}

// nextWork returns when the loop must run even if no socket stirs.
func (b *Broker) nextWork() (next clock.Instant, found bool) {
	consider := func(at clock.Instant, ok bool) {
		if ok && (!found || at < next) {
			next, found = at, true
		}
	}
	consider(b.timers.Next())
	consider(b.incoming.NextTurn(b.now))
	consider(b.outgoing.NextTurn(b.now))
	consider(b.journal.retryAt, b.journal.failing && b.journal.retryAt > b.now)
	return next, found
}

func (b *Broker) dispatch(event poll.Event) {
	for _, p := range b.ports {
		if p.socket.FD == event.FD {
			b.accept(p)
			return
		}
	}
	// The event may be for a connection that has just closed, and whose
	// descriptor another has taken. To that one it is a harmless false alarm.
	switch c := b.conns[event.FD]; {
	case c == nil:
	case c.phase <= handshaking:
		b.handshakeReadable(c)
	default:
		if event.Ready&poll.Writable != 0 {
			c.socket.Flush()
			b.dirty.add(c, inDirty)
		}
		if event.Ready&poll.Readable != 0 {
			b.ready.add(c, inReady)
		}
	}
}

// after returns the first tick of the slow timers that is more than d away.
func (b *Broker) after(d time.Duration) clock.Instant {
	return (b.now.Add(d)/timerGrain + 1) * timerGrain
}

// age is Clock.Age, without reading the clock again where it can.
func (b *Broker) age(s clock.Stamp) time.Duration {
	if s.Boot == b.clock.Boot() {
		return b.now.Sub(s.At)
	}
	return b.clock.Age(s)
}

func (b *Broker) shutDown() error {
	b.turn.Lock()
	defer b.turn.Unlock()
	b.now = b.clock.Now()
	b.closePorts()
	b.mailbox.deliver()
	// What was received is acknowledged, so that it is not sent twice.
	_ = b.flushJournal() // the last flush reports a failure
	for _, c := range b.conns {
		if c != nil {
			b.end(c, EndedByShutdown, packets.ErrServerShuttingDown)
		}
	}
	close(b.hands)
	b.helpers.Wait()
	for _, s := range b.sessions {
		b.storeAbsence(s)
	}
	var err error
	for open := true; open; open = !b.mailbox.closeIfEmpty() {
		b.mailbox.deliver()
		err = b.flushJournal()
	}
	for _, c := range b.conns {
		if c != nil {
			b.release(c)
		}
	}
	b.poller.Close()
	b.show()
	return err
}

// worklist holds connections that need one kind of attention, each once.
type worklist struct{ conns, spare []*conn }

// listing says which worklists and lines a connection is in.
type listing uint8

const (
	inReady listing = 1 << iota
	inDirty
	inAwaiting
	inReadLine
	inWriteLine
)

func (w *worklist) add(c *conn, which listing) {
	if c.listed&which == 0 {
		c.listed |= which
		w.conns = append(w.conns, c)
	}
}

// drain empties the list. What visit adds waits for the next drain.
func (w *worklist) drain(which listing, visit func(*conn)) {
	conns := w.conns
	w.conns = w.spare
	for _, c := range conns {
		c.listed &^= which
		if c.phase != released {
			visit(c)
		}
	}
	clear(conns)
	w.spare = conns[:0]
}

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
