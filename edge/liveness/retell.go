package liveness

import (
	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge/liveness/evidence"
	"github.com/pulsegate/pulsegate/edge/liveness/verdict"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Retell reports a device to an upstream that may not hold what it was last told.
// If the device has yet to return from a restart, its return is then news as well.
func (j *Judge) Retell(name string, now clock.Instant) {
	switch d, r := j.roster.byName[name], &j.reporter; {
	case d == nil || d.told == verdict.Unjudged:
	case d.status == verdict.Restarted && d.told != verdict.Restarted:
		r.tell(d, r.entry(d, verdict.Restarted, r.started, now, []evidence.Fact{evidence.Restarted.Plain()}), now)
	default:
		e := d.history.Latest()
		e.Decided = r.stamp(now)
		r.out.Reports = append(r.out.Reports, report.Report{Verdict: new(e.Report(name))})
		r.wakeBy(now)
	}
}
