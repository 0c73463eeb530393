package session

import (
	"cmp"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/buffer/message"
)

// pick chooses who gets a shared subscription's next message: in turn among the
// members that keep up, else the one least behind, else an absent one.
func (g *group) pick(m *message.Message) *Subscription {
	var best *Subscription
	for i := range g.members {
		sub := g.members[(g.next+i)%len(g.members)]
		switch s := sub.session; {
		case !s.MayReceive(m.Topic):
		case s.Conn == nil:
			if best == nil && min(m.QoS, sub.QoS) > 0 {
				best = sub
			}
		case best == nil || best.session.Conn == nil || s.queue.waiting.Len() < best.session.queue.waiting.Len():
			best = sub
		}
		if best != nil && best.session.Conn != nil && best.session.queue.waiting.Len() == 0 {
			break
		}
	}
	if best != nil {
		g.next = best.place + 1
	}
	return best
}

// A choice looks at every member of a group. So it serves for one more message for each
// this many members, or a long queue in a large group would hold the loop for seconds.
const membersPerMessage = 8

// handover finds the members that take over the shared messages of a session that ends.
type handover map[*group]choice

type choice struct {
	member *Subscription
	uses   int // that are left
}

// heir returns nil if d has none. A QoS 2 message that was sent must not have one. [MQTT-4.8.2-5]
func (h handover) heir(t *Table, d *Delivery) *Subscription {
	if d.via == nil || d.QoS == 2 && d.Dup {
		return nil
	}
	g, ok := t.groups.Get(d.via.share)
	if !ok {
		return nil
	}
	c := h[g]
	if c.uses == 0 {
		c = choice{slices.MinFunc(g.members, betterHeir), 1 + len(g.members)/membersPerMessage}
	}
	c.uses--
	h[g] = c
	switch s := c.member.session; {
	case s.Conn == nil && min(d.Kept.QoS, c.member.QoS) == 0:
		return nil
	case !s.MayReceive(d.Kept.Topic):
		return g.pick(&d.Kept.Message)
	}
	return c.member
}

// betterHeir prefers the connected member that is least behind. Of the absent, it prefers
// the one that expires last, so that messages do not pass through each as they expire in turn.
func betterHeir(x, y *Subscription) int {
	a, b := x.session, y.session
	switch {
	case a.Conn != nil && b.Conn != nil:
		return cmp.Compare(a.queue.waiting.Len(), b.queue.waiting.Len())
	case a.Conn != nil:
		return -1
	case b.Conn != nil:
		return 1
	}
	return cmp.Or(cmp.Compare(min(y.QoS, 1), min(x.QoS, 1)), cmp.Compare(b.timeLeft(), a.timeLeft()))
}

func (s *Session) timeLeft() time.Duration { return s.Expiry - s.table.Timers.Age(s.left) }
