// Package retained keeps the last retained message of each topic, in memory and
// on disk.
package retained

import (
	"bytes"
	"reflect"
	"time"

	"github.com/tidwall/btree"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/field"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/edge/deadline"
	"github.com/pulsegate/pulsegate/edge/journal"
	"github.com/pulsegate/pulsegate/edge/kept"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	sweepInterval = 10 * time.Second // a full store is searched for expired messages at most this often
	entryMemory   = 112              // with its place in the tree
)

// Store is for one goroutine.
type Store struct {
	journal *journal.Journal
	timers  *deadline.Schedule

	// In the order of their topics, so that a message costs the same however deep
	// its topic, and a filter's literal start narrows the search.
	byTopic *btree.BTreeG[*entry]
	probe   entry // what byTopic is searched with
	byAge   entry // the head of a ring: its newer is the oldest
	order   uint64

	expiring, unwritten map[*entry]struct{}
	nextSweep           clock.Instant
	settling            deadline.Timer
	row                 []byte
}

type entry struct {
	*kept.Message                 // nil once it is removed
	account       *ledger.Account // nil for the gateway's own, which is neither stored nor charged
	older, newer  *entry
	order         uint64
	written       journal.SyncPoint
	churn         churn
	receipt       buffer.Receipt
}

// New returns an empty store.
func New(j *journal.Journal, timers *deadline.Schedule) *Store {
	s := &Store{
		journal: j, timers: timers, probe: entry{Message: new(kept.Message)},
		byTopic:  btree.NewBTreeGOptions(func(x, y *entry) bool { return x.Topic < y.Topic }, btree.Options{NoLocks: true}),
		expiring: map[*entry]struct{}{}, unwritten: map[*entry]struct{}{},
	}
	s.byAge.older, s.byAge.newer, s.settling.Fire = &s.byAge, &s.byAge, s.writeSettled
	return s
}

func (s *Store) get(name string) *entry {
	s.probe.Topic = name
	e, _ := s.byTopic.Get(&s.probe)
	return e
}

func cost(m *kept.Message, owner *ledger.Account) (memory, disk int64) {
	return m.Memory() + entryMemory, m.Size + int64(len(m.Topic)+len(owner.Source)+len(owner.Device)) + ledger.RowOverhead/2
}

// Load reads the stored messages, and returns how many rows were damaged. guess
// names the owner of a message whose row does not.
func (s *Store) Load(l *ledger.Ledger, guess func(topic string) ledger.Owner) (damaged int, err error) {
	return s.journal.Load(buffer.Retained, func(key string, value *field.Reader) bool {
		m := kept.Read(value)
		if m == nil || m.Topic != key {
			return false
		}
		owner := ledger.ReadOwner(value)
		if value.Failed {
			owner = guess(m.Topic)
		}
		s.Apply(Plan{Message: m, Receipt: buffer.ReadReceipt(value.Rest), account: l.Account(owner)})
		return true
	})
}

// Plan is what a publish does to the store. The zero Plan is nothing.
type Plan struct {
	Message  *kept.Message  // the new value
	Receipt  buffer.Receipt // of its copy for the upstream; the caller sets it
	Stands   bool           // the message is retained afterwards
	Unsynced bool           // an earlier write of the same thing may not be on disk
	old      *entry         // to remove
	account  *ledger.Account
	churn    churn
}

// Growth returns the bytes that p adds to what waits for the disk. A small value
// that replaces another adds nothing to speak of.
func (p *Plan) Growth() int {
	const small = 4 << 10
	if p.Message == nil || p.old != nil && p.Message.Size <= small {
		return 0
	}
	return int(p.Message.Size)
}

// Plan adds to change what retaining m writes, and leaves the store as it is. If
// there is no room, it returns the error, and a plan that clears the old value.
// With no account, m is the gateway's own.
func (s *Store) Plan(change *buffer.Change, m *message.Message, account *ledger.Account) (Plan, error) {
	old := s.get(m.Topic)
	if len(m.Payload) == 0 {
		s.deleteRow(change, old)
		return Plan{old: old, Unsynced: true}, nil
	}
	repeat := old != nil && old.QoS == m.QoS && bytes.Equal(old.Payload, m.Payload) &&
		(old.Properties == m.Properties || reflect.DeepEqual(old.Properties, m.Properties))
	if repeat && !old.Expires() && !old.passesTo(account) {
		return Plan{Stands: true, Unsynced: !s.journal.Synced(old.written)}, nil
	}
	plan := Plan{Message: kept.New(m, s.timers.Stamp()), Stands: true, old: old, account: account}
	if account == nil {
		return plan, nil
	}
	if err := s.makeRoom(&plan); err != nil {
		s.deleteRow(change, old)
		return Plan{old: old}, err
	}
	if m.QoS == 0 {
		if old != nil {
			plan.churn = old.churn
		}
		plan.churn = plan.churn.afterChange(s.timers.Now)
	}
	switch {
	case plan.churn.defers():
		s.deleteRow(change, old)
	case old == nil: // so that clearing it leaves nothing to wait for a failing disk
		change.PutNew(buffer.Retained, m.Topic, s.rowOf(plan.Message, account))
		change.AddReceipt()
	default:
		change.Put(buffer.Retained, m.Topic, s.rowOf(plan.Message, account))
		change.AddReceipt()
	}
	return plan, nil
}

// passesTo reports whether a repeat of e should become a's own. Otherwise a device
// that has moved to another key would lose it when its old one is revoked.
func (e *entry) passesTo(a *ledger.Account) bool {
	if a == nil || e.account == nil || e.account.Source == a.Source {
		return false
	}
	memory, disk := cost(e.Message, a)
	return min(a.Room(ledger.Memory), a.Room(ledger.RetainedMemory)) > 2*memory && a.Room(ledger.RetainedDisk) > disk
}

func (s *Store) deleteRow(change *buffer.Change, e *entry) {
	if _, unwritten := s.unwritten[e]; e != nil && e.account != nil && !unwritten {
		change.Delete(buffer.Retained, e.Topic)
	}
}

func (s *Store) makeRoom(plan *Plan) error {
	a, old, topics := plan.account, plan.old, int64(1)
	memory, disk := cost(plan.Message, a)
	if old != nil && old.account == a {
		oldMemory, oldDisk := cost(old.Message, a)
		memory, disk = memory-oldMemory, disk-oldDisk
	}
	if old != nil && old.account != nil {
		topics = 0
	}
	if memory <= 0 && disk <= 0 {
		return nil
	}
	fits := func() bool {
		return a.Room(ledger.RetainedTopics) >= topics && a.Room(ledger.RetainedMemory) >= memory && a.Room(ledger.RetainedDisk) >= disk
	}
	if !fits() && s.timers.Now >= s.nextSweep {
		s.sweep(old, fits)
	}
	if topics > 0 {
		if err := a.Check(ledger.RetainedTopics, topics); err != nil {
			return err
		}
	}
	if err := a.Check(ledger.RetainedMemory, memory); err != nil {
		return err
	}
	return a.Check(ledger.RetainedDisk, disk)
}

// Apply carries out a plan whose change the journal has taken.
func (s *Store) Apply(plan Plan) {
	if plan.Message != nil {
		s.order++
		e := &entry{Message: plan.Message, account: plan.account, order: s.order, churn: plan.churn, receipt: plan.Receipt, older: s.byAge.older, newer: &s.byAge}
		e.older.newer, s.byAge.older = e, e
		s.byTopic.Set(e)
		s.charge(e, 1)
		if e.Expires() {
			s.expiring[e] = struct{}{}
		}
		if plan.churn.defers() {
			s.unwritten[e] = struct{}{}
			s.timers.Ensure(&s.settling, shortestSettling)
		} else if plan.Stands {
			e.written = s.journal.Open()
		}
	}
	if old := plan.old; old != nil {
		if plan.Message == nil {
			s.byTopic.Delete(old)
			if old.account != nil {
				old.account.AddUnwritten(1, len(old.Topic))
			}
		}
		s.charge(old, -1)
		delete(s.expiring, old)
		delete(s.unwritten, old)
		old.older.newer, old.newer.older = old.newer, old.older
		*old = entry{}
	}
}

func (s *Store) charge(e *entry, sign int64) {
	if a := e.account; a != nil {
		memory, disk := cost(e.Message, a)
		a.Add(ledger.RetainedTopics, sign)
		a.Add(ledger.RetainedMemory, sign*memory)
		a.Add(ledger.RetainedDisk, sign*disk)
	}
}

// sweep removes expired messages. Once there is room it stops after many, since all who publish wait for their rows.
func (s *Store) sweep(except *entry, enough func() bool) {
	removed := 0
	for e := range s.expiring {
		if removed >= journal.RowsPerCommit && enough() {
			return
		}
		if e != except && e.Expired(s.timers) {
			s.remove(e)
			removed++
		}
	}
	s.nextSweep = s.timers.Now.Add(sweepInterval)
}

func (s *Store) remove(e *entry) {
	s.deleteRow(&s.journal.State, e)
	s.Apply(Plan{old: e})
}

// Evict removes an account's messages, oldest first, until enough has gone.
func (s *Store) Evict(whose func(*ledger.Account) bool, enough func() bool, removed func(*kept.Message, *ledger.Account)) {
	for e := s.byAge.newer; e != &s.byAge && !enough(); {
		next := e.newer
		if e.account != nil && whose(e.account) {
			removed(e.Message, e.account)
			s.remove(e)
		}
		e = next
	}
}

// Holds reports whether a topic's retained message has that payload.
func (s *Store) Holds(name, payload string) bool {
	e := s.get(name)
	return e != nil && string(e.Payload) == payload
}
