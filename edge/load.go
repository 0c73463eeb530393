package edge

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// loader rebuilds the broker's state from the rows that rows.go wrote.
type loader struct {
	*Broker
	byNumber  map[uint64]*session
	sentBelow map[*session]uint64
	messages  map[uint64]*kept
	unusable  int
}

// load keeps all that it can read. A row that is damaged, or whose session or
// message is, is removed.
func (b *Broker) load() error {
	l := loader{Broker: b, byNumber: map[uint64]*session{}, sentBelow: map[*session]uint64{}, messages: map[uint64]*kept{}}
	err := errors.Join(l.scan(buffer.Sessions, l.sessionsRow), l.scan(buffer.Queues, l.queuesRow), l.scan(buffer.Retained, l.retainedRow))
	if err != nil {
		return err
	}
	for row, k := range l.messages {
		if k.storedHolders == 0 {
			b.journal.state.Delete(buffer.Queues, messageRow(row))
		}
	}
	if l.unusable > 0 {
		b.log.Warn("removed stored rows of sessions or retained messages that cannot be read", "rows", l.unusable)
	}
	longestAbsentFirst := func(x, y *session) int {
		return cmp.Or(cmp.Compare(b.age(y.left), b.age(x.left)), cmp.Compare(x.number, y.number))
	}
	for _, s := range slices.SortedFunc(maps.Values(b.sessions), longestAbsentFirst) {
		b.setIdle(s, s.outbox.len() == 0)
		b.scheduleAbsence(s)
	}
	return nil
}

func (l *loader) scan(table buffer.Table, use func(key string, value *fields) bool) error {
	return l.store.Scan(table, func(key string, value []byte) error {
		if !use(key, &fields{rest: value}) {
			l.unusable++
			l.journal.state.Delete(table, key)
		}
		return nil
	})
}

// cutNumber reads the number at the start of a key.
func cutNumber(key string) (n uint64, rest string, ok bool) {
	if len(key) < numberWidth {
		return 0, "", false
	}
	n, err := strconv.ParseUint(key[:numberWidth], 16, 64)
	return n, key[numberWidth:], err == nil
}

func (l *loader) sessionsRow(key string, value *fields) bool {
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
			l.noteReceived(s, uint16(id), false)
		}
		return ok
	}
	size := int64(len(value.rest) + rowOverhead)
	delay, will := time.Duration(value.number())*time.Millisecond, value.message()
	if value.failed || rest != willMark {
		return false
	}
	s.will, s.willDelay, s.willRowSize = &will, delay, size
	l.usage.sessionRows += size
	return true
}

func (l *loader) session(number uint64, value *fields) bool {
	flags, expiry, left, sentBelow := value.number(), value.number(), value.stamp(), value.number()
	device, clientID, ok := strings.Cut(string(value.rest), "\x00")
	key := sessionKey{device, clientID, flags&plainFlag != 0}
	if value.failed || !ok || l.sessions[key] != nil {
		return false
	}
	s := l.addSession(key, number)
	s.expiry, s.unconfined = time.Duration(expiry)*time.Millisecond, flags&unconfinedFlag != 0
	s.left, s.absenceStored = left, !left.IsZero()
	if left.IsZero() {
		s.left = l.clock.StampAt(l.now)
	}
	s.outbox.nextSequence = sentBelow
	l.setCertified(s, flags&certifiedFlag != 0)
	l.byNumber[number], l.sentBelow[s] = s, sentBelow
	return true
}

func (l *loader) subscription(s *session, filter string, value *fields) bool {
	flags, qos, id := value.number(), value.number(), value.number()
	if _, _, err := splitShare(filter); err != nil || value.failed || qos > 2 {
		return false
	}
	l.subscribe(s, filter).setOptions(options{
		id: uint32(id), qos: byte(qos), noLocal: flags&noLocalFlag != 0, retainAsPublished: flags&retainAsPublishedFlag != 0,
	})
	return true
}

func (l *loader) queuesRow(key string, value *fields) bool {
	if digits, ok := strings.CutPrefix(key, messageMark); ok {
		row, _, ok := cutNumber(digits)
		l.lastRow = max(l.lastRow, row)
		k := l.kept(value)
		if !ok || k == nil {
			return false
		}
		k.row, l.messages[row] = row, k
		return true
	}
	number, digits, _ := cutNumber(strings.TrimPrefix(key, deliveryMark))
	sequence, _, ok := cutNumber(digits)
	l.lastSession = max(l.lastSession, number)
	s := l.byNumber[number]
	if !ok || s == nil {
		return false
	}
	s.outbox.nextSequence = max(s.outbox.nextSequence, sequence+1)
	return l.delivery(s, sequence, value)
}

func (l *loader) delivery(s *session, sequence uint64, value *fields) bool {
	flags, qos, row := value.number(), value.number(), value.number()
	var matched via
	for n := value.number(); n > 0 && !value.failed; n-- {
		matched.ids = append(matched.ids, uint32(value.number()))
	}
	matched.share = string(value.rest)
	d := delivery{
		kept: l.messages[row], sequence: sequence, qos: byte(qos),
		retain: flags&retainFlag != 0, released: flags&releasedFlag != 0,
	}
	if value.failed || d.kept == nil || qos != 1 && qos != 2 {
		return false
	}
	if matched.ids != nil || matched.share != "" {
		d.via = &via{ids: matched.ids, share: matched.share}
	}
	// Sending is not written down, so whatever may have been sent is in flight.
	// The window bounds that, but the last acknowledgements may not be on disk.
	box := &s.outbox
	maybeSent := (flags&maybeSentFlag != 0 || sequence < l.sentBelow[s]) && box.len() < 2*maxInFlight
	l.enqueue(s, d)
	for (maybeSent || d.released) && box.waiting.Len() > 0 && box.hasIDFor(box.waiting.Front()) {
		box.waiting.Front().dup = true
		box.takeOff()
	}
	return true
}

func (l *loader) retainedRow(key string, value *fields) bool {
	k := l.kept(value)
	if k == nil || k.Topic != key {
		return false
	}
	l.putRetained(&retainedMessage{kept: k})
	return true
}

func (l *loader) kept(value *fields) *kept {
	received, m := value.stamp(), value.message()
	if value.failed {
		return nil
	}
	l.published++
	return newKept(m, received, l.published)
}

// fields reads a row's value from the front. The caller checks failed at the end.
type fields struct {
	rest   []byte
	failed bool
}

func (f *fields) number() uint64 {
	n, width := binary.Uvarint(f.rest)
	f.rest, f.failed = f.rest[max(width, 0):], f.failed || width <= 0
	return n
}

func (f *fields) stamp() clock.Stamp {
	return clock.Stamp{Boot: clock.BootID(f.number()), At: clock.Instant(f.number())}
}

func (f *fields) message() message.Message {
	m, rest, err := message.Decode(bytes.Clone(f.rest))
	f.rest, f.failed = rest, f.failed || err != nil
	return m
}
