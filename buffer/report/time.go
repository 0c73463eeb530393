package report

import (
	"time"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Time is a wall time that is published as RFC 3339 in UTC, with milliseconds.
// The zero Time is null.
type Time struct{ time.Time }

// UnixMilli returns the Time that many milliseconds after 1970.
func UnixMilli(ms int64) Time { return Time{time.UnixMilli(ms)} }

// String returns the published form.
func (t Time) String() string { return string(t.appendTo(nil)) }

// appendTo adds the milliseconds itself, since package time is three times slower with any layout but its own.
func (t Time) appendTo(text []byte) []byte {
	text = t.UTC().AppendFormat(text, time.RFC3339)
	ms := t.Nanosecond() / 1e6
	return append(text[:len(text)-1], '.', '0'+byte(ms/100), '0'+byte(ms/10%10), '0'+byte(ms%10), 'Z')
}

// MarshalJSON implements json.Marshaler.
func (t Time) MarshalJSON() ([]byte, error) {
	if t.IsZero() {
		return []byte("null"), nil
	}
	return append(t.appendTo(append(make([]byte, 0, 32), '"')), '"'), nil
}

// Moment is a report's kind of time: a stamp while the gateway holds it, so
// that it can still be corrected, and a wall time once it is published.
type Moment interface{ clock.Stamp | Time }

// WallTime returns the best wall time for s.
func WallTime(c *clock.Clock, s clock.Stamp) Time {
	d := dater{clock: c}
	return d.date(s)
}

// dater converts a report's stamps, and notes whether any was in doubt.
type dater struct {
	clock     *clock.Clock
	uncertain bool
}

func (d *dater) date(s clock.Stamp) Time {
	if s.IsZero() {
		return Time{}
	}
	wall, certain := d.clock.Wall(s)
	d.uncertain = d.uncertain || !certain
	return Time{wall}
}
