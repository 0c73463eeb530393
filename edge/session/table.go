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
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Deps are the parts of the broker that sessions work with.
type Deps struct {
	Journal     *journal.Journal
	Ledger      *ledger.Ledger
	Timers      *deadline.Schedule
	Log         *slog.Logger
	Dropped     func(cause string, received clock.Stamp)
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
	counts    Counts
	sessions  map[Key]*Session
	loggedIn  map[string][]*Session // those with a Login, by client id
	certified map[string]int        // sessions of each device that has a certificate
	idle      list.List             // absent sessions with nothing queued, longest absent first
	groups    *index.Index[*group]

	targets              []Target // of the message being published
	published            uint64
	lastSession, lastRow uint64
	row                  []byte // the value being stored
}

// NewTable returns an empty table. Its Config must be set before use.
func NewTable(deps Deps) *Table {
	return &Table{
		Deps: deps, sessions: map[Key]*Session{}, loggedIn: map[string][]*Session{},
		certified: map[string]int{}, groups: index.New[*group](),
	}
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

// Open returns the absent session that a CONNECT resumes, or else a new one.
// CONNACK must wait for the sync point.
func (t *Table) Open(key Key, clean, stored bool) (s *Session, resumed bool, safe journal.SyncPoint, err error) {
	s = t.sessions[key]
	switch {
	case s == nil:
	case !clean && s.absentFor() < s.Expiry:
		return s, true, 0, nil
	case stored && s.Stored() && !s.hasStoredContent():
		s.publishWill() // it is as good as new, and keeping its row costs no flash
		return s, false, 0, nil
	default:
		safe = t.Journal.AwaitIf(s.hasStoredContent()) // or a crash would bring it back
		s.Discard(!clean)
	}
	for t.checkRoom(key, stored) != nil {
		if t.idle.Len() == 0 {
			return nil, false, 0, t.checkRoom(key, stored)
		}
		t.idle.Front().Value.(*Session).Discard(true)
	}
	if !stored {
		return t.add(key, 0), false, safe, nil
	}
	t.lastSession++
	return t.add(key, t.lastSession), false, safe, nil
}

func (t *Table) checkRoom(key Key, stored bool) error {
	if err := t.Ledger.Check(ledger.Sessions, 1); err != nil || !stored {
		return err
	}
	return t.Ledger.Check(ledger.SessionDisk, key.rowSize())
}

func (t *Table) add(key Key, number uint64) *Session {
	s := &Session{Key: key, table: t, number: number}
	s.timer.Fire = s.checkAbsence
	s.chargeRow(key.rowSize())
	t.sessions[key] = s
	if key.Login != "" {
		t.loggedIn[key.ClientID] = append(t.loggedIn[key.ClientID], s)
	}
	t.Ledger.Add(ledger.Sessions, 1)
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

// StoreAbsences writes down when each session left, for a shutdown.
func (t *Table) StoreAbsences() {
	for _, s := range t.sessions {
		s.storeAbsence()
	}
}

// TrimQueues keeps all queues together within memory and disk. It goes a little
// further than it must, since it looks at every session.
func (t *Table) TrimQueues() {
	for _, r := range []ledger.Resource{ledger.QueueMemory, ledger.QueueDisk} {
		if limit := t.Ledger.Limit(r); t.Ledger.Used(r) > limit {
			t.trimLongest(r, limit-limit/32)
		}
	}
}

// trimLongest cuts the longest queues down to a level that falls until there is
// enough room, so that a short queue does not pay for a long one.
func (t *Table) trimLongest(r ledger.Resource, enough int64) {
	weight := func(s *Session) int64 {
		return s.queue.bytes - s.queue.inFlightBytes + int64(s.queue.waiting.Len())*ledger.RowOverhead
	}
	var queues []*Session
	var level int64
	for _, s := range t.sessions {
		if s.queue.waiting.Len() > 0 && (s.Stored() || r != ledger.QueueDisk) {
			queues, level = append(queues, s), max(level, weight(s))
		}
	}
	for level > 0 {
		level -= level/32 + 1
		for _, s := range queues {
			for weight(s) > level {
				s.dropOldest()
				s.setIdle(s.Conn == nil && s.queue.len() == 0)
				if t.Ledger.Used(r) <= enough {
					return
				}
			}
		}
	}
}
