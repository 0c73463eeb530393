package lane

import "github.com/pulsegate/pulsegate/buffer/internal/batch"

const (
	// SegmentSize is the most that one row holds, but for a larger message.
	SegmentSize = 64 << 10
	// A segment is sealed, and stored as one tightly compressed row, when it
	// holds mergeSize or when one commit brings bulkSize. Until then each commit
	// adds a small row, which that one replaces.
	mergeSize = 32 << 10
	bulkSize  = 12 << 10
)

// segment is a batch that is still growing, or is not yet wholly on disk. Its
// bytes never change, so readers and the writer use them without the lock.
type segment struct {
	whole     batch.Batch
	end       batch.Mark // of its last record
	unacked   cursor     // the first record that is not acknowledged
	unwritten cursor     // the first that is neither acknowledged nor in the database
	unsynced  cursor     // the first of those that is not in the tail either
	sealed    bool
}

// cursor is a place between two records of a segment.
type cursor struct {
	offset int
	before batch.Mark
}

// Place is a cursor in a certain segment.
type Place struct {
	segment *segment
	cursor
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
