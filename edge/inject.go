package edge

import (
	"errors"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/fifo"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/edge/journal"
	"github.com/pulsegate/pulsegate/edge/session"
)

// injection is a message that the broker publishes itself: a will, a command from the
// upstream or a report. It has no connection that could be held back, so it
// waits in memory while the store is busy.
type injection struct {
	message.Message
	willOf *session.Session
	report bool
	done   func(receivers int, err error) // for a command
}

// injected holds the injections that wait for the store, and then their receipts.
type injected struct {
	waiting  fifo.Queue[injection]
	receipts fifo.Queue[receipt]
}

// receipt tells the bridge what became of a command, once that is on disk.
type receipt struct {
	after     journal.SyncPoint
	receivers int
	done      func(receivers int, err error)
}

// Inject publishes a command from the upstream, which is never routed up again.
// Commands are published, and done is called, in the order of the calls: once
// the command is safe here, or with an error if that cannot be promised. A
// retained command counts as having a receiver, and one whose topic is invalid
// or reserved has none. done must not block, and m must not change.
func (b *Broker) Inject(m message.Message, done func(receivers int, err error)) {
	if !b.mailbox.post(func() { b.inject(injection{Message: m, done: done}) }) {
		done(0, ErrStopped)
	}
}

// Announce publishes one of the gateway's reports to local subscribers. If it is
// retained, that is in memory only. It never blocks, and m must not change.
func (b *Broker) Announce(m message.Message) {
	b.mailbox.post(func() { b.inject(injection{Message: m, report: true}) })
}

func (b *Broker) inject(m injection) {
	b.injected.waiting.Push(m)
	b.publishInjected()
}

// publishInjected publishes what waits, as far as the store allows, and hands out
// the receipts that are due.
func (b *Broker) publishInjected() {
	for b.injected.waiting.Len() > 0 {
		m := *b.injected.waiting.Front()
		result, err := b.tryInjection(&m)
		if errors.Is(err, buffer.ErrBusy) {
			break
		}
		b.injected.waiting.Pop()
		if m.done != nil {
			r := receipt{receivers: result.receivers, done: m.done}
			if err != nil {
				r.done = func(int, error) { m.done(0, err) }
			} else if m.QoS > 0 {
				r.after = b.journal.AwaitIf(result.unsynced)
			}
			b.injected.receipts.Push(r)
		}
	}
	for b.injected.receipts.Len() > 0 && b.journal.Settled(b.injected.receipts.Front().after) {
		r := b.injected.receipts.Pop()
		if b.journal.Synced(r.after) {
			r.done(r.receivers, nil)
		} else {
			r.done(r.receivers, buffer.ErrUnavailable)
		}
	}
}

func (b *Broker) tryInjection(m *injection) (outcome, error) {
	route, from := topicRoute{name: m.Topic}, origin{session: m.willOf, gateway: m.report}
	switch {
	case m.willOf != nil:
		route = b.upstreamRoute(m.Topic)
	case m.report:
	case checkTopicName(m.Topic) != nil || b.tooDeep(m.Topic) || b.settings.policy.Reserved(m.Topic):
		b.log.Warn("a command's topic cannot be published to here", "topic", m.Topic)
		return outcome{}, nil
	}
	result, err := b.publish(&m.Message, &route, from)
	if err == nil || errors.Is(err, buffer.ErrBusy) || !route.upstream {
		return result, err
	}
	// Nobody can send a will again, so at least the local subscribers get it.
	route.upstream = false
	result, err = b.publish(&m.Message, &route, from)
	if err == nil {
		b.noteDropped("will_not_buffered", b.timers.Stamp())
	}
	return result, err
}

// abandonInjected gives up on the commands that a failing disk leaves unanswered.
func (b *Broker) abandonInjected() {
	for b.injected.receipts.Len() > 0 {
		b.injected.receipts.Pop().done(0, buffer.ErrUnavailable)
	}
	for b.injected.waiting.Len() > 0 {
		m := b.injected.waiting.Pop()
		if m.done != nil {
			m.done(0, buffer.ErrUnavailable)
		}
	}
}
