package buffer

import (
	"github.com/pulsegate/pulsegate/buffer/internal/batch"
	"github.com/pulsegate/pulsegate/buffer/internal/share"
	"github.com/pulsegate/pulsegate/buffer/internal/tables"
	"github.com/pulsegate/pulsegate/buffer/message"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Table is a set of keys with opaque values. The numbers are stored.
type Table uint8

// The tables that other packages fill.
const (
	Sessions Table = iota + 1
	Queues
	Retained
	Roster
	Meta
)

// The buffer's own tables.
const (
	epochTable         Table = iota + 128
	oldDeadLetterTable       // only in format 1
	dropsTable
	damageTable
	asideTable
)

// Change is a set of writes that is applied whole or not at all. The zero
// Change is empty. Its methods copy their arguments.
type Change struct {
	data    []byte
	appends []appendOp
	edits   []editOp
	receipt Receipt
}

// span is a part of Change.data.
type span struct{ from, to int }

type appendOp struct {
	lane           Lane
	from           Sender
	topic          string
	at             clock.Instant
	body           span
	qos0, retained bool
}

type editOp struct {
	op          tables.Op
	table       Table
	key         string
	value       span
	withReceipt bool
}

// Reset empties c and keeps its memory.
func (c *Change) Reset() {
	clear(c.appends)
	clear(c.edits)
	c.data, c.appends, c.edits, c.receipt = c.data[:0], c.appends[:0], c.edits[:0], Receipt{}
}

// Empty reports whether c holds no write.
func (c *Change) Empty() bool { return len(c.appends) == 0 && len(c.edits) == 0 }

// OnlyAppends reports whether c writes to no table, so that the upstream alone can make it safe.
func (c *Change) OnlyAppends() bool { return len(c.edits) == 0 }

// Receipt returns that of c's last message, once Submit has taken c. It is zero if the message was dropped.
func (c *Change) Receipt() Receipt { return c.receipt }

// AddReceipt has Submit append that Receipt to the value that was put last.
func (c *Change) AddReceipt() { c.edits[len(c.edits)-1].withReceipt = true }

// Sender is who a message is charged to: a Device, and its Group if it came
// through a shared identity or a plain listener.
type Sender = share.Sender

// Append adds a message that was received at the given instant to a lane.
func (c *Change) Append(lane Lane, from Sender, at clock.Instant, m *message.Message) {
	start := len(c.data)
	c.data = batch.AppendBody(c.data, false, from.Device, from.Group, m)
	c.appends = append(c.appends, appendOp{lane: lane, from: from, topic: m.Topic, at: at, body: span{start, len(c.data)}, qos0: m.QoS == 0, retained: m.Retain})
}

// Put sets a key. Of several writes to one key before a commit, only the last
// reaches the disk.
func (c *Change) Put(t Table, key string, value []byte) { c.edit(tables.Put, t, key, value) }

// PutNew is Put for a key that the caller knows is not set. If it is deleted
// before the commit, the database is not even consulted.
func (c *Change) PutNew(t Table, key string, value []byte) { c.edit(tables.PutNew, t, key, value) }

// PutLazy is Put for a value that is not worth a write of its own. It reaches
// the disk within minutes, or at Close, and no Commit waits for it.
func (c *Change) PutLazy(t Table, key string, value []byte) { c.edit(tables.PutLazy, t, key, value) }

// Delete removes a key.
func (c *Change) Delete(t Table, key string) { c.edit(tables.Delete, t, key, nil) }

func (c *Change) edit(op tables.Op, t Table, key string, value []byte) {
	from := len(c.data)
	c.data = append(c.data, value...)
	c.edits = append(c.edits, editOp{op: op, table: t, key: key, value: span{from, len(c.data)}})
}

func (c *Change) bytes(s span) []byte { return c.data[s.from:s.to] }
