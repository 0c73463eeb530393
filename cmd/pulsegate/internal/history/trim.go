package history

import (
	"cmp"
	"database/sql"
	"errors"
	"slices"
	"sort"
)

// Room is made a little at a time, so that no commit takes long, however large the file.
const (
	// A burst is checked for room after this many changes, which take a few pages at most.
	trimEvery = 32
	// So many rows are then counted, or as many dropped as take the same time.
	trimWork, workToDrop = 16384, 64
)

// table is one whose oldest rows can be dropped. In its statements, ?1 to ?3 name a series.
type table struct {
	// count lists the series after that one. Rows that end before ?4 have expired, and ?5 is now.
	count string
	// drop deletes the oldest ?4 rows, and returns when they ended.
	drop string
	// cut is the column of about that holds the latest such moment.
	cut string
}

var (
	logTable = table{
		count: `SELECT site, 0, subject, count(*), sum(at < ?4), min(at) FROM log
			WHERE (site, subject) > (?1, ?3) GROUP BY site, subject`,
		// The newest entry stays, so that its number is not given out again.
		drop: `DELETE FROM log WHERE n IN (SELECT n FROM log WHERE site = ?1 AND subject = ?3 AND +n < (SELECT max(n) FROM log)
			ORDER BY at LIMIT ?4) RETURNING at`,
		cut: "log_cut",
	}
	tracksTable = table{
		count: `SELECT site, kind, device, count(*), sum(until < ?4), min(until) FROM tracks
			WHERE (site, kind, device) > (?1, ?2, ?3) AND until < ?5 GROUP BY site, kind, device`,
		drop: `DELETE FROM tracks WHERE site = ?1 AND kind = ?2 AND device = ?3 AND until < ?5 AND start IN (
			SELECT start FROM tracks WHERE site = ?1 AND kind = ?2 AND device = ?3 ORDER BY start LIMIT ?4) RETURNING until`,
		cut: "tracks_cut",
	}
)

// series is the rows of one track, or of one subject in the log.
type series struct {
	track
	rows    int // that have ended
	expired int
	oldest  moment
	excess  int // how many are to go
}

// census counts a table's series, and then holds those that are to lose rows.
type census struct {
	table
	last          track
	done          bool
	series        []series
	rows, expired int
}

// trimRound counts both tables, and then drops an eighth of one and whatever has expired.
type trimRound struct {
	now, expiry      moment
	log, tracks      census
	planned, dropped bool
}

// trim keeps the file within its size. Nothing is dropped before it is full, so
// a clock that jumps ahead costs no history. It needs disk.
func (h *History) trim() error {
	f, room := h.file, h.maxSize.Load()-walSize(h.maxSize.Load())
	for work := trimWork; work > 0; {
		if f.round == nil {
			used, err := f.used()
			if err != nil || used < max(room-room/8, f.irreducible+room/8) {
				return err
			}
			first := track{kind: -1}
			f.round = &trimRound{
				now: h.boots.now(), expiry: h.boots.calendar().moment(h.Now().Add(-Retention).UnixMilli()),
				log: census{table: logTable, last: first}, tracks: census{table: tracksTable, last: first},
			}
		}
		var err error
		switch r := f.round; {
		case !r.log.done:
			work, err = r.count(f, &r.log, work)
		case !r.tracks.done:
			work, err = r.count(f, &r.tracks, work)
		case !r.planned:
			err = r.plan(f, room)
		case len(r.log.series) > 0:
			work, err = r.drop(f, &r.log, work)
		case len(r.tracks.series) > 0:
			work, err = r.drop(f, &r.tracks, work)
		case r.dropped:
			f.round, f.irreducible = nil, 0
		default:
			f.round = nil
			f.irreducible, err = f.used() // the latest row of each track is kept, whatever it takes
		}
		if err != nil {
			return err
		}
	}
	return nil
}

var errEnough = errors.New("enough for now")

// count goes on with a census, and returns the work that is left.
func (r *trimRound) count(f *file, c *census, work int) (int, error) {
	err := f.each(func(row *sql.Rows) error {
		var s series
		if err := row.Scan(&s.site, &s.kind, &s.device, &s.rows, &s.expired, &s.oldest); err != nil {
			return err
		}
		c.series = append(c.series, s)
		c.last, c.rows, c.expired = s.track, c.rows+s.rows, c.expired+s.expired
		work -= s.rows + workToDrop/8 // handing a series over costs more than counting a row
		if work <= 0 {
			return errEnough
		}
		return nil
	}, c.count, c.last.site, c.last.kind, c.last.device, r.expiry, r.now)
	if errors.Is(err, errEnough) {
		return 0, nil
	}
	c.done = err == nil
	return work, err
}

// plan takes first what has expired; then entries of the log, down to a quarter
// of the room; and only then the tracks, from which reports are made.
func (r *trimRound) plan(f *file, room int64) error {
	// An entry's names are in its row and in two indexes.
	var entrySize float64
	err := f.row(`SELECT coalesce(avg(size), 1) FROM
		(SELECT octet_length(body) + 3 * octet_length(site || subject) AS size FROM log ORDER BY n DESC LIMIT 1000)`).Scan(&entrySize)
	var fromLog, fromTracks int
	switch {
	case r.log.expired > r.log.rows/8, r.tracks.expired > r.tracks.rows/8:
	case r.tracks.rows > 0 && entrySize*float64(r.log.rows) < float64(room/4):
		fromTracks = r.tracks.rows/8 + 1
	default:
		// Where live tracks fill the room, an eighth of the log is too little to be worth a census.
		fromLog = int(min(max(float64(r.log.rows/8), float64(room/32)/entrySize), float64(r.log.rows))) + 1
	}
	r.log.series, r.tracks.series, r.planned = allot(r.log.series, fromLog), allot(r.tracks.series, fromTracks), true
	return err
}

// allot returns the series that are to lose rows: all that have expired, and so
// many in all. The longest give first, so one device that flaps cannot push out
// another's past. Between equals, the oldest does.
func allot(all []series, rows int) []series {
	longest := 0
	for _, s := range all {
		longest = max(longest, s.rows)
	}
	beyond := func(keep int) (n int) {
		for i := range all {
			all[i].excess = max(all[i].rows-keep, all[i].expired)
			n += all[i].excess
		}
		return n
	}
	keep := sort.Search(longest, func(keep int) bool { return beyond(keep) <= rows })
	rows -= beyond(keep)
	slices.SortFunc(all, func(a, b series) int { return cmp.Compare(a.oldest, b.oldest) })
	for i := range all {
		if s := &all[i]; rows > 0 && keep > 0 && s.excess == s.rows-keep {
			s.excess++
			rows--
		}
	}
	return slices.DeleteFunc(all, func(s series) bool { return s.excess == 0 })
}

// drop deletes rows of the next series, and returns the work that is left.
func (r *trimRound) drop(f *file, c *census, work int) (int, error) {
	s := &c.series[0]
	rows := min(s.excess, work/workToDrop+1)
	s.excess -= rows
	if s.excess == 0 {
		c.series = c.series[1:]
	}
	var latest moment
	err := f.each(func(row *sql.Rows) error {
		var ended moment
		err := row.Scan(&ended)
		latest, r.dropped = max(latest, ended), true
		return err
	}, c.drop, s.site, s.kind, s.device, rows, r.now)
	if err == nil {
		err = f.exec("UPDATE about SET "+c.cut+" = ?1 WHERE "+c.cut+" < ?1", latest)
	}
	return work - rows*workToDrop, err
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
