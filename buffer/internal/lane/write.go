package lane

import (
	"slices"

	"github.com/pulsegate/pulsegate/buffer/internal/batch"
	"github.com/pulsegate/pulsegate/buffer/internal/disk"
)

// Write is a lane's part of one transaction.
type Write struct {
	Pieces    []Piece
	Trim      bool // delete the rows up to Trimmable
	Trimmable uint64
	Trimmed   uint64   // how far that has got
	ThinUpTo  uint64   // later records are in memory too
	Thinned   []uint64 // the positions that the transaction dropped
}

// Piece is a part of a segment that becomes a row. If it is Sealed, it takes
// the place of the rows after the position Replaces.
type Piece struct {
	batch.Batch
	Sealed         bool
	Replaces, Last uint64
	end            Place
}

// FirstUnsynced returns the first records that a power cut would lose, if any.
func (l *Lane) FirstUnsynced() batch.Batch {
	for _, g := range l.segments {
		if g.unsynced.offset < len(g.whole.Data) {
			return g.from(g.unsynced)
		}
	}
	return batch.Batch{}
}

// Unsynced returns the bytes of all those.
func (l *Lane) Unsynced() (size int) {
	for _, g := range l.segments {
		size += len(g.whole.Data) - g.unsynced.offset
	}
	return size
}

// TakeUnsynced returns them for the tail, with the places to pass to Synced.
func (l *Lane) TakeUnsynced() (batches []batch.Batch, ends []Place) {
	for _, g := range l.segments {
		if g.unsynced.offset < len(g.whole.Data) {
			batches, ends = append(batches, g.from(g.unsynced)), append(ends, Place{g, g.tip()})
		}
	}
	return batches, ends
}

// Synced notes that the tail has those records, and a cursor.
func (l *Lane) Synced(ends []Place, acked uint64) {
	l.saved = acked
	for _, end := range ends {
		end.markSynced()
		l.synced = end.before.Position
	}
}

func (p Place) markSynced() {
	if p.offset > p.segment.unsynced.offset {
		p.segment.unsynced = p.cursor
	}
}

// Trimmable is the position up to which no record is needed any more.
func (l *Lane) Trimmable() uint64 {
	if l.Needed == 0 {
		return l.Acked
	}
	return min(l.Acked, l.Needed-1)
}

// Untrimmed reports whether the disk may hold rows that are not needed.
func (l *Lane) Untrimmed() bool { return l.trimmed < min(l.Trimmable(), l.stored) }

// UnsavedAcks is about how many stored records a crash would send again.
func (l *Lane) UnsavedAcks() int64 { return int64(min(l.Acked, max(l.stored, l.synced)) - l.saved) }

// Begin returns a Write of nothing new, and the totals of what the database has.
func (l *Lane) Begin() (Write, disk.LaneTotals) {
	totals := l.LaneTotals
	if i := slices.IndexFunc(l.segments, func(g *segment) bool { return g.unwritten.offset < len(g.whole.Data) }); i >= 0 {
		totals.Last = l.segments[i].unwritten.before.Position
	}
	totals.Waiting -= int64(l.Last - totals.Last)
	return Write{Trimmable: l.Trimmable(), Trimmed: l.trimmed, ThinUpTo: l.MemoryStart()}, totals
}

// Take adds to w all that the disk needs, compressed tightly if that is worthwhile or asked for.
func (l *Lane) Take(w *Write, tight bool) {
	if g := l.growing(); g != nil && (tight || len(g.whole.Data)-g.unacked.offset >= mergeSize || len(g.whole.Data)-g.unwritten.offset >= bulkSize) {
		l.seal()
	}
	w.ThinUpTo = l.Last
	for _, g := range l.segments {
		p := Piece{Batch: g.from(g.unacked), Sealed: g.sealed, Replaces: g.whole.Base.Position, Last: g.end.Position, end: Place{g, g.tip()}}
		if !g.sealed {
			p.Batch, w.ThinUpTo = g.from(g.unwritten), g.whole.Base.Position
		}
		if len(p.Data) > 0 {
			w.Pieces = append(w.Pieces, p)
		}
	}
}

func (l *Lane) markWritten(upTo Place) {
	upTo.markSynced()
	if g := upTo.segment; upTo.offset > g.unwritten.offset {
		l.Unwritten -= int64(upTo.offset - g.unwritten.offset)
		g.unwritten = upTo.cursor
	}
}

// Finish notes that w is done, and which totals the disk now has. It returns
// how many of the thinned records were still waiting.
func (l *Lane) Finish(w Write, saved disk.LaneTotals) (dropped int64) {
	l.Bytes, l.saved, l.trimmed = saved.Bytes, saved.Acked, w.Trimmed
	for _, p := range w.Pieces {
		l.markWritten(p.end)
		l.stored = max(l.stored, p.Last)
		l.segments = slices.DeleteFunc(l.segments, func(g *segment) bool { return p.Sealed && g == p.end.segment })
	}
	thinned := slices.DeleteFunc(w.Thinned, func(position uint64) bool { return position <= l.Acked })
	if len(thinned) > 0 {
		slices.Sort(thinned)
		l.inFlight = slices.DeleteFunc(l.inFlight, func(f inFlight) bool {
			_, found := slices.BinarySearch(thinned, f.position)
			return found
		})
	}
	l.Waiting -= int64(len(thinned))
	return int64(len(thinned))
}
