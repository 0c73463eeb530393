package edge

import (
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/fifo"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/edge/wire"
)

const (
	sharePrefix = "$share/"
	// A subscription is reckoned at its bytes and this much for each level. One
	// session may take a quarter of what all may.
	indexLevelOverhead = 256
	indexMemory        = 128 << 20
)

// The retain handling option (MQTT 5.0, 3.8.3.1).
const (
	retainedAlways = iota
	retainedIfNew
)

// group is all the subscriptions with one filter.
type group struct {
	key     string // the filter as subscribed, with any $share/name/
	filter  string
	shared  bool
	members []*subscription
	next    int // whose turn it is, if shared
}

type subscription struct {
	session *session
	group   *group
	place   int // in the group
	via     *via
	options
}

type options struct {
	id                uint32
	qos               byte
	noLocal           bool
	retainAsPublished bool
}

func (sub *subscription) deliveryOf(m *message.Message) delivery {
	return delivery{qos: min(m.QoS, sub.qos), retain: m.Retain && sub.retainAsPublished, via: sub.via}
}

// pick chooses who gets a shared subscription's next message: in turn among the
// members that keep up, else the one least behind, else an absent one.
func (g *group) pick(qos byte) *subscription {
	var best *subscription
	for i := range g.members {
		sub := g.members[(g.next+i)%len(g.members)]
		switch s := sub.session; {
		case s.conn == nil:
			if best == nil && min(qos, sub.qos) > 0 {
				best = sub
			}
		case best == nil || best.session.conn == nil || s.outbox.waiting.Len() < best.session.outbox.waiting.Len():
			best = sub
		}
		if best != nil && best.session.conn != nil && best.session.outbox.waiting.Len() == 0 {
			break
		}
	}
	if best != nil {
		g.next = best.place + 1
	}
	return best
}

// splitShare returns the filter proper.
func splitShare(key string) (filter string, shared bool, err error) {
	filter = key
	if rest, ok := strings.CutPrefix(key, sharePrefix); ok {
		var name string
		if name, filter, _ = strings.Cut(rest, "/"); topic.CheckName(name) != nil {
			return "", true, because(packets.ErrMalformedPacket, "a shared subscription's name is empty or holds a wildcard")
		}
		shared = true
	}
	if err := topic.CheckFilter(filter); err != nil {
		return "", shared, because(packets.ErrMalformedPacket, "bad topic filter: "+err.Error())
	}
	return filter, shared, nil
}

func checkFilters(requests []packets.Subscription) error {
	for _, request := range requests {
		if _, shared, err := splitShare(request.Filter); err != nil {
			return err
		} else if shared && request.NoLocal {
			return packets.ErrProtocolViolationInvalidSharedNoLocal
		}
	}
	return nil
}

func (b *Broker) handleSubscribe(c *conn, f wire.Frame) error {
	id, requests, err := b.decoder.Subscribe(c.version, f)
	if err != nil {
		return err
	}
	if err := checkFilters(requests); err != nil {
		return err
	}
	s := c.session
	if b.journal.busy != nil && s.stored() {
		return buffer.ErrBusy // its retained messages would pile up in memory
	}
	if c.presence != nil {
		c.presence.Subscribed(s.will != nil || s.expiry != 0)
	}
	answer := reply{kind: packets.Suback}
	reasons := make([]byte, len(requests))
	for i, request := range requests {
		if b.work > subscribeWork {
			b.log.Warn("refused a subscription: its SUBSCRIBE has searched too many retained messages", "device", s.device)
			reasons[i] = packets.ErrQuotaExceeded.Code
			continue
		}
		wanted := options{
			id: uint32(request.Identifier), qos: request.Qos,
			noLocal: request.NoLocal || c.bridge, retainAsPublished: request.RetainAsPublished || c.bridge,
		}
		sub := s.subscriptions[request.Filter]
		isNew := sub == nil
		if isNew {
			if reasons[i] = b.vetSubscription(c, request.Filter); wire.Failed(reasons[i]) {
				continue
			}
			b.prepareSys(request.Filter)
			sub = b.subscribe(s, strings.Clone(request.Filter))
		}
		if isNew || sub.options != wanted {
			sub.setOptions(wanted)
			b.storeSubscription(sub)
		}
		// A device that subscribes again on each connection costs no sync.
		if s.stored() && s.subscribed > b.journal.synced {
			answer.after = b.journal.await()
		}
		reasons[i] = request.Qos
		if !sub.group.shared && (request.RetainHandling == retainedAlways || request.RetainHandling == retainedIfNew && isNew) {
			b.sendRetained(sub)
		}
	}
	answer.packet = wire.Suback(c.version, id, reasons)
	b.reply(c, answer)
	return nil
}

// vetSubscription returns the reason code for a filter that is well formed.
func (b *Broker) vetSubscription(c *conn, key string) byte {
	s, cost := c.session, indexCost(key)
	filter, _, _ := splitShare(key)
	switch {
	case b.tooDeep(filter):
		b.log.Warn("refused a topic with more levels than limits.max_topic_levels", "device", s.device)
		return packets.ErrTopicFilterInvalid.Code
	case !b.settings.policy.MaySubscribe(s.client(), filter):
		b.noteRefusal(c, s.sessionKey, "subscribe", filter)
		return packets.ErrNotAuthorized.Code
	case len(s.subscriptions) >= b.settings.Limits.MaxSubscriptions:
		b.log.Warn("refused a subscription: limits.max_subscriptions is reached", "device", s.device)
	case s.indexBytes+cost > indexMemory/4 || b.usage.indexMemory+cost > indexMemory:
		b.log.Warn("refused a subscription: the memory for subscriptions is used up", "device", s.device)
	case s.stored() && !b.usage.fitsSessionRow(subscriptionRowSize(key)):
		b.log.Warn("refused a subscription: the sessions' share of buffer.max_size is used up", "device", s.device)
	default:
		return packets.CodeSuccess.Code
	}
	return packets.ErrQuotaExceeded.Code
}

func indexCost(key string) int { return len(key) + (strings.Count(key, "/")+1)*indexLevelOverhead }

// subscribe adds a subscription that s does not have. key is well formed.
func (b *Broker) subscribe(s *session, key string) *subscription {
	g, ok := b.groups.Get(key)
	if !ok {
		g = &group{key: key}
		g.filter, g.shared, _ = splitShare(key)
		b.groups.Add(key, g.filter, g)
	}
	sub := &subscription{session: s, group: g, place: len(g.members)}
	g.members = append(g.members, sub)
	if s.subscriptions == nil {
		s.subscriptions = map[string]*subscription{}
	}
	s.subscriptions[g.key] = sub
	b.accountSubscription(sub, 1)
	return sub
}

func (sub *subscription) setOptions(o options) {
	sub.options, sub.via = o, nil
	if o.id == 0 && !sub.group.shared {
		return
	}
	sub.via = &via{}
	if o.id != 0 {
		sub.via.ids = []uint32{o.id}
	}
	if sub.group.shared {
		sub.via.share = sub.group.key
	}
}

func (b *Broker) unsubscribe(sub *subscription) {
	s, g := sub.session, sub.group
	last := len(g.members) - 1
	g.members[sub.place] = g.members[last]
	g.members[sub.place].place = sub.place
	g.members[last], g.members = nil, g.members[:last]
	if last == 0 {
		b.groups.Remove(g.key, g.filter)
	}
	delete(s.subscriptions, g.key)
	b.accountSubscription(sub, -1)
	if s.stored() {
		b.journal.state.Delete(buffer.Sessions, subscriptionRow(s.number, g.key))
		s.subscribed = b.journal.open
	}
}

func (b *Broker) accountSubscription(sub *subscription, sign int) {
	s, key := sub.session, sub.group.key
	b.stats.Subscriptions += sign
	s.indexBytes += sign * indexCost(key)
	b.usage.indexMemory += sign * indexCost(key)
	if s.stored() {
		b.usage.sessionRows += int64(sign) * subscriptionRowSize(key)
	}
}

func (b *Broker) handleUnsubscribe(c *conn, f wire.Frame) error {
	id, requests, err := b.decoder.Unsubscribe(c.version, f)
	if err != nil {
		return err
	}
	if err := checkFilters(requests); err != nil {
		return err
	}
	s := c.session
	reasons := make([]byte, len(requests))
	for i, request := range requests {
		if sub := s.subscriptions[request.Filter]; sub != nil {
			b.unsubscribe(sub)
		} else {
			reasons[i] = packets.CodeNoSubscriptionExisted.Code
		}
	}
	answer := reply{kind: packets.Unsuback, packet: wire.Unsuback(c.version, id, reasons)}
	if s.subscribed > b.journal.synced {
		answer.after = b.journal.await()
	}
	b.reply(c, answer)
	return nil
}

// applyAccess takes from s whatever it may no longer read. An absent session
// waits until it returns, since it may come by another listener.
func (b *Broker) applyAccess(s *session, unconfined bool) {
	policy := b.settings.policy
	if s.checkedBy == policy && s.unconfined == unconfined {
		return
	}
	s.checkedBy, s.unconfined = policy, unconfined
	for _, sub := range s.subscriptions {
		if !policy.MaySubscribe(s.client(), sub.group.filter) {
			b.log.Warn("removed a subscription that access no longer allows", "device", s.device, "topic", sub.group.key)
			b.unsubscribe(sub)
		}
	}
	box := &s.outbox
	for i := box.flight.Len() - 1; i >= box.resent; i-- {
		if d := &box.flight.Items()[i]; !d.released && !policy.MaySubscribe(s.client(), d.Topic) {
			b.drop(s, box.land(i), droppedAccess)
		}
	}
	var allowed fifo.Queue[delivery]
	for _, d := range box.waiting.Items() {
		if policy.MaySubscribe(s.client(), d.Topic) {
			allowed.Push(d)
		} else {
			b.drop(s, d, droppedAccess)
		}
	}
	box.waiting = allowed
}
