package retained

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/edge/deadline"
	"github.com/pulsegate/pulsegate/edge/kept"
	"github.com/pulsegate/pulsegate/edge/ledger"
)

// Each visits the messages that have not expired, oldest first. The gateway's own have no account.
func (s *Store) Each(visit func(*kept.Message, *ledger.Account, buffer.Receipt)) {
	for e := s.byAge.newer; e != &s.byAge; e = e.newer {
		if !e.Expired(s.timers) {
			visit(e.Message, e.account, e.receipt)
		}
	}
}

// Version rises with each message that is retained.
func (s *Store) Version() uint64 { return s.order }

// Selection is the messages that a filter selected, oldest first. It keeps none
// of them alive: one that is replaced or removed meanwhile is left out.
type Selection struct {
	entries []*entry
	timers  *deadline.Schedule
}

// Select finds what filter selects among the messages as of a version. It gives
// up, and returns nil, if that means looking at more than limit of them.
func (s *Store) Select(filter string, version uint64, limit int) *Selection {
	found := &Selection{timers: s.timers}
	wildcard := strings.IndexAny(filter, "+#")
	prefix := filter
	if wildcard >= 0 {
		prefix = filter[:wildcard]
	}
	consider := func(e *entry) {
		if e != nil && e.order <= version && topic.Match(filter, e.Topic) {
			found.entries = append(found.entries, e)
		}
	}
	if exact := strings.TrimSuffix(prefix, "/"); wildcard < 0 {
		consider(s.get(filter))
		return found
	} else if exact != "" {
		consider(s.get(exact)) // a/# selects a
	}
	s.probe.Topic = prefix
	s.byTopic.Ascend(&s.probe, func(e *entry) bool {
		if !strings.HasPrefix(e.Topic, prefix) {
			return false
		}
		consider(e)
		limit--
		return limit >= 0
	})
	if limit < 0 {
		return nil
	}
	slices.SortFunc(found.entries, func(x, y *entry) int { return cmp.Compare(x.order, y.order) })
	return found
}

// Memory returns what the selection takes.
func (f *Selection) Memory() int64 { return 8 * int64(cap(f.entries)) }

// Next returns the next message, or nil.
func (f *Selection) Next() *kept.Message {
	for len(f.entries) > 0 {
		m := f.entries[0].Message
		f.entries[0], f.entries = nil, f.entries[1:]
		if m != nil && !m.Expired(f.timers) {
			return m
		}
	}
	return nil
}
