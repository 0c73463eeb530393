package edge

import (
	"errors"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message"
)

// ownMessage is one that the broker publishes itself: a will, a command from the
// upstream or a report. It has no connection that could be held back, so it
// waits in memory while the store is busy.
type ownMessage struct {
	message.Message
	willOf *session
	report bool
	done   func(receivers int, err error) // for a command
}

// receipt tells the bridge what became of a command, once that is on disk.
type receipt struct {
	after     epoch
	receivers int
	done      func(receivers int, err error)
}

// Inject publishes a command from the upstream, which is never routed up again.
// Commands are published, and done is called, in the order of the calls: once
// the command is safe here, or with an error if that cannot be promised. A
// retained command counts as having a receiver, and one whose topic is invalid
// or reserved has none. done must not block, and m must not change.
func (b *Broker) Inject(m message.Message, done func(receivers int, err error)) {
	if !b.mailbox.post(func() { b.enqueueOwn(ownMessage{Message: m, done: done}) }) {
		done(0, ErrStopped)
	}
}

// Announce publishes one of the gateway's reports to local subscribers. If it is
// retained, that is in memory only. It never blocks, and m must not change.
func (b *Broker) Announce(m message.Message) {
	b.mailbox.post(func() { b.enqueueOwn(ownMessage{Message: m, report: true}) })
}

func (b *Broker) enqueueOwn(m ownMessage) {
	b.ownWaiting.Push(m)
	b.publishOwn()
}

// publishOwn publishes what waits, as far as the store allows, and hands out
// the receipts that are due.
func (b *Broker) publishOwn() {
	for b.ownWaiting.Len() > 0 {
		m := *b.ownWaiting.Front()
		result, err := b.tryOwn(&m)
		if errors.Is(err, buffer.ErrBusy) {
			break
		}
		b.ownWaiting.Pop()
		if m.done != nil {
			r := receipt{receivers: result.receivers, done: m.done}
			if err != nil {
				r.done = func(int, error) { m.done(0, err) }
			} else if m.QoS > 0 {
				r.after = b.whenSafe(result)
			}
			b.receipts.Push(r)
		}
	}
	for b.receipts.Len() > 0 && b.receipts.Front().after <= b.journal.settled {
		if r := b.receipts.Pop(); r.after <= b.journal.synced {
			r.done(r.receivers, nil)
		} else {
			r.done(r.receivers, buffer.ErrUnavailable)
		}
	}
}

func (b *Broker) tryOwn(m *ownMessage) (outcome, error) {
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
	if result, err = b.publish(&m.Message, &route, from); err == nil {
		b.noteDropped(droppedWill, b.clock.StampAt(b.now))
	}
	return result, err
}

// abandonOwn gives up on the commands that a failing disk leaves unanswered.
func (b *Broker) abandonOwn() {
	for b.receipts.Len() > 0 {
		b.receipts.Pop().done(0, buffer.ErrUnavailable)
	}
	for b.ownWaiting.Len() > 0 {
		if m := b.ownWaiting.Pop(); m.done != nil {
			m.done(0, buffer.ErrUnavailable)
		}
	}
}
