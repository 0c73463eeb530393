package history

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

type (
	// Verdict is a verdict with wall times.
	Verdict = report.Verdict[report.Time]
	// Event is an event with wall times.
	Event = report.Event[report.Time]
)

// Entry is a verdict or an event. Its JSON is that of whichever is set.
type Entry struct {
	Verdict *Verdict
	Event   *Event
}

// MarshalJSON implements json.Marshaler.
func (e Entry) MarshalJSON() ([]byte, error) {
	if e.Verdict != nil {
		return json.Marshal(e.Verdict)
	}
	return json.Marshal(e.Event)
}

// UnmarshalJSON implements json.Unmarshaler.
func (e *Entry) UnmarshalJSON(data []byte) error {
	var event Event
	err := json.Unmarshal(data, &event)
	if err != nil || event.Type != "" {
		*e = Entry{Event: &event}
		return err
	}
	*e = Entry{}
	return json.Unmarshal(data, &e.Verdict)
}

// Cut is the type of the event that Entries adds where the log is not whole.
const Cut report.EventType = "history_cut"

const (
	// With no span, this many of the latest entries are read.
	recentEntries = 200
	// The disk is held for this many entries at a time, however slow their reader.
	entriesAtOnce = 1000
)

// row is an entry of the log.
type row struct {
	n             int64
	at            moment
	site, subject string
	body          []byte
}

func (f *file) rows(where string, args ...any) (rows []row, err error) {
	err = f.each(func(result *sql.Rows) error {
		var r row
		err := result.Scan(&r.n, &r.at, &r.site, &r.subject, &r.body)
		rows = append(rows, r)
		return err
	}, "SELECT n, at, site, subject, body FROM log WHERE "+where, args...)
	return rows, err
}

func (h *History) rows(where string, args ...any) (rows []row, err error) {
	err = h.read(func(r *reader) error {
		rows, err = r.file.rows(where, args...)
		return err
	})
	return rows, err
}

// entry decodes r, with the best dates known now.
func (h *History) entry(r row) (e Entry, err error) {
	switch isEvent := strings.HasPrefix(r.subject, "/"); {
	case h.Fleet() && isEvent:
		err = json.Unmarshal(r.body, &e.Event)
	case h.Fleet():
		err = json.Unmarshal(r.body, &e.Verdict)
	case isEvent:
		var stamped report.Event[clock.Stamp]
		err = json.Unmarshal(r.body, &stamped)
		e.Event = new(report.DateEvent(h.options.Clock, stamped, report.Origin{ID: stamped.ID, Gateway: h.options.Gateway}))
	default:
		var stamped report.Verdict[clock.Stamp]
		err = json.Unmarshal(r.body, &stamped)
		e.Verdict = new(report.DateVerdict(h.options.Clock, stamped, report.Origin{ID: stamped.ID, Gateway: h.options.Gateway}))
	}
	if err != nil || e == (Entry{}) {
		return e, fmt.Errorf("entry %d of %s: %w", r.n, h.path(), errDamaged)
	}
	return e, nil
}

// Entries sends the entries that q chooses, oldest first, a few at a time. With
// no start to its span, those are the latest. With follow, it then sends each
// new one until ctx ends.
func (h *History) Entries(ctx context.Context, q Query, follow bool, send func([]Entry) error) error {
	var from, to, cut moment
	var newest int64
	var cutAt report.Time
	err := h.read(func(r *reader) error {
		first, last, err := q.span(r.now)
		if err != nil {
			return err
		}
		from, to = r.moment(first), r.moment(last)
		err = r.file.row("SELECT coalesce((SELECT max(n) FROM log), 0), log_cut FROM about").Scan(&newest, &cut)
		cutAt = r.time(cut)
		return err
	})
	if err != nil {
		return err
	}
	deliver := func(rows []row) error {
		entries := make([]Entry, 0, len(rows))
		for _, r := range rows {
			if !h.chooses(q, r) {
				continue
			}
			e, err := h.entry(r)
			if err != nil {
				return err
			}
			entries = append(entries, e)
		}
		return send(entries)
	}
	if q.Since.IsZero() {
		err = h.sendRecent(q, to, newest, deliver)
	} else {
		if cut >= from && cut != 0 {
			err = send([]Entry{{Event: &Event{
				Type: Cut, Time: cutAt, To: cutAt,
				Message: "Some entries up to this time were dropped to keep the history within its size, those of the noisiest devices first.",
			}}})
		}
		if err == nil {
			err = h.sendSpan(q, from, to, newest, deliver)
		}
	}
	if err != nil || !follow {
		return err
	}
	return h.sendNew(ctx, newest, deliver)
}

// chooses leaves out the events of a site when q names devices.
func (h *History) chooses(q Query, r row) bool {
	isEvent := strings.HasPrefix(r.subject, "/")
	return matches(q.Gateways, cmp.Or(r.site, h.options.Gateway)) && (q.Devices == "" || !isEvent && matches(q.Devices, r.subject))
}

// page returns the next rows in order of time. SQLite passes over most that q
// does not choose, from the index alone.
func (h *History) page(q Query, where string, args ...any) ([]row, error) {
	narrowed := []any{glob(h.siteOf(q.Gateways)), glob(q.Devices)}
	return h.rows("+site GLOB ? AND +subject GLOB ? AND "+where+" LIMIT ?", slices.Concat(narrowed, args, []any{entriesAtOnce})...)
}

// glob returns a pattern for SQLite that matches at least what ours does. Their classes and escapes differ.
func glob(pattern string) string {
	if i := strings.IndexAny(pattern, `[\`); i >= 0 {
		return pattern[:i] + "*"
	}
	return cmp.Or(pattern, "*")
}

func (h *History) sendRecent(q Query, to moment, newest int64, deliver func([]row) error) error {
	var recent []row
	for last := (row{at: to, n: newest + 1}); len(recent) < recentEntries; {
		rows, err := h.page(q, "(at, n) < (?, ?) AND +n <= ? ORDER BY at DESC, n DESC", last.at, last.n, newest)
		if err != nil {
			return err
		}
		if len(rows) == 0 {
			break
		}
		last = rows[len(rows)-1]
		recent = append(recent, slices.DeleteFunc(rows, func(r row) bool { return !h.chooses(q, r) })...)
	}
	recent = recent[:min(len(recent), recentEntries)]
	slices.Reverse(recent)
	return deliver(recent)
}

func (h *History) sendSpan(q Query, from, to moment, newest int64, deliver func([]row) error) error {
	for last := (row{at: from}); ; {
		rows, err := h.page(q, "(at, n) > (?, ?) AND at <= ? AND +n <= ? ORDER BY at, n", last.at, last.n, to, newest)
		if err != nil || len(rows) == 0 {
			return err
		}
		if err := deliver(rows); err != nil {
			return err
		}
		last = rows[len(rows)-1]
	}
}

func (h *History) sendNew(ctx context.Context, last int64, deliver func([]row) error) error {
	for {
		h.mu.Lock()
		added := h.added
		h.mu.Unlock()
		rows, err := h.rows("n > ? ORDER BY n LIMIT ?", last, entriesAtOnce)
		if err != nil {
			return err
		}
		if len(rows) == 0 {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-added:
				continue
			}
		}
		if err := deliver(rows); err != nil {
			return err
		}
		last = rows[len(rows)-1].n
	}
}

// Verdicts returns a device's latest verdicts, oldest first.
func (h *History) Verdicts(gateway, device string, most int) ([]Verdict, error) {
	rows, err := h.rows("site = ? AND subject = ? ORDER BY at DESC, n DESC LIMIT ?", h.siteOf(gateway), device, most)
	var verdicts []Verdict
	for _, r := range slices.Backward(rows) {
		e, err := h.entry(r)
		if err != nil {
			return nil, err
		}
		if e.Verdict != nil {
			verdicts = append(verdicts, *e.Verdict)
		}
	}
	return verdicts, err
}

// EndedIncidents returns a gateway's latest incidents that ended within the last span, newest first.
func (h *History) EndedIncidents(gateway string, span time.Duration, most int) ([]Event, error) {
	since := h.boots.calendar().moment(h.Now().Add(-span).UnixMilli())
	rows, err := h.rows("site = ? AND subject = ? AND at >= ? AND CAST(body AS TEXT) ->> 'to' IS NOT NULL ORDER BY at DESC LIMIT ?",
		h.siteOf(gateway), eventSubject(report.Incident), since, most)
	var ended []Event
	for _, r := range rows {
		e, err := h.entry(r)
		if err != nil {
			return nil, err
		}
		ended = append(ended, *e.Event)
	}
	return ended, err
}

// siteOf returns the name under which a gateway is stored. A gateway's own
// history has none, so that it survives a change of id.
func (h *History) siteOf(gateway string) string {
	if h.Fleet() {
		return gateway
	}
	return ""
}
