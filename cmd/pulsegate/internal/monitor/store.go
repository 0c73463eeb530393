package monitor

import (
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	sqlite3 "modernc.org/sqlite/lib"

	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/sqlfile"
)

const (
	schemaVersion = 1
	schema        = `
CREATE TABLE IF NOT EXISTS identity (client_id TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS gateways (name TEXT PRIMARY KEY, record BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS devices (
	gateway TEXT, name TEXT, state TEXT, cause TEXT, since INTEGER, decided INTEGER, last_seen INTEGER, held INTEGER,
	history BLOB NOT NULL, PRIMARY KEY (gateway, name));
CREATE TABLE IF NOT EXISTS outbox (n INTEGER PRIMARY KEY AUTOINCREMENT, body BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS unpacked (gateway TEXT PRIMARY KEY, seen BLOB NOT NULL);
INSERT INTO identity SELECT 'pgmon' || lower(hex(randomblob(8))) WHERE NOT EXISTS (SELECT * FROM identity);
PRAGMA user_version = 1;`
)

// ErrInUse says that another monitor has the state file.
var ErrInUse = errors.New("another monitor is using it")

// store is the state file: an SQLite database that one monitor holds at a time.
type store struct {
	db *sql.DB
	// clientID belongs to the file, as does the broker's session that it names.
	// It is within the 23 letters and digits that every broker must take.
	clientID string
}

// openStore opens or makes the file. With no path, the state is thrown away at Close.
func openStore(path string) (*store, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	db, err := sqlfile.Open(path, os.O_RDWR|os.O_CREATE, 0)
	if err != nil {
		return nil, err
	}
	s := &store{db: db}
	if err := s.migrate(); err != nil {
		db.Close()
		if sqlfile.Code(err) == sqlite3.SQLITE_BUSY {
			return nil, ErrInUse
		}
		return nil, err
	}
	return s, nil
}

func (s *store) migrate() error {
	var version, tables int
	if err := s.db.QueryRow("SELECT user_version, (SELECT count(*) FROM sqlite_schema) FROM pragma_user_version").Scan(&version, &tables); err != nil {
		return err
	}
	if tables > 0 {
		if err := s.db.QueryRow("SELECT client_id FROM identity").Scan(&s.clientID); err != nil {
			return errors.New("it is some other program's database")
		}
	}
	if version > schemaVersion {
		return errors.New("a newer version of pulsegate wrote it")
	}
	if _, err := s.db.Exec("PRAGMA journal_mode = WAL; BEGIN;" + schema + "COMMIT"); err != nil {
		return err
	}
	return s.db.QueryRow("SELECT client_id FROM identity").Scan(&s.clientID)
}

func (s *store) history(gateway, device string) ([]*storedVerdict, error) {
	var encoded []byte
	if err := s.db.QueryRow("SELECT history FROM devices WHERE gateway = ? AND name = ?", gateway, device).Scan(&encoded); err != nil {
		return nil, storeFault(err)
	}
	history, err := decode[[]*storedVerdict](encoded)
	return history, storeFault(err)
}

func storeFault(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", errStore, err)
}

// each calls scan for every row of a query.
func (s *store) each(query string, scan func(*sql.Rows) error) error {
	rows, err := s.db.Query(query)
	if err != nil {
		return err
	}
	return sqlfile.Each(rows, scan)
}

// commit makes what write does durable, whole or not at all.
func (s *store) commit(write func(*sql.Tx) error) error {
	tx, err := s.db.Begin()
	if err != nil {
		return storeFault(err)
	}
	if err := write(tx); err != nil {
		_ = tx.Rollback()
		return storeFault(err)
	}
	return storeFault(tx.Commit())
}
