// Package share knows how much of the backlog each sender takes, and decides
// who gives way when it is full. It does no I/O.
package share

import (
	"github.com/pulsegate/pulsegate/buffer/internal/batch"
	"github.com/pulsegate/pulsegate/buffer/internal/disk"
)

// Sender is who a message is charged to.
type Sender struct {
	Device string
	// Group names the shared identity or plain listener that the device came
	// through, whose devices are also charged together. It is empty for a device with a key of its own.
	Group string
}

// owner is what competes at the top: a group as a whole, or else a device.
func (s Sender) owner() Sender {
	if s.Group != "" {
		s.Device = ""
	}
	return s
}

// maxSenders bounds memory. Further devices, which only a group can invent, count as one nameless device of that group.
const maxSenders = 8192

// size is some bytes of the backlog.
type size struct{ total, qos0 int64 }

// Usage is one sender's part of the rows.
type Usage struct {
	size
	// In each lane, what may be thinned lies in (After, UpTo].
	After, UpTo [disk.Lanes]uint64
	// Strict is set when the latest values of its retained topics take so much that they are thinned too.
	Strict bool
}

// Ledger is for one goroutine at a time. The zero Ledger is empty.
type Ledger struct{ senders map[Sender]*Usage }

// Of returns the usage of the sender of a record's body, or nil for a report.
func (l *Ledger) Of(body []byte) *Usage {
	kind, device, group, _ := batch.Split(body)
	if kind != batch.KindMessage {
		return nil
	}
	u := l.senders[Sender{string(device), string(group)}]
	if u == nil && len(l.senders) >= maxSenders && len(group) > 0 {
		device, u = nil, l.senders[Sender{Group: string(group)}]
	}
	if u == nil {
		if l.senders == nil {
			l.senders = map[Sender]*Usage{}
		}
		u = &Usage{After: [disk.Lanes]uint64{disk.End, disk.End}}
		l.senders[Sender{string(device), string(group)}] = u
	}
	return u
}

// Charge divides a row's cost among its records, by their size. A negative cost takes the row back.
func (l *Ledger) Charge(lane int, b batch.Batch, cost int64) {
	whole := int64(len(b.Data))
	for before := whole; ; before = int64(len(b.Data)) {
		e, ok := b.Next()
		if !ok {
			return
		}
		u := l.Of(e.Body)
		if u == nil {
			continue
		}
		part := cost*before/whole - cost*int64(len(b.Data))/whole // the parts add up exactly
		u.total = max(0, u.total+part)
		qos0, _ := batch.Peek(e.Body)
		if qos0 {
			u.qos0 = max(0, u.qos0+part)
		}
		if qos0 && e.Position > u.UpTo[lane] {
			if u.After[lane] >= u.UpTo[lane] {
				u.After[lane] = e.Position - 1
			}
			u.UpTo[lane] = e.Position
		}
	}
}

// Rewind makes thinning look at all of a lane again.
func (l *Ledger) Rewind(lane int) {
	for _, u := range l.senders {
		u.After[lane] = 0
	}
}

// Heaviest returns the senders to thin next. They have QoS 0 before the given
// positions, and are at least half as heavy as the heaviest that has: first among
// groups and lone devices, and then within each group. So senders that are about
// alike keep the same stretch of time. It returns none if only the quiet have
// any QoS 0 left, since theirs would make no room to speak of.
func (l *Ledger) Heaviest(before [disk.Lanes]uint64, room int64) map[*Usage]bool {
	thinnable := func(u *Usage) bool {
		return u.After[0] < min(u.UpTo[0], before[0]) || u.After[1] < min(u.UpTo[1], before[1])
	}
	totals, heaviestIn := map[Sender]int64{}, map[Sender]int64{}
	var candidates int64
	for sender, u := range l.senders {
		if u.qos0 <= room/8 {
			u.Strict = false
		} else if !u.Strict && !thinnable(u) {
			u.Strict, u.After = true, [disk.Lanes]uint64{}
		}
		owner := sender.owner()
		totals[owner] += u.total
		if thinnable(u) {
			heaviestIn[owner] = max(heaviestIn[owner], u.total)
			candidates += u.total
		}
	}
	if candidates < Quiet(room) {
		return nil
	}
	var heaviest int64
	for owner := range heaviestIn {
		heaviest = max(heaviest, totals[owner])
	}
	chosen := map[*Usage]bool{}
	for sender, u := range l.senders {
		if owner := sender.owner(); thinnable(u) && totals[owner] >= heaviest/2 && u.total >= heaviestIn[owner]/2 {
			chosen[u] = true
		}
	}
	return chosen
}
