package link

import (
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer/message/packet"
)

const (
	// The most aliases that are used, however many the broker allows.
	maxAliases = 4096
	// What an alias can add to a packet: its property, and a byte in each of two lengths.
	aliasOverhead = 5
	// Brokers allow few aliases, and to take turns with them would cost more than it
	// saves. So a topic keeps its alias until it has been idle for this long.
	aliasIdle = 10 * time.Minute
)

// aliases shortens the topics of one connection (MQTT 5.0, 3.3.2.3.4).
type aliases struct {
	limit   int
	slots   []aliasSlot // alias n is at n-1
	byTopic map[string]int
	pending map[uint16]int  // by the identifier of the publish that sets it
	once    map[string]bool // topics that have been seen, and have no alias
	hand    int             // the next slot to consider for reuse
}

type aliasSlot struct {
	topic     string
	used      time.Time
	setBy     uint16
	confirmed bool
}

func newAliases(limit int) *aliases {
	return &aliases{limit: min(limit, maxAliases), byTopic: map[string]int{}, pending: map[uint16]int{}, once: map[string]bool{}}
}

// apply gives p an alias, if it has earned one. The topic is left out only once a
// publish with both was accepted: a broker may not note the alias of one that it refuses.
func (a *aliases) apply(p *packet.Publish, now time.Time) {
	i, ok := a.byTopic[p.Topic]
	if !ok {
		i, ok = a.assign(p.Topic, now)
	}
	if !ok {
		return
	}
	slot := &a.slots[i]
	slot.used, p.Alias = now, uint16(i+1)
	if slot.confirmed {
		p.Topic = ""
	} else if slot.setBy == 0 && p.ID != 0 {
		slot.setBy, a.pending[p.ID] = p.ID, i
	}
}

// assign finds a slot for a topic that comes for the second time.
func (a *aliases) assign(topic string, now time.Time) (i int, ok bool) {
	if len(topic) <= aliasOverhead || len(topic) > 256 {
		return 0, false
	}
	if !a.once[topic] {
		if len(a.once) >= maxAliases {
			clear(a.once)
		}
		a.once[strings.Clone(topic)] = true
		return 0, false
	}
	i = len(a.slots)
	if i < a.limit {
		a.slots = append(a.slots, aliasSlot{})
	} else {
		i, a.hand = a.hand, (a.hand+1)%a.limit
		if a.slots[i].setBy != 0 || now.Sub(a.slots[i].used) < aliasIdle {
			return 0, false
		}
		delete(a.byTopic, a.slots[i].topic)
	}
	topic = strings.Clone(topic)
	a.slots[i], a.byTopic[topic] = aliasSlot{topic: topic}, i
	return i, true
}

func (a *aliases) answered(ack Ack) {
	if i, ok := a.pending[ack.ID]; ok {
		delete(a.pending, ack.ID)
		a.slots[i].setBy, a.slots[i].confirmed = 0, ack.Refusal == nil
	}
}
