package history

import "database/sql"

// A burst is checked for room after this many changes, which take a few pages at most.
const trimEvery = 32

// Each of these drops an eighth of one table, from whoever has the most rows,
// oldest first. So one device that flaps cannot push out another's past. The
// newest entry stays, so that its number is not given out again.
const (
	thinLog = `DELETE FROM log WHERE n IN (
		SELECT n FROM log WHERE n < (SELECT max(n) FROM log)
		ORDER BY row_number() OVER (PARTITION BY site, subject ORDER BY at DESC) DESC, at
		LIMIT (SELECT count(*) / 8 + 1 FROM log)) RETURNING at`
	thinTracks = `DELETE FROM tracks WHERE (site, kind, device, start) IN (
		SELECT site, kind, device, start FROM tracks WHERE until < ?1
		ORDER BY row_number() OVER (PARTITION BY site, kind, device ORDER BY start DESC) DESC, until
		LIMIT (SELECT count(*) / 8 + 1 FROM tracks WHERE until < ?1)) RETURNING until`
)

// trim keeps the file within its size. Nothing is dropped before it is full, so
// a clock that jumps ahead costs no history. Then what is past the retention
// goes; then entries of the log, down to a quarter of the room; and only then
// the tracks, from which reports are made. It needs disk.
func (h *History) trim() error {
	f, room := h.file, h.maxSize.Load()-walSize(h.maxSize.Load())
	used, err := f.used()
	if err != nil || used < max(room-room/8, f.irreducible+room/8) {
		return err
	}
	now := h.boots.now()
	expired := h.boots.calendar().moment(h.Now().Add(-Retention).UnixMilli())
	if _, err := f.drop("log_cut", "DELETE FROM log WHERE at < ? RETURNING at", expired); err != nil {
		return err
	}
	if _, err := f.drop("tracks_cut", "DELETE FROM tracks WHERE until < ? RETURNING until", expired); err != nil {
		return err
	}
	f.irreducible = 0
	for dropped := true; dropped; {
		used, err = f.used()
		if err != nil || used < room-room/4 {
			return err
		}
		var logSize int64
		if err := f.row("SELECT coalesce(sum(octet_length(body)), 0) FROM log").Scan(&logSize); err != nil {
			return err
		}
		dropped = false
		if logSize < room/4 {
			dropped, err = f.drop("tracks_cut", thinTracks, now)
		}
		if err == nil && !dropped {
			dropped, err = f.drop("log_cut", thinLog)
		}
		if err != nil {
			return err
		}
	}
	f.irreducible = used // the latest row of each track is kept, whatever it takes
	return nil
}

// used returns the bytes of the pages that hold something.
func (f *file) used() (size int64, err error) {
	var pages [2]int64
	for i, query := range []string{"PRAGMA page_count", "PRAGMA freelist_count"} {
		if err := f.each(func(row *sql.Rows) error { return row.Scan(&pages[i]) }, query); err != nil {
			return 0, err
		}
	}
	return (pages[0] - pages[1]) * pageSize, nil
}

// drop runs a DELETE that returns moments, and notes the latest in a column of about.
func (f *file) drop(column, query string, args ...any) (dropped bool, err error) {
	var latest moment
	err = f.each(func(row *sql.Rows) error {
		var at moment
		err := row.Scan(&at)
		latest, dropped = max(latest, at), true
		return err
	}, query, args...)
	if err != nil || !dropped {
		return false, err
	}
	return true, f.exec("UPDATE about SET "+column+" = max("+column+", ?)", latest)
}
