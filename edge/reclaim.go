package edge

import (
	"cmp"
	"slices"

	"github.com/pulsegate/pulsegate/edge/kept"
	"github.com/pulsegate/pulsegate/edge/ledger"
)

// enforce makes the heaviest give way, if anything is past its limit. It may end
// any connection or session, so it runs between packets.
func (b *Broker) enforce() {
	if b.ledger.HasGrown() {
		b.ledger.Enforce(b.reclaim)
	}
}

func (b *Broker) reclaim(victim *ledger.Account, r ledger.Resource, amount int64) {
	goal := max(victim.Used(r)-amount, 0)
	enough := func() bool { return victim.Used(r) <= goal }
	switch r {
	case ledger.QueueMemory, ledger.QueueDisk:
		b.sessions.TrimQueues(victim, r == ledger.QueueDisk, enough)
	case ledger.RetainedTopics, ledger.RetainedMemory, ledger.RetainedDisk:
		b.stats.noRetainedRoom = b.timers.Now
		b.retained.Evict(func(a *ledger.Account) bool { return a.Within(victim) }, enough, func(m *kept.Message, a *ledger.Account) {
			b.noteDropped("retained_evicted", a.Device, m.Received)
		})
	case ledger.Connections, ledger.ConnectionMemory:
		for _, c := range b.connectionsOf(victim, r) {
			if enough() {
				return
			}
			b.evict(c, r)
		}
	default:
		b.evictSessions(victim, r, enough)
	}
}

// evictSessions takes absent sessions first, and then those of connected clients.
func (b *Broker) evictSessions(victim *ledger.Account, r ledger.Resource, enough func() bool) {
	b.sessions.EvictAbsent(victim, enough)
	if enough() {
		return
	}
	for _, c := range b.connectionsOf(victim, r) {
		if s := c.session; s != nil && !enough() && (s.Stored() || r != ledger.SessionDisk) {
			b.evict(c, r)
			if b.sessions.Get(s.Key) == s {
				s.Evict()
			}
		}
	}
}

// connectionsOf returns an account's connections: first those that hold the most
// of r, and among equals the one that has been silent longest.
func (b *Broker) connectionsOf(victim *ledger.Account, r ledger.Resource) (found []*conn) {
	for _, c := range b.conns.byFD {
		if c != nil && c.account != nil && c.account.Within(victim) && (c.session != nil || r == ledger.ConnectionMemory) {
			found = append(found, c)
		}
	}
	holds := func(c *conn) int64 {
		switch r {
		case ledger.ConnectionMemory:
			return c.charged.memory >> 10
		case ledger.SessionMemory, ledger.SessionDisk:
			return c.session.Memory() >> 10
		}
		return 0
	}
	slices.SortFunc(found, func(x, y *conn) int {
		return cmp.Or(cmp.Compare(holds(y), holds(x)), cmp.Compare(x.lastHeard, y.lastHeard))
	})
	return found
}
