package history

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/pulsegate/pulsegate/buffer/report"
)

const (
	// With no span, this many of the latest entries are read.
	recentEntries = 200
	// The disk is held for this many entries at a time, however slow their reader.
	entriesAtOnce = 1000
)

// listing is one call of Entries.
type listing struct {
	history  *History
	query    Query
	send     func([]Entry) error
	from, to moment
	newest   int64       // the last entry when it began
	cut      report.Time // up to when entries of the span were dropped, if any were
}

// Entries sends the entries that q chooses, oldest first, a few at a time. With
// no start to its span, those are the latest. With follow, it then sends each
// new one until ctx ends.
func (h *History) Entries(ctx context.Context, q Query, follow bool, send func([]Entry) error) error {
	l := &listing{history: h, query: q, send: send}
	if err := h.read(l.begin); err != nil {
		return err
	}
	sendPast := l.sendSpan
	if q.Since.IsZero() {
		sendPast = l.sendRecent
	}
	if err := sendPast(); err != nil || !follow {
		return err
	}
	return l.sendNew(ctx)
}

func (l *listing) begin(r *reader) error {
	from, to, err := l.query.span(r.now)
	if err != nil {
		return err
	}
	l.from, l.to = r.moment(from), r.moment(to)
	var cut moment
	err = r.file.row("SELECT coalesce((SELECT max(n) FROM log), 0), log_cut FROM about").Scan(&l.newest, &cut)
	if cut >= l.from {
		l.cut = r.time(cut)
	}
	return err
}

// leavesOut is true of the events of a site, too, when the query names devices.
func (l *listing) leavesOut(r row) bool {
	q, gateway := l.query, cmp.Or(r.site, l.history.options.Gateway)
	return !matches(q.Gateways, gateway) || q.Devices != "" && (r.isEvent() || !matches(q.Devices, r.subject))
}

func (l *listing) deliver(rows []row) error {
	entries, err := l.history.entries(slices.DeleteFunc(rows, l.leavesOut))
	if err != nil {
		return err
	}
	return l.send(entries)
}

// page returns the next rows in order of time. SQLite passes over most that are
// left out, from the index alone.
func (l *listing) page(where string, args ...any) ([]row, error) {
	narrowed := []any{sqlGlob(l.history.siteOf(l.query.Gateways)), sqlGlob(l.query.Devices), l.newest}
	return l.history.rows("+site GLOB ? AND +subject GLOB ? AND +n <= ? AND "+where+" LIMIT ?", slices.Concat(narrowed, args, []any{entriesAtOnce})...)
}

// sqlGlob returns a pattern for SQLite that matches at least what ours does. Their classes and escapes differ.
func sqlGlob(pattern string) string {
	if i := strings.IndexAny(pattern, `[\`); i >= 0 {
		return pattern[:i] + "*"
	}
	return cmp.Or(pattern, "*")
}

func (l *listing) sendRecent() error {
	var recent []row
	for last := (row{at: l.to, n: l.newest + 1}); len(recent) < recentEntries; {
		rows, err := l.page("(at, n) < (?, ?) ORDER BY at DESC, n DESC", last.at, last.n)
		if err != nil {
			return err
		}
		if len(rows) == 0 {
			break
		}
		last = rows[len(rows)-1]
		recent = append(recent, slices.DeleteFunc(rows, l.leavesOut)...)
	}
	recent = recent[:min(len(recent), recentEntries)]
	slices.Reverse(recent)
	return l.deliver(recent)
}

func (l *listing) sendSpan() error {
	if !l.cut.IsZero() {
		const message = "Some entries up to this time were dropped to keep the history within its size, those of the noisiest devices first."
		if err := l.send([]Entry{{Event: &Event{Type: Cut, Time: l.cut, To: l.cut, Message: message}}}); err != nil {
			return err
		}
	}
	for last := (row{at: l.from}); ; {
		rows, err := l.page("(at, n) > (?, ?) AND at <= ? ORDER BY at, n", last.at, last.n, l.to)
		if err != nil || len(rows) == 0 {
			return err
		}
		last = rows[len(rows)-1]
		if err := l.deliver(rows); err != nil {
			return err
		}
	}
}

func (l *listing) sendNew(ctx context.Context) error {
	for {
		logged := l.history.logged.next()
		rows, err := l.history.rows("n > ? ORDER BY n LIMIT ?", l.newest, entriesAtOnce)
		if err != nil {
			return err
		}
		if len(rows) == 0 {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-logged:
				continue
			}
		}
		l.newest = rows[len(rows)-1].n
		if err := l.deliver(rows); err != nil {
			return err
		}
	}
}

// signal wakes any number of listings.
type signal struct {
	mu     sync.Mutex
	raised chan struct{} // nil unless somebody waits; closed by raise
}

func (s *signal) next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.raised == nil {
		s.raised = make(chan struct{})
	}
	return s.raised
}

func (s *signal) raise() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.raised != nil {
		close(s.raised)
		s.raised = nil
	}
}
