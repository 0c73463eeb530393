package session

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"hash/maphash"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/edge/deadline"
	"github.com/pulsegate/pulsegate/edge/journal"
	"github.com/pulsegate/pulsegate/edge/kept"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/edge/login"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Will is published when a connection ends without DISCONNECT.
type Will struct {
	message.Message
	Delay     time.Duration
	Keepalive time.Duration // of the connection that left it
	Identity  string        // with Key, that connection's pre-shared key
	Key       []byte
	Hash      login.Hash // of its password

	rowSize  int64 // zero unless it is stored to wait out its delay
	restored bool  // its client was connected when the gateway crashed
}

// Memory returns what w takes, with its record. It is zero for no will.
func (w *Will) Memory() int64 {
	const overhead = 384
	if w == nil {
		return 0
	}
	return kept.MemoryOf(&w.Message) + overhead
}

// After a crash a client has one and a half keepalives to return, as if the gateway
// had never gone, but no less than a reconnect takes, and no more than a minute.
const shortestGrace, longestGrace = 10 * time.Second, time.Minute

func (w *Will) grace() time.Duration {
	return max(w.Delay, min(max(cmp.Or(w.Keepalive*3/2, longestGrace), shortestGrace), longestGrace))
}

func (s *Session) setWill(w *Will) {
	s.charge(w.Memory()-s.Will.Memory(), 0)
	s.Will = w
}

func (s *Session) publishWill() {
	will := s.Will
	s.CancelWill()
	if will != nil && s.table.Policy.MayPublish(s.Client(), will.Topic) {
		s.table.PublishWill(s, will.Message)
	}
}

// CancelWill forgets s's will, if it has one.
func (s *Session) CancelWill() {
	w, t := s.Will, s.table
	switch {
	case w == nil:
		return
	case w.rowSize > 0:
		s.deleteRow(willRow(s.number), w.rowSize)
	case w.restored:
		t.wills.disconnected(s, true)
		t.restored[w.Topic] = slices.DeleteFunc(t.restored[w.Topic], func(other *Session) bool { return other == s })
		if len(t.restored[w.Topic]) == 0 {
			delete(t.restored, w.Topic)
		}
	}
	s.setWill(nil)
}

// cancelRestoredWills is for a device that is back under another client id. Its
// old will would otherwise say that it is gone.
func (s *Session) cancelRestoredWills() {
	for _, old := range slices.Clone(s.table.restored[s.Will.Topic]) {
		if old.Device == s.Device || old.Will.Retain && old.account.Source == s.account.Source {
			old.CancelWill()
		}
	}
}

// storeDelayedWill keeps a will that is waiting out its delay, if there is room.
func (s *Session) storeDelayedWill() {
	row := message.Append(journal.AppendNumbers(nil, uint64(s.Will.Delay/time.Millisecond)), &s.Will.Message)
	size := int64(len(row) + ledger.RowOverhead)
	err := s.checkRow(size)
	if err == nil {
		s.Will.rowSize = size
		s.charge(0, size)
		s.table.Journal.State.Put(buffer.Sessions, willRow(s.number), row)
	}
}

// The will of a connected client has a row, so that a crash does not lose it. The
// row follows a client's first comings and goings at once. After that it changes
// only when the client has stayed, or stayed away, for twice as long as the last
// time, so that one that keeps reconnecting writes nothing.
const (
	promptWillChanges = 4
	shortestWillWait  = time.Second
	longestStoreWait  = time.Minute
	longestRemoveWait = 5 * time.Minute
	// A client that has left is remembered for this long, while there are not too many.
	willHistoryTime = 10 * time.Minute
	maxWillHistory  = 4096
)

type willRows struct {
	table   *Table
	records map[willID]*willRecord
	absent  int
}

// willID names a session's row, however long the session's names are.
type willID [16]byte

func (k Key) willID() willID {
	sum := sha256.Sum256([]byte(strings.Join([]string{k.Device, k.ClientID, k.Login, strconv.FormatBool(k.Plain)}, "\x00")))
	return willID(sum[:])
}

func (id willID) row() string { return connectedWillMark + hex.EncodeToString(id[:]) }

type willRecord struct {
	rows    *willRows
	id      willID
	session *Session // while it wants the row
	// What is on disk, if account is set.
	account *ledger.Account
	size    int64
	sum     uint64

	changes        int
	changed        clock.Instant
	stayed, wasOff time.Duration
	timer          deadline.Timer
}

var willSeed = maphash.MakeSeed()

func (w *willRows) record(key Key) *willRecord {
	id := key.willID()
	if w.records[id] == nil {
		r := &willRecord{rows: w, id: id}
		r.timer.Fire, w.records[id] = r.update, r
		w.absent++
	}
	return w.records[id]
}

// connected is for a session that has just been given a will.
func (w *willRows) connected(s *Session) {
	r := w.record(s.Key)
	r.wasOff = r.change(s)
	if r.changes <= promptWillChanges {
		r.update()
		return
	}
	w.table.Timers.After(&r.timer, min(max(2*r.stayed, shortestWillWait), longestStoreWait))
}

// disconnected undoes connected. A row that outlasts its will is published again
// after a crash, so it goes soon if the will was withdrawn.
func (w *willRows) disconnected(s *Session, withdrawn bool) {
	r := s.willRecord
	if r == nil {
		return
	}
	s.willRecord, r.stayed = nil, r.change(nil)
	wait := min(max(2*r.wasOff, shortestWillWait), longestRemoveWait)
	switch {
	case w.absent > maxWillHistory:
		r.update()
		return
	case r.changes <= promptWillChanges:
		wait = 0 // which still lets a takeover keep the row
	case withdrawn:
		wait = shortestWillWait
	}
	w.table.Timers.After(&r.timer, wait)
}

// change returns how long the state before had lasted.
func (r *willRecord) change(s *Session) time.Duration {
	now := r.rows.table.Timers.Now
	lasted := now.Sub(r.changed)
	if lasted > willHistoryTime {
		r.changes = 0
	}
	r.session, r.changed, r.changes = s, now, min(r.changes, promptWillChanges)+1
	if s == nil {
		r.rows.absent++
	} else {
		r.rows.absent--
		s.willRecord = r
	}
	return lasted
}

// update makes the row say what is true now.
func (r *willRecord) update() {
	t := r.rows.table
	t.Timers.Stop(&r.timer)
	if s := r.session; s != nil {
		if s.Will != nil {
			r.store(s)
		}
		return
	}
	r.remove()
	if t.Timers.Now.Sub(r.changed) < willHistoryTime && r.rows.absent <= maxWillHistory {
		t.Timers.After(&r.timer, willHistoryTime)
		return
	}
	delete(r.rows.records, r.id)
	r.rows.absent--
}

func (r *willRecord) store(s *Session) {
	t := s.table
	t.row = s.appendIdentity(message.Append(journal.AppendNumbers(t.row[:0], s.flags(), uint64(s.Will.grace()/time.Millisecond)), &s.Will.Message))
	if r.account != nil && r.sum == maphash.Bytes(willSeed, t.row) {
		return
	}
	r.remove()
	err := s.account.Check(ledger.SessionDisk, int64(len(t.row)+ledger.RowOverhead))
	if err == nil {
		t.Journal.State.Put(buffer.Sessions, r.id.row(), t.row)
		r.noteStored(s, t.row)
	}
}

func (r *willRecord) noteStored(s *Session, row []byte) {
	r.account, r.size, r.sum = s.account, int64(len(row)+ledger.RowOverhead), maphash.Bytes(willSeed, row)
	r.account.Add(ledger.SessionDisk, r.size)
}

func (r *willRecord) remove() {
	if r.account != nil {
		r.rows.table.Journal.State.Delete(buffer.Sessions, r.id.row())
		r.account.Add(ledger.SessionDisk, -r.size)
		r.account.AddUnwritten(1, len(r.id.row()))
		r.account = nil
	}
}

// connectedWill gives a will back to its session, which for a clean one it makes.
// Unless the client returns, the will is then published as a delayed one is.
func (l *loader) connectedWill(rowKey string, value *journal.Fields) bool {
	row := value.Rest
	flags, grace, m := value.Number(), time.Duration(value.Number())*time.Millisecond, value.Message()
	key, client, owner, ok := l.identity(flags, value)
	s := l.sessions[key]
	if !ok || rowKey != key.willID().row() {
		return false
	}
	if s != nil && s.Will != nil { // it had left, and its will waits out a delay
		l.Journal.State.Delete(buffer.Sessions, rowKey)
		return true
	}
	if s == nil {
		s = l.add(key, 0, l.Ledger.Account(owner))
		s.client, s.left, s.absenceStored, s.Expiry = client, l.Timers.Stamp(), true, grace
	}
	s.setWill(&Will{Message: m, Delay: s.absentFor() + grace, restored: true})
	l.restored[m.Topic] = append(l.restored[m.Topic], s)
	r := l.wills.record(key)
	r.change(s)
	r.noteStored(s, row)
	return true
}
