package edge

import (
	"errors"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/downlink"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/edge/kept"
	"github.com/pulsegate/pulsegate/edge/session"
)

// Inject publishes a message from the upstream, in the order of the calls. One that
// nobody gets is reported. After Run has returned, it is neither published nor stored.
func (b *Broker) Inject(c downlink.Command) {
	posted := b.mailbox.post(func() { b.injector.add(injection{Message: c.Message, command: &c}) })
	if !posted {
		c.Published()
	}
}

// Announce publishes one of the gateway's reports to local subscribers. If it is
// retained, that is in memory only. It never blocks, and m must not change.
// receipt is zero unless the report is in the buffer.
func (b *Broker) Announce(m message.Message, receipt buffer.Receipt) {
	b.mailbox.post(func() { b.injector.add(injection{Message: m, report: true, receipt: receipt}) })
}

// SeedRetained sets one or more retained messages of QoS 1, before Run.
// They are all set in the loop's first round, so none overwrites a newer value.
// stored is called once all are on disk, on the loop.
func (b *Broker) SeedRetained(messages []message.Message, stored func()) {
	b.mailbox.post(func() {
		for i, m := range messages {
			last := i == len(messages)-1
			b.injector.add(injection{Message: m, command: &downlink.Command{
				Message: m, Quiet: true, Record: func(*buffer.Change) {}, Published: func() {},
				Stored: func(err error) {
					if last && err == nil {
						stored()
					}
				},
			}})
			b.ledger.Written() // all are in memory already, so none is refused for waiting there
		}
	})
}

func (b *Broker) reportMissed(upstream, local string) {
	b.store.Report(downlink.NoSubscriber(b.timers.Stamp(), upstream, local))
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
	case checkTopicName(m.Topic) != nil || b.settings.tooDeep(m.Topic) || b.settings.policy.Reserved(m.Topic):
		b.log.Warn("a command's topic cannot be published to here", "topic", m.Topic)
		return outcome{}, nil
	case m.Retain && b.unwritten.holdsUp(from.account):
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
