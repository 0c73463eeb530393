package history

import (
	"database/sql"
	"encoding/binary"
	"slices"
	"sort"

	"github.com/pulsegate/pulsegate/buffer/report"
)

// track names one thing's states over time. The site is empty for the history's
// owner: the gateway, or the monitor.
type track struct {
	site   string
	kind   trackKind
	device string
}

// trackKind is stored. A site's own tracks sort before those of its devices.
type trackKind int

const (
	presenceTrack trackKind = iota
	uplinkTrack
	backlogTrack
	deviceTrack
)

// point is where a label begins. It holds until the next point.
type point struct {
	at    moment
	label *Label
}

// until is when a track whose last point is p ends.
func (p point) until() moment {
	if p.label.State == forgotten {
		return p.at
	}
	return forever
}

// A row holds this many points, so that a year is read in few rows and a
// change rewrites a fraction of one page.
const pointsPerRow = 128

// encodePoints writes the labels once, and then each point as the time since the
// last and the index of its label.
func encodePoints(points []point) []byte {
	labels, body := make([]Label, 0, 4), make([]byte, 0, 64)
	last := points[0].at
	for _, p := range points {
		index := slices.Index(labels, *p.label)
		if index < 0 {
			index, labels = len(labels), append(labels, *p.label)
		}
		body = append(binary.AppendUvarint(body, uint64(p.at-last)), byte(index))
		last = p.at
	}
	row := append(make([]byte, 0, 32+len(body)), byte(len(labels)))
	for _, l := range labels {
		row = append(append(row, byte(len(l.State))), l.State...)
		row = append(append(row, byte(len(l.Cause))), l.Cause...)
		row = binary.AppendUvarint(row, uint64(l.count))
	}
	return append(row, body...)
}

// appendPoints undoes encodePoints.
func appendPoints(points []point, at moment, row []byte) ([]point, error) {
	intact := true
	number := func() uint64 {
		n, size := binary.Uvarint(row)
		intact, row = intact && size > 0, row[max(size, 0):]
		return n
	}
	take := func(n int) []byte {
		if n > len(row) {
			intact, row = false, nil
			return make([]byte, n)
		}
		taken := row[:n]
		row = row[n:]
		return taken
	}
	text := func() string { return string(take(int(take(1)[0]))) }

	labels := make([]Label, take(1)[0])
	for i := range labels {
		state, cause := report.State(text()), text()
		labels[i] = Label{State: state, Cause: cause, Owner: ownerOf(state, cause), count: int64(number())}
	}
	for intact && len(row) > 0 {
		at += moment(number())
		index := int(take(1)[0])
		if index >= len(labels) {
			return points, errDamaged
		}
		points = append(points, point{at, &labels[index]})
	}
	if !intact {
		return points, errDamaged
	}
	return points, nil
}

// points returns t's rows from the one that holds from, and where each starts.
func (f *file) points(t track, from moment) (points []point, starts []moment, err error) {
	err = f.each(func(row *sql.Rows) (err error) {
		var start moment
		var encoded sql.RawBytes
		if err := row.Scan(&start, &encoded); err != nil {
			return err
		}
		starts = append(starts, start)
		points, err = appendPoints(points, start, encoded)
		return err
	}, `SELECT start, points FROM tracks WHERE site = ?1 AND kind = ?2 AND device = ?3 AND start >=
		coalesce((SELECT max(start) FROM tracks WHERE site = ?1 AND kind = ?2 AND device = ?3 AND start <= ?4), 0) ORDER BY start`,
		t.site, t.kind, t.device, from)
	return points, starts, err
}

// start gives t its first point, unless it has one. That takes half the time of
// edit, and a fleet's first sight is nothing else.
func (f *file) start(t track, p point) (started bool, err error) {
	// A row with no start is ignored.
	statement, err := f.statement(`INSERT OR IGNORE INTO tracks VALUES (?1, ?2, ?3,
		iif(EXISTS (SELECT * FROM tracks WHERE site = ?1 AND kind = ?2 AND device = ?3), NULL, ?4), ?5, ?6)`)
	if err != nil {
		return false, err
	}
	result, err := statement.Exec(t.site, int64(t.kind), t.device, int64(p.at), int64(p.until()), encodePoints([]point{p}))
	if err != nil {
		return false, err
	}
	added, err := result.RowsAffected()
	return added > 0, err
}

// edit lets revise change t from the row that holds from. It writes only if that changes something.
func (f *file) edit(t track, from moment, revise func([]point) []point) error {
	before, starts, err := f.points(t, from)
	if err != nil {
		return err
	}
	points := revise(slices.Clone(before))
	if slices.EqualFunc(before, points, func(a, b point) bool { return a.at == b.at && *a.label == *b.label }) {
		return nil
	}
	if len(starts) > 1 || len(starts) == 1 && (len(points) == 0 || starts[0] != points[0].at) {
		const query = "DELETE FROM tracks WHERE site = ? AND kind = ? AND device = ? AND start >= ?"
		if err := f.exec(query, t.site, t.kind, t.device, starts[0]); err != nil {
			return err
		}
	}
	for len(points) > 0 {
		row := points[:min(len(points), pointsPerRow)]
		points = points[len(row):]
		until := row[len(row)-1].until()
		if len(points) > 0 {
			until = points[0].at
		}
		if err := f.exec("REPLACE INTO tracks VALUES (?, ?, ?, ?, ?, ?)", t.site, t.kind, t.device, row[0].at, until, encodePoints(row)); err != nil {
			return err
		}
	}
	return nil
}

// after returns the index of the first point later than at.
func after(points []point, at moment) int {
	return sort.Search(len(points), func(i int) bool { return points[i].at > at })
}

// inserted puts p in its place, instead of any point at the same moment.
func inserted(points []point, p point) []point {
	i := after(points, p.at)
	if i > 0 && points[i-1].at == p.at {
		points[i-1] = p
		return points
	}
	return slices.Insert(points, i, p)
}

// continued makes label the present one. It was decided at one moment to have
// held since an earlier one. Bad news may take the place of the last label, as
// when a silence turns out to be a failure. Nothing reaches further back, and
// good news never covers bad, so that no wrong clock can rewrite the past.
func continued(points []point, label *Label, since, decided, now moment) []point {
	points = points[:after(points, now)] // the clock that dated them has been set back
	since, decided = min(since, now), min(decided, now)
	if len(points) == 0 {
		return []point{{since, label}}
	}
	switch last := points[len(points)-1]; {
	case since > last.at:
	case *label == *last.label:
		return points
	case decided < last.at:
		since = now
	case label.Owner == Online:
		since = decided
	default:
		since = last.at
	}
	return inserted(points, point{since, label})
}

// painted relabels the time between from and to.
func painted(points []point, from, to moment, relabel func(*Label) *Label) []point {
	for _, edge := range []moment{to, from} {
		held := noRecord
		if i := after(points, edge); i > 0 {
			held = points[i-1].label
		}
		points = inserted(points, point{edge, held})
	}
	for i := after(points, from) - 1; points[i].at < to; i++ {
		points[i].label = relabel(points[i].label)
	}
	return merged(points)
}

func merged(points []point) []point {
	return slices.CompactFunc(points, func(a, b point) bool { return *a.label == *b.label })
}

func (h *History) set(t track, since moment, label *Label) { h.decide(t, label, since, h.boots.now()) }

func (h *History) decide(t track, label *Label, since, decided moment) {
	now := h.boots.now()
	h.queue.add(true, func(f *file) error {
		started, err := f.start(t, point{min(since, now), label})
		if started || err != nil {
			return err
		}
		return f.edit(t, now, func(points []point) []point {
			points = continued(points, label, since, decided, now)
			if t.kind == deviceTrack {
				return points // a superseded verdict may yet come between two that are alike
			}
			return merged(points)
		})
	})
}

func (h *History) paint(t track, from, to moment, relabel func(*Label) *Label) {
	to = min(to, h.boots.now())
	if from != 0 && from < to {
		h.queue.add(true, func(f *file) error {
			return f.edit(t, from, func(points []point) []point { return painted(points, from, to, relabel) })
		})
	}
}
