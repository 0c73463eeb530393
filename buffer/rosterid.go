package buffer

import (
	"crypto/rand"
	"errors"
	"strings"
)

const rosterIDKey = "roster/id"

// IdentifyRoster gives a roster that is still empty an id, which goes with every
// verdict from then on. By it a monitor tells them from the verdicts that an
// earlier box left on the broker. Call it before any device is stored.
func (s *Store) IdentifyRoster() error {
	stored, err := s.Get(Meta, rosterIDKey)
	if err != nil {
		return err
	}
	id := string(stored)
	if id == "" {
		inUse := errors.New("the roster is from before there were ids")
		err := s.Scan(Roster, func(string, []byte) error { return inUse })
		if errors.Is(err, inUse) {
			return nil
		} else if err != nil {
			return err
		}
		id = strings.ToLower(rand.Text()[:6])
		var change Change
		change.Put(Meta, rosterIDKey, []byte(id))
		_, _ = s.Submit(&change) // a change that appends nothing is kept and retried
	}
	s.rosterID.Store(&id)
	return nil
}

// RosterID returns the id that IdentifyRoster found or made, if it did.
func (d *decoder) RosterID() string {
	if id := d.rosterID.Load(); id != nil {
		return *id
	}
	return ""
}
