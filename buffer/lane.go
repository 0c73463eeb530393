package buffer

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/buffer/internal/batch"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// segmentSize is the most that one row holds, but for a larger message.
	segmentSize = 64 << 10
	// A segment is sealed, and stored as one tightly compressed row, when it
	// holds mergeSize or when one commit brings bulkSize. Until then each commit
	// adds a small row, which that one replaces.
	mergeSize = 32 << 10
	bulkSize  = 12 << 10
)

// lane is what memory holds of one queue. Store.mu guards it.
type lane struct {
	stream      uint64
	last, acked uint64 // positions
	waiting     int64  // records beyond acked, wherever they are
	oldest      clock.Stamp

	// segments are the lane's tail, and have no gaps. All before is on disk alone.
	segments []*segment
	spare    []byte // what the last sealed segment left unused

	// inFlight lists the records up to handed that readers have taken and that
	// still wait. Positions have gaps, so this is how Ack can count.
	inFlight []flight
	handed   uint64

	bytes   int64  // the cost of its rows
	stored  uint64 // no row ends beyond this
	trimmed uint64 // no row ends at or before this
	saved   uint64 // acked, as the disk has it
}

type flight struct {
	position uint64
	received clock.Stamp
}

// segment is a batch that is still growing, or is not yet wholly on disk. Its
// bytes never change, so readers and the writer use them without the lock.
type segment struct {
	whole  batch.Batch
	end    batch.Mark // of its last record
	live   cursor     // the first record that is not acknowledged
	fresh  cursor     // the first that is neither acknowledged nor on disk
	sealed bool
}

// cursor is a place between two records of a segment.
type cursor struct {
	offset int
	before batch.Mark
}

func (g *segment) from(c cursor) batch.Batch {
	return batch.Batch{Stream: g.whole.Stream, Boot: g.whole.Boot, Base: c.before, Data: g.whole.Data[c.offset:]}
}

// tip is the cursor after the last record.
func (g *segment) tip() cursor { return cursor{len(g.whole.Data), g.end} }

func (g *segment) skip(c cursor, position uint64) cursor {
	if position >= g.end.Position {
		return g.tip()
	}
	rest := g.from(c).After(position)
	return cursor{len(g.whole.Data) - len(rest.Data), rest.Base}
}

// newStream is short enough to send with each message. Two of a gateway's
// first 10,000 starts are alike with a chance below one in a million.
func newStream() uint64 {
	const digits9 = 36 * 36 * 36 * 36 * 36 * 36 * 36 * 36
	return digits9 + rand.Uint64N(35*digits9)
}

// nextID is the id for the next new record.
func (l *lane) nextID() ID { return ID{Stream: l.stream, N: l.last + 1} }

// add appends a record, and returns the bytes that it takes.
func (l *lane) add(id ID, received clock.Stamp, body []byte) int {
	e := batch.Entry{Body: body, Mark: batch.Mark{Position: l.last + 1, N: id.N, Micros: time.Duration(received.At).Microseconds()}}
	need := len(body) + batch.MaxOverhead
	g := l.open()
	if g == nil || g.whole.Stream != id.Stream || g.whole.Boot != received.Boot || cap(g.whole.Data)-len(g.whole.Data) < need {
		l.seal()
		if cap(l.spare) < max(need, bulkSize) {
			l.spare = make([]byte, 0, max(need, segmentSize))
		}
		base := batch.Mark{Position: l.last, N: e.N - 1, Micros: e.Micros}
		g = &segment{
			whole: batch.Batch{Stream: id.Stream, Boot: received.Boot, Base: base, Data: l.spare},
			end:   base, live: cursor{before: base}, fresh: cursor{before: base},
		}
		l.segments, l.spare = append(l.segments, g), nil
	}
	before := len(g.whole.Data)
	g.whole.Data, g.end = batch.Append(g.whole.Data, g.end, e), e.Mark
	if l.waiting == 0 {
		l.oldest = received
	}
	l.last++
	l.waiting++
	return len(g.whole.Data) - before
}

// open returns the segment that is still growing, if any.
func (l *lane) open() *segment {
	if n := len(l.segments); n > 0 && !l.segments[n-1].sealed {
		return l.segments[n-1]
	}
	return nil
}

func (l *lane) seal() {
	if g := l.open(); g != nil {
		g.sealed, l.spare = true, g.whole.Data[len(g.whole.Data):]
		// No commit would remove it, and once later segments had gone to the disk
		// it would make readers look for their records in memory.
		if g.end.Position <= l.acked {
			l.segments = slices.Delete(l.segments, len(l.segments)-1, len(l.segments))
		}
	}
}

// memoryStart is the position after which memory holds every record.
func (l *lane) memoryStart() uint64 {
	if len(l.segments) == 0 {
		return l.last
	}
	return l.segments[0].live.before.Position
}

// firstFresh returns the records of the first segment that the disk still needs.
func (l *lane) firstFresh() (batch.Batch, bool) {
	for _, g := range l.segments {
		if g.fresh.offset < len(g.whole.Data) {
			return g.from(g.fresh), true
		}
	}
	return batch.Batch{}, false
}

// waitingOnDisk counts the records that would be left if the power failed now.
func (l *lane) waitingOnDisk() int64 {
	if fresh, ok := l.firstFresh(); ok {
		return l.waiting - int64(l.last-fresh.Base.Position)
	}
	return l.waiting
}

// pass moves the fresh cursor of g up to c, and returns the bytes passed.
func (g *segment) pass(c cursor) int {
	passed := c.offset - g.fresh.offset
	if passed <= 0 {
		return 0
	}
	g.fresh = c
	return passed
}

// ack forgets the records up to position, and returns how many of their bytes
// had not been written.
func (l *lane) ack(position uint64) (spared int) {
	if position = min(position, l.handed); position <= l.acked {
		return 0
	}
	l.acked = position
	n := 0
	for n < len(l.inFlight) && l.inFlight[n].position <= position {
		n++
	}
	if n > 0 {
		l.oldest = l.inFlight[min(n, len(l.inFlight)-1)].received
	}
	l.waiting -= int64(n)
	const worthKeeping = 1024
	switch {
	case l.waiting == 0 && n == len(l.inFlight) && cap(l.inFlight) > worthKeeping:
		l.inFlight = nil
	case n >= len(l.inFlight)/32: // moving the rest costs less than growing again
		l.inFlight = slices.Delete(l.inFlight, 0, n)
	default:
		l.inFlight = l.inFlight[n:]
	}
	for _, g := range l.segments {
		if g.live.before.Position >= position {
			break
		}
		g.live = g.skip(g.live, position)
		spared += g.pass(g.live)
	}
	l.segments = slices.DeleteFunc(l.segments, func(g *segment) bool { return g.sealed && g.end.Position <= position })
	if len(l.inFlight) == 0 && l.waiting > 0 && len(l.segments) > 0 && l.memoryStart() <= position {
		rest := l.segments[0].from(l.segments[0].live)
		if e, ok := rest.Next(); ok {
			l.oldest = stampOf(&rest, e)
		}
	}
	return spared
}

// inMemory returns some of the records that follow position, which must not be
// before memoryStart. A reader passes its last result, to spare the search.
func (l *lane) inMemory(position uint64, previous *memoryRead) batch.Batch {
	for _, g := range l.segments {
		if g.end.Position <= position {
			continue
		}
		start := g.live
		if previous.segment == g && previous.end.offset > start.offset {
			start = previous.end
		}
		*previous = memoryRead{g, g.tip()}
		return g.from(g.skip(start, position))
	}
	return batch.Batch{}
}

// memoryRead is where a reader last stopped in memory.
type memoryRead struct {
	segment *segment
	end     cursor
}

// hand notes that a reader has taken b.
func (l *lane) hand(b batch.Batch) {
	for e := range b.After(max(l.handed, l.acked)).All {
		l.inFlight = append(l.inFlight, flight{e.Position, stampOf(&b, e)})
		l.handed = e.Position
	}
	if len(l.inFlight) > 0 {
		l.oldest = l.inFlight[0].received
	}
}

// forget takes thinned records, given in order, out of the count. It returns
// how many of them were still waiting.
func (l *lane) forget(positions []uint64) int64 {
	acked, _ := slices.BinarySearch(positions, l.acked+1)
	positions = positions[acked:]
	l.inFlight = slices.DeleteFunc(l.inFlight, func(f flight) bool {
		_, found := slices.BinarySearch(positions, f.position)
		return found
	})
	l.waiting -= int64(len(positions))
	return int64(len(positions))
}
