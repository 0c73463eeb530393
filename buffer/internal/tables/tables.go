// Package tables holds writes to the state tables until the database has them.
package tables

import (
	"bytes"
	"maps"
	"time"
)

// Key names a value.
type Key struct {
	Table uint8
	Name  string
}

// Op is a kind of write. buffer.Change explains each.
type Op uint8

// The kinds of write.
const (
	Put Op = iota
	PutNew
	PutLazy
	Delete
)

// Edit is the last write to a key.
type Edit struct {
	Value    []byte
	Deleted  bool
	Replaces bool // an edit that Take returned earlier, and that the database lacks too
	isNew    bool // nothing older has such a key
}

// Op returns the write that makes e.
func (e Edit) Op() Op {
	if e.Deleted {
		return Delete
	}
	return Put
}

// Edits maps keys to their last writes.
type Edits map[Key]Edit

// Pending holds the writes that the database lacks. It is not safe for concurrent use.
type Pending struct {
	Unwritten   int64      // their bytes
	UnwrittenIn [256]int64 // by table
	LazySince   time.Time  // of the oldest lazy write; zero if there is none

	recent Edits // since the last Take
	taken  Edits // older, and changed only by the committer's own calls
	lazy   map[Key][]byte
}

// count adds about the memory that an edit takes, or takes it away.
func (p *Pending) count(key Key, e Edit, sign int64) {
	size := sign * int64(len(key.Name)+len(e.Value)+96)
	p.Unwritten += size
	p.UnwrittenIn[key.Table] += size
}

// Apply takes one write, and copies its value.
func (p *Pending) Apply(op Op, key Key, value []byte) {
	if _, waits := p.recent[key]; op == PutLazy && !waits {
		if len(p.lazy) == 0 {
			p.lazy, p.LazySince = map[Key][]byte{}, time.Now()
		}
		p.lazy[key] = append(p.lazy[key][:0], value...)
		return
	}
	delete(p.lazy, key)
	if len(p.lazy) == 0 {
		p.LazySince = time.Time{}
	}
	e := Edit{Value: bytes.Clone(value), Deleted: op == Delete, isNew: op == PutNew}
	p.count(key, e, 1)
	p.overwrite(&p.recent, key, e)
}

// overwrite lays e, which is already counted, over a layer. Deleting a new key leaves nothing.
func (p *Pending) overwrite(layer *Edits, key Key, e Edit) {
	if old, ok := (*layer)[key]; ok {
		e.isNew = old.isNew
		p.count(key, old, -1)
	}
	switch {
	case e.Deleted && e.isNew:
		delete(*layer, key)
		p.count(key, e, -1)
	case *layer == nil:
		*layer = Edits{key: e}
	default:
		(*layer)[key] = e
	}
}

// Take returns the edits since the last Take, with the lazy ones if asked, and
// all that the database lacks. The committer may read both without the lock.
func (p *Pending) Take(lazy bool) (recent, all Edits) {
	if lazy {
		for key, value := range p.lazy {
			p.Apply(Put, key, value)
		}
	}
	recent, p.recent = p.recent, nil
	for key, e := range recent {
		old, replaces := p.taken[key]
		p.overwrite(&p.taken, key, e)
		if replaces && old.Deleted == e.Deleted && bytes.Equal(old.Value, e.Value) {
			delete(recent, key)
		} else if replaces {
			e.Replaces = true
			recent[key] = e
		}
	}
	return recent, p.taken
}

// Changed reports whether there are edits since the last Take, but for lazy ones.
func (p *Pending) Changed() bool { return len(p.recent) > 0 }

// Written notes that the database has all that Take returned.
func (p *Pending) Written() {
	for key, e := range p.taken {
		p.count(key, e, -1)
	}
	p.taken = nil
}

// Cancel drops an edit that Take returned.
func (p *Pending) Cancel(key Key) {
	p.count(key, p.taken[key], -1)
	delete(p.taken, key)
}

// MayBeWritten notes that the database may have any key that waits.
func (p *Pending) MayBeWritten() {
	for _, layer := range []Edits{p.taken, p.recent} {
		for key, e := range layer {
			layer[key] = Edit{Value: e.Value, Deleted: e.Deleted}
		}
	}
}

// Get returns the last write to a key, if the database lacks it.
func (p *Pending) Get(key Key) (Edit, bool) {
	e, ok := p.recent[key]
	if !ok {
		e, ok = p.taken[key]
	}
	return e, ok
}

// Table returns the writes to one table that the database lacks, but for lazy ones.
func (p *Pending) Table(table uint8) Edits {
	edits := Edits{}
	maps.Copy(edits, p.taken)
	maps.Copy(edits, p.recent)
	maps.DeleteFunc(edits, func(key Key, _ Edit) bool { return key.Table != table })
	return edits
}
