package session

import (
	"container/list"
	"iter"
	"time"

	"github.com/pulsegate/pulsegate/edge/ledger"
)

// A shorter absence is not written down, so reconnecting costs no flash.
// After a crash, such a session's expiry starts again.
const notableAbsence = time.Hour

// prospect says how likely an absent session is to be wanted again. The least likely give way first.
// A client that invents an id at each connect never returns to one, and takes the same filters each time.
type prospect uint8

const (
	noTopics     prospect = iota
	commonTopics          // others have each of its filters too
	ownTopics
	resumedBefore
)

// absentee is an absent session: a *Session or a *packed.
type absentee interface {
	Account() *ledger.Account
	Stored() bool
	hasMessages() bool
	unpack() *Session
	// unpackToEnd is for a caller that ends the session at once. It opens no account.
	unpackToEnd() *Session
}

func (s *Session) hasMessages() bool     { return s.queue.len() > 0 }
func (s *Session) unpack() *Session      { return s }
func (s *Session) unpackToEnd() *Session { return s }

// absentees yields those up to a prospect, in the order in which they give way.
func (t *Table) absentees(upTo prospect) iter.Seq2[*list.Element, absentee] {
	return func(yield func(*list.Element, absentee) bool) {
		for p := range upTo + 1 {
			for place := t.absent[p].Front(); place != nil; place = place.Next() {
				if !yield(place, place.Value.(absentee)) {
					return
				}
			}
		}
	}
}

func (s *Session) judgeProspect() prospect {
	switch {
	case s.resumed:
		return resumedBefore
	case len(s.subscriptions) == 0:
		return noTopics
	}
	for _, sub := range s.subscriptions {
		if len(sub.group.members) == 1 {
			return ownTopics
		}
	}
	return commonTopics
}

// beginAbsence lists s as the latest among the absent.
func (s *Session) beginAbsence() {
	prospect := s.judgeProspect()
	s.takePlace(s.table.absent[prospect].PushBack(nil), prospect)
}

func (s *Session) takePlace(place *list.Element, prospect prospect) {
	s.absent, s.prospect, place.Value = place, prospect, s
	s.chargeLeaked(s.memory)
	s.scheduleCheck()
}

// endAbsence undoes beginAbsence. A place that a packed session has taken over stays.
func (s *Session) endAbsence() {
	if s.absent == nil {
		return
	}
	if s.absent.Value == s {
		s.table.absent[s.prospect].Remove(s.absent)
		s.absent.Value = nil
	}
	s.chargeLeaked(-s.memory)
	s.table.Timers.Stop(&s.timer)
	s.absent = nil
}

func (s *Session) chargeLeaked(memory int64) {
	if s.absent != nil && s.prospect < ownTopics {
		s.account.Add(ledger.Leaked, memory)
	}
}

func (s *Session) absentFor() time.Duration { return s.table.Timers.Age(s.left) }

// nextCheck returns how long it is until an absent session has something to do.
func (s *Session) nextCheck() time.Duration {
	next := s.Expiry
	if s.Will != nil {
		next = min(next, s.Will.Delay)
	}
	if !s.absenceStored {
		next = min(next, notableAbsence)
	}
	return next - s.absentFor()
}

// scheduleCheck leaves packing to the next tick, when no caller holds s.
func (s *Session) scheduleCheck() {
	wait := s.nextCheck()
	if s.shouldPack() {
		wait = 0
	}
	s.table.Timers.After(&s.timer, wait)
}

func (s *Session) checkAbsence() {
	away := s.absentFor()
	if away >= s.Expiry {
		s.Discard(true)
		return
	}
	if s.Will != nil && away >= s.Will.Delay {
		s.publishWill()
	}
	if away >= notableAbsence {
		s.storeAbsence()
	}
	if s.shouldPack() {
		s.pack()
		return
	}
	s.scheduleCheck()
}
