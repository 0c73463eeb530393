package edge

import (
	"cmp"
	"log/slog"
	"slices"

	"github.com/pulsegate/pulsegate/edge/deadline"
	"github.com/pulsegate/pulsegate/edge/kept"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/retained"
	"github.com/pulsegate/pulsegate/edge/session"
)

// reclaimer takes back what devices hold: for lack of room, or because they are gone.
type reclaimer struct {
	ledger   *ledger.Ledger
	sessions *session.Table
	retained *retained.Store
	conns    *connections
	stats    *meter
	timers   *deadline.Schedule
	log      *slog.Logger
	evict    func(c *conn, why error)
}

// enforce makes the heaviest give way, if anything is past its limit. It may end
// any connection or session, so it runs between packets.
func (r *reclaimer) enforce() {
	if r.ledger.HasGrown() {
		r.ledger.Enforce(r.reclaim)
	}
}

func (r *reclaimer) reclaim(victim *ledger.Account, short ledger.Resource, amount int64) {
	goal := max(victim.Used(short)-amount, 0)
	enough := func() bool { return victim.Used(short) <= goal }
	switch short {
	case ledger.QueueMemory, ledger.QueueDisk:
		r.sessions.TrimQueues(victim, short == ledger.QueueDisk, enough)
	case ledger.RetainedTopics, ledger.RetainedMemory, ledger.RetainedDisk:
		r.stats.noRetainedRoom = r.timers.Now
		r.retained.Evict(func(a *ledger.Account) bool { return a.Within(victim) }, enough, func(m *kept.Message, a *ledger.Account) {
			r.stats.noteDropped("retained_evicted", a.Device, m.Received)
		})
	case ledger.Connections, ledger.ConnectionMemory:
		for _, c := range r.connectionsOf(victim, short) {
			if enough() {
				return
			}
			r.evict(c, short)
		}
	default:
		r.evictSessions(victim, short, enough)
	}
}

// evictSessions takes absent sessions first, and then those of connected clients.
func (r *reclaimer) evictSessions(victim *ledger.Account, short ledger.Resource, enough func() bool) {
	r.sessions.EvictAbsent(victim, enough)
	if enough() {
		return
	}
	for _, c := range r.connectionsOf(victim, short) {
		if s := c.session; s != nil && !enough() && (s.Stored() || short != ledger.SessionDisk) {
			r.evict(c, short)
			if r.sessions.Get(s.Key) == s {
				s.Evict()
			}
		}
	}
}

// connectionsOf returns an account's connections: first those that hold the most
// of what is short, and among equals the one that has been silent longest.
func (r *reclaimer) connectionsOf(victim *ledger.Account, short ledger.Resource) (found []*conn) {
	for c := range r.conns.all {
		if c.account != nil && c.account.Within(victim) && (c.session != nil || short == ledger.ConnectionMemory) {
			found = append(found, c)
		}
	}
	holds := func(c *conn) int64 {
		switch short {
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

// free ends the absent sessions of the accounts that whose picks, with no will, and
// removes their retained messages.
func (r *reclaimer) free(whose func(*ledger.Account) bool) {
	picked := map[*ledger.Account]bool{}
	for a := range r.ledger.Devices {
		if whose(a) {
			picked[a] = true
		}
	}
	if len(picked) == 0 {
		return
	}
	isPicked := func(a *ledger.Account) bool { return picked[a] }
	sessions, retained := r.sessions.Free(isPicked), 0
	r.retained.Evict(isPicked, func() bool { return false }, func(m *kept.Message, a *ledger.Account) {
		retained++
		r.stats.noteDropped("retained_removed", a.Device, m.Received)
	})
	if sessions+retained > 0 {
		r.log.Info("freed what revoked or forgotten devices held", "sessions", sessions, "retained_messages", retained)
	}
}
