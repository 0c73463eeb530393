// Package liveness tells a device's failure from a network's. Observations go
// in; verdicts, incidents and orders to probe come out. It does no I/O and reads
// no clock. docs/verdicts.md describes the rules for operators.
//
// Each sweep asks three questions, and then acts on the answers in decide.go:
//
//  1. What does a device's own record show, given its habit? (the examiner, in findings.go)
//  2. What is known of each thing on its path? (the census, with the survey to find out more)
//  3. Is one of those at fault? (the incidents, in blame.go)
package liveness

import (
	"math"
	"net/netip"
	"time"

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
	// The broker waits for a sweep, and each report takes memory until it is stored.
	reportsPerSweep = 500
)

// Judge keeps the roster. It is not safe for concurrent use.
//
// An observation can only clear a device. Blame is laid by Advance alone, after
// the caller has said whether the gateway itself was stalled.
type Judge struct {
	agenda
	timeline
	config Config

	// Each part uses only those above it.
	roster    roster
	network   network
	examiner  examiner
	census    census
	survey    survey
	incidents incidents
	reporter  reporter

	// displaced has just been taken over by a connection that is about to be reported.
	displaced *Conn
	// stopping says that the broker is closing its connections, so that nobody can be judged.
	stopping bool
}

// New returns a judge with an empty roster. The caller restores what was
// stored, and then calls Configure.
func New(boot clock.BootID, now clock.Instant) *Judge {
	j := &Judge{agenda: agenda{next: now}, timeline: timeline{boot, now}, config: Config{}.withDefaults()}
	j.roster = roster{agenda: &j.agenda, config: &j.config, byName: map[string]*device{}, shared: map[string]*string{}, refused: never}
	j.network = network{agenda: &j.agenda, config: &j.config, roster: &j.roster, hosts: map[netip.Addr]*host{}, byName: map[hopName]*hop{}}
	j.examiner = examiner{agenda: &j.agenda, config: &j.config, lastReturn: never}
	j.census = census{network: &j.network}
	j.survey = survey{agenda: &j.agenda, network: &j.network, renewed: never}
	j.incidents = incidents{agenda: &j.agenda, network: &j.network, timeline: j.timeline}
	j.reporter = reporter{&j.agenda, j.timeline}
	return j
}

// Next returns when Advance is next needed. An observation may bring it forward.
func (j *Judge) Next() clock.Instant { return j.next }

// Advance judges every device. One pass over the roster costs less than moving
// a timer at each heartbeat, and while all is well it is needed at most about
// once a second.
func (j *Judge) Advance(links Links, now clock.Instant) Outcome {
	j.next = Forever
	earlier := len(j.out.Reports)
	j.followSuccessors(now)
	for _, d := range j.network.update(links, now) {
		j.reporter.save(d, true)
	}
	j.incidents.finishRestoring()
	j.trimRoster(now)
	j.network.readLinks(links, now)
	j.network.giveRecoveries(now)

	troubled := len(j.incidents.open) > 0 || j.census.doubted
	for _, d := range j.roster.all {
		d.noteLongStay()
		d.finding = j.examiner.examine(d, now)
		troubled = troubled || d.needsCensus()
	}
	if troubled {
		j.census.take(now)
		j.incidents.review(now)
		j.network.giveRecoveries(now)
	}
	j.survey.plan(troubled, now)
	causes := j.incidents.causes
	j.decideAll(earlier+reportsPerSweep, now)
	if j.incidents.causes != causes {
		j.decideAll(earlier+reportsPerSweep, now) // those that came before a new incident's first member join it too
	}
	for _, d := range j.roster.all {
		j.setProbe(d, j.survey.probeInterval(d, now), now)
	}
	j.survey.sendPings(now)
	j.incidents.report(earlier, now)
	return j.take()
}

// decideAll takes the devices behind hubs last, because they follow their hubs. It
// stops at some number of reports, each of which has asked for another sweep.
func (j *Judge) decideAll(mostReports int, now clock.Instant) {
	for _, relayed := range [...]bool{false, true} {
		for _, d := range j.roster.all {
			if d.relayed() == relayed && len(j.out.Reports) < mostReports && !j.stopping {
				j.decide(d, now)
			}
		}
	}
}
