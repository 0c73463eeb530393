package liveness

import (
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness/evidence"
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
	return j.present(d, now), true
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

func (j *Judge) present(d *device, now clock.Instant) report.Verdict[clock.Stamp] {
	var e verdict.Entry
	switch d.status {
	case d.told:
		e = d.history.Latest()
		e.Seen, e.Period = j.seenStamp(d), d.habit.Period()
		if d.status == verdict.Online && d.paced() && d.habit.Known() {
			if said := e.Facts; len(said) == 1 && (said[0].Phrase == evidence.FirstHeartbeat || said[0].Phrase == evidence.NoHeartbeats) {
				e.Facts = nil
			}
			e.Facts = append(e.Facts, d.habitFact(), evidence.Timeout.Lasting(d.timeout()))
		}
	case verdict.Late:
		facts := d.silenceFacts(now)
		if d.conn == nil && !d.sleeps() && (d.ended.abrupt() || d.ended.how == edge.EndedByGateway) {
			facts = []evidence.Fact{d.ended.describe()}
		}
		e = j.entry(d, verdict.Late, d.onset(), now, append(facts, evidence.Checking.Plain()))
	case verdict.Restarted:
		e = j.entry(d, verdict.Restarted, j.started, j.started, []evidence.Fact{evidence.Restarted.Plain()})
	default:
		e = j.entry(d, verdict.NeverSeen, d.grace.ended, d.grace.ended, []evidence.Fact{evidence.NeverSeen.Plain()})
	}
	return e.Report(d.name)
}
