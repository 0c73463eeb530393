// Package lane is what memory holds of one queue of the log: its totals, its
// newest records, and those in flight to the upstream. It does no I/O.
package lane

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/buffer/internal/batch"
	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Lane is not safe for concurrent use. Only its methods change its totals.
type Lane struct {
	disk.LaneTotals        // Waiting counts the records in memory too
	Stream          uint64 // the first half of new ids
	Unwritten       int64  // bytes that the database still needs
	Oldest          clock.Stamp
	Needed          uint64 // the first position that must stay on disk even if it is acknowledged, or zero

	// segments are the lane's newest records, and have no gaps. All before is on disk alone.
	segments []*segment
	spare    []byte // what the last sealed segment left unused

	// inFlight lists the records up to sent that readers have taken and that
	// still wait. Positions have gaps, so this is how Ack can count.
	inFlight []inFlight
	sent     uint64

	stored  uint64 // no row ends beyond this
	synced  uint64 // nor does any record of the tail beyond this
	trimmed uint64 // no row ends at or before this
	saved   uint64 // Acked, as the disk has it
}

type inFlight struct {
	position uint64
	received clock.Stamp
}

// New resumes a lane, with a new stream. That is short enough to send with each
// message, and two of 10,000 starts are alike with a chance below one in a million.
func New(totals disk.LaneTotals) Lane {
	const digits9 = 36 * 36 * 36 * 36 * 36 * 36 * 36 * 36
	l := Lane{LaneTotals: totals, Stream: digits9 + rand.Uint64N(35*digits9), sent: totals.Acked, saved: totals.Acked}
	if totals.Bytes > 0 {
		l.stored = totals.Last
	}
	return l
}

// Add appends the record whose id is stream and n.
func (l *Lane) Add(stream, n uint64, received clock.Stamp, body []byte) {
	e := batch.Entry{Body: body, Mark: batch.Mark{Position: l.Last + 1, N: n, Micros: time.Duration(received.At).Microseconds()}}
	need := len(body) + batch.MaxOverhead
	g := l.growing()
	if g == nil || g.whole.Stream != stream || g.whole.Boot != received.Boot || cap(g.whole.Data)-len(g.whole.Data) < need {
		l.seal()
		if cap(l.spare) < max(need, bulkSize) {
			l.spare = make([]byte, 0, max(need, SegmentSize))
		}
		base := batch.Mark{Position: l.Last, N: n - 1, Micros: e.Micros}
		g = &segment{
			whole: batch.Batch{Stream: stream, Boot: received.Boot, Base: base, Data: l.spare},
			end:   base, unacked: cursor{before: base}, unwritten: cursor{before: base}, unsynced: cursor{before: base},
		}
		l.segments, l.spare = append(l.segments, g), nil
	}
	before := len(g.whole.Data)
	g.whole.Data, g.end = batch.Append(g.whole.Data, g.end, e), e.Mark
	if l.Waiting == 0 {
		l.Oldest = received
	}
	l.Last++
	l.Waiting++
	l.Unwritten += int64(len(g.whole.Data) - before)
}

func (l *Lane) growing() *segment {
	if n := len(l.segments); n > 0 && !l.segments[n-1].sealed {
		return l.segments[n-1]
	}
	return nil
}

func (l *Lane) seal() {
	if g := l.growing(); g != nil {
		g.sealed, l.spare = true, g.whole.Data[len(g.whole.Data):]
		l.dropAcked()
	}
}

// dropAcked removes the segments that no commit would. Once later ones had gone
// to the disk, they would make readers look for those in memory.
func (l *Lane) dropAcked() {
	l.segments = slices.DeleteFunc(l.segments, func(g *segment) bool { return g.sealed && g.end.Position <= l.Acked })
}

// MemoryStart is the position after which memory holds every record.
func (l *Lane) MemoryStart() uint64 {
	if len(l.segments) == 0 {
		return l.Last
	}
	return l.segments[0].unacked.before.Position
}

// Read returns some of the records that follow position, which must not be
// before MemoryStart. It resumes from a reader's place, to spare the search.
func (l *Lane) Read(position uint64, place *Place) batch.Batch {
	for _, g := range l.segments {
		if g.end.Position <= position {
			continue
		}
		start := g.unacked
		if place.segment == g && place.offset > start.offset {
			start = place.cursor
		}
		*place = Place{g, g.tip()}
		return g.from(g.skip(start, position))
	}
	return batch.Batch{}
}

// MarkInFlight notes that a reader has taken b.
func (l *Lane) MarkInFlight(b batch.Batch) {
	for e := range b.After(l.sent).All {
		l.inFlight, l.sent = append(l.inFlight, inFlight{e.Position, b.Stamp(e)}), e.Position
	}
	if len(l.inFlight) > 0 {
		l.Oldest = l.inFlight[0].received
	}
}

// Unsent counts the records that wait and are not in flight.
func (l *Lane) Unsent() int64 { return l.Waiting - int64(len(l.inFlight)) }

// Ack forgets the records in flight up to position.
func (l *Lane) Ack(position uint64) {
	position = min(position, l.sent)
	if position <= l.Acked {
		return
	}
	n := 0
	for n < len(l.inFlight) && l.inFlight[n].position <= position {
		n++
	}
	if n > 0 {
		l.Oldest = l.inFlight[min(n, len(l.inFlight)-1)].received
	}
	l.Acked, l.Waiting = position, l.Waiting-int64(n)
	const worthKeeping = 1024
	switch {
	case l.Waiting == 0 && n == len(l.inFlight) && cap(l.inFlight) > worthKeeping:
		l.inFlight = nil
	case n >= len(l.inFlight)/32: // moving the rest costs less than growing again
		l.inFlight = slices.Delete(l.inFlight, 0, n)
	default:
		l.inFlight = l.inFlight[n:]
	}
	for _, g := range l.segments {
		if g.unacked.before.Position >= position {
			break
		}
		g.unacked = g.skip(g.unacked, position)
		l.markWritten(Place{g, g.unacked})
	}
	l.dropAcked()
	if len(l.inFlight) == 0 && l.Waiting > 0 && len(l.segments) > 0 && l.MemoryStart() <= position {
		l.Oldest = l.segments[0].from(l.segments[0].unacked).FirstStamp()
	}
}

// OnDiskAlone returns the range of the unsent records that memory lacks, and their number.
func (l *Lane) OnDiskAlone() (after, upTo uint64, count int64) {
	upTo = max(l.MemoryStart(), l.sent)
	return l.sent, upTo, l.Unsent() - int64(l.Last-upTo)
}

// Lose takes records out of the count, and has all that memory holds written
// again, since the disk may have lost that too.
func (l *Lane) Lose(count int64) {
	l.Waiting -= count
	l.seal()
}
