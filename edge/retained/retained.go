// Package retained keeps the last retained message of each topic, in memory and
// on disk.
package retained

import (
	"bytes"
	"cmp"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/edge/deadline"
	"github.com/pulsegate/pulsegate/edge/journal"
	"github.com/pulsegate/pulsegate/edge/kept"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	sweepInterval = 10 * time.Second // a full store is searched for expired messages at most this often
	levelOverhead = 64               // memory for each level of a topic
)

// A retained QoS 0 value that keeps changing, as a heartbeat does, is soon out
// of date whatever the disk holds. So only its first changes are written at once.
const (
	PromptWrites = 3
	RestingTime  = time.Hour       // unchanged for this long, the count starts again
	writeSpacing = 2 * time.Second // changes closer than this share a write anyway
)

// churn counts a topic's recent writes.
type churn struct {
	counted clock.Instant
	writes  int
}

func (c churn) afterChange(now clock.Instant) churn {
	switch since := now.Sub(c.counted); {
	case c.writes == 0, since > RestingTime:
		return churn{now, 1}
	case since >= writeSpacing:
		return churn{now, min(c.writes, PromptWrites) + 1}
	}
	return c
}

// Store is for one goroutine.
type Store struct {
	Journal *journal.Journal
	Ledger  *ledger.Ledger
	Timers  *deadline.Schedule

	tree      Tree[entry]
	expiring  map[*entry]struct{}
	nextSweep clock.Instant
	order     uint64
	row       []byte
}

type entry struct {
	*kept.Message
	order    uint64
	written  journal.SyncPoint
	churn    churn
	volatile bool // the gateway's own: neither stored nor charged
}

func cost(m *kept.Message) (memory, disk int64) {
	return m.Size + int64(strings.Count(m.Topic, "/")+1)*levelOverhead, m.Size + int64(len(m.Topic)) + ledger.RowOverhead/2
}

// Load reads the stored messages, and returns how many rows were damaged.
func (s *Store) Load() (damaged int, err error) {
	s.expiring = map[*entry]struct{}{}
	return s.Journal.Load(buffer.Retained, func(key string, value *journal.Fields) bool {
		m := kept.Read(value)
		if m == nil || m.Topic != key {
			return false
		}
		s.Apply(Plan{Message: m})
		return true
	})
}

// Plan is what a publish does to the store. The zero Plan is nothing.
type Plan struct {
	Message  *kept.Message // the new value
	Stands   bool          // the message is retained afterwards
	Unsynced bool          // an earlier write of the same thing may not be on disk
	old      *entry        // to remove
	churn    churn
	volatile bool
}

// Plan adds to change what retaining m writes, and leaves the store as it is. If
// there is no room, it returns the error, and a plan that clears the old value.
func (s *Store) Plan(change *buffer.Change, m *message.Message, volatile bool) (Plan, error) {
	old := s.tree.Get(m.Topic)
	if len(m.Payload) == 0 {
		if old != nil && !old.volatile {
			change.Delete(buffer.Retained, m.Topic)
		}
		return Plan{old: old, Unsynced: true}, nil
	}
	repeat := old != nil && old.QoS == m.QoS && bytes.Equal(old.Payload, m.Payload) &&
		(old.Properties == m.Properties || reflect.DeepEqual(old.Properties, m.Properties))
	if repeat && !old.Expires() {
		return Plan{Stands: true, Unsynced: !s.Journal.Synced(old.written)}, nil
	}
	plan := Plan{Message: kept.New(m, s.Timers.Stamp()), Stands: true, old: old, volatile: volatile}
	if volatile {
		return plan, nil
	}
	if err := s.makeRoom(plan.Message, old); err != nil {
		if old != nil {
			change.Delete(buffer.Retained, m.Topic)
		}
		return Plan{old: old}, err
	}
	if m.QoS == 0 {
		if old != nil {
			plan.churn = old.churn
		}
		plan.churn = plan.churn.afterChange(s.Timers.Now)
	}
	s.row = plan.Message.Append(s.row[:0])
	if plan.churn.writes > PromptWrites || repeat && m.QoS == 0 { // of a repeat, only the expiry has moved
		change.PutLazy(buffer.Retained, m.Topic, s.row)
	} else {
		change.Put(buffer.Retained, m.Topic, s.row)
	}
	return plan, nil
}

func (s *Store) makeRoom(m *kept.Message, old *entry) error {
	if s.checkRoom(m, old) != nil && s.Timers.Now >= s.nextSweep {
		s.nextSweep = s.Timers.Now.Add(sweepInterval)
		for e := range s.expiring {
			if e != old {
				s.removeIfExpired(e)
			}
		}
	}
	return s.checkRoom(m, old)
}

func (s *Store) checkRoom(m *kept.Message, old *entry) (err error) {
	memory, disk := cost(m)
	if old == nil {
		err = s.Ledger.Check(ledger.RetainedTopics, 1)
	} else {
		oldMemory, oldDisk := cost(old.Message)
		memory, disk = memory-oldMemory, disk-oldDisk
	}
	if disk <= 0 {
		return nil
	}
	return cmp.Or(err, s.Ledger.Check(ledger.RetainedMemory, memory), s.Ledger.Check(ledger.RetainedDisk, disk))
}

// Apply carries out a plan whose change the journal has taken.
func (s *Store) Apply(plan Plan) {
	if plan.old != nil {
		s.account(plan.old, -1)
	}
	if plan.Message != nil {
		s.order++
		e := &entry{Message: plan.Message, order: s.order, churn: plan.churn, volatile: plan.volatile}
		if plan.Stands {
			e.written = s.Journal.Open()
		}
		s.tree.Set(e.Topic, e)
		s.account(e, 1)
	} else if plan.old != nil {
		s.tree.Delete(plan.old.Topic)
	}
}

func (s *Store) account(e *entry, sign int64) {
	if e.volatile {
		return
	}
	memory, disk := cost(e.Message)
	s.Ledger.Add(ledger.RetainedTopics, sign)
	s.Ledger.Add(ledger.RetainedMemory, sign*memory)
	s.Ledger.Add(ledger.RetainedDisk, sign*disk)
	if sign < 0 {
		delete(s.expiring, e)
	} else if e.Expires() {
		s.expiring[e] = struct{}{}
	}
}

func (s *Store) removeIfExpired(e *entry) (removed bool) {
	if !e.Expired(s.Timers) {
		return false
	}
	s.Journal.State.Delete(buffer.Retained, e.Topic)
	s.Apply(Plan{old: e})
	return true
}

// Holds reports whether a topic's retained message has that payload.
func (s *Store) Holds(name, payload string) bool {
	e := s.tree.Get(name)
	return e != nil && string(e.Payload) == payload
}

// Match visits the messages that filter selects, oldest first, and returns how
// many branches it looked at.
func (s *Store) Match(filter string, visit func(*kept.Message)) (visited int) {
	found, visited := s.tree.Match(filter)
	found = slices.DeleteFunc(found, s.removeIfExpired)
	slices.SortFunc(found, func(x, y *entry) int { return cmp.Compare(x.order, y.order) })
	for _, e := range found {
		visit(e.Message)
	}
	return visited
}
