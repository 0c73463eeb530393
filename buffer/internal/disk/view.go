package disk

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
)

// View is a Source that reads through SQLite.
type View struct {
	mu   sync.Mutex
	conn *conn
}

// Inspect opens a database that no process is writing, and changes no file.
func Inspect(path string) (*View, Ledger, error) {
	if err := checkRegular(path + walSuffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, Ledger{}, err
	}
	file, err := OpenRegular(path) // SQLite would name no cause
	if err != nil {
		return nil, Ledger{}, err
	}
	size := fileSize(file)
	file.Close()
	if size < PageSize { // SQLite would delete its WAL, even when only reading
		return nil, Ledger{}, fmt.Errorf("%w: it is empty", ErrDamaged)
	}
	// With no locks and an exclusive mode SQLite indexes the WAL in memory. With
	// no WAL it would make one, unless it is told that the file cannot change.
	query, hasWAL := "mode=ro&vfs=unix-none", walLooksWhole(path)
	if !hasWAL {
		query = "mode=ro&immutable=1"
	}
	c, err := dial(path, query, "PRAGMA locking_mode = EXCLUSIVE")
	if err != nil {
		return nil, Ledger{}, err
	}
	ledger, err := inspect(c)
	if err == nil && ledger.Open && !hasWAL {
		err = fmt.Errorf("%w: its WAL is missing or unreadable", ErrDamaged)
	}
	if err != nil {
		c.close()
		return nil, Ledger{}, err
	}
	return &View{conn: c}, ledger, nil
}

func inspect(c *conn) (Ledger, error) {
	application, applicationErr := c.number("PRAGMA application_id")
	version, versionErr := c.number("PRAGMA user_version")
	if err := cmp.Or(applicationErr, versionErr); err != nil {
		return Ledger{}, err
	}
	switch {
	case application != applicationID || version < 1:
		return Ledger{}, fmt.Errorf("%w: it is not a buffer", ErrDamaged)
	case version > Version:
		return Ledger{}, fmt.Errorf("%w (format %d; this one reads up to %d)", ErrNewer, version, Version)
	}
	var sealed []byte
	if err := c.each(`SELECT value FROM ledger`, nil, []any{&sealed}, nil); err != nil {
		return Ledger{}, err
	}
	return openLedger(sealed)
}

func walLooksWhole(path string) bool {
	wal, err := os.Open(path + walSuffix)
	if err != nil {
		return false
	}
	defer wal.Close()
	var header [walHeaderSize]byte
	_, err = wal.ReadAt(header[:], 0)
	return err == nil && binary.BigEndian.Uint32(header[:])&^1 == walMagic
}

// Check has SQLite verify the file's structure. It reads every page.
func (v *View) Check() error {
	v.mu.Lock()
	defer v.mu.Unlock()
	var result string
	err := v.conn.each("PRAGMA quick_check(1)", nil, []any{&result}, nil)
	if err == nil && result != "ok" {
		err = fmt.Errorf("%w: %s", ErrDamaged, result)
	}
	return err
}

// After implements Source.
func (v *View) After(lane uint8, position uint64) (Row, bool, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.conn.row(lane, position, End, -1<<63, nil)
}

// Pairs implements Source.
func (v *View) Pairs(q Query) (pairs []Pair, err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	var key, sealed []byte
	column := "NULL"
	if q.Values {
		column = "value"
	}
	err = v.conn.each(`SELECT key, `+column+` FROM state WHERE key >= ? AND key < ? ORDER BY key LIMIT ?`,
		[]any{stateKey(q.Table, q.From), stateKey(q.Table+1, ""), q.Limit}, []any{&key, &sealed}, func() error {
			value, err := unseal(key, sealed)
			if err != nil && q.Values {
				return err
			}
			if len(key) == 0 || key[0] != q.Table || string(key[1:]) < q.From {
				return fmt.Errorf("%w: a table is out of order", ErrDamaged)
			}
			pairs = append(pairs, Pair{Key: string(key[1:]), Value: value})
			return nil
		})
	return pairs, err
}

// Close implements Source.
func (v *View) Close() error {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.conn.close()
}
