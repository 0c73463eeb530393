package liveness

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness/loop"
	"github.com/pulsegate/pulsegate/edge/liveness/record"
	"github.com/pulsegate/pulsegate/edge/liveness/verdict"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// incidentKey comes before the id, in a record's key. No device's name has a slash.
const incidentKey = "/incident/"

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
		return j.incidents.restore(id, value, down)
	}
	r, err := record.DecodeDevice(value, func(s clock.Stamp) clock.Instant { return j.instant(s, down) })
	if err == nil {
		j.restoreDevice(j.roster.named(key), r, down)
	}
	return err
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
	d.credential, d.certificate = j.roster.noteShared(r.Credential), edge.Fingerprint(r.Certificate)
	if r.Hub {
		j.network.makeHub(d)
	}
	switch parented := r.Parent != "" && j.network.setParent(d, j.roster.named(r.Parent)); {
	case parented && r.Relayed:
		d.source = &d.parent.hub.source
	case r.Local.IsValid():
		h := j.network.hostAt(r.Remote, r.Local)
		h.route, h.forwarded, d.source = Route{r.Interface, r.Port, r.NextHop}, r.Forwarded, &h.source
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
	d.seen, d.listed = j.instant(d.restored, down), j.instant(latest.Decided, down)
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
	if d.told.Looping() {
		d.loop = loop.Resume(d.told, j.started, j.config.ReconnectWithin)
	}
	d.status = verdict.Restarted
	d.grace = grace{why: verdict.Restarted, began: j.started.Add(-down.Length), ended: j.started, until: j.started.Add(j.config.recoveryTime(down.Length))}
	if latest.Incident != "" && d.told.Unreachable() {
		inc := j.incidents.withID(latest.Incident)
		d.incident, d.via, d.status = inc, latest.Via, d.told
		inc.members++
	}
}

// withID returns the restored incident with an id. Its record may come later,
// or never if it had ended while a member was still away.
func (in *incidents) withID(id string) *incident {
	if inc := in.restored[id]; inc != nil {
		return inc
	}
	if in.restored == nil {
		in.restored = map[string]*incident{}
	}
	inc := &incident{id: id, names: map[string]bool{}, began: in.started, confirmed: in.started, lifted: never, toldAt: in.started}
	in.restored[id] = inc
	return inc
}

func (in *incidents) restore(id string, value []byte, down Downtime) error {
	r, err := record.DecodeIncident(value)
	if err != nil {
		return err
	}
	e := r.Cause
	inc := in.withID(id)
	inc.status, inc.via, inc.from, inc.facts, inc.began = e.Status, e.Via, e.Since, e.Facts, in.instant(e.Since, down)
	for _, name := range r.Names {
		inc.names[name] = true
	}
	inc.unnamed, inc.told = r.Size-len(inc.names), r.Size
	inc.onset = span{inc.began, inc.began.Add(sameMoment)}
	in.open = append(in.open, inc)
	slices.SortFunc(in.open, func(a, b *incident) int { return cmp.Compare(a.began, b.began) })
	return nil
}

// finishRestoring finds the cause of each open incident again, on its members' paths.
// It then holds until something shows otherwise, as if there had been no restart.
func (in *incidents) finishRestoring() {
	if in.restored == nil {
		return
	}
	in.restored = nil
	for _, d := range in.network.roster.all {
		if inc := d.incident; inc != nil && !inc.holds && inc.told > 0 && d.source != nil {
			inc.reattach(d)
		}
	}
	for _, d := range in.network.roster.all {
		d.released = d.incident != nil && !d.incident.holds
	}
}

// reattach lays a restored incident to what its via names, if that is on a member's path.
func (inc *incident) reattach(d *device) {
	s := d.source
	named := slices.IndexFunc(s.path, func(e *hop) bool { return e.name == inc.via })
	switch {
	case inc.status == verdict.GroupSilent && len(s.path) > 0:
		inc.path, inc.holds = s.path[:max(named, 0)+1], true
		return
	case inc.status == verdict.HubDown && d.parent != nil && d.parent.name == inc.via:
		inc.source, inc.on = &d.parent.hub.source, &d.parent.hub.element
	case inc.status == verdict.HostDown && s.host != nil && s.name == inc.via:
		inc.source, inc.on, inc.path = s, &s.element, s.path
	case named >= 0:
		inc.hop, inc.on, inc.path = s.path[named], &s.path[named].element, s.path
	default:
		return
	}
	inc.on.incident, inc.holds = inc, true
}

// Checkpoint returns all work that waits, with the record of every device seen
// since it was stored. Between checkpoints, a record is written only when its
// verdict, its habit or its path changes.
func (j *Judge) Checkpoint() Outcome {
	for _, d := range j.roster.all {
		if (d.unsaved || d.lastSeen() > d.seen) && d.told != verdict.Unjudged {
			j.reporter.save(d, true)
		}
	}
	return j.take()
}
