package session

import (
	"cmp"
	"container/list"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/field"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/edge/access"
	"github.com/pulsegate/pulsegate/edge/kept"
	"github.com/pulsegate/pulsegate/edge/ledger"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// OwnerGuess names the owner of a session whose row, from 0.1.0, does not.
type OwnerGuess func(key Key, certified bool) ledger.Owner

// loader rebuilds a table from the rows that rows.go wrote.
type loader struct {
	*Table
	guess    OwnerGuess
	current  *Session // whose rows are being read
	byNumber map[uint64]*loaded
	messages map[uint64]*kept.Message
}

// loaded is a session whose own rows have been read.
type loaded struct {
	place      *list.Element
	among      *list.List
	number     uint64
	away       time.Duration
	sentBelow  uint64
	nextUnused uint64 // the sequence after its last delivery
}

// Load keeps all that it can read. It removes each row that is damaged, or that depends on one that
// is, and returns how many those were. Orphans do not count. The retained store comes first.
func (t *Table) Load(guess OwnerGuess) (damaged int, err error) {
	l := loader{Table: t, guess: guess, byNumber: map[uint64]*loaded{}, messages: map[uint64]*kept.Message{}}
	inSessions, sessionsErr := t.Journal.Load(buffer.Sessions, l.sessionsRow)
	l.finishSession()
	inQueues, err := t.Journal.Load(buffer.Queues, l.queuesRow)
	for row, m := range l.messages {
		if m.StoredDeliveries == 0 {
			t.orphans.rows = append(t.orphans.rows, queueRow{number: row})
		}
	}
	longestAbsentFirst := func(x, y *loaded) int { return cmp.Or(cmp.Compare(y.away, x.away), cmp.Compare(x.number, y.number)) }
	for _, s := range slices.SortedFunc(maps.Values(l.byNumber), longestAbsentFirst) {
		s.among.MoveToBack(s.place)
	}
	return inSessions + inQueues, errors.Join(sessionsErr, err)
}

// finishSession packs as it goes, so that a start needs no more memory than the last run did.
func (l *loader) finishSession() {
	s := l.current
	if s == nil {
		return
	}
	l.current = nil
	s.beginAbsence()
	l.byNumber[s.number] = &loaded{place: s.absent, among: &l.absent[s.prospect], number: s.number, away: s.absentFor(), sentBelow: s.queue.nextSequence}
	if s.shouldPack() {
		s.pack()
		l.Ledger.EndRound() // which closes its account
	}
}

// cutNumber reads the number at the start of a key.
func cutNumber(key string) (n uint64, rest string, ok bool) {
	if len(key) < numberWidth {
		return 0, "", false
	}
	n, err := strconv.ParseUint(key[:numberWidth], 16, 64)
	return n, key[numberWidth:], err == nil
}

func (l *loader) sessionsRow(key string, value *field.Reader) bool {
	if strings.HasPrefix(key, connectedWillMark) {
		l.finishSession()
		return l.connectedWill(key, value)
	}
	number, rest, ok := cutNumber(key)
	if !ok || number == 0 {
		return false
	}
	l.lastSession = max(l.lastSession, number)
	if rest == "" {
		l.finishSession()
		return l.session(number, value)
	}
	s := l.current
	if s == nil || s.number != number {
		return false
	}
	if filter, ok := strings.CutPrefix(rest, subscriptionMark); ok {
		return l.subscription(s, filter, value)
	}
	if digits, ok := strings.CutPrefix(rest, receivedMark); ok {
		id, _, ok := cutNumber(digits)
		if ok {
			s.Receive(uint16(id))
		}
		return ok
	}
	size := int64(len(value.Rest) + ledger.RowOverhead)
	delay, will := time.Duration(value.Uvarint())*time.Millisecond, message.Read(value)
	if value.Failed || rest != willMark {
		return false
	}
	s.setWill(&Will{Message: will, Delay: delay, rowSize: size})
	s.charge(0, size)
	return true
}

func (l *loader) session(number uint64, value *field.Reader) bool {
	row, ok := readSessionRow(value, l.guess)
	if !ok || l.Get(row.key) != nil {
		return false
	}
	s := l.restore(row, number, l.Ledger.Account(row.owner))
	s.absenceStored = !s.left.IsZero()
	if s.left.IsZero() {
		s.left = l.Timers.Stamp()
	}
	l.current = s
	return true
}

// storedSession is what a session's own row says.
type storedSession struct {
	flags, sentBelow uint64
	expiry           time.Duration
	left             clock.Stamp
	key              Key
	client           access.Client
	owner            ledger.Owner
}

// readSessionRow undoes appendRow.
func readSessionRow(value *field.Reader, guess OwnerGuess) (row storedSession, ok bool) {
	row.flags, row.expiry = value.Uvarint(), time.Duration(value.Uvarint())*time.Millisecond
	row.left, row.sentBelow = clock.Stamp{Boot: clock.BootID(value.Uvarint()), At: clock.Instant(value.Uvarint())}, value.Uvarint()
	row.key, row.client, row.owner, ok = readIdentity(row.flags, value, guess)
	return row, ok
}

func (t *Table) restore(row storedSession, number uint64, account *ledger.Account) *Session {
	s := t.add(row.key, number, account)
	s.Expiry, s.client, s.left = row.expiry, row.client, row.left
	s.queue.nextSequence, s.resumed = row.sentBelow, row.flags&unresumedFlag == 0
	s.setCertified(row.flags&certifiedFlag != 0)
	return s
}

// readIdentity undoes appendIdentity.
func readIdentity(flags uint64, value *field.Reader, guess OwnerGuess) (key Key, client access.Client, owner ledger.Owner, ok bool) {
	var names [6]string // 0.1.0 wrote only the first two
	count := copy(names[:], strings.Split(string(value.Rest), "\x00"))
	key = Key{Device: names[0], ClientID: names[1], Login: names[2], Plain: flags&plainFlag != 0}
	if key.Device == key.ClientID {
		key.Device = topic.EscapeLevel(key.Device) // which 0.1.0 did not
	}
	client = access.Client{Device: key.Device, ID: key.ClientID, User: names[3], Listener: names[4]}
	if flags&accessAllFlag != 0 {
		client.Mode = access.All
	} else if flags&accessRulesFlag != 0 {
		client.Mode = access.Rules
	}
	owner = ledger.Owner{Source: names[5], Device: key.Device, Shared: flags&sharedFlag != 0}
	if count < len(names) {
		owner = guess(key, flags&certifiedFlag != 0)
	}
	return key, client, owner, !value.Failed && count >= 2
}

func (l *loader) subscription(s *Session, filter string, value *field.Reader) bool {
	options, ok := readOptions(value)
	if _, _, err := SplitShare(filter); err != nil || !ok {
		return false
	}
	s.addSubscription(filter).setOptions(options)
	return true
}

// readOptions undoes appendTo.
func readOptions(value *field.Reader) (Options, bool) {
	flags, qos, id := value.Uvarint(), value.Uvarint(), value.Uvarint()
	o := Options{ID: uint32(id), QoS: byte(qos), NoLocal: flags&noLocalFlag != 0, RetainAsPublished: flags&retainAsPublishedFlag != 0}
	return o, !value.Failed && qos <= 2
}

func (l *loader) queuesRow(key string, value *field.Reader) bool {
	if digits, ok := strings.CutPrefix(key, messageMark); ok {
		row, _, ok := cutNumber(digits)
		l.lastRow = max(l.lastRow, row)
		k := kept.Read(value)
		if !ok || k == nil {
			return false
		}
		k.Row, l.messages[row] = row, k
		return true
	}
	number, digits, _ := cutNumber(strings.TrimPrefix(key, deliveryMark))
	sequence, _, ok := cutNumber(digits)
	l.lastSession = max(l.lastSession, number)
	owner := l.byNumber[number]
	if !ok || number == 0 {
		return false
	}
	if owner == nil {
		l.orphans.rows = append(l.orphans.rows, queueRow{number, sequence})
		return true
	}
	s := owner.place.Value.(absentee).unpack()
	ok = l.delivery(s, owner, sequence, value)
	s.queue.nextSequence = max(s.queue.nextSequence, sequence+1)
	owner.nextUnused = sequence + 1
	return ok
}

func (l *loader) delivery(s *Session, was *loaded, sequence uint64, value *field.Reader) bool {
	flags, qos, row := value.Uvarint(), value.Uvarint(), value.Uvarint()
	var matched via
	for n := value.Uvarint(); n > 0 && !value.Failed; n-- {
		matched.ids = append(matched.ids, uint32(value.Uvarint()))
	}
	matched.share = string(value.Rest)
	d := Delivery{
		Kept: l.messages[row], sequence: sequence, QoS: byte(qos),
		Retain: flags&retainFlag != 0, Released: flags&releasedFlag != 0,
	}
	if value.Failed || d.Kept == nil || qos != 1 && qos != 2 {
		return false
	}
	if flags&replayFlag != 0 { // it starts again
		first := max(sequence, replaySequences) - replaySequences
		d.via = &via{replay: &replay{version: l.Retained.Version(), sequence: max(first, was.nextUnused)}}
	} else if matched.ids != nil || matched.share != "" {
		d.via = &via{ids: matched.ids, share: matched.share}
	}
	// Sending is not written down, so whatever may have been sent is in flight.
	// The window bounds that, but the last acknowledgements may not be on disk.
	q := &s.queue
	maybeSent := (flags&maybeSentFlag != 0 || sequence < was.sentBelow) && q.len() < 2*MaxInFlight
	s.Enqueue(d)
	for (maybeSent || d.Released) && q.waiting.Len() > 0 && q.waiting.Front().replay() == nil && q.hasFreeID() {
		q.waiting.Front().Dup = true
		q.markInFlight()
	}
	return true
}
