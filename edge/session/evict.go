package session

import (
	"cmp"
	"container/list"

	"github.com/pulsegate/pulsegate/edge/ledger"
)

// An owner that has this many absent sessions is leaking them, so even one with
// messages gives way to its next.
const manyAbsent = 1000

// makeRoom lets a device's, or a group's, own old sessions give way to a new
// connection. It frees some more than that needs, for the first subscriptions.
func (t *Table) makeRoom(r Request, existing *Session) error {
	const spare = 4 << 10
	needs := []struct {
		resource ledger.Resource
		n, spare int64
	}{{ledger.SessionMemory, r.Memory, spare}, {ledger.Sessions, 1, 0}, {ledger.SessionDisk, r.rowSize(), spare / 8}}
	switch {
	case existing != nil:
		needs = needs[:1]
	case !r.Stored:
		needs = needs[:2]
		fallthrough
	default:
		needs[0].n += r.memory()
	}
	if existing == nil && r.Stored {
		t.endLeaked(r.Account)
		t.thinCrowd(r.Account)
	}
	for _, need := range needs {
		for {
			heavy, short := r.Account.Shortage(need.resource, need.n+need.spare)
			if heavy == nil || short == ledger.Unwritten {
				break
			}
			victim := t.replaceable(r.Account, heavy, short, existing)
			if victim == nil {
				break
			}
			t.Ledger.OnLimited(heavy, short)
			victim.unpackToEnd().Evict()
		}
		if err := r.Account.Check(need.resource, need.n); err != nil {
			return err
		}
	}
	return nil
}

// endLeaked holds a group's sessions that look leaked to their bound.
func (t *Table) endLeaked(a *ledger.Account) {
	for a.Leaking() {
		victim := t.oldestLeaked(a.Group())
		if victim == nil {
			return
		}
		t.Ledger.OnLimited(a.Group(), ledger.Memory)
		victim.Evict()
	}
}

// oldestLeaked prefers a session without messages, if one is among the oldest.
func (t *Table) oldestLeaked(of *ledger.Account) (oldest *Session) {
	count := 0
	for _, absent := range t.absentees(commonTopics) {
		switch s, unpacked := absent.(*Session); {
		case count >= manyAbsent:
			return oldest
		case !unpacked || !s.account.Within(of):
		case !s.hasMessages():
			return s
		default:
			oldest, count = cmp.Or(oldest, s), count+1
		}
	}
	return oldest
}

// thinCrowd ends two old sessions for each new one of a group that is leaking them,
// so that its other members can still subscribe and retain.
func (t *Table) thinCrowd(a *ledger.Account) {
	for _, short := range [...]ledger.Resource{ledger.Memory, ledger.SessionDisk} {
		for ended := 0; ended < 2 && a.Crowded(short); ended++ {
			if victim := t.replaceable(a, a.Group(), short, nil); victim != nil {
				t.Ledger.OnLimited(a.Group(), short)
				victim.unpackToEnd().Evict()
			}
		}
	}
}

// replaceable returns the absent session that should end so that a can connect.
func (t *Table) replaceable(a, heavy *ledger.Account, short ledger.Resource, except *Session) absentee {
	var oldest, another absentee
	count := 0
	for _, s := range t.absentees(resumedBefore) {
		owner, empty := s.Account(), !s.hasMessages()
		switch {
		case s == except || short == ledger.SessionDisk && !s.Stored():
		case owner.Within(heavy) && empty:
			return s
		case owner.Within(heavy):
			oldest, count = cmp.Or(oldest, s), count+1
		case another == nil && empty && short == ledger.Sessions && a.Used(short) == 0 && a.Group().Used(short) <= owner.Group().Used(short):
			another = s // nobody is heavy, and there are simply too many
		}
		if count >= manyAbsent {
			return oldest
		}
	}
	return another
}

// EvictAbsent ends an account's absent sessions until enough has gone, and those
// with messages last.
func (t *Table) EvictAbsent(of *ledger.Account, enough func() bool) {
	for _, withMessages := range []bool{false, true} {
		picked := func(s absentee) bool { return s.Account().Within(of) && (withMessages || !s.hasMessages()) }
		t.endAbsent(picked, enough, (*Session).Evict)
	}
}

// Free ends the absent sessions of the accounts that whose picks, with no will, and
// returns how many those were.
func (t *Table) Free(whose func(*ledger.Account) bool) (ended int) {
	t.endAbsent(func(s absentee) bool { return whose(s.Account()) }, func() bool { return false }, func(s *Session) {
		s.CancelWill()
		s.Discard(true)
		ended++
	})
	t.wills.removeLingering(whose)
	return ended
}

func (t *Table) endAbsent(picked func(absentee) bool, enough func() bool, end func(*Session)) {
	// Ending one may publish a will, and so end or unpack others.
	var places []*list.Element
	for place, s := range t.absentees(resumedBefore) {
		if picked(s) {
			places = append(places, place)
		}
	}
	for _, place := range places {
		if enough() {
			return
		}
		if s, stillAbsent := place.Value.(absentee); stillAbsent {
			end(s.unpackToEnd())
		}
	}
}

// Evict ends an absent session for lack of room.
func (s *Session) Evict() {
	s.table.Log.Warn("ended an absent session to make room", "device", s.Device, "client_id", s.ClientID, "queued", s.queue.len())
	s.Discard(true)
}
