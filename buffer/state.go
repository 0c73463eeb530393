package buffer

import (
	"bytes"
	"errors"
	"time"

	"github.com/pulsegate/pulsegate/buffer/internal/disk"
)

// edits holds the writes to tables that the disk has not seen. Store.mu guards it.
type edits struct {
	pending   map[stateKey]edit
	lazy      map[stateKey][]byte
	lazySince time.Time
}

type edit struct {
	value   []byte
	deleted bool
	unseen  bool // the disk has no such key
}

// weight is about the memory that an edit takes.
func (e edit) weight(key stateKey) int { return len(key.key) + len(e.value) + 96 }

// apply takes one write, and returns by how much the pending ones have grown.
func (e *edits) apply(kind editKind, key stateKey, value []byte) (grown int) {
	old, waits := e.pending[key]
	if kind == editPutLazy && !waits {
		if len(e.lazy) == 0 {
			e.lazy, e.lazySince = map[stateKey][]byte{}, time.Now()
		}
		e.lazy[key] = append(e.lazy[key][:0], value...)
		return 0
	}
	delete(e.lazy, key)
	if waits {
		grown = -old.weight(key)
	}
	if kind == editDelete && old.unseen {
		delete(e.pending, key)
		return grown
	}
	next := edit{value: bytes.Clone(value), deleted: kind == editDelete, unseen: old.unseen || kind == editPutNew && !waits}
	if e.pending == nil {
		e.pending = map[stateKey]edit{}
	}
	e.pending[key] = next
	return grown + next.weight(key)
}

// promote makes the lazy writes pending.
func (e *edits) promote() (grown int) {
	for key, value := range e.lazy {
		grown += e.apply(editPut, key, value)
	}
	e.lazy = nil
	return grown
}

// restore puts the writes of a failed commit back, beneath any newer ones. It
// returns the weight of those that are no longer needed.
func (e *edits) restore(failed map[stateKey]edit) (shed int) {
	for key, old := range failed {
		if newer, ok := e.pending[key]; ok {
			newer.unseen = false
			old, shed = newer, shed+old.weight(key)
		}
		if e.pending == nil {
			e.pending = map[stateKey]edit{}
		}
		e.pending[key] = old
	}
	return shed
}

// StateRoom returns the bytes of keys and values that the tables may hold, in
// all. Their users keep within it.
func (s *Store) StateRoom() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.quota.stateRoom()
}

// Scan calls f for each key of a table that has been committed, in order, and
// stops at its first error. f may keep the value.
func (s *Store) Scan(t Table, f func(key string, value []byte) error) error {
	for from := ""; ; {
		var pairs []disk.Pair
		err := s.read(func(source disk.Source) (err error) {
			pairs, err = source.Pairs(uint8(t), from)
			return err
		})
		if errors.Is(err, errReadAgain) {
			continue
		}
		if err != nil || len(pairs) == 0 {
			return err
		}
		for _, pair := range pairs {
			if err := f(pair.Key, pair.Value); err != nil {
				return err
			}
		}
		from = pairs[len(pairs)-1].Key + "\x00"
	}
}
