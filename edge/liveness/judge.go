// Package liveness tells a device's failure from a network's. Observations go
// in; verdicts, incidents and orders to probe come out. It does no I/O and reads
// no clock. docs/verdicts.md describes the rules for operators.
//
// Each sweep asks three questions:
//
//  1. What does a device's own record show, given its habit? (findings.go and silence.go)
//  2. What is known of each thing on its path? (census.go, with survey.go to find out more)
//  3. Whose fault is it, then? (decide.go and blame.go)
package liveness

import (
	"math"
	"slices"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge/liveness/evidence"
	"github.com/pulsegate/pulsegate/edge/liveness/verdict"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Instants that are before and after all others, with room for arithmetic.
const (
	never clock.Instant = math.MinInt64 / 4
	// Forever is the Next of a judge that waits for nothing.
	Forever clock.Instant = math.MaxInt64 / 4
)

const (
	// ShortestStall is how late a sweep must be for the gateway to have been stalled.
	ShortestStall = 1500 * time.Millisecond
	// An observation that may have moved a deadline is looked at within this time.
	soon = 250 * time.Millisecond
)

// Judge keeps the roster. It is not safe for concurrent use.
//
// An observation can only clear a device. Blame is laid by Advance alone, after
// the caller has said whether the gateway itself was stalled.
type Judge struct {
	config  Config
	boot    clock.BootID
	started clock.Instant

	roster    roster
	network   network
	survey    survey
	incidents incidents

	// displaced has just been taken over by a connection that is about to be reported.
	displaced *Conn
	// lastReturn is when a device last reconnected after trouble that was not its fault.
	lastReturn clock.Instant

	next clock.Instant
	out  Outcome
}

// Outcome is the work that a judge leaves to its caller.
type Outcome struct {
	Reports []report.Report
	// Local holds changes that the upstream need not hear of, because they end
	// a doubt that it was never told about.
	Local   []report.Report
	Records []Record

	Probes []Probe
	Pings  []Ping
	// Lookups asks for a call of Located for each.
	Lookups []Endpoints
}

// New returns a judge with an empty roster. The caller restores what was
// stored, and then calls Configure.
func New(boot clock.BootID, now clock.Instant) *Judge {
	return &Judge{
		config: Config{}.withDefaults(), boot: boot, started: now, lastReturn: never, next: now,
		roster: newRoster(), network: newNetwork(), survey: survey{renewed: never},
	}
}

// Next returns when Advance is next needed. An observation may bring it forward.
func (j *Judge) Next() clock.Instant { return j.next }

func (j *Judge) wakeBy(at clock.Instant) { j.next = min(j.next, at) }

// wakeAt asks for a sweep at a moment, unless that has passed.
func (j *Judge) wakeAt(moment, now clock.Instant) {
	if moment > now {
		j.wakeBy(moment)
	}
}

// Advance judges every device. One pass over the roster costs less than moving
// a timer at each heartbeat, and while all is well it is needed at most about
// once a second.
func (j *Judge) Advance(links Links, now clock.Instant) Outcome {
	j.next = Forever
	earlier := len(j.out.Reports)
	j.updatePaths(links, now)
	j.finishRestoring()
	j.trimRoster(now)
	j.readLinks(links, now)
	j.giveRecoveries(now)

	troubled := len(j.incidents.open) > 0 || j.network.doubted
	for _, d := range j.roster.all {
		d.finding = j.examine(d, now)
		troubled = troubled || d.finding.overdue || d.probe() != nil
	}
	if troubled {
		j.takeCensus(now)
		j.reviewIncidents(now)
		j.giveRecoveries(now)
	}
	j.planSurvey(troubled, now)
	causes := j.incidents.causes
	j.decideAll(now)
	if j.incidents.causes != causes {
		j.decideAll(now) // those that came before a new incident's first member join it too
	}
	for _, d := range j.roster.all {
		j.setProbe(d, j.probeInterval(d, now), now)
	}
	j.sendPings(now)
	j.reportIncidents(earlier, now)
	return j.take()
}

// decideAll takes the devices behind hubs last, because they follow their hubs.
func (j *Judge) decideAll(now clock.Instant) {
	for _, relayed := range [...]bool{false, true} {
		for _, d := range j.roster.all {
			if d.relayed() == relayed {
				j.decide(d, now)
			}
		}
	}
}

func (j *Judge) take() Outcome {
	out := j.out
	j.out = Outcome{}
	return out
}

func (j *Judge) stamp(at clock.Instant) clock.Stamp {
	if at <= never {
		return clock.Stamp{}
	}
	return clock.Stamp{Boot: j.boot, At: at}
}

func (j *Judge) seenStamp(d *device) clock.Stamp {
	if !d.restored.IsZero() && d.lastSeen() < j.started {
		return d.restored
	}
	return j.stamp(d.lastSeen())
}

// sinceStamp dates an onset. One from before the start may belong to another boot.
func (j *Judge) sinceStamp(d *device, since, now clock.Instant) clock.Stamp {
	if since < j.started && !d.restored.IsZero() {
		return d.restored
	}
	return j.stamp(min(since, now))
}

func (j *Judge) entry(d *device, s verdict.Status, since, now clock.Instant, facts []evidence.Fact) verdict.Entry {
	e := verdict.Entry{
		Status: s, Since: j.sinceStamp(d, since, now), Decided: j.stamp(now), Seen: j.seenStamp(d),
		Period: d.habit.Period(), Facts: facts,
	}
	if inc := d.incident; inc != nil {
		e.Via, e.Incident = inc.via, inc.id
	} else if d.hub != nil && d.hub.incident != nil && s.Failed() {
		e.Incident = d.hub.incident.id
	}
	return e
}

// pronounce gives a device a status that is no incident's, and reports it if that is news.
func (j *Judge) pronounce(d *device, s verdict.Status, since, now clock.Instant, facts ...evidence.Fact) {
	d.leaveIncident(s == verdict.Online)
	was := d.status
	d.status = s
	switch {
	case s != d.told:
		j.tell(d, j.entry(d, s, since, now, facts), now)
	case was == verdict.Restarted && s != verdict.Restarted:
		j.out.Local = append(j.out.Local, report.Report{Verdict: new(j.present(d, now))})
		j.wakeBy(now)
	}
}

func (j *Judge) tell(d *device, e verdict.Entry, now clock.Instant) {
	d.status, d.told, d.history = e.Status, e.Status, d.history.With(e)
	j.out.Reports = append(j.out.Reports, report.Report{Verdict: new(e.Report(d.name))})
	j.save(d, false)
	j.wakeBy(now)
}

// compact removes from a list what has been marked as dropped.
func compact[T any](list []*T, dropped func(*T) bool) []*T {
	list = slices.DeleteFunc(list, dropped)
	if cap(list) > 4*len(list)+64 {
		return slices.Clone(list)
	}
	return list
}
