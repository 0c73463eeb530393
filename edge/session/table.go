package session

import (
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
	restored  map[string][]*Session        // those whose will outlived a crash, by its topic
	packed    map[string]*packed           // by each of their names; these are not among sessions
	absent    [resumedBefore + 1]list.List // by prospect, longest absent first
	orphans   orphans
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
		certified: map[string]int{}, groups: index.New[*group](), restored: map[string][]*Session{}, packed: map[string]*packed{},
	}
	t.wills = willRows{table: t, records: map[willID]*willRecord{}}
	return t
}

// Get returns a session, or nil.
func (t *Table) Get(key Key) *Session {
	t.Unpack(key.Device)
	return t.sessions[key]
}

// All yields the sessions that are not packed, in no order.
func (t *Table) All() iter.Seq[*Session] { return maps.Values(t.sessions) }

// Counts returns the present counts.
func (t *Table) Counts() Counts { return t.counts }

// HasCertified reports whether a device has a session made with a certificate.
func (t *Table) HasCertified(device string) bool { return t.certified[device] > 0 }

// NamedByClientID returns the sessions whose client id is name, and names their device.
func (t *Table) NamedByClientID(name string) []*Session {
	device := topic.EscapeLevel(name)
	t.Unpack(device)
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
	s = t.Get(r.Key)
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

// RemoveLingeringWills keeps a crash from publishing the wills of clients that have left.
func (t *Table) RemoveLingeringWills() {
	t.wills.removeLingering(func(*ledger.Account) bool { return true })
}

// WriteAll writes what was put off, for a shutdown.
func (t *Table) WriteAll() {
	t.RemoveLingeringWills()
	t.deleteOrphans(len(t.orphans.rows))
	for _, absent := range t.absentees(resumedBefore) {
		s := absent.unpackToEnd()
		s.storeAbsence()
		if absent != s {
			s.pack()
		}
	}
}
