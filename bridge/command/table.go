package command

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/buffer/fifo"
)

// table is a map on disk that forgets its oldest rows.
type table struct {
	prefix string
	limit  int
	rows   map[digest]row
	order  fifo.Queue[place] // oldest first, with places that rows have left
	writes *[]write
}

// row is stored as its number, a byte of flags and, if it has one, its message.
type row struct {
	number  uint64
	own     bool
	message digest
}

const ownFlag = 2

type place struct {
	key    digest
	number uint64
}

// write sets a key of the Meta table, or with no value deletes it.
type write struct {
	key   string
	value []byte
}

func record(change *buffer.Change, writes []write) {
	for _, w := range writes {
		if w.value == nil {
			change.Delete(buffer.Meta, w.key)
		} else {
			change.Put(buffer.Meta, w.key, w.value)
		}
	}
}

func (t *table) init(prefix string, limit int, writes *[]write) {
	*t = table{prefix: prefix, limit: limit, rows: map[digest]row{}, writes: writes}
}

// load takes a stored row if it is one of t's, and returns its number. Call sort after the last.
func (t *table) load(key string, value []byte) uint64 {
	text, ours := strings.CutPrefix(key, t.prefix)
	name, _ := hex.DecodeString(text)
	if !ours || len(name) != len(digest{}) || len(value) < 9 {
		return 0
	}
	r := row{number: binary.BigEndian.Uint64(value), own: value[8] == ownFlag}
	copy(r.message[:], value[9:])
	t.rows[digest(name)] = r
	return r.number
}

func (t *table) sort() {
	t.order = fifo.Queue[place]{}
	for key, r := range t.rows {
		t.order.Push(place{key, r.number})
	}
	slices.SortFunc(t.order.Items(), func(a, b place) int { return cmp.Compare(a.number, b.number) })
}

func (t *table) put(key digest, r row) {
	value := append(binary.BigEndian.AppendUint64(nil, r.number), 0)
	if r.own {
		value[8] = ownFlag
	}
	if r.message != (digest{}) {
		value = append(value, r.message[:]...)
	}
	*t.writes = append(*t.writes, write{t.prefix + hex.EncodeToString(key[:]), value})
	t.rows[key] = r
	t.order.Push(place{key, r.number})
	for len(t.rows) > t.limit {
		t.removeOldest()
	}
	if t.order.Len() > 2*len(t.rows)+64 {
		t.sort()
	}
}

func (t *table) remove(key digest) {
	if _, known := t.rows[key]; known {
		delete(t.rows, key)
		*t.writes = append(*t.writes, write{key: t.prefix + hex.EncodeToString(key[:])})
	}
}

func (t *table) removeOldest() {
	oldest := t.order.Pop()
	if t.rows[oldest.key].number == oldest.number {
		t.remove(oldest.key)
	}
}

// removeThrough removes the rows up to a number.
func (t *table) removeThrough(number uint64) {
	for t.order.Len() > 0 && t.order.Front().number <= number {
		t.removeOldest()
	}
}
