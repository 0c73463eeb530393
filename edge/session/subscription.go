package session

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/edge/index"
	"github.com/pulsegate/pulsegate/edge/journal"
	"github.com/pulsegate/pulsegate/edge/kept"
	"github.com/pulsegate/pulsegate/edge/shrink"
)

const sharePrefix = "$share/"

// group is all the subscriptions with one filter.
type group struct {
	key     string // the filter as subscribed, with any $share/name/
	filter  string
	shared  bool
	members []*Subscription
	next    int // whose turn it is, if shared
}

// Subscription is one session's filter.
type Subscription struct {
	Options
	session     *Session
	group       *group
	place       int // in the group
	via         *via
	replayWaits bool // a replay for it is queued, and has not begun
}

// Options are those of MQTT 5.0, 3.8.3.1, that outlast the SUBSCRIBE.
type Options struct {
	ID                         uint32
	QoS                        byte
	NoLocal, RetainAsPublished bool
}

// subscriptionMemory is reckoned as if no other had the same filter.
func subscriptionMemory(key string) int64 {
	const overhead = 272
	return overhead + index.Cost(key)
}

// Subscribed reports whether s has a subscription with that filter.
func (s *Session) Subscribed(key string) bool { return s.subscriptions[key] != nil }

// CheckSubscribe says why s has no room for a new filter, if it has none.
func (s *Session) CheckSubscribe(key string) error {
	if len(s.subscriptions) >= s.table.MaxSubscriptions {
		return errors.New("limits.max_subscriptions is reached")
	}
	return s.checkRoom(subscriptionMemory(key), subscriptionRowSize(key))
}

// Subscribe adds or changes a subscription. key is well formed, and is copied.
func (s *Session) Subscribe(key string, options Options) *Subscription {
	sub := s.subscriptions[key]
	if sub == nil {
		sub = s.addSubscription(strings.Clone(key))
	} else if sub.Options == options {
		return sub // a device that subscribes again on each connection costs no sync
	}
	sub.setOptions(options)
	sub.store()
	return sub
}

// AwaitSubscriptions asks for a sync, if a change to them is not yet on disk.
func (s *Session) AwaitSubscriptions() journal.SyncPoint {
	return s.table.Journal.AwaitIf(!s.table.Journal.Synced(s.subscribed))
}

func (s *Session) addSubscription(key string) *Subscription {
	g, ok := s.table.groups.Get(key)
	if !ok {
		g = &group{key: key}
		g.filter, g.shared, _ = SplitShare(key)
		s.table.groups.Add(key, g.filter, g)
	}
	sub := &Subscription{session: s, group: g, place: len(g.members)}
	g.members = append(g.members, sub)
	if s.subscriptions == nil {
		s.subscriptions = map[string]*Subscription{}
	}
	s.subscriptions[g.key] = sub
	s.table.counts.Subscriptions++
	s.charge(subscriptionMemory(key), subscriptionRowSize(key))
	return sub
}

// Unsubscribe removes a subscription that s has.
func (s *Session) Unsubscribe(key string) {
	sub := s.subscriptions[key]
	g := sub.group
	last := len(g.members) - 1
	g.members[sub.place] = g.members[last]
	g.members[sub.place].place = sub.place
	g.members[last] = nil
	g.members = shrink.Slice(g.members[:last])
	if last == 0 {
		s.table.groups.Remove(g.key, g.filter)
	}
	s.subscriptions = shrink.Delete(s.subscriptions, key, &s.peak.subscriptions)
	s.table.counts.Subscriptions--
	s.charge(-subscriptionMemory(key), 0)
	s.deleteRow(subscriptionRow(s.number, key), subscriptionRowSize(key))
	if s.Stored() {
		s.subscribed = s.table.Journal.Open()
	}
}

func (sub *Subscription) deliveryOf(m *message.Message) Delivery {
	return Delivery{QoS: min(m.QoS, sub.QoS), Retain: m.Retain && sub.RetainAsPublished, via: sub.via}
}

// Deliver queues a message that the broker already has.
func (sub *Subscription) Deliver(m *kept.Message, asRetained bool) {
	s, d := sub.session, sub.deliveryOf(&m.Message)
	d.Kept, d.Retain = m, d.Retain || asRetained
	s.table.published++
	s.Prepare(&s.table.Journal.State, &d)
	s.gate(&d)
	s.Enqueue(d)
	s.Trim()
}

// Target is one session that a message goes to.
type Target struct {
	Session *Session
	Delivery
}

// Matches remembers the subscriptions that select one topic.
type Matches struct {
	groups  []*group
	version uint64 // of the index that gave them
}

// Memory returns what m may keep alive.
func (m *Matches) Memory() int64 { return 8 * int64(len(m.groups)) }

// HasSubscribers reports whether any subscription selects name.
func (t *Table) HasSubscribers(name string) bool {
	t.unpackSubscribers(name)
	groups, _ := t.groups.Match(name)
	return len(groups) > 0
}

// Work returns what a message to name costs: the steps of the search, and the subscriptions that it finds.
func (t *Table) Work(name string) int {
	t.unpackSubscribers(name)
	groups, work := t.groups.Match(name)
	for _, g := range groups {
		work += len(g.members)
	}
	return work
}

// Targets returns who gets m, valid until the next call, and the Work that
// it took. A session whose subscriptions overlap gets one message, at their
// highest QoS and with all their identifiers.
func (t *Table) Targets(m *message.Message, cached *Matches, publisher *Session) (_ []Target, work int) {
	if m.QoS > 0 {
		t.unpackSubscribers(m.Topic)
	}
	if version := t.groups.Version(); cached.version != version {
		cached.groups, work = t.groups.Match(m.Topic)
		cached.version = version
	}
	t.published++
	t.targets = t.targets[:0]
	for _, g := range cached.groups {
		work += len(g.members)
		if g.shared {
			sub := g.pick(m)
			if sub != nil {
				t.targets = append(t.targets, Target{sub.session, sub.deliveryOf(m)})
			}
			continue
		}
		for _, sub := range g.members {
			s, d := sub.session, sub.deliveryOf(m)
			switch {
			case sub.NoLocal && s == publisher, d.QoS == 0 && s.Conn == nil, !s.MayReceive(m.Topic):
			case s.matched == t.published:
				t.targets[s.target].merge(d)
			default:
				s.matched, s.target = t.published, len(t.targets)
				t.targets = append(t.targets, Target{s, d})
			}
		}
	}
	return t.targets, work
}

// SplitShare returns the filter proper.
func SplitShare(key string) (filter string, shared bool, err error) {
	filter = key
	if rest, ok := strings.CutPrefix(key, sharePrefix); ok {
		var name string
		name, filter, _ = strings.Cut(rest, "/")
		if topic.CheckName(name) != nil {
			return "", true, errors.New("a shared subscription's name is empty or holds a wildcard")
		}
		shared = true
	}
	if err := topic.CheckFilter(filter); err != nil {
		return "", shared, fmt.Errorf("bad topic filter: %w", err)
	}
	return filter, shared, nil
}

func (sub *Subscription) setOptions(o Options) {
	sub.Options, sub.via = o, nil
	if o.ID == 0 && !sub.group.shared {
		return
	}
	sub.via = &via{}
	if o.ID != 0 {
		sub.via.ids = []uint32{o.ID}
	}
	if sub.group.shared {
		sub.via.share = sub.group.key
	}
}

func (d *Delivery) merge(other Delivery) {
	d.QoS, d.Retain = max(d.QoS, other.QoS), d.Retain || other.Retain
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
