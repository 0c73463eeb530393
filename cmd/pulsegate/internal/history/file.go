package history

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/sqlfile"
)

const (
	formatVersion = 1
	schema        = `
CREATE TABLE about (fleet INTEGER NOT NULL, gateway TEXT NOT NULL, log_cut INTEGER NOT NULL, tracks_cut INTEGER NOT NULL);
CREATE TABLE boots (n INTEGER PRIMARY KEY, id INTEGER NOT NULL, start INTEGER NOT NULL, trust INTEGER NOT NULL,
	began INTEGER NOT NULL, alive INTEGER NOT NULL);
CREATE TABLE tracks (site TEXT, kind INTEGER, device TEXT, start INTEGER, until INTEGER NOT NULL, points BLOB NOT NULL,
	PRIMARY KEY (site, kind, device, start)) WITHOUT ROWID;
CREATE TABLE log (n INTEGER PRIMARY KEY, site TEXT NOT NULL, subject TEXT NOT NULL, at INTEGER NOT NULL, digest INTEGER NOT NULL, body BLOB NOT NULL,
	UNIQUE (site, subject, at, digest));
CREATE INDEX log_by_time ON log (at, n, site, subject);
CREATE TABLE silences (site TEXT, id TEXT, gateways TEXT NOT NULL, devices TEXT NOT NULL, start INTEGER NOT NULL, until INTEGER NOT NULL, reason TEXT NOT NULL,
	PRIMARY KEY (site, id)) WITHOUT ROWID;
PRAGMA user_version = 1;`

	pageSize      = 4096
	damagedSuffix = ".damaged"
)

var (
	// ErrInUse says that a running program holds the history.
	ErrInUse = errors.New("another process is using it; try again in a moment")

	errDamaged = errors.New("a record cannot be read")
	errDeleted = errors.New("the file was deleted or replaced")
)

// file is the SQLite database, on one connection.
type file struct {
	pool     *sql.DB
	conn     *sql.Conn
	prepared map[string]*sql.Stmt
	writing  bool        // a transaction is open
	gateway  string      // the id of its owner, if that is a gateway
	info     fs.FileInfo // nil in memory

	round       *trimRound // nil unless room is being made
	irreducible int64      // the size that was left when a round last could drop nothing
}

// walSize is the share of a history's size that is left for the write-ahead log.
func walSize(maxSize int64) int64 { return min(maxSize/4, 4<<20) }

// openFile opens the database at path, or with no path one in memory.
func openFile(path string, options Options) (*file, error) {
	// A command that reads a stopped gateway's history is worth waiting for.
	flag, wait := os.O_RDWR|os.O_CREATE, 20*time.Second
	if options.ReadOnly {
		flag, wait = os.O_RDONLY, 3*time.Second
	}
	pool, err := sqlfile.Open(path, flag, wait)
	if err != nil {
		return nil, err
	}
	f := &file{pool: pool, prepared: map[string]*sql.Stmt{}}
	f.conn, err = pool.Conn(context.Background())
	if err == nil {
		wal := walSize(options.MaxSize)
		_, err = f.conn.ExecContext(context.Background(), fmt.Sprintf(
			"PRAGMA temp_store = MEMORY; PRAGMA cache_size = -%d; PRAGMA wal_autocheckpoint = %d; PRAGMA journal_size_limit = %d",
			min(max(options.MaxSize>>17, 128), 8<<10), wal/2/pageSize, wal))
	}
	if err == nil {
		err = f.prepareTables(options)
	}
	if err != nil {
		_ = f.close() // err says more
		if sqlfile.Code(err) == sqlite3.SQLITE_BUSY {
			return nil, ErrInUse
		}
		return nil, err
	}
	if path != "" {
		f.info, _ = os.Stat(path) // it has just been opened
	}
	return f, nil
}

// checkPresent notices that the file was deleted, after which writes to it would succeed and be lost.
func (f *file) checkPresent(path string) error {
	if f.info == nil {
		return nil
	}
	found, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(found, f.info) {
		return errDeleted
	}
	return nil
}

func (f *file) prepareTables(options Options) error {
	var version int
	if err := f.row("PRAGMA user_version").Scan(&version); err != nil {
		return err
	}
	fleet := options.Clock == nil
	switch {
	case version > formatVersion:
		return errors.New("a newer version of pulsegate wrote it")
	case version == 0 && options.ReadOnly:
		return fs.ErrNotExist
	case version == 0:
		create := fmt.Sprintf("PRAGMA journal_mode = WAL; BEGIN; %s INSERT INTO about VALUES (%t, '', 0, 0); COMMIT", schema, fleet)
		if _, err := f.conn.ExecContext(context.Background(), create); err != nil {
			return err
		}
	}
	var wasFleet bool
	var was string
	if err := f.row("SELECT fleet, gateway FROM about").Scan(&wasFleet, &was); err != nil {
		return err
	}
	if wasFleet != fleet {
		return errors.New("a gateway and a monitor cannot share it")
	}
	f.gateway = cmp.Or(options.Gateway, was)
	if f.gateway == was || options.ReadOnly {
		return nil
	}
	return f.exec("UPDATE about SET gateway = ?", f.gateway)
}

func (f *file) statement(query string) (*sql.Stmt, error) {
	if statement := f.prepared[query]; statement != nil {
		return statement, nil
	}
	statement, err := f.conn.PrepareContext(context.Background(), query)
	if err == nil {
		f.prepared[query] = statement
	}
	return statement, err
}

func (f *file) exec(query string, args ...any) error {
	statement, err := f.statement(query)
	if err == nil {
		_, err = statement.Exec(args...)
	}
	return err
}

func (f *file) row(query string, args ...any) *sql.Row {
	return f.conn.QueryRowContext(context.Background(), query, args...)
}

// each calls scan for every row of a query.
func (f *file) each(scan func(*sql.Rows) error, query string, args ...any) error {
	statement, err := f.statement(query)
	if err != nil {
		return err
	}
	rows, err := statement.Query(args...)
	if err != nil {
		return err
	}
	return sqlfile.Each(rows, scan)
}

// begin opens a transaction, unless one is open.
func (f *file) begin() error {
	if f.writing {
		return nil
	}
	f.writing = true
	return f.exec("BEGIN")
}

func (f *file) commit() error {
	err := f.exec("COMMIT")
	f.writing = err != nil
	return err
}

// written estimates the bytes that reached the disk since the last call. Beside
// its pages, a sync writes the filesystem's journal.
func (f *file) written() int64 {
	const journalPages = 4
	var pages int
	_ = f.conn.Raw(func(driver any) (err error) { // fails only for an unknown counter
		pages, _, err = driver.(sqlite.DBStatus).Status(sqlite.DBStatusCacheWrite, true)
		return err
	})
	return int64(pages+journalPages) * pageSize
}

func (f *file) rollback() {
	if f.writing {
		_ = f.exec("ROLLBACK") // after some errors SQLite has done it already
		f.writing = false
	}
}

// abandon keeps close from removing the write-ahead log, whose name is about to be another file's.
func (f *file) abandon() {
	_ = f.conn.Raw(func(driver any) error { // fails only for an unknown database
		_, err := driver.(sqlite.FileControl).FileControlPersistWAL("main", 1)
		return err
	})
}

func (f *file) close() error {
	for _, statement := range f.prepared {
		statement.Close()
	}
	if f.conn != nil {
		f.conn.Close()
	}
	return f.pool.Close()
}

func isDamage(err error) bool {
	code := sqlfile.Code(err)
	return code == sqlite3.SQLITE_CORRUPT || code == sqlite3.SQLITE_NOTADB || errors.Is(err, errDamaged) || errors.Is(err, errDeleted)
}

func setAside(path string) error {
	for _, suffix := range []string{"-wal", ""} {
		err := os.Rename(path+suffix, path+damagedSuffix+suffix)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
