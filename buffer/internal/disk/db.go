package disk

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
	"modernc.org/sqlite"
)

// DB is a database that is open for writing. As a Source it reads on a
// connection of its own, and is safe for concurrent use; the rest is for one
// goroutine at a time. Writes go between Begin and Commit or Rollback.
type DB struct {
	*View
	conn      *conn
	file, wal *os.File // to tell whether they are still in the directory
	changed   bool
	fresh     int64 // new bytes in this transaction, which a checkpoint will write again
	scratch   []byte
	walSize   int64
	shrinking bool
	finished  bool
	upgraded  bool // the file says Version
}

// unix-excl keeps the WAL's index in memory, which spares a mapped file and
// several lock calls in each transaction.
const exclusive = "mode=rw&vfs=unix-excl"

// Open opens a database that Inspect has accepted or Rebuild has made.
func Open(path string) (*DB, error) {
	// fsync would also push the file's timestamp through the filesystem's journal.
	if _, err := sqlite.Fdatasync(true); err != nil {
		return nil, err
	}
	// SQLite would settle for reading it, and never try again.
	if err := unix.Access(path, unix.W_OK); err != nil {
		return nil, fmt.Errorf("write %s: %w", path, err)
	}
	writer, err := dial(path, exclusive, `PRAGMA busy_timeout = 2000; PRAGMA synchronous = FULL;
		PRAGMA cache_size = -512; PRAGMA temp_store = MEMORY; PRAGMA cell_size_check = ON`)
	if err != nil {
		return nil, err
	}
	reader, err := dial(path, exclusive, `PRAGMA busy_timeout = 2000; PRAGMA query_only = ON;
		PRAGMA cache_size = -64; PRAGMA cell_size_check = ON`)
	if err != nil {
		writer.close()
		return nil, err
	}
	db := &DB{View: &View{conn: reader}, conn: writer}
	_, err = writer.number("PRAGMA page_count") // the first read makes the WAL
	file, fileErr := os.Open(path)
	wal, walErr := os.Open(path + walSuffix)
	db.file, db.wal = file, wal
	if err := cmp.Or(err, fileErr, walErr); err != nil {
		db.Close()
		return nil, err
	}
	return db, nil
}

// Deleted reports whether somebody has deleted or replaced the files. SQLite
// would go on writing to them, for nobody to find.
func (db *DB) Deleted() bool { return Displaced(db.file) || Displaced(db.wal) }

// Abandon gives up a database that is Deleted, and reports whether its main
// file is gone. If only the WAL is, the main file takes its commits.
func (db *DB) Abandon() (gone bool) {
	gone = Displaced(db.file)
	if !gone {
		_ = db.Checkpoint() // else the salvage counts them as lost
	} else if !Displaced(db.wal) {
		_ = os.Remove(db.wal.Name()) // it would corrupt a file that was put there
	}
	return gone
}

// Close folds the WAL into the database. It removes the WAL only if the last
// ledger to be committed does not say Open.
func (db *DB) Close() error {
	err := db.conn.script("PRAGMA journal_size_limit = -1") // or a WAL that is kept is emptied
	if db.finished {
		err = errors.Join(err, db.conn.keepWAL(0))
	}
	err = errors.Join(err, db.View.Close(), db.conn.close())
	db.file.Close() // last, for closing any descriptor of a file drops SQLite's lock on it
	db.wal.Close()
	return err
}

// LimitWAL sets the size at which the WAL is folded into the database.
func (db *DB) LimitWAL(size int64) error {
	if size == db.walSize {
		return nil
	}
	// A WAL that is overwritten syncs faster than one that grows, so it is cut
	// back only after an unusually large transaction.
	err := db.conn.script(fmt.Sprintf("PRAGMA wal_autocheckpoint = %d; PRAGMA journal_size_limit = %d", size/frameSize, size+size/4))
	if err == nil {
		db.walSize = size
	}
	return err
}

// Checkpoint folds the WAL into the database now.
func (db *DB) Checkpoint() error { return db.conn.script("PRAGMA wal_checkpoint(RESTART)") }

// ShrinkWAL has the next commit cut the WAL back to itself. The WAL never
// becomes empty, which would look like damage.
func (db *DB) ShrinkWAL() error {
	db.shrinking = true
	return errors.Join(db.Checkpoint(), db.conn.script("PRAGMA journal_size_limit = 0"))
}

// Begin starts a transaction.
func (db *DB) Begin() error {
	db.changed, db.fresh = false, 0
	_, err := db.conn.exec("BEGIN IMMEDIATE")
	return err
}

// Changed reports whether the transaction has anything to write.
func (db *DB) Changed() bool { return db.changed }

// Commit ends the transaction with a new ledger, and syncs it. It returns an
// estimate of the bytes that this costs the disk.
func (db *DB) Commit(ledger *Ledger) (written int64, err error) {
	found, err := db.conn.exec(`UPDATE ledger SET value = ?`, ledger.sealed())
	if !found {
		return 0, cmp.Or(err, fmt.Errorf("%w: the ledger is missing", ErrDamaged))
	}
	if !db.upgraded { // format 1 differs only by what it lacks
		err = db.conn.script(fmt.Sprint("PRAGMA user_version = ", Version))
	}
	walSize := fileSize(db.wal)
	if err == nil {
		_, err = db.conn.exec("COMMIT")
	}
	db.upgraded = db.upgraded || err == nil
	if err == nil && db.Deleted() {
		err = ErrDeleted
	}
	db.finished = err == nil && !ledger.Open
	if db.shrinking {
		db.shrinking, db.walSize = false, 0 // so that LimitWAL sets it again
	}
	// The kernel writes whole blocks, and a file that grows makes the filesystem commit its journal.
	const rounding, growth = 4 << 10, 24 << 10
	written = int64(db.conn.pagesWritten())*frameSize + rounding + db.fresh
	if fileSize(db.wal) > walSize {
		written += growth
	}
	return written, err
}

// Rollback abandons the transaction.
func (db *DB) Rollback() {
	_, _ = db.conn.exec("ROLLBACK") // after some errors SQLite has done so already
}

func (db *DB) write(query string, args ...any) error {
	changed, err := db.conn.exec(query, args...)
	db.changed = db.changed || changed
	const worthKeeping = 128 << 10
	if cap(db.scratch) > worthKeeping {
		db.scratch = nil
	}
	return err
}

// Insert adds a row to the log.
func (db *DB) Insert(row Row) error {
	db.scratch = seal(db.scratch[:0], row.label(), row.Batch)
	db.fresh += int64(len(db.scratch))
	return db.write(`INSERT INTO log VALUES (?, ?, ?, ?)`, rowID(row.Lane, row.Last), int64(row.First), row.QoS0, db.scratch)
}

// Remove deletes the rows of a lane that end in (after, upTo], oldest first,
// until it has freed enough. It returns their cost.
func (db *DB) Remove(lane uint8, after, upTo uint64, enough int64) (freed int64, err error) {
	var id, length int64
	errEnough := errors.New("enough")
	err = db.conn.each(`SELECT id, length(batch) FROM log WHERE id > ? AND id <= ? ORDER BY id`,
		[]any{rowID(lane, after), rowID(lane, upTo)}, []any{&id, &length}, func() error {
			freed += cost(length)
			if freed >= enough {
				return errEnough
			}
			return nil
		})
	if err != nil && !errors.Is(err, errEnough) || freed == 0 {
		return 0, err
	}
	return freed, db.write(`DELETE FROM log WHERE id > ? AND id <= ?`, rowID(lane, after), min(id, rowID(lane, upTo)))
}

// Put sets a key. Setting the value that it has already is no change.
func (db *DB) Put(table uint8, key string, value []byte) error {
	label := stateKey(table, key)
	db.scratch = seal(db.scratch[:0], label, value)
	return db.write(`INSERT INTO state VALUES (?, ?)
		ON CONFLICT (key) DO UPDATE SET value = excluded.value WHERE value IS NOT excluded.value`, label, db.scratch)
}

// Delete removes a key.
func (db *DB) Delete(table uint8, key string) error {
	return db.write(`DELETE FROM state WHERE key = ?`, stateKey(table, key))
}

// Size returns the size of the database, and how much of it is unused.
func (db *DB) Size() (size, unused int64, err error) {
	pages, pagesErr := db.conn.number("PRAGMA page_count")
	free, freeErr := db.conn.number("PRAGMA freelist_count")
	return pages * PageSize, free * PageSize, errors.Join(pagesErr, freeErr)
}

// FileSizes returns what the database and its WAL take of the filesystem.
func (db *DB) FileSizes() int64 { return fileSize(db.file) + fileSize(db.wal) }

// Vacuum rewrites the database without its unused pages, through memory and the
// WAL. It is a transaction of its own.
func (db *DB) Vacuum() error { return db.conn.script("VACUUM") }

// Release gives up to size unused bytes back to the filesystem.
func (db *DB) Release(size int64) error {
	db.changed = true
	return db.conn.script(fmt.Sprintf("PRAGMA incremental_vacuum(%d)", max(1, size/PageSize)))
}
