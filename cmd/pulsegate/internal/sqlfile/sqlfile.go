// Package sqlfile opens the SQLite files that one process holds at a time: the
// history, and the monitor's state.
package sqlfile

import (
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"modernc.org/sqlite"
)

// Open returns the database at path, or with no path one in memory. Every commit
// is synced. The flag is that of os.OpenFile. It waits so long for another process to let go.
func Open(path string, flag int, wait time.Duration) (*sql.DB, error) {
	name := ":memory:"
	if path != "" {
		path, err := filepath.Abs(path)
		if err != nil {
			return nil, err
		}
		// SQLite would make the file public, and does not say why it cannot open one.
		probe, err := os.OpenFile(path, flag, 0o600)
		if err != nil {
			return nil, errors.Unwrap(err)
		}
		probe.Close()
		// An exclusive lock needs no shared memory, which jffs2 cannot map. It must be
		// asked for before anything is read, and the driver runs these in order of name.
		settings := url.Values{"_pragma": {fmt.Sprintf("busy_timeout(%d)", wait.Milliseconds()), "locking_mode(EXCLUSIVE)", "synchronous(FULL)"}}
		name = (&url.URL{Scheme: "file", Path: path, RawQuery: settings.Encode()}).String()
	}
	db, err := sql.Open("sqlite", name)
	if err == nil {
		db.SetMaxOpenConns(1) // the lock, or the memory, belongs to the connection
	}
	return db, err
}

// Each calls scan for every row, and closes rows.
func Each(rows *sql.Rows, scan func(*sql.Rows) error) error {
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// Code returns SQLite's primary result code for err, or zero.
func Code(err error) int {
	if failure, ok := errors.AsType[*sqlite.Error](err); ok {
		return failure.Code() & 0xff
	}
	return 0
}
