package bridge

import (
	"math"
	"slices"

	"github.com/pulsegate/pulsegate/bridge/link"
	"github.com/pulsegate/pulsegate/bridge/route"
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/fifo"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// What a lane may hold in memory: read, and not yet acknowledged to the buffer.
	maxLaneBytes = 8 << 20
	// An entry's own size, with its place in the window and its share of the maps.
	entryOverhead = 250
	// The number of the one entry that may be sent from beyond what the lane holds.
	farEntry = math.MaxUint64
)

type entryState uint8

const (
	unsent entryState = iota
	inFlight
	accepted
	expired
	dead
)

// entry is a record on its way up.
type entry struct {
	buffer.Record
	route   *route.Route // nil for a report, and when the route is gone
	state   entryState
	refusal *link.Refusal
	folded  int // how many records it stands for, if it is a batch that was sent
}

func (e *entry) size() int {
	size := entryOverhead + len(e.Topic) + len(e.Payload)
	if p := e.Properties; p != nil {
		size += len(p.ContentType) + len(p.ResponseTopic) + len(p.CorrelationData)
		for _, u := range p.User {
			size += 32 + len(u.Name) + len(u.Value)
		}
	}
	return size
}

// lane is the front of one of the buffer's lanes.
type lane struct {
	id        buffer.Lane
	store     *buffer.Store
	routes    *route.Table
	reader    *buffer.Reader
	isolation *isolation

	entries fifo.Numbered[entry]
	far     entry
	bytes   int
	next    uint64 // no entry before it is unsent, unless the lane is isolating
	record  [1]buffer.Record
	readErr error
	// isolating is set while some entry was refused, or accepted ahead of its turn.
	// Then messages go one at a time.
	isolating bool
	searched  uint64 // no entry before it can be the present isolation's probe
	// backlogEnd is where the lane ended when the session first read all of it.
	backlogEnd        buffer.Position
	lastRead, retired buffer.Position
	sawEnd            bool
}

func newLane(id buffer.Lane, store *buffer.Store, routes *route.Table, t *isolation) *lane {
	return &lane{id: id, store: store, routes: routes, reader: store.NewReader(id), isolation: t, isolating: t.open}
}

// fill reads one more record, if there is one and there is room.
func (l *lane) fill() {
	if l.bytes >= maxLaneBytes {
		return
	}
	var n int
	n, l.readErr = l.reader.Next(l.record[:])
	if n == 0 {
		if l.readErr == nil && !l.sawEnd {
			l.sawEnd, l.backlogEnd = true, l.lastRead
		}
		return
	}
	e := l.entryOf(l.record[0])
	l.lastRead = e.Position
	if l.isolating && e.Position == l.isolation.probe.Position {
		e.state = accepted // on an earlier connection, or from afar
	}
	l.entries.Push(e)
	l.bytes += e.size()
}

func (l *lane) entryOf(r buffer.Record) entry {
	if r.Own {
		return entry{Record: r}
	}
	return entry{Record: r, route: l.routes.Find(r.Topic)}
}

func (l *lane) at(number uint64) *entry {
	if number == farEntry {
		return &l.far
	}
	return l.entries.At(number)
}

// run returns count entries, from the one with this number.
func (l *lane) run(number uint64, count int) []entry {
	if number == farEntry {
		return []entry{l.far}
	}
	return l.entries.Items()[number-l.entries.First:][:count]
}

// load returns the entry with this number, reading it if need be, or nil.
func (l *lane) load(number uint64) *entry {
	if number == l.entries.End() {
		l.fill()
	}
	if number >= l.entries.End() {
		return nil
	}
	return l.entries.At(number)
}

func (l *lane) caughtUp() bool { return l.sawEnd && l.retired >= l.backlogEnd }

func (l *lane) mark(number uint64, state entryState, refusal *link.Refusal) {
	e := l.at(number)
	e.state, e.refusal = state, refusal
}

// retire tells the buffer about the settled entries at the front, and returns how many of them were delivered.
func (l *lane) retire() (delivered int64) {
	var through buffer.Position
	var stale int64
	var from, to clock.Stamp
	for l.entries.Len() > 0 && l.entries.Items()[0].state >= accepted {
		e := &l.entries.Items()[0]
		switch e.state {
		case accepted:
			delivered += int64(max(e.folded, 1))
		case expired:
			stale++
			if stale == 1 {
				from = e.Received
			}
			to = e.Received
		}
		through, l.bytes = e.Position, l.bytes-e.size()
		l.entries.Pop()
	}
	if through != 0 {
		l.store.Ack(l.id, through)
		l.next, l.retired = max(l.next, l.entries.First), through
	}
	if stale > 0 {
		l.store.NoteDropped("expired", stale, from, to)
	}
	return delivered
}

// rewind forgets what happened to the entries behind the first. They go again,
// so that the receiver's last word on each topic is the latest.
func (l *lane) rewind() {
	for number := l.entries.First + 1; number < l.entries.End(); number++ {
		l.mark(number, unsent, nil)
	}
	l.next, l.isolating = l.entries.First, false
}

// unfold reads the lane again if a refused batch is in it. Nothing of it may be in flight.
func (l *lane) unfold() {
	if slices.ContainsFunc(l.entries.Items(), func(e entry) bool { return e.folded > 0 }) {
		*l = *newLane(l.id, l.store, l.routes, l.isolation)
		l.isolating = true
	}
}

// reassess ends the isolation if no entry is left out of order.
func (l *lane) reassess() {
	l.next, l.searched = l.entries.First, 0
	l.isolating = slices.ContainsFunc(l.entries.Items(), func(e entry) bool { return e.state == accepted || e.refusal != nil })
}
