package liveness

import (
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge/liveness/verdict"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Names returns the devices in the roster.
func (j *Judge) Names() []string {
	names := make([]string, 0, j.roster.enrolled)
	for _, d := range j.roster.all {
		if d.enrolled {
			names = append(names, d.name)
		}
	}
	return names
}

// Counts returns how many devices are in each state.
func (j *Judge) Counts() map[report.State]int {
	var byStatus [verdict.Statuses]int
	for _, d := range j.roster.all {
		if d.enrolled {
			byStatus[d.status]++
		}
	}
	counts := map[report.State]int{}
	for s, n := range byStatus {
		if n > 0 {
			counts[verdict.Status(s).State()] += n
		}
	}
	return counts
}

// Verdict returns the present verdict on a device.
func (j *Judge) Verdict(name string, now clock.Instant) (report.Verdict[clock.Stamp], bool) {
	d := j.roster.byName[name]
	if d == nil || !d.enrolled {
		return report.Verdict[clock.Stamp]{}, false
	}
	return j.reporter.present(d, now), true
}

// Timeout returns how long after its last heartbeat a device on a clean link is
// judged, or zero if it has no period.
func (j *Judge) Timeout(name string) time.Duration {
	if d := j.roster.byName[name]; d != nil && d.paced() && d.habit.Known() {
		return d.timeout()
	}
	return 0
}

func (d *device) timeout() time.Duration { return max(d.limit(d.seen), d.habit.Due()+d.away) + margin }

// History returns a device's last verdicts, oldest first. The last is the present one.
func (j *Judge) History(name string, now clock.Instant) ([]report.Verdict[clock.Stamp], bool) {
	present, ok := j.Verdict(name, now)
	if !ok {
		return nil, false
	}
	d := j.roster.byName[name]
	past := d.history.Entries()
	if d.status == d.told {
		past = past[1:]
	}
	verdicts := make([]report.Verdict[clock.Stamp], 0, len(past)+1)
	for _, e := range slices.Backward(past) {
		verdicts = append(verdicts, e.Report(name))
	}
	return append(verdicts, present), true
}
