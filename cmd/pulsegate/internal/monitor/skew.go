package monitor

import (
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
)

// skew is how far a gateway's unset clock is behind the monitor's, as its last
// status showed. It is zero if that is not known.
type skew time.Duration

func isUncertain(status report.Status) bool {
	return status.Health != nil && slices.ContainsFunc(status.Warnings, func(w report.Warning) bool { return w.Code == report.ClockNotSet })
}

// skewOf takes a status that has just been sent.
func skewOf(status report.Status, now time.Time) skew {
	if !isUncertain(status) || status.Time.IsZero() {
		return 0
	}
	return skew(now.Sub(status.Time.Time))
}

// correction is what to add to a report's times. One from the future, or from an
// unset clock whose skew does not explain it, counts as made when it arrived.
func (s skew) correction(made report.Time, uncertain bool, now time.Time) time.Duration {
	switch age := now.Sub(made.Time); {
	case uncertain && s != 0:
		return min(time.Duration(s), age)
	case uncertain, age < 0:
		return age
	}
	return 0
}

func (s skew) verdict(v verdict, now time.Time) verdict {
	shift(s.correction(v.Decided, v.TimeUncertain, now), &v.Since, &v.Decided, &v.LastSeen)
	return v
}

func (s skew) event(e event, now time.Time) event {
	shift(s.correction(e.Time, e.TimeUncertain, now), &e.Time, &e.From, &e.To)
	return e
}

func shift(by time.Duration, times ...*report.Time) {
	for _, t := range times {
		if !t.IsZero() {
			*t = plausible(report.Time{Time: t.Add(by)})
		}
	}
}
