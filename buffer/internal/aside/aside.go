// Package aside keeps named queues of the messages that the upstream will not
// take for now. Each row of its table is a chunk of one queue. Memory holds only
// the rows' keys, which say all that is needed to count and find them.
package aside

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"unique"

	"github.com/pulsegate/pulsegate/buffer/field"
	"github.com/pulsegate/pulsegate/buffer/internal/batch"
	"github.com/pulsegate/pulsegate/buffer/internal/disk"
	"github.com/pulsegate/pulsegate/buffer/internal/share"
)

// A message starts in a row of its own, so that no commit rewrites a large one.
// Such rows are merged when they are this many, or this large.
const mergeCount, mergeSize = 64, 32 << 10

// Table is where the rows are.
type Table interface {
	// Get returns nil for a row that is missing.
	Get(key string) ([]byte, error)
	// Replace deletes rows of a queue, and adds one unless value is nil, all or nothing.
	Replace(queue string, old []Chunk, added Chunk, value []byte)
	// Lost reports messages whose row is missing.
	Lost(count int64)
}

// Chunk describes a row.
type Chunk struct {
	Sender           unique.Handle[share.Sender] // of its last message
	last             uint64
	Count, Thinnable uint32
	size             uint32 // with what its references leave out
	merged           bool
	FirstRef         [disk.Lanes]uint64 // the lowest position that it refers to in each lane, or zero
}

// Key returns the row's key.
func (c Chunk) Key(queue string) string {
	key := field.AppendBytes(field.AppendBytes(field.AppendBytes(nil, queue), c.Sender.Value().Device), c.Sender.Value().Group)
	key = field.AppendUvarints(key, c.last, uint64(c.Count), uint64(c.Thinnable), uint64(c.size))
	if c.HasRefs() {
		key = field.AppendUvarints(key, c.FirstRef[:]...)
	}
	return string(key)
}

// Last returns the position of its last message.
func (c Chunk) Last() uint64 { return c.last }

// HasRefs reports whether any of its messages is partly in the log.
func (c Chunk) HasRefs() bool {
	return c.FirstRef != [disk.Lanes]uint64{}
}

// Cost estimates the part of the file that the row takes, with its index entry.
func (c Chunk) Cost(queue string) int64 {
	n := int64(c.size) + int64(2*(len(queue)+len(c.Sender.Value().Device)+len(c.Sender.Value().Group)+16))
	return n + n/64 + min(n/2, 512)
}

// Entry is one message.
type Entry struct {
	Position  uint64 // rises within a queue
	Thinnable bool
	Body      []byte
	Ref       Ref
}

// Ref names the record of the log that holds what an entry's body leaves out. The zero Ref is for a whole body.
type Ref struct {
	Lane           uint8
	Position, Size uint64
}

// The first byte of a stored entry. A reference adds its lane.
const (
	firm = iota
	thinnable
	reference
)

func (e Entry) stored() []byte {
	head := []byte{firm}
	if e.Ref.Position != 0 {
		head = field.AppendUvarints([]byte{reference + e.Ref.Lane}, e.Ref.Position, e.Ref.Size)
	} else if e.Thinnable {
		head[0] = thinnable
	}
	return append(head, e.Body...)
}

func readEntry(stored batch.Entry) Entry {
	r := field.Reader{Rest: stored.Body}
	kind := r.Byte()
	e := Entry{Position: stored.Position, Thinnable: kind == thinnable}
	if kind >= reference {
		e.Ref = Ref{Lane: kind - reference, Position: r.Uvarint(), Size: r.Uvarint()}
	}
	e.Body = r.Rest
	return e
}

// Queues is safe for concurrent use.
type Queues struct {
	Table Table

	mu     sync.Mutex
	chunks map[string][]Chunk // in order
	last   uint64
}

// Load notes a row that the table has.
func (q *Queues) Load(key string) (queue string, c Chunk) {
	r := field.Reader{Rest: []byte(key)}
	queue = string(r.Bytes())
	c = Chunk{
		Sender: unique.Make(share.Sender{Device: string(r.Bytes()), Group: string(r.Bytes())}),
		last:   r.Uvarint(), Count: uint32(r.Uvarint()), Thinnable: uint32(r.Uvarint()), size: uint32(r.Uvarint()),
		FirstRef: [disk.Lanes]uint64{r.Uvarint(), r.Uvarint()},
	}
	c.merged = c.Count > 1
	q.mu.Lock()
	defer q.mu.Unlock()
	i := q.after(queue, c.last)
	q.splice(queue, i, i, c)
	q.last = max(q.last, c.last)
	return queue, c
}

// after returns the index of the first chunk that ends beyond position.
func (q *Queues) after(queue string, position uint64) int {
	i, _ := slices.BinarySearchFunc(q.chunks[queue], position, func(c Chunk, position uint64) int {
		return cmp.Or(cmp.Compare(c.last, position), -1)
	})
	return i
}

func (q *Queues) splice(queue string, from, to int, added ...Chunk) {
	if q.chunks == nil {
		q.chunks = map[string][]Chunk{}
	}
	chunks := q.chunks[queue]
	if from == 0 && to >= len(added) { // a drain must not move all the rest each time
		chunks = chunks[to-len(added):]
		copy(chunks, added)
	} else {
		chunks = slices.Replace(chunks, from, to, added...)
	}
	q.chunks[queue] = chunks
	if len(chunks) == 0 {
		delete(q.chunks, queue)
	}
}

// replace puts entries in the place of the chunks [from, to).
func (q *Queues) replace(queue string, from, to int, sender unique.Handle[share.Sender], entries []Entry, codec batch.Codec) {
	old := q.chunks[queue][from:to]
	if len(entries) == 0 {
		q.Table.Replace(queue, old, Chunk{}, nil)
		q.splice(queue, from, to)
		return
	}
	c := Chunk{Sender: sender, Count: uint32(len(entries)), merged: to > from}
	var b batch.Batch
	for _, e := range entries {
		if e.Thinnable {
			c.Thinnable++
		}
		if first := &c.FirstRef[e.Ref.Lane]; e.Ref.Position != 0 {
			*first, c.size = min(cmp.Or(*first, e.Ref.Position), e.Ref.Position), c.size+uint32(e.Ref.Size)
		}
		b.Data = batch.Append(b.Data, batch.Mark{Position: c.last}, batch.Entry{Mark: batch.Mark{Position: e.Position}, Body: e.stored()})
		c.last = e.Position
	}
	value := b.Pack(nil, codec)
	c.size += uint32(len(value))
	q.Table.Replace(queue, old, c, value)
	q.splice(queue, from, to, c)
}

// entries reads a chunk. It has none if its row was lost.
func (q *Queues) entries(queue string, c Chunk) (entries []Entry, err error) {
	value, err := q.Table.Get(c.Key(queue))
	if value == nil {
		return nil, err
	}
	b, err := batch.Unpack(value, nil)
	for e := range b.All {
		entries = append(entries, readEntry(e))
	}
	return entries, err
}

// Append adds a message to the end of a queue, and gives it its position.
func (q *Queues) Append(queue string, sender share.Sender, e Entry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.last++
	e.Position = q.last
	end, handle := len(q.chunks[queue]), unique.Make(sender)
	q.replace(queue, end, end, handle, []Entry{e}, batch.Quick)

	chunks := q.chunks[queue]
	from, size := len(chunks), 0
	for from > 0 && !chunks[from-1].merged && chunks[from-1].size < mergeSize && size < mergeSize {
		from, size = from-1, size+int(chunks[from-1].size)
	}
	if len(chunks)-from < mergeCount && size < mergeSize {
		return
	}
	var all []Entry
	for _, c := range chunks[from:] {
		entries, _ := q.entries(queue, c)
		if len(entries) == 0 {
			return // they stay as they are, and Read deals with the cause
		}
		all = append(all, entries...)
	}
	q.replace(queue, from, len(chunks), handle, all, batch.Tight)
}

// Read returns some of the messages that follow position, oldest first.
func (q *Queues) Read(queue string, position uint64) ([]Entry, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for i := q.after(queue, position); i < len(q.chunks[queue]); {
		c := q.chunks[queue][i]
		entries, err := q.entries(queue, c)
		if err != nil || len(entries) > 0 {
			return slices.DeleteFunc(entries, func(e Entry) bool { return e.Position <= position }), err
		}
		q.Table.Lost(int64(c.Count))
		q.replace(queue, i, i+1, c.Sender, nil, batch.Quick)
	}
	return nil, nil
}

// Remove deletes the messages in (after, through] that match.
func (q *Queues) Remove(queue string, after, through uint64, match func(Entry) bool) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	for after < through {
		i := q.after(queue, after)
		if i == len(q.chunks[queue]) {
			break
		}
		last := q.chunks[queue][i].last
		if err := q.filter(queue, i, func(e Entry) bool { return e.Position > after && e.Position <= through && match(e) }); err != nil {
			return err
		}
		after = last
	}
	return nil
}

// filter deletes the messages of one chunk that match.
func (q *Queues) filter(queue string, i int, match func(Entry) bool) error {
	c := q.chunks[queue][i]
	entries, err := q.entries(queue, c)
	if err != nil {
		return err
	}
	if len(entries) == 0 {
		q.Table.Lost(int64(c.Count))
	}
	entries = slices.DeleteFunc(entries, match)
	if len(entries) != int(c.Count) {
		q.replace(queue, i, i+1, c.Sender, entries, batch.Quick)
	}
	return nil
}

// Complete gives whole bodies to the references in the chunk that holds a position.
// whole returns nil for a message that the log has lost.
func (q *Queues) Complete(queue string, position uint64, whole func(Entry) ([]byte, error)) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	i := q.after(queue, position-1)
	if i == len(q.chunks[queue]) {
		return nil
	}
	c := q.chunks[queue][i]
	entries, err := q.entries(queue, c)
	for n := 0; n < len(entries) && err == nil; n++ {
		if e := &entries[n]; e.Ref.Position != 0 {
			e.Body, err = whole(*e)
			e.Ref = Ref{}
		}
	}
	if err != nil {
		return err
	}
	entries = slices.DeleteFunc(entries, func(e Entry) bool { return e.Body == nil })
	q.Table.Lost(int64(c.Count) - int64(len(entries)))
	q.replace(queue, i, i+1, c.Sender, entries, batch.Tight)
	return nil
}

// Thin deletes what may be thinned in the oldest chunk of a sender that has any, and reports
// whether there was one. The last chunks of queues go last, since they hold the topics' latest values.
func (q *Queues) Thin(sender share.Sender, dropped func(Entry)) (found bool, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	handle := unique.Make(sender)
	var queue string
	var index int
	var least uint64
	for name, chunks := range q.chunks {
		i := slices.IndexFunc(chunks, func(c Chunk) bool { return c.Thinnable > 0 && c.Sender == handle })
		if i < 0 {
			continue
		}
		rank := chunks[i].last
		if i == len(chunks)-1 {
			rank += q.last
		}
		if !found || rank < least {
			found, queue, index, least = true, name, i, rank
		}
	}
	if !found {
		return false, nil
	}
	return true, q.filter(queue, index, func(e Entry) bool {
		if e.Thinnable {
			dropped(e)
		}
		return e.Thinnable
	})
}

// Names returns the queues that are not empty, in order, each with the sender of its last message.
func (q *Queues) Names() (names []string, senders []share.Sender) {
	q.mu.Lock()
	defer q.mu.Unlock()
	names = slices.Sorted(maps.Keys(q.chunks))
	for _, name := range names {
		senders = append(senders, q.chunks[name][len(q.chunks[name])-1].Sender.Value())
	}
	return names, senders
}
