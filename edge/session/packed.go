package session

import (
	"bytes"
	"container/list"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/buffer/field"
	"github.com/pulsegate/pulsegate/buffer/message/topic"
	"github.com/pulsegate/pulsegate/edge/deadline"
	"github.com/pulsegate/pulsegate/edge/journal"
	"github.com/pulsegate/pulsegate/edge/ledger"
)

const (
	packedMemory, nameMemory = 168, 48 // beside the bytes of its data, and of each name
	// Packing is charged to no device's turn, so it must be quick.
	largestToPack = 32 << 10
)

// packed is an absent session in a fifth of the memory. A fleet that sleeps on a shared
// key looks the same as a device that invents a client id at each connect. Packed, as
// many sessions as limits.max_sessions allows fit in one device's share, so the fleet
// keeps them and the faulty device takes no more than any other could.
//
// Its filters are not in the index. It goes by some names instead: its device's, and a
// level of each filter. So a topic's levels are enough to find the sessions that it may be for.
type packed struct {
	table    *Table
	account  *ledger.Account // its group's pool
	place    *list.Element   // among the absent
	data     []byte
	timer    deadline.Timer
	memory   int32
	prospect prospect
}

func (p *packed) Account() *ledger.Account { return p.account }
func (p *packed) Stored() bool             { return true }
func (p *packed) hasMessages() bool        { return false }

// shouldPack is false on a site so small that packing would only cost time.
func (s *Session) shouldPack() bool {
	t := s.table
	crowded := s.account.Shared && s.account.Group().Used(ledger.SessionMemory) > t.Ledger.Share()/4
	idle := !s.hasMessages() && len(s.received) == 0 && s.Will == nil && s.Refused == Refusal{}
	return crowded && idle && s.Stored() && s.memory <= largestToPack && s.packedNames() != nil
}

// packedNames returns nil if a name that s needs is another's, as with a filter that many have.
func (s *Session) packedNames() []string {
	free := func(name string) bool { return name != "+" && name != "#" && s.table.packed[name] == nil }
	if !free(s.Device) {
		return nil
	}
	names := []string{s.Device}
	for _, sub := range s.subscriptions {
		levels := strings.Split(sub.group.filter, "/")
		switch i := slices.IndexFunc(levels, free); {
		case i < 0 || sub.group.shared:
			return nil
		case !slices.ContainsFunc(names, func(name string) bool { return slices.Contains(levels, name) }):
			names = append(names, levels[i])
		}
	}
	return names
}

// pack replaces s, which must not be used afterwards. Its rows stay as they are.
func (s *Session) pack() {
	t := s.table
	data := field.AppendUvarints(t.row[:0], uint64(len(s.subscriptions)))
	for key, sub := range s.subscriptions {
		data = sub.appendTo(field.AppendBytes(data, key))
	}
	data = field.AppendUvarints(data, s.number, uint64(s.subscribed), flagIf(s.absenceStored, 1))
	t.row = s.appendRow(data, s.queue.nextSequence)

	p := &packed{table: t, account: s.account.Pool(), place: s.absent, prospect: s.prospect, data: bytes.Clone(t.row)}
	p.timer.Fire = func() { p.unpack().checkAbsence() }
	t.Timers.After(&p.timer, s.nextCheck())
	p.place.Value, p.memory = p, int32(packedMemory+cap(p.data))
	for _, name := range s.packedNames() {
		t.packed[strings.Clone(name)] = p
		p.memory += int32(nameMemory + len(name))
	}
	p.charge(s, 1)

	s.charge(0, -s.disk)
	s.number = 0 // so that it has no rows to delete
	s.Discard(false)
}

// charge adds p, which stands for s, to the totals, or with -1 takes it out.
func (p *packed) charge(s *Session, sign int64) {
	p.account.Add(ledger.Sessions, sign)
	p.account.Add(ledger.SessionMemory, sign*int64(p.memory))
	p.account.Add(ledger.SessionDisk, sign*s.disk)
	p.table.counts.Subscriptions += int(sign) * len(s.subscriptions)
}

// subscriptions reads those, and returns what follows them.
func (p *packed) subscriptions() (map[string]Options, *field.Reader) {
	value, all := &field.Reader{Rest: p.data}, map[string]Options{}
	for range value.Uvarint() {
		filter := string(value.Bytes())
		all[filter], _ = readOptions(value)
	}
	return all, value
}

func (p *packed) unpack() *Session { return p.unpackInto(p.table.Ledger.Account) }

func (p *packed) unpackToEnd() *Session {
	return p.unpackInto(func(ledger.Owner) *ledger.Account { return p.account })
}

func (p *packed) unpackInto(accountOf func(ledger.Owner) *ledger.Account) *Session {
	t := p.table
	subscriptions, value := p.subscriptions()
	number, subscribed, absenceStored := value.Uvarint(), value.Uvarint(), value.Uvarint()
	row, _ := readSessionRow(value, nil)
	s := t.restore(row, number, accountOf(row.owner))
	s.subscribed, s.absenceStored = journal.SyncPoint(subscribed), absenceStored == 1
	for filter, options := range subscriptions {
		s.addSubscription(filter).setOptions(options)
		for level := range strings.SplitSeq(filter, "/") {
			if t.packed[level] == p {
				delete(t.packed, level)
			}
		}
	}
	p.charge(s, -1)
	t.Timers.Stop(&p.timer)
	delete(t.packed, s.Device)
	s.takePlace(p.place, p.prospect)
	return s
}

// Unpack gives a device's packed session, if it has one, back to its own account.
func (t *Table) Unpack(device string) {
	if p := t.packed[device]; p != nil {
		p.unpack()
	}
}

// unpackSubscribers puts every filter that selects name into the index.
func (t *Table) unpackSubscribers(name string) {
	if len(t.packed) == 0 {
		return
	}
	for level := range strings.SplitSeq(name, "/") {
		if p := t.packed[level]; p != nil && p.selects(name) {
			p.unpack()
		}
	}
}

func (p *packed) selects(name string) bool {
	subscriptions, _ := p.subscriptions()
	for filter := range subscriptions {
		if topic.Match(filter, name) {
			return true
		}
	}
	return false
}
