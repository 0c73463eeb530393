package liveness

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness/record"
	"github.com/pulsegate/pulsegate/edge/liveness/verdict"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Downtime is what is known about the time before this run.
type Downtime struct {
	Length time.Duration
	// Crash is the last sign of the run before, if that ended without a Checkpoint.
	Crash clock.Stamp
	// Age says how long before the judge's start a stamp was.
	Age func(clock.Stamp) time.Duration
}

// Restore takes back a stored record. Configure must have been called before,
// for the allowances, and is to be called again after the last record.
func (j *Judge) Restore(key string, value []byte, down Downtime) error {
	if id, ok := strings.CutPrefix(key, incidentKey); ok {
		return j.restoreIncident(id, value, down)
	}
	r, err := record.DecodeDevice(value, func(s clock.Stamp) clock.Instant { return j.instant(s, down) })
	if err == nil {
		j.restoreDevice(j.deviceNamed(key), r, down)
	}
	return err
}

// instant places a stamp of an earlier run before this one's start.
func (j *Judge) instant(s clock.Stamp, down Downtime) clock.Instant {
	const longAgo = 20 * 365 * 24 * time.Hour
	if s.IsZero() {
		return never
	}
	return j.started.Add(-min(max(down.Age(s), 1), longAgo))
}

func (j *Judge) restoreDevice(d *device, r *record.Device, down Downtime) {
	latest := r.History.Latest()
	if !d.enrolled {
		d.enrolled = true
		j.roster.enrolled++
	}
	d.habit, d.history, d.scope, d.told, d.status = r.Habit, r.History, r.Scope, latest.Status, latest.Status
	d.habit.Fix(j.config.periodOf(d.name).Every)
	d.beating, d.announced, d.byTopic = r.Beating, r.Announced, r.ByTopic
	d.sleeper, d.resident = r.Sleeper, r.Resident && !r.Sleeper
	d.credential = r.Credential
	if r.Hub {
		j.makeHub(d)
	}
	switch parented := r.Parent != "" && j.setParent(d, j.deviceNamed(r.Parent)); {
	case parented && r.Relayed:
		d.source = d.parent.hub
	case r.Local.IsValid():
		h := j.network.hostAt(r.Remote, r.Local)
		h.route, h.forwarded, d.source = Route{r.Interface, r.Port, r.NextHop}, r.Forwarded, h
	}

	d.restored = r.Seen
	if d.told == verdict.Online && !down.Crash.IsZero() {
		// Heartbeats are not stored, but it would not have been online without them.
		last := down.Crash
		last.At = last.At.Add(-cmp.Or(d.habit.Due(), withoutPeriod))
		if down.Age(last) < down.Age(r.Seen) {
			d.restored = last
		}
	}
	d.seen = j.instant(d.restored, down)
	d.stored, d.grace, d.woke = d.habit.Limit(d.seen), noGrace, never
	if d.beating || d.announced {
		d.woke = d.seen
	}
	if r.OneVisit {
		d.ended = ending{how: edge.EndedByDisconnect, at: d.seen, brief: true}
	}
	if d.told.Gone() {
		return
	}
	d.status = verdict.Restarted
	d.grace = grace{why: verdict.Restarted, began: j.started.Add(-down.Length), ended: j.started, until: j.started.Add(j.recoveryTime(down.Length))}
	if latest.Incident != "" && d.told.Unreachable() {
		inc := j.restoredIncident(latest.Incident)
		d.incident, d.via, d.status, d.released = inc, latest.Via, d.told, d.told != verdict.GroupSilent
		inc.members++
	}
}

// restoredIncident returns the incident with an id. Its record may come later,
// or never if it had ended while a member was still away.
func (j *Judge) restoredIncident(id string) *incident {
	if inc := j.incidents.restored[id]; inc != nil {
		return inc
	}
	if j.incidents.restored == nil {
		j.incidents.restored = map[string]*incident{}
	}
	inc := &incident{id: id, names: map[string]bool{}, began: j.started, confirmed: never, lifted: never, toldAt: j.started}
	j.incidents.restored[id] = inc
	return inc
}

func (j *Judge) restoreIncident(id string, value []byte, down Downtime) error {
	r, err := record.DecodeIncident(value)
	if err != nil {
		return err
	}
	e := r.Cause
	inc := j.restoredIncident(id)
	inc.status, inc.via, inc.from, inc.facts, inc.began = e.Status, e.Via, e.Since, e.Facts, j.instant(e.Since, down)
	for _, name := range r.Names {
		inc.names[name] = true
	}
	inc.unnamed, inc.told = r.Size-len(inc.names), r.Size
	// Any other cause will be found again if it is still there. A group's moment has passed.
	if e.Status == verdict.GroupSilent {
		inc.holds, inc.confirmed, inc.onset = true, j.started, span{inc.began, inc.began.Add(sameMoment)}
	}
	j.incidents.open = append(j.incidents.open, inc)
	slices.SortFunc(j.incidents.open, func(a, b *incident) int { return cmp.Compare(a.began, b.began) })
	return nil
}

// finishRestoring releases the members of incidents that turned out to be over,
// and finds each group's place again from its members' paths.
func (j *Judge) finishRestoring() {
	if j.incidents.restored == nil {
		return
	}
	j.incidents.restored = nil
	for _, d := range j.roster.all {
		inc := d.incident
		d.released = inc != nil && !inc.holds
		if d.isCutOff() && inc.status == verdict.GroupSilent && inc.path == nil && d.source.top() != nil {
			path := d.source.path
			nearest := max(slices.IndexFunc(path, func(e *hop) bool { return e.name == inc.via }), 0)
			inc.path = path[:nearest+1]
		}
	}
}
