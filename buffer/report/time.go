package report

import (
	"time"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Time is a wall time that is published as RFC 3339 in UTC, with milliseconds.
// The zero Time is null.
type Time struct{ time.Time }

// String returns the published form.
func (t Time) String() string { return t.UTC().Format("2006-01-02T15:04:05.000Z07:00") }

// MarshalJSON implements json.Marshaler.
func (t Time) MarshalJSON() ([]byte, error) {
	if t.IsZero() {
		return []byte("null"), nil
	}
	return []byte(`"` + t.String() + `"`), nil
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
