package buffer

import (
	"crypto/rand"
	"errors"
	"strings"
)

const (
	rosterIDKey = "roster/id"
	// copiedRoster is stored in place of the id in a snapshot.
	copiedRoster = "copy"
)

// IdentifyRoster gives an id to a roster that is still empty, or has come from a
// snapshot, and reports whether it did. The id goes with every verdict from then on.
// By it a monitor tells them from the verdicts that an earlier box left on the
// broker. Call it before any device is stored.
func (s *Store) IdentifyRoster() (isNew bool, err error) {
	stored, err := s.Get(Meta, rosterIDKey)
	if err != nil {
		return false, err
	}
	id := string(stored)
	if id == "" {
		inUse := errors.New("the roster is from before there were ids")
		err := s.Scan(Roster, func(string, []byte) error { return inUse })
		if errors.Is(err, inUse) {
			return false, nil
		} else if err != nil {
			return false, err
		}
	}
	isNew = id == "" || id == copiedRoster
	if isNew {
		id = strings.ToLower(rand.Text()[:6])
		s.storeRosterID(id)
	}
	s.rosterID.Store(&id)
	return isNew, nil
}

func (s *Store) storeRosterID(id string) {
	var change Change
	change.Put(Meta, rosterIDKey, []byte(id))
	_, _ = s.Submit(&change) // a change that appends nothing is kept and retried
}

// RosterID returns the id that IdentifyRoster found or made, if it did.
func (d *decoder) RosterID() string {
	if id := d.rosterID.Load(); id != nil {
		return *id
	}
	return ""
}
