package edge

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/poll"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Losing more time than this is a freeze or a suspend, not scheduling.
const stallThreshold = time.Second

func (b *Broker) loop(ctx context.Context) {
	var (
		events   []poll.Event
		wakeAt   time.Time // on the runtime's clock, which stops in a suspend
		planned  clock.Instant
		suspends clock.SuspendMeter
	)
	for ctx.Err() == nil {
		b.mu.Lock()
		now, runtimeNow := b.timers.Clock.Now(), time.Now()
		suspended := suspends.Observe(now, runtimeNow) > stallThreshold
		frozen := !wakeAt.IsZero() && runtimeNow.Sub(wakeAt) > stallThreshold
		if suspended || frozen {
			b.conns.resumed, planned = now, 0
		}
		b.timers.Now = now

		b.round(events)

		busy := len(b.conns.readable.conns)+len(b.conns.writable.conns) > 0 || b.wills.HaveLate()
		if next, ok := b.nextWork(); !ok {
			planned, wakeAt = 0, time.Time{}
		} else if next != planned || !wakeAt.After(runtimeNow) {
			planned, wakeAt = next, runtimeNow.Add(next.Sub(now))
		}
		coalesce := b.coalescer.afterRound(now, len(events), b.journal.Hurrying() || b.admission.Counts().Busy > 0)
		b.mu.Unlock()
		switch {
		case busy:
			events = b.poller.Poll()
		case coalesce:
			b.journal.Polling.Store(true)
			events = b.poller.Coalesce(runtimeNow.Add(coalesceTime))
			b.journal.Polling.Store(false)
		default:
			events = b.poller.Wait(wakeAt)
		}
	}
}

func (b *Broker) round(events []poll.Event) {
	hurried := b.journal.Hurrying()
	b.settle()
	b.coalescer.answered = b.coalescer.answered && hurried // else no client was waiting to send more
	for _, event := range events {
		b.dispatch(event)
	}
	b.mailbox.deliver()
	b.conns.readable.drain(func(c *conn) bool { return c.mayRun(ledger.Reading) }, b.offerRead)
	b.rates.shared.Serve(b.timers.Now, b.rates.takeTurn)
	b.timers.FireDue(b.timers.Now)
	b.admission.Start(b.timers.Now, b.startHandshake)
	b.wills.PublishLate()
	b.reclaimer.enforce()
	b.sessions.Sweep()
	b.unwritten.settle()
	b.journal.Seal(b.timers.Now) // before the writes, so that the disk works meanwhile
	b.conns.writable.drain(func(c *conn) bool { return c.mayRun(ledger.Writing) }, b.offerWrite)
	b.sender.rate.Serve(b.timers.Now, b.takeWriteTurn)
	if b.transfers.freed {
		b.transfers.resume()
	}
	b.journal.Seal(b.timers.Now)
	b.sender.sentAtOnce = 0
	b.ledger.EndRound()
	b.stats.takeSnapshot()
}

// nextWork returns when the loop must run even if no socket is ready.
func (b *Broker) nextWork() (next clock.Instant, found bool) {
	consider := func(at clock.Instant, ok bool) {
		if ok && (!found || at < next) {
			next, found = at, true
		}
	}
	consider(b.timers.Next())
	consider(b.rates.shared.NextTurn(b.timers.Now))
	consider(b.sender.rate.NextTurn(b.timers.Now))
	consider(b.journal.RetryAt(b.timers.Now))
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
	switch c := b.conns.byFD[event.FD]; {
	case c == nil:
	case c.phase <= handshaking:
		if c.pending != nil {
			b.admission.Readable(c.pending)
		}
	default:
		if event.Ready&poll.Writable != 0 {
			c.socket.Flush()
			b.conns.writable.add(c)
		}
		if event.Ready&poll.Readable != 0 {
			b.conns.readable.add(c)
		}
	}
}

func (b *Broker) shutDown() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.timers.Now = b.timers.Clock.Now()
	b.ports.close()
	b.mailbox.deliver()
	// What was received is acknowledged, so that it is not sent twice.
	_ = b.flushJournal() // the last flush reports a failure
	for c := range b.conns.all {
		b.end(c, EndedByShutdown, packets.ErrServerShuttingDown)
	}
	b.admission.Close()
	b.sessions.WriteAll()
	var err error
	for open := true; open; open = !b.mailbox.closeIfEmpty() {
		b.mailbox.deliver()
		b.retained.WriteAll()
		err = b.flushJournal()
	}
	for c := range b.conns.all {
		b.release(c)
	}
	b.poller.Close()
	b.stats.takeSnapshot()
	return err
}

// settle lets go of all that waited for commits that have finished.
func (b *Broker) settle() {
	if moved := b.journal.Advance(b.timers.Now); !moved {
		return
	}
	b.conns.awaitingSync.drain(always, b.sender.releaseReplies)
	b.injector.Resume()
	if !b.journal.Busy() {
		// Those with the least to say go first, before a flood fills the store again.
		slices.SortStableFunc(b.awaitingStore, func(x, y *conn) int { return cmp.Compare(len(x.partial)>>10, len(y.partial)>>10) })
		b.conns.resumeRead(b.awaitingStore...)
		b.awaitingStore = nil
	}
}

// flushJournal syncs everything and waits, whether or not the store still runs.
func (b *Broker) flushJournal() error {
	for {
		for b.wills.HaveLate() {
			b.wills.PublishLate()
			b.reclaimer.enforce()
		}
		b.journal.AwaitIf(true)
		b.journal.Seal(b.timers.Now)
		err := b.store.Flush()
		b.settle()
		b.unwritten.settle()
		if err != nil || b.journal.Failing() {
			b.injector.Abandon()
			return err
		}
		if !b.journal.Pending() && !b.injector.Waiting() && !b.wills.Waiting() {
			return nil
		}
	}
}
