package bridge

import (
	"cmp"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/bridge/aside"
	"github.com/pulsegate/pulsegate/bridge/route"
	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/fifo"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// What a lane may hold in memory: read, and not yet removed from its source.
	maxLaneBytes = 8 << 20
	// An entry's own size, with its place in the window and its share of the maps.
	entryOverhead = 250
	// What a message adds to a batch's header, roughly.
	batchOverhead = 16
)

type entryState uint8

// From accepted on, an entry is settled: it leaves its source once those before it have.
const (
	unsent entryState = iota
	inFlight
	accepted
	expired
	needless // a restored value that a newer one has replaced
	diverted // to be set aside
)

// entry is a record on its way up.
type entry struct {
	buffer.Record
	route      *route.Route // nil for a report, and when the route is gone
	batched    bool         // it travels in a batch
	state      entryState
	overtaken  bool // a later message of its topic was accepted
	replaced   bool // a later message of its topic will be retained in its place
	refusal    *aside.Refusal
	folded     int // how many records it stands for, if it is a batch that was sent
	foldedFrom buffer.Position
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

func (e *entry) summary() aside.Message {
	m := aside.Message{Topic: e.Topic, Device: e.Device, Size: e.size() - entryOverhead}
	if e.Own {
		m.Device = ""
	}
	return m
}

func (e *entry) batchSize() int { return e.size() - entryOverhead + batchOverhead }

func (e *entry) upstreamTopic() string {
	if e.route == nil {
		return e.Topic
	}
	return e.route.UpstreamName(e.Topic)
}

// isExpired reports whether e is older than its route or its publisher allows.
func (e *entry) isExpired(c *clock.Clock) bool {
	if e.route != nil && e.route.Expiry > 0 && c.Age(e.Received) > e.route.Expiry {
		return true
	}
	p := e.Properties
	return p != nil && p.Expires && c.Age(e.Received) >= time.Duration(max(p.Expiry, 1))*time.Second
}

// head is how a source's first message has fared. It outlives connections, since a broker may refuse by closing them.
type head struct {
	position buffer.Position // zero unless it is in doubt
	failures int             // in a row
	refusal  aside.Refusal
	retryAt  time.Time
}

func (h *head) failed(position buffer.Position, refusal aside.Refusal) {
	if position != h.position {
		*h = head{position: position}
	}
	h.failures, h.refusal = h.failures+1, refusal
}

// source is an ordered run of records. It outlives connections.
type source struct {
	released    bool   // it is a queue of set-aside messages
	restoration uint64 // random, if it holds retained values that go again
	gathers     bool   // its messages may wait for others to join their batch
	// open returns a function that reads on from the first record.
	open   func() func(dst []buffer.Record) (int, error)
	remove func(through buffer.Position)
	head   head
}

func backlogSource(store *buffer.Store, id buffer.Lane) *source {
	return &source{
		gathers: id == buffer.Normal,
		open:    func() func([]buffer.Record) (int, error) { return store.NewReader(id).Next },
		remove:  func(through buffer.Position) { store.Ack(id, through) },
	}
}

// lane is the front of a source, as one connection sends it.
type lane struct {
	*source
	entryOf func(buffer.Record) entry
	read    func([]buffer.Record) (int, error)

	entries   fifo.Numbered[entry]
	bytes     int
	next      uint64         // no entry before it is unsent, unless the lane is halted
	diverting map[string]int // the diverted entries of each topic
	record    [1]buffer.Record
	readErr   error
	stuck     bool // the buffer cannot set its first entry aside now
	// halted is set while some entry was refused. Then the first goes by itself.
	halted, surveyed bool

	atEnd bool // the last read found nothing
	// backlogEnd is where the source ended when the lane first read all of it.
	backlogEnd        buffer.Position
	lastRead, retired buffer.Position
	sawEnd            bool
}

func newLane(from *source, entryOf func(buffer.Record) entry) *lane {
	return &lane{source: from, entryOf: entryOf, read: from.open(), halted: from.head.position != 0, diverting: map[string]int{}}
}

// load returns the entry with this number, reading it if need be, or nil.
func (l *lane) load(number uint64) *entry {
	if number == l.entries.End() && l.bytes < maxLaneBytes {
		l.readOne()
	}
	if number >= l.entries.End() {
		return nil
	}
	return l.entries.At(number)
}

func (l *lane) readOne() {
	var n int
	n, l.readErr = l.read(l.record[:])
	l.atEnd = n == 0 && l.readErr == nil
	if l.atEnd && !l.sawEnd {
		l.sawEnd, l.backlogEnd = true, l.lastRead
	}
	if n > 0 {
		e := l.entryOf(l.record[0])
		l.entries.Push(e)
		l.lastRead, l.bytes = e.Position, l.bytes+e.size()
	}
}

// run returns count entries, from the one with this number.
func (l *lane) run(number uint64, count int) []entry {
	return l.entries.Items()[number-l.entries.First:][:count]
}

// fold replaces the entries of a batch that has been sent by one without
// content, so that memory does not limit what may be in flight. If the batch is
// refused, the lane is read again. It returns the size of the content.
func (l *lane) fold(first uint64, count int) (content int) {
	entries := l.run(first, count)
	for i := range entries {
		content, l.bytes = content+entries[i].batchSize(), l.bytes-entries[i].size()
	}
	entries[0] = entry{Record: buffer.Record{Position: entries[count-1].Position, Received: entries[0].Received}, folded: count, foldedFrom: entries[0].Position}
	l.bytes += entries[0].size()
	l.entries.Cut(int(first+1-l.entries.First), count-1)
	return content
}

func (l *lane) firstPosition() buffer.Position {
	return cmp.Or(l.entries.Front().foldedFrom, l.entries.Front().Position)
}

func (l *lane) caughtUp() bool { return l.sawEnd && l.retired >= l.backlogEnd }

func (l *lane) divert(e *entry, refusal *aside.Refusal) {
	e.state, e.refusal = diverted, refusal
	l.diverting[e.Topic]++
}

// pop takes out the first entry.
func (l *lane) pop() {
	e := l.entries.Front()
	if e.state == diverted {
		l.diverting[e.Topic]--
		if l.diverting[e.Topic] == 0 {
			delete(l.diverting, e.Topic)
		}
	}
	l.retired, l.bytes = e.Position, l.bytes-e.size()
	l.entries.Pop()
	l.next = max(l.next, l.entries.First)
}

// rewind follows the late acceptance of the first entry. The later ones of its topic, and of
// any other that was refused, go again, so that the receiver's last word on each is the latest.
func (l *lane) rewind() {
	again := map[string]bool{l.entries.Front().Topic: true}
	for i, items := 1, l.entries.Items(); i < len(items); i++ {
		e := &items[i]
		again[e.Topic] = again[e.Topic] || e.state == unsent
		if e.state == diverted || again[e.Topic] {
			e.state, e.refusal, e.overtaken = unsent, nil, false
		}
	}
	clear(l.diverting)
	l.resume()
}

func (l *lane) resume() {
	l.head, l.next, l.halted, l.surveyed = head{}, l.entries.First, false, false
}

// survey prepares a halted lane that has nothing in flight. It reads the source again if
// a batch is among the entries, and otherwise notes which of them were overtaken.
func (l *lane) survey() {
	if l.surveyed {
		return
	}
	l.surveyed = true
	items := l.entries.Items()
	if slices.ContainsFunc(items, func(e entry) bool { return e.folded > 0 }) {
		*l = *newLane(l.source, l.entryOf)
		l.halted, l.surveyed = true, true
		return
	}
	taken := map[string]bool{}
	for i := len(items) - 1; i >= 0; i-- {
		items[i].overtaken = taken[items[i].Topic]
		if items[i].state == accepted {
			taken[items[i].Topic] = true
		}
	}
}
