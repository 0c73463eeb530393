package session

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/edge/access"
	"github.com/pulsegate/pulsegate/edge/journal"
	"github.com/pulsegate/pulsegate/edge/kept"
	"github.com/pulsegate/pulsegate/edge/ledger"
)

// loader rebuilds a table from the rows that rows.go wrote.
type loader struct {
	*Table
	guess      func(key Key, certified bool) ledger.Owner
	byNumber   map[uint64]*Session
	sentBelow  map[*Session]uint64
	nextUnused map[*Session]uint64 // the sequence after its last row
	messages   map[uint64]*kept.Message
}

// Load keeps all that it can read. It removes each row that is damaged, or whose
// session or message is, and returns how many those were.
// guess names the owner of a session whose row does not. The retained store comes first.
func (t *Table) Load(guess func(key Key, certified bool) ledger.Owner) (damaged int, err error) {
	l := loader{t, guess, map[uint64]*Session{}, map[*Session]uint64{}, map[*Session]uint64{}, map[uint64]*kept.Message{}}
	inSessions, sessionsErr := t.Journal.Load(buffer.Sessions, l.sessionsRow)
	inQueues, err := t.Journal.Load(buffer.Queues, l.queuesRow)
	for row, m := range l.messages {
		if m.StoredDeliveries == 0 {
			t.Journal.State.Delete(buffer.Queues, messageRow(row))
		}
	}
	longestAbsentFirst := func(x, y *Session) int {
		return cmp.Or(cmp.Compare(y.absentFor(), x.absentFor()), cmp.Compare(x.number, y.number))
	}
	for _, s := range slices.SortedFunc(t.All(), longestAbsentFirst) {
		s.scheduleAbsence()
	}
	return inSessions + inQueues, errors.Join(sessionsErr, err)
}

// cutNumber reads the number at the start of a key.
func cutNumber(key string) (n uint64, rest string, ok bool) {
	if len(key) < numberWidth {
		return 0, "", false
	}
	n, err := strconv.ParseUint(key[:numberWidth], 16, 64)
	return n, key[numberWidth:], err == nil
}

func (l *loader) sessionsRow(key string, value *journal.Fields) bool {
	if strings.HasPrefix(key, connectedWillMark) {
		return l.connectedWill(key, value)
	}
	number, rest, ok := cutNumber(key)
	if !ok || number == 0 {
		return false
	}
	l.lastSession = max(l.lastSession, number)
	if rest == "" {
		return l.session(number, value)
	}
	s := l.byNumber[number]
	if s == nil {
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
	delay, will := time.Duration(value.Number())*time.Millisecond, value.Message()
	if value.Failed || rest != willMark {
		return false
	}
	s.setWill(&Will{Message: will, Delay: delay, rowSize: size})
	s.charge(0, size)
	return true
}

func (l *loader) session(number uint64, value *journal.Fields) bool {
	flags, expiry, left, sentBelow := value.Number(), value.Number(), value.Stamp(), value.Number()
	key, client, owner, ok := l.identity(flags, value)
	if !ok || l.sessions[key] != nil {
		return false
	}
	s := l.add(key, number, l.Ledger.Account(owner))
	s.Expiry, s.client = time.Duration(expiry)*time.Millisecond, client
	s.left, s.absenceStored = left, !left.IsZero()
	if left.IsZero() {
		s.left = l.Timers.Stamp()
	}
	s.queue.nextSequence, s.resumed = sentBelow, flags&unresumedFlag == 0
	s.setCertified(flags&certifiedFlag != 0)
	l.byNumber[number], l.sentBelow[s] = s, sentBelow
	return true
}

// identity undoes appendIdentity.
func (l *loader) identity(flags uint64, value *journal.Fields) (key Key, client access.Client, owner ledger.Owner, ok bool) {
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
		owner = l.guess(key, flags&certifiedFlag != 0)
	}
	return key, client, owner, !value.Failed && count >= 2
}

func (l *loader) subscription(s *Session, filter string, value *journal.Fields) bool {
	flags, qos, id := value.Number(), value.Number(), value.Number()
	if _, _, err := SplitShare(filter); err != nil || value.Failed || qos > 2 {
		return false
	}
	s.addSubscription(filter).setOptions(Options{
		ID: uint32(id), QoS: byte(qos), NoLocal: flags&noLocalFlag != 0, RetainAsPublished: flags&retainAsPublishedFlag != 0,
	})
	return true
}

func (l *loader) queuesRow(key string, value *journal.Fields) bool {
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
	s := l.byNumber[number]
	if !ok || s == nil {
		return false
	}
	ok = l.delivery(s, sequence, value)
	s.queue.nextSequence = max(s.queue.nextSequence, sequence+1)
	l.nextUnused[s] = sequence + 1
	return ok
}

func (l *loader) delivery(s *Session, sequence uint64, value *journal.Fields) bool {
	flags, qos, row := value.Number(), value.Number(), value.Number()
	var matched via
	for n := value.Number(); n > 0 && !value.Failed; n-- {
		matched.ids = append(matched.ids, uint32(value.Number()))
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
		d.via = &via{replay: &replay{version: l.Retained.Version(), sequence: max(first, l.nextUnused[s])}}
	} else if matched.ids != nil || matched.share != "" {
		d.via = &via{ids: matched.ids, share: matched.share}
	}
	// Sending is not written down, so whatever may have been sent is in flight.
	// The window bounds that, but the last acknowledgements may not be on disk.
	q := &s.queue
	maybeSent := (flags&maybeSentFlag != 0 || sequence < l.sentBelow[s]) && q.len() < 2*MaxInFlight
	s.Enqueue(d)
	for (maybeSent || d.Released) && q.waiting.Len() > 0 && q.waiting.Front().replay() == nil && q.hasFreeID() {
		q.waiting.Front().Dup = true
		q.markInFlight()
	}
	return true
}
