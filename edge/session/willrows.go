package session

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"hash/maphash"
	"strconv"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/field"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/edge/deadline"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// The will of a connected client always has a row, so that a crash does not lose it.
// A client that keeps reconnecting would write and remove that row each time. So its
// row lingers for twice as long as it has been staying away, and is still there when
// it returns. After a crash it has that long to return, too.
const (
	// A client keeps reconnecting from this connection in a row on.
	habitualConnection = 3
	shortestLinger     = time.Second
	// A client that has left is remembered for this long, while there are not too many.
	willHistoryTime = 10 * time.Minute
	maxWillHistory  = 4096
	// After a crash any client has one and a half keepalives to return, as if the gateway
	// had never gone, but no less than a reconnect takes, and no more than a minute.
	shortestGrace, longestGrace = 10 * time.Second, time.Minute
)

type willRows struct {
	table   *Table
	records map[willID]*willRecord
	absent  int // records with no session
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

	connections int           // in a row
	changed     clock.Instant // when it last came or went
	linger      time.Duration
	timer       deadline.Timer
}

var willSeed = maphash.MakeSeed()

// attach gives s its record.
func (w *willRows) attach(s *Session) *willRecord {
	id, now := s.willID(), w.table.Timers.Now
	r := w.records[id]
	if r == nil {
		r = &willRecord{rows: w, id: id}
		r.timer.Fire, w.records[id] = r.expire, r
	} else {
		w.absent--
		w.table.Timers.Stop(&r.timer)
	}
	r.connections = min(r.connections+1, habitualConnection)
	// It grows in steps, since each is a write.
	if away := now.Sub(r.changed); r.connections == habitualConnection && away >= r.linger*3/4 {
		r.linger = min(max(2*away, shortestLinger), willHistoryTime)
	}
	r.session, r.changed, s.willRecord = s, now, r
	return r
}

// connected is for a session that has just been given a will.
func (w *willRows) connected(s *Session) {
	t, r := w.table, w.attach(s)
	usual := min(max(cmp.Or(s.Will.Keepalive*3/2, longestGrace), shortestGrace), longestGrace)
	grace := max(usual, r.linger, min(s.Will.Delay, s.Expiry))
	t.row = s.appendIdentity(message.Append(field.AppendUvarints(t.row[:0], s.flags(), uint64(grace/time.Millisecond)), &s.Will.Message))
	if r.account != nil && r.sum == maphash.Bytes(willSeed, t.row) {
		return
	}
	r.remove()
	if s.account.Check(ledger.SessionDisk, int64(len(t.row)+ledger.RowOverhead)) == nil {
		t.Journal.State.PutNew(buffer.Sessions, r.id.row(), t.row)
		r.noteStored(s, t.row)
	}
}

// disconnected undoes connected. With no linger, a takeover still keeps the row.
func (w *willRows) disconnected(s *Session) {
	r, now := s.willRecord, w.table.Timers.Now
	if r == nil {
		return
	}
	if now.Sub(r.changed) > willHistoryTime {
		r.connections, r.linger = 0, 0
	}
	s.willRecord, r.session, r.changed = nil, nil, now
	w.absent++
	if w.absent > maxWillHistory {
		r.expire()
		return
	}
	w.table.Timers.After(&r.timer, r.linger)
}

// expire removes the row of a client that has not returned, and in time its record.
func (r *willRecord) expire() {
	w := r.rows
	r.remove()
	if left := willHistoryTime - w.table.Timers.Now.Sub(r.changed); left > 0 && w.absent <= maxWillHistory {
		w.table.Timers.After(&r.timer, left)
		return
	}
	delete(w.records, r.id)
	w.absent--
}

// removeLingering removes the rows of clients that have left, in the accounts that whose picks.
func (w *willRows) removeLingering(whose func(*ledger.Account) bool) {
	for _, r := range w.records {
		if r.session == nil && r.account != nil && whose(r.account) {
			r.remove()
		}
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
func (l *loader) connectedWill(rowKey string, value *field.Reader) bool {
	row := value.Rest
	flags, grace, m := value.Uvarint(), time.Duration(value.Uvarint())*time.Millisecond, message.Read(value)
	key, client, owner, ok := readIdentity(flags, value, l.guess)
	if !ok || rowKey != key.willID().row() {
		return false
	}
	s := l.Get(key)
	if s != nil && s.Will != nil { // it had left, and its will waits out a delay
		l.Journal.State.Delete(buffer.Sessions, rowKey)
		return true
	}
	if s == nil {
		s = l.add(key, 0, l.Ledger.Account(owner))
		s.client, s.left, s.absenceStored = client, l.Timers.Stamp(), true
		s.beginAbsence()
	}
	s.setWill(&Will{Message: m, Delay: s.absentFor() + grace, restored: true})
	s.Expiry = max(s.Expiry, s.Will.Delay) // or its end would publish the will sooner
	s.scheduleCheck()
	l.restored[m.Topic] = append(l.restored[m.Topic], s)
	l.wills.attach(s).noteStored(s, row)
	return true
}
