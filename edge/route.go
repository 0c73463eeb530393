package edge

import (
	"bytes"
	"slices"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message"
)

// origin says where a message comes from. The zero origin is the upstream.
type origin struct {
	session  *session // the publisher's, or the one whose will it is
	packetID uint16   // if a client waits for an acknowledgement
	gateway  bool     // a report, which is retained in memory only
}

// outcome is what became of a published message.
type outcome struct {
	receivers int
	pressed   *session // a receiver that the outgoing rate keeps from catching up
	unsynced  bool     // it is not safe until the next sync
}

// target is one session that a message goes to.
type target struct {
	session *session
	delivery
}

func (b *Broker) upstreamRoute(name string) topicRoute {
	route := topicRoute{name: name}
	if b.settings.Route != nil {
		route.lane, route.upstream = b.settings.Route(name)
	}
	return route
}

// publish is the one path of every message. It first gathers all that the
// message changes on disk into one Change, and only if the store takes that does
// it change anything in memory. m's payload is copied if it is kept.
func (b *Broker) publish(m *message.Message, route *topicRoute, from origin) (outcome, error) {
	change := &b.journal.message
	change.Reset()
	if route.upstream {
		change.Append(route.lane, from.session.device, b.now, m)
	}
	exactlyOnce := m.QoS == 2 && from.packetID != 0 && from.session.stored()
	if exactlyOnce {
		change.Put(buffer.Sessions, receivedRow(from.session.number, from.packetID), []byte{})
	}
	var k *kept // made only if the message outlives this call
	var retain retainPlan
	if m.Retain {
		var err error
		if retain, err = b.planRetain(change, m, route.name, from); err != nil {
			return outcome{}, err
		}
		k = retain.put
	}
	b.findTargets(m, route, from.session)
	defer clear(b.targets)
	for i := range b.targets {
		if t := &b.targets[i]; t.qos > 0 {
			if k == nil {
				k = b.keep(m, route.name)
			}
			t.kept = k
			b.prepare(change, t.session, &t.delivery)
			exactlyOnce = exactlyOnce || t.qos == 2 && t.session.stored()
		}
	}

	result := outcome{receivers: len(b.targets), unsynced: retain.unsynced || !change.Empty()}
	if result.unsynced && b.journal.failing && from.packetID != 0 {
		return outcome{}, buffer.ErrUnavailable
	}
	if !change.Empty() {
		if err := b.journal.submitMessage(); err != nil {
			return outcome{}, err
		}
	}

	if exactlyOnce && k != nil {
		k.gate = b.journal.await()
	}
	if b.applyRetain(route.name, retain); retain.stands {
		result.receivers++ // whoever subscribes later
	}
	for i := range b.targets {
		t := &b.targets[i]
		if t.qos == 0 && b.sendAtOnce(t.session, m, &t.delivery) {
			continue
		}
		if k == nil {
			k = b.keep(m, route.name)
		}
		t.kept = k
		b.enqueue(t.session, t.delivery)
	}
	for i := range b.targets {
		s := b.targets[i].session
		if b.trimQueue(s); b.isPressed(s) {
			result.pressed = s
		}
	}
	b.trimQueues()
	return result, nil
}

func (b *Broker) whenSafe(result outcome) epoch {
	if !result.unsynced {
		return 0
	}
	return b.journal.await()
}

// keep copies a message out of the read buffer. Its properties are its own already.
func (b *Broker) keep(m *message.Message, name string) *kept {
	return newKept(message.Message{
		Topic: name, Payload: bytes.Clone(m.Payload), QoS: m.QoS, Retain: m.Retain, Properties: m.Properties,
	}, b.clock.StampAt(b.now), b.published)
}

// findTargets fills b.targets. A session whose subscriptions overlap gets one
// message, at their highest QoS and with all their identifiers.
func (b *Broker) findTargets(m *message.Message, route *topicRoute, publisher *session) {
	if version := b.groups.Version(); route.version != version {
		route.groups, route.version = b.groups.Match(route.name), version
	}
	b.published++
	b.targets = b.targets[:0]
	for _, g := range route.groups {
		b.work += len(g.members)
		if g.shared {
			if sub := g.pick(m.QoS); sub != nil {
				b.targets = append(b.targets, target{sub.session, sub.deliveryOf(m)})
			}
			continue
		}
		for _, sub := range g.members {
			s, d := sub.session, sub.deliveryOf(m)
			switch {
			case sub.noLocal && s == publisher, d.qos == 0 && s.conn == nil:
			case s.matched == b.published:
				b.targets[s.target].merge(d)
			default:
				s.matched, s.target = b.published, len(b.targets)
				b.targets = append(b.targets, target{s, d})
			}
		}
	}
}

func (d *delivery) merge(other delivery) {
	d.qos, d.retain = max(d.qos, other.qos), d.retain || other.retain
	switch {
	case other.via == nil:
	case d.via == nil:
		d.via = other.via
	case len(d.via.ids) == 1: // still the subscription's own
		d.via = &via{ids: slices.Concat(d.via.ids, other.via.ids)}
	default:
		d.via.ids = append(d.via.ids, other.via.ids...)
	}
}
