package buffer

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/buffer/internal/tables"
)

// tableReader reads the tables as the database and the writes that wait for it leave them.
type tableReader struct {
	memory    *memory
	committer *committer
}

// Scan calls f for each key of a table, in order, and stops at its first error.
// It sees every write that was submitted, but for lazy ones. f may keep the value.
func (r tableReader) Scan(t Table, f func(key string, value []byte) error) error {
	return r.scan(t, true, f)
}

func (r tableReader) scan(t Table, values bool, f func(key string, value []byte) error) error {
	var edits tables.Edits
	r.memory.locked(func() { edits = r.memory.tables.Table(uint8(t)) })
	edited := slices.SortedFunc(maps.Keys(edits), func(a, b tables.Key) int { return cmp.Compare(a.Name, b.Name) })
	// merge offers the edits up to a stored pair, and then that pair unless it was edited.
	merge := func(stored *disk.Pair) (err error) {
		for err == nil && len(edited) > 0 && (stored == nil || edited[0].Name <= stored.Key) {
			key := edited[0]
			edited = edited[1:]
			if e := edits[key]; !e.Deleted {
				err = f(key.Name, bytes.Clone(e.Value))
			}
			if stored != nil && key.Name == stored.Key {
				return err
			}
		}
		if err != nil || stored == nil {
			return err
		}
		return f(stored.Key, stored.Value)
	}
	const atOnce = 32 // each read is short, for a reader holds back checkpoints
	for query := (disk.Query{Table: uint8(t), Limit: atOnce, Values: values}); ; {
		var pairs []disk.Pair
		err := r.committer.read(func(source disk.Source) (err error) {
			pairs, err = source.Pairs(query)
			return err
		})
		if err != nil {
			return err
		}
		if len(pairs) == 0 {
			return merge(nil)
		}
		for i := range pairs {
			if err := merge(&pairs[i]); err != nil {
				return err
			}
		}
		query.From = pairs[len(pairs)-1].Key + "\x00"
	}
}

// Get is Scan for one key. It returns nil if that is not set. The value must not be changed.
func (r tableReader) Get(t Table, key string) (value []byte, err error) {
	m := r.memory.lock()
	e, edited := m.tables.Get(tables.Key{Table: uint8(t), Name: key})
	m.mu.Unlock()
	if edited {
		return e.Value, nil
	}
	err = r.committer.read(func(source disk.Source) (err error) {
		value, _, err = disk.Get(source, uint8(t), key)
		return err
	})
	return value, err
}
