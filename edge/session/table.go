package session

import (
	"cmp"
	"container/list"
	"iter"
	"log/slog"
	"maps"
	"slices"

	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/edge/access"
	"github.com/pulsegate/pulsegate/edge/deadline"
	"github.com/pulsegate/pulsegate/edge/index"
	"github.com/pulsegate/pulsegate/edge/journal"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/retained"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Deps are the parts of the broker that sessions work with.
type Deps struct {
	Journal     *journal.Journal
	Ledger      *ledger.Ledger
	Timers      *deadline.Schedule
	Log         *slog.Logger
	Retained    *retained.Store
	Dropped     func(cause, device string, received clock.Stamp)
	Overflowed  func(*ledger.Account)
	PublishWill func(*Session, message.Message)
}

// Config may be replaced at any time. Its limits are for each session.
type Config struct {
	Policy                                      *access.Policy
	MaxSubscriptions, MaxQueued, MaxQueuedBytes int
}

// Counts are over all sessions. A message's bytes count once.
type Counts struct {
	Subscriptions       int
	Queued, QueuedBytes int64
}

// Table holds every session. It and they are for one goroutine.
type Table struct {
	Deps
	Config
	spare     int // deliveries that queues keep room for
	counts    Counts
	sessions  map[Key]*Session
	loggedIn  map[string][]*Session // those with a Login, by client id
	certified map[string]int        // sessions of each device that has a certificate
	wills     willRows
	restored  map[string][]*Session // those whose will outlived a crash, by its topic
	unresumed list.List             // absent sessions that were never resumed, longest absent first
	resumed   list.List             // the other absent ones, likewise
	groups    *index.Index[*group]

	targets              []Target // of the message being published
	published            uint64
	lastSession, lastRow uint64
	row                  []byte // the value being stored
}

// NewTable returns an empty table. Its Config must be set before use.
func NewTable(deps Deps) *Table {
	t := &Table{
		Deps: deps, sessions: map[Key]*Session{}, loggedIn: map[string][]*Session{},
		certified: map[string]int{}, groups: index.New[*group](), restored: map[string][]*Session{},
	}
	t.wills = willRows{table: t, records: map[willID]*willRecord{}}
	return t
}

// Get returns a session, or nil.
func (t *Table) Get(key Key) *Session { return t.sessions[key] }

// All yields the sessions in no order.
func (t *Table) All() iter.Seq[*Session] { return maps.Values(t.sessions) }

// Counts returns the present counts.
func (t *Table) Counts() Counts { return t.counts }

// HasCertified reports whether a device has a session made with a certificate.
func (t *Table) HasCertified(device string) bool { return t.certified[device] > 0 }

// NamedByClientID returns the sessions whose client id is name, and names their device.
func (t *Table) NamedByClientID(name string) []*Session {
	device := topic.EscapeLevel(name)
	found := append(slices.Clone(t.loggedIn[name]), t.Get(Key{Device: device, ClientID: name}), t.Get(Key{Device: device, ClientID: name, Plain: true}))
	return slices.DeleteFunc(found, func(s *Session) bool { return s == nil || s.Device != device })
}

// Request is what a CONNECT asks for.
type Request struct {
	Key
	Account       *ledger.Account
	Clean, Stored bool
	Memory        int64 // that its connection and will are about to take
}

// Open returns the absent session that a CONNECT resumes, or else a new one.
// CONNACK must wait for the sync point.
func (t *Table) Open(r Request) (s *Session, resumed bool, safe journal.SyncPoint, err error) {
	s = t.sessions[r.Key]
	if s != nil && s.Will != nil && s.Will.restored {
		s.CancelWill() // it was the gateway that went
	}
	switch {
	case s == nil:
	case !r.Clean && s.Stored() && s.absentFor() < s.Expiry:
		return s, true, 0, t.makeRoom(r, s)
	case r.Stored && s.Stored() && !s.hasStoredContent():
		s.publishWill() // it is as good as new, and keeping its row costs no flash
		return s, false, 0, t.makeRoom(r, s)
	default:
		safe = t.Journal.AwaitIf(s.hasStoredContent()) // or a crash would bring it back
		s.Discard(!r.Clean)
	}
	err = t.makeRoom(r, nil)
	switch {
	case err != nil:
		return nil, false, 0, err
	case !r.Stored:
		return t.add(r.Key, 0, r.Account), false, safe, nil
	}
	t.lastSession++
	return t.add(r.Key, t.lastSession, r.Account), false, safe, nil
}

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
			victim.Evict()
		}
		if err := r.Account.Check(need.resource, need.n); err != nil {
			return err
		}
	}
	return nil
}

// endLeaked holds a group's sessions that were never resumed to their bound.
func (t *Table) endLeaked(a *ledger.Account) {
	for a.Leaking() {
		victim := t.oldestUnresumed(a.Group())
		if victim == nil {
			return
		}
		t.Ledger.OnLimited(a.Group(), ledger.Memory)
		victim.Evict()
	}
}

// oldestUnresumed prefers a session without messages, if one is among the oldest.
func (t *Table) oldestUnresumed(of *ledger.Account) (oldest *Session) {
	count := 0
	for s := range t.absent() {
		switch {
		case s.resumed || count >= manyAbsent:
			return oldest
		case !s.account.Within(of):
		case s.queue.len() == 0:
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
				victim.Evict()
			}
		}
	}
}

// An owner that has this many absent sessions is leaking them, so even one with
// messages gives way to its next.
const manyAbsent = 1000

// replaceable returns the absent session that should end so that a can connect.
func (t *Table) replaceable(a, heavy *ledger.Account, short ledger.Resource, except *Session) *Session {
	var oldest, another *Session
	count := 0
	for s := range t.absent() {
		empty := s.queue.len() == 0
		switch {
		case s == except || short == ledger.SessionDisk && !s.Stored():
		case s.account.Within(heavy) && empty:
			return s
		case s.account.Within(heavy):
			oldest, count = cmp.Or(oldest, s), count+1
		case another == nil && empty && short == ledger.Sessions && a.Used(short) == 0 && a.Group().Used(short) <= s.account.Group().Used(short):
			another = s // nobody is heavy, and there are simply too many
		}
		if count >= manyAbsent {
			return oldest
		}
	}
	return another
}

// absent yields the absent sessions in the order in which they give way. Nobody
// returns to an invented client id, so those that were never resumed come first.
func (t *Table) absent() iter.Seq[*Session] {
	return func(yield func(*Session) bool) {
		for _, sessions := range [...]*list.List{&t.unresumed, &t.resumed} {
			for e := sessions.Front(); e != nil; {
				s := e.Value.(*Session)
				e = e.Next()
				if !yield(s) {
					return
				}
			}
		}
	}
}

// EvictAbsent ends an account's absent sessions until enough has gone, and those
// with messages last.
func (t *Table) EvictAbsent(of *ledger.Account, enough func() bool) {
	for _, withMessages := range []bool{false, true} {
		// Ending one may publish a will, and so end others.
		var found []*Session
		for s := range t.absent() {
			if s.account.Within(of) && (withMessages || s.queue.len() == 0) {
				found = append(found, s)
			}
		}
		for _, s := range found {
			if enough() {
				return
			}
			if s.absent != nil {
				s.Evict()
			}
		}
	}
}

// Evict ends an absent session for lack of room.
func (s *Session) Evict() {
	s.table.Log.Warn("ended an absent session to make room", "device", s.Device, "client_id", s.ClientID, "queued", s.queue.len())
	s.Discard(true)
}

func (k Key) memory() int64 {
	return int64(sessionMemory + len(k.Device) + len(k.ClientID) + 2*len(k.Login))
}

func (t *Table) add(key Key, number uint64, account *ledger.Account) *Session {
	s := &Session{Key: key, table: t, number: number, account: account}
	s.timer.Fire = s.checkAbsence
	s.charge(key.memory(), key.rowSize())
	t.sessions[key] = s
	if key.Login != "" {
		t.loggedIn[key.ClientID] = append(t.loggedIn[key.ClientID], s)
	}
	account.Add(ledger.Sessions, 1)
	return s
}

func (t *Table) remove(s *Session) {
	delete(t.sessions, s.Key)
	if others := slices.DeleteFunc(t.loggedIn[s.ClientID], func(other *Session) bool { return other == s }); len(others) > 0 {
		t.loggedIn[s.ClientID] = others
	} else {
		delete(t.loggedIn, s.ClientID)
	}
}

// WriteAll writes what was put off, for a shutdown.
func (t *Table) WriteAll() {
	for _, r := range t.wills.records {
		if r.session == nil {
			r.remove()
		}
	}
	for _, s := range t.sessions {
		s.storeAbsence()
	}
}
