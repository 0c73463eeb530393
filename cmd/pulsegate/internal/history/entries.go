package history

import (
	"cmp"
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

// row is an entry of the log.
type row struct {
	n             int64
	at            moment
	site, subject string
	body          []byte
}

func (r row) isEvent() bool { return strings.HasPrefix(r.subject, "/") }

func (h *History) rows(where string, args ...any) (rows []row, err error) {
	err = h.read(func(r *reader) error {
		return r.file.each(func(result *sql.Rows) error {
			var one row
			err := result.Scan(&one.n, &one.at, &one.site, &one.subject, &one.body)
			rows = append(rows, one)
			return err
		}, "SELECT n, at, site, subject, body FROM log WHERE "+where, args...)
	})
	return rows, err
}

func (h *History) entries(rows []row) (entries []Entry, err error) {
	entries = make([]Entry, len(rows))
	for i, r := range rows {
		entries[i], err = h.entry(r)
		if err != nil {
			return nil, err
		}
	}
	return entries, nil
}

// entry decodes r, with the best dates known now.
func (h *History) entry(r row) (e Entry, err error) {
	switch {
	case h.Fleet() && r.isEvent():
		err = json.Unmarshal(r.body, &e.Event)
	case h.Fleet():
		err = json.Unmarshal(r.body, &e.Verdict)
	case r.isEvent():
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

// Verdicts returns a device's latest verdicts, oldest first.
func (h *History) Verdicts(gateway, device string, most int) ([]Verdict, error) {
	rows, err := h.rows("site = ? AND subject = ? ORDER BY at DESC, n DESC LIMIT ?", h.siteOf(gateway), device, most)
	entries, damage := h.entries(rows)
	var verdicts []Verdict
	for _, e := range slices.Backward(entries) {
		if e.Verdict != nil {
			verdicts = append(verdicts, *e.Verdict)
		}
	}
	return verdicts, cmp.Or(err, damage)
}

// EndedIncidents returns a gateway's latest incidents that ended within the last span, newest first.
func (h *History) EndedIncidents(gateway string, span time.Duration, most int) ([]Event, error) {
	since := h.boots.calendar().moment(h.Now().Add(-span).UnixMilli())
	rows, err := h.rows("site = ? AND subject = ? AND at >= ? AND CAST(body AS TEXT) ->> 'to' IS NOT NULL ORDER BY at DESC LIMIT ?",
		h.siteOf(gateway), eventSubject(report.Incident), since, most)
	entries, damage := h.entries(rows)
	var ended []Event
	for _, e := range entries {
		ended = append(ended, *e.Event)
	}
	return ended, cmp.Or(err, damage)
}

// siteOf returns the name under which a gateway is stored. A gateway's own
// history has none, so that it survives a change of id.
func (h *History) siteOf(gateway string) string {
	if h.Fleet() {
		return gateway
	}
	return ""
}
