// Package tables gathers writes to the state tables until a commit takes them.
package tables

import (
	"bytes"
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
	Value   []byte
	Deleted bool
	isNew   bool // the disk has no such key
}

// size is about the memory that an edit takes.
func (e Edit) size(key Key) int64 { return int64(len(key.Name) + len(e.Value) + 96) }

// Pending holds the writes that the disk has not seen. It is not safe for concurrent use.
type Pending struct {
	Unwritten int64     // bytes of the edits, those being committed too
	LazySince time.Time // of the oldest lazy write; zero if there is none

	edits map[Key]Edit
	lazy  map[Key][]byte
}

// Apply takes one write, and copies its value.
func (p *Pending) Apply(op Op, key Key, value []byte) {
	old, waits := p.edits[key]
	if op == PutLazy && !waits {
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
	if waits {
		p.Unwritten -= old.size(key)
	}
	if op == Delete && old.isNew {
		delete(p.edits, key)
		return
	}
	p.set(key, Edit{Value: bytes.Clone(value), Deleted: op == Delete, isNew: old.isNew || op == PutNew && !waits})
	p.Unwritten += p.edits[key].size(key)
}

func (p *Pending) set(key Key, e Edit) {
	if p.edits == nil {
		p.edits = map[Key]Edit{}
	}
	p.edits[key] = e
}

// Take hands the edits to a commit, with the lazy ones if asked.
func (p *Pending) Take(lazy bool) (taken map[Key]Edit) {
	if lazy {
		for key, value := range p.lazy {
			p.Apply(Put, key, value)
		}
	}
	taken, p.edits = p.edits, nil
	return taken
}

// Finish ends a commit. The edits of one that failed go back, beneath any newer ones.
func (p *Pending) Finish(taken map[Key]Edit, failed bool) {
	for key, e := range taken {
		newer, overtaken := p.edits[key]
		if !failed || overtaken {
			p.Unwritten -= e.size(key)
		}
		if overtaken {
			e = Edit{Value: newer.Value, Deleted: newer.Deleted}
		}
		if failed {
			p.set(key, e)
		}
	}
}
