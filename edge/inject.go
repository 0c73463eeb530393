package edge

import (
	"errors"
	"fmt"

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

// injected holds the injections that wait for the store, and then their receipts.
type injected struct {
	waiting  fifo.Queue[injection]
	receipts fifo.Queue[receipt]
}

// receipt tells the bridge when a command is safe.
type receipt struct {
	after  journal.SyncPoint
	held   *returning.Command
	kept   *kept.Message // nil if no queue has it
	stored func(error)
}

// Inject publishes a message from the upstream, in the order of the calls. One that
// nobody gets is reported. After Run has returned, it is neither published nor stored.
func (b *Broker) Inject(c downlink.Command) {
	posted := b.mailbox.post(func() { b.inject(injection{Message: c.Message, command: &c}) })
	if !posted {
		c.Published()
	}
}

// Announce publishes one of the gateway's reports to local subscribers. If it is
// retained, that is in memory only. It never blocks, and m must not change.
// receipt is zero unless the report is in the buffer.
func (b *Broker) Announce(m message.Message, receipt buffer.Receipt) {
	b.mailbox.post(func() { b.inject(injection{Message: m, report: true, receipt: receipt}) })
}

func (b *Broker) inject(m injection) {
	b.injected.waiting.Push(m)
	b.publishInjected()
}

// publishInjected publishes what waits, as far as the store allows, and hands out
// the receipts that are due.
func (b *Broker) publishInjected() {
	for b.injected.waiting.Len() > 0 {
		result, err := b.tryInjection(b.injected.waiting.Front())
		if errors.Is(err, buffer.ErrBusy) {
			break
		}
		m := b.injected.waiting.Pop()
		if m.account != nil {
			m.account.Add(ledger.SessionMemory, -waitingWillMemory(&m.Message))
		}
		if m.command != nil {
			b.commandPublished(&m, result, err)
		}
	}
	b.sendReceipts()
}

func (b *Broker) commandPublished(m *injection, result outcome, err error) {
	c := m.command
	c.Published()
	if err != nil {
		return // the store has closed, and the upstream still has the command
	}
	if result.receivers == 0 && m.held == nil && !c.Quiet {
		b.reportMissed(c.Upstream, c.Topic)
	}
	r := receipt{held: m.held, kept: result.kept, stored: c.Stored}
	after := b.journal.AwaitIf(c.QoS > 0 || c.Retain) // also for the bridge's record of it
	if c.QoS > 0 && (result.unsynced || m.held != nil) {
		r.after = after
	}
	b.injected.receipts.Push(r)
}

// sendReceipts needs no disk for a command that all its receivers have acknowledged.
func (b *Broker) sendReceipts() {
	for b.injected.receipts.Len() > 0 {
		r := b.injected.receipts.Front()
		taken := b.journal.Failing() && (r.held == nil || r.held.Done()) && (r.kept == nil || r.kept.Deliveries == 0)
		if !b.journal.Synced(r.after) && !taken {
			if b.journal.Settled(r.after) {
				r.stored(buffer.ErrUnavailable)
			}
			return
		}
		b.injected.receipts.Pop().stored(nil)
	}
}

func (b *Broker) reportMissed(upstream, local string) {
	b.store.Report(downlink.Undelivered(b.timers.Stamp(), upstream, "no_subscriber", fmt.Sprintf("no device subscribes to %.200s", local)))
}

// welcomeBack gives a new subscription the commands that have waited for it since the start.
func (b *Broker) welcomeBack(s *session.Session, sub *session.Subscription, key, filter string) {
	if b.settings.ComesDown == nil || !b.settings.ComesDown(filter) {
		return
	}
	name := s.Device
	if key != filter {
		name = key // any member of a shared subscription will do
	}
	b.returning.Subscribed(name, filter, s.Stored(), func(m *kept.Message) {
		if s.MayReceive(m.Topic) && !m.Expired(&b.timers) {
			sub.Deliver(m, false)
		}
	})
}

func (b *Broker) tryInjection(m *injection) (outcome, error) {
	route, from := topicRoute{name: m.Topic}, origin{session: m.willOf, account: m.account, command: m.command, report: m.receipt}
	if m.command != nil {
		from.account = b.ledger.Account(upstreamOwner)
	}
	switch {
	case m.willOf != nil:
		route = b.upstreamRoute(m.Topic)
	case m.report:
	case checkTopicName(m.Topic) != nil || b.tooDeep(m.Topic) || b.settings.policy.Reserved(m.Topic):
		b.log.Warn("a command's topic cannot be published to here", "topic", m.Topic)
		return outcome{}, nil
	case m.Retain && b.hasManyUnwritten(from.account):
		return outcome{}, buffer.ErrBusy // as a device would wait; otherwise it would not be retained
	case m.held == nil && !m.Retain:
		m.held = b.returning.Hold(&m.Message, m.command.Upstream, b.sessions.Subscribers(m.Topic) > 0)
	}
	result, err := b.publish(&m.Message, &route, from)
	if err == nil || errors.Is(err, buffer.ErrBusy) || !route.upstream {
		return result, err
	}
	// Nobody can send a will again, so at least the local subscribers get it.
	route.upstream = false
	result, err = b.publish(&m.Message, &route, from)
	if err == nil {
		b.noteDropped("will_not_buffered", m.account.Device, b.timers.Stamp())
	}
	return result, err
}

// abandonInjected gives up on what a failing disk leaves unpublished.
func (b *Broker) abandonInjected() {
	for b.injected.waiting.Len() > 0 {
		m := b.injected.waiting.Pop()
		if m.command != nil {
			m.command.Published()
		}
	}
}
