package edge

import (
	"errors"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/downlink"
	"github.com/pulsegate/pulsegate/buffer/fifo"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/edge/journal"
	"github.com/pulsegate/pulsegate/edge/kept"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/returning"
	"github.com/pulsegate/pulsegate/edge/session"
)

// injection is a message that the broker publishes itself: a will, a command from the
// upstream or a report. It has no connection that could be held back, so it
// waits in memory while the store is busy.
type injection struct {
	message.Message
	willOf  *session.Session
	account *ledger.Account // charged for a will while it waits
	report  bool
	receipt buffer.Receipt // of a report that is in the buffer
	command *downlink.Command
	held    *returning.Command // set if the command also waits for a subscriber that is expected back
}

// injector publishes injections in order, and tells the bridge when its commands are safe.
type injector struct {
	journal *journal.Journal
	try     func(*injection) (outcome, error)
	missed  func(upstream, local string)

	waiting     fifo.Queue[injection]
	unconfirmed fifo.Queue[confirmation]
}

// confirmation is owed to the bridge for a command that has been published.
type confirmation struct {
	after  journal.SyncPoint
	held   *returning.Command
	kept   *kept.Message // nil if no queue has it
	stored func(error)
}

func (q *injector) add(m injection) {
	q.waiting.Push(m)
	q.publish()
}

// publish publishes what waits, as far as the store allows, and sends
// the confirmations that are due.
func (q *injector) publish() {
	for q.waiting.Len() > 0 {
		result, err := q.try(q.waiting.Front())
		if errors.Is(err, buffer.ErrBusy) {
			break
		}
		m := q.waiting.Pop()
		if m.account != nil {
			m.account.Add(ledger.SessionMemory, -waitingWillMemory(&m.Message))
		}
		if m.command != nil {
			q.commandPublished(&m, result, err)
		}
	}
	q.confirm()
}

func (q *injector) commandPublished(m *injection, result outcome, err error) {
	c := m.command
	c.Published()
	if err != nil {
		return // the store has closed, and the upstream still has the command
	}
	switch {
	case result.receivers > 0 || m.held != nil || c.Quiet:
	case c.Missed != nil:
		c.Missed()
	default:
		q.missed(c.Upstream, c.Topic)
	}
	r := confirmation{held: m.held, kept: result.kept, stored: c.Stored}
	after := q.journal.AwaitIf(c.QoS > 0 || c.Retain) // also for the bridge's record of it
	if c.QoS > 0 && (result.unsynced || m.held != nil) {
		r.after = after
	}
	q.unconfirmed.Push(r)
}

// confirm needs no disk for a command that all its receivers have acknowledged.
func (q *injector) confirm() {
	for q.unconfirmed.Len() > 0 {
		r := q.unconfirmed.Front()
		taken := q.journal.Failing() && (r.held == nil || r.held.Done()) && (r.kept == nil || r.kept.Deliveries == 0)
		if !q.journal.Synced(r.after) && !taken {
			if q.journal.Settled(r.after) {
				r.stored(buffer.ErrUnavailable)
			}
			return
		}
		q.unconfirmed.Pop().stored(nil)
	}
}

// abandon gives up on what a failing disk leaves unpublished.
func (q *injector) abandon() {
	for q.waiting.Len() > 0 {
		m := q.waiting.Pop()
		if m.command != nil {
			m.command.Published()
		}
	}
}
