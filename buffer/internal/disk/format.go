// Package disk keeps checksummed rows in SQLite, and finds them again in a
// file that SQLite can no longer read. docs/internals/buffer-format.md describes the format.
package disk

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"syscall"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/pulsegate/pulsegate/buffer/field"
	"github.com/pulsegate/pulsegate/buffer/internal/batch"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// Version is the format that this release writes.
	Version = 2
	// PageSize is small because every commit rewrites a few whole pages.
	PageSize = 1024
	// Lanes is the number of ordered queues in the log.
	Lanes = 2

	applicationID = 0x50476174 // "PGat"
	laneShift     = 56
	// End is beyond every position.
	End = 1<<laneShift - 1
)

// The salvage tells the tables apart by their number of columns.
const schema = `
CREATE TABLE ledger (value BLOB);
CREATE TABLE state (key BLOB UNIQUE, value BLOB);
CREATE TABLE log (id INTEGER PRIMARY KEY, first INTEGER, qos0 INTEGER, batch BLOB);`

var (
	// ErrDamaged means that a file does not hold what was written to it.
	ErrDamaged = errors.New("the database is damaged")
	// ErrDeleted means that the files in use are no longer in the directory.
	ErrDeleted = errors.New("the database was deleted or replaced")
	// ErrNewer means that a later release wrote the file.
	ErrNewer = errors.New("the database is from a newer version of pulsegate")
)

// IsFull reports whether err came from a filesystem with no room.
func IsFull(err error) bool {
	return extendedCode(err) == sqlite3.SQLITE_FULL || errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

func extendedCode(err error) int {
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		return e.Code()
	}
	return sqlite3.SQLITE_OK
}

// classify marks the errors that mean damage. Our statements are constant, so
// a complaint about one of them is about the stored schema.
func classify(err error) error {
	kind := extendedCode(err) & 0xff
	if kind == sqlite3.SQLITE_IOERR {
		kind = extendedCode(err)
	}
	switch kind {
	case sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_TOOBIG,
		sqlite3.SQLITE_IOERR_SHORT_READ, sqlite3.SQLITE_IOERR_CORRUPTFS: // a WAL that was cut short, and a bad block
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return err
}

// Row is one batch of a lane.
type Row struct {
	Lane        uint8
	First, Last uint64 // positions
	QoS0        int64  // how many of its records may be thinned
	Batch       []byte
}

func rowID(lane uint8, position uint64) int64 { return int64(uint64(lane)<<laneShift | position) }

// label is what a row's checksum covers besides its batch.
func (r Row) label() []byte {
	label := binary.BigEndian.AppendUint64(make([]byte, 0, 24), uint64(rowID(r.Lane, r.Last)))
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(label, r.First), uint64(r.QoS0))
}

func openRow(id, first, qos0 int64, sealed []byte) (row Row, err error) {
	row = Row{Lane: uint8(id >> laneShift), First: uint64(first), Last: uint64(id) & End, QoS0: qos0}
	row.Batch, err = unseal(row.label(), sealed)
	return row, err
}

// RecordsAfter returns the stored records that come next after position, if any.
func RecordsAfter(source Source, lane uint8, position uint64) (batch.Batch, error) {
	row, ok, err := source.After(lane, position)
	if !ok {
		return batch.Batch{}, err
	}
	b, err := batch.Unpack(row.Batch, nil)
	return b.After(position), err
}

// Cost estimates the part of the file that r takes, erring on the high side.
func (r Row) Cost() int64 { return cost(int64(len(r.Batch) + crc32.Size)) }

// cost adds to a blob its cell, the links between its pages, and the gap that
// it may leave in a leaf.
func cost(n int64) int64 { return n + 24 + n/64 + min(n/2, PageSize/2) }

// Pair is one key of a table, with its value.
type Pair struct {
	Key   string
	Value []byte
}

func stateKey(table uint8, key string) []byte { return append([]byte{table}, key...) }

// Ledger holds the totals, so that a start need not count the log. It is
// written with every transaction.
type Ledger struct {
	Commit  uint64
	Open    bool        // a process has the file open, so there is a WAL
	Running bool        // the gateway has started and not yet stopped
	Seen    clock.Stamp // when it was last known to run
	Dropped int64
	Thinned Drops // not yet reported
	Lanes   [Lanes]LaneTotals
	// Lap is random, and marks the entries of the tail that follow this commit. Format 1 lacks it.
	Lap uint64
}

// LaneTotals is a lane's part of the ledger.
type LaneTotals struct {
	Last, Acked uint64 // positions
	Waiting     int64  // records in the file beyond Acked
	Bytes       int64  // the cost of its rows
}

// Drops counts messages that were given up, and says when they were received.
type Drops struct {
	Count    int64
	From, To clock.Stamp
}

// OneDrop returns the Drops of one message.
func OneDrop(received clock.Stamp) Drops { return Drops{Count: 1, From: received, To: received} }

// Plus returns d and more together.
func (d Drops) Plus(c *clock.Clock, more Drops) Drops {
	if d.Count == 0 || c.Compare(more.From, d.From) < 0 {
		d.From = more.From
	}
	if d.Count == 0 || c.Compare(more.To, d.To) > 0 {
		d.To = more.To
	}
	d.Count += more.Count
	return d
}

var ledgerSize = binary.Size(Ledger{})

// Append appends the stored form of l to dst.
func (l *Ledger) Append(dst []byte) []byte {
	dst, _ = binary.Append(dst, binary.BigEndian, l) // its size is fixed
	return dst
}

// ReadLedger reads what Append wrote.
func ReadLedger(r *field.Reader) (l Ledger) {
	_, _ = binary.Decode(r.Take(uint64(ledgerSize)), binary.BigEndian, &l) // r tells if it was cut short
	return l
}

func (l *Ledger) sealed() []byte { return seal(nil, nil, l.Append(nil)) }

func openLedger(sealed []byte) (Ledger, error) {
	const lapSize = 8
	value, err := unseal(nil, sealed)
	if err != nil || len(value) != ledgerSize && len(value) != ledgerSize-lapSize {
		return Ledger{}, fmt.Errorf("%w: the ledger is unreadable", ErrDamaged)
	}
	return ReadLedger(&field.Reader{Rest: slices.Concat(value, make([]byte, lapSize))}), nil
}

// Castagnoli is the polynomial of every checksum.
var Castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(label, value []byte) uint32 {
	return crc32.Update(crc32.Checksum(label, Castagnoli), Castagnoli, value)
}

// seal appends a checksum of label and value, and then value, to dst.
func seal(dst, label, value []byte) []byte {
	return append(binary.BigEndian.AppendUint32(dst, checksum(label, value)), value...)
}

func unseal(label, sealed []byte) ([]byte, error) {
	if len(sealed) < crc32.Size || binary.BigEndian.Uint32(sealed) != checksum(label, sealed[crc32.Size:]) {
		return nil, fmt.Errorf("%w: a checksum is wrong", ErrDamaged)
	}
	return sealed[crc32.Size:], nil
}

// Source is somewhere to read rows from. It is safe for concurrent use.
type Source interface {
	// After returns the first row of a lane that ends beyond position.
	After(lane uint8, position uint64) (row Row, ok bool, err error)
	Pairs(Query) ([]Pair, error)
	Close() error
}

// Query asks for pairs of a table, in order, starting at From.
type Query struct {
	Table  uint8
	From   string
	Limit  int
	Values bool // else the keys alone, which are much quicker to read
}

// Get returns the value of one key, and whether it is set.
func Get(source Source, table uint8, key string) (value []byte, found bool, err error) {
	pairs, err := source.Pairs(Query{Table: table, From: key, Limit: 1, Values: true})
	if len(pairs) == 0 || pairs[0].Key != key {
		return nil, false, err
	}
	return pairs[0].Value, true, err
}
