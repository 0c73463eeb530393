package disk

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"

	"modernc.org/sqlite"
)

// conn is one SQLite connection, with the statements that it has prepared. It
// is for one goroutine at a time.
type conn struct {
	pool     *sql.DB
	sql      *sql.Conn
	prepared map[string]*sql.Stmt
}

// dial opens a file, and runs setup on it.
func dial(path, query, setup string) (*conn, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	pool, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: query}).String())
	if err != nil {
		return nil, err
	}
	c := &conn{pool: pool, prepared: map[string]*sql.Stmt{}}
	c.sql, err = pool.Conn(context.Background())
	if err != nil {
		pool.Close()
		return nil, classify(err)
	}
	if err := errors.Join(c.keepWAL(1), c.script(setup)); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

// script runs statements that are not worth keeping prepared.
func (c *conn) script(statements string) error {
	_, err := c.sql.ExecContext(context.Background(), statements)
	return classify(err)
}

func (c *conn) statement(query string) (*sql.Stmt, error) {
	if stmt := c.prepared[query]; stmt != nil {
		return stmt, nil
	}
	stmt, err := c.sql.PrepareContext(context.Background(), query)
	if err != nil {
		return nil, classify(err)
	}
	c.prepared[query] = stmt
	return stmt, nil
}

// exec runs a statement, and reports whether it changed a row.
func (c *conn) exec(query string, args ...any) (changed bool, err error) {
	stmt, err := c.statement(query)
	if err != nil {
		return false, err
	}
	result, err := stmt.Exec(args...)
	if err != nil {
		return false, classify(err)
	}
	n, err := result.RowsAffected()
	return n > 0, err
}

// each scans every row of a query into columns, and calls visit after each. With no visit, only the first.
func (c *conn) each(query string, args, columns []any, visit func() error) error {
	stmt, err := c.statement(query)
	if err != nil {
		return err
	}
	rows, err := stmt.Query(args...)
	if err != nil {
		return classify(err)
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(columns...); err != nil {
			return fmt.Errorf("%w: %w", ErrDamaged, err)
		}
		if visit == nil {
			break
		}
		if err := visit(); err != nil {
			return err
		}
	}
	return classify(rows.Err())
}

func (c *conn) number(query string) (n int64, err error) {
	err = c.each(query, nil, []any{&n}, nil)
	return n, err
}

// row returns the first row of the log with an id in (after, upTo] and at
// least qos0 records that may be thinned. Its batch is appended to dst.
func (c *conn) row(lane uint8, after, upTo uint64, qos0 int64, dst []byte) (row Row, ok bool, err error) {
	var id, first int64
	var sealed sql.RawBytes
	err = c.each(`SELECT id, first, qos0, batch FROM log WHERE id > ? AND id <= ? AND qos0 >= ? ORDER BY id LIMIT 1`,
		[]any{rowID(lane, after), rowID(lane, upTo), qos0}, []any{&id, &first, &qos0, &sealed}, func() (err error) {
			row, err = openRow(id, first, qos0, sealed)
			if err == nil && (row.Lane != lane || row.Last <= after) {
				err = fmt.Errorf("%w: the log is out of order", ErrDamaged)
			}
			row.Batch, ok = append(dst, row.Batch...), err == nil
			return err
		})
	return row, ok, err
}

// pagesWritten returns how many pages were written since the last call.
func (c *conn) pagesWritten() (pages int) {
	_ = c.sql.Raw(func(driver any) (err error) { // fails only for an unknown counter
		pages, _, err = driver.(sqlite.DBStatus).Status(sqlite.DBStatusCacheWrite, true)
		return err
	})
	return pages
}

// keepWAL, with 1, stops close from removing the WAL. Every connection starts
// so, for a WAL that is missing while the ledger says Open looks like damage.
func (c *conn) keepWAL(keep int) error {
	return c.sql.Raw(func(driver any) error {
		_, err := driver.(sqlite.FileControl).FileControlPersistWAL("main", keep)
		return err
	})
}

func (c *conn) close() error {
	for _, stmt := range c.prepared {
		stmt.Close()
	}
	return errors.Join(c.sql.Close(), c.pool.Close())
}
