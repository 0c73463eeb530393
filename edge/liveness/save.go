package liveness

import (
	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness/record"
	"github.com/pulsegate/pulsegate/edge/liveness/verdict"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Record is a device, or an open incident, as it is to be stored.
type Record struct {
	Key   string
	Value []byte // nil if it is to be deleted
	Lazy  bool   // it is not worth a write of its own
}

// incidentKey comes before the id. No device's name has a slash.
const incidentKey = "/incident/"

func (j *Judge) save(d *device, lazy bool) {
	r := record.Device{
		Beating: d.beating, Announced: d.announced, Resident: d.resident, Sleeper: d.sleeper, ByTopic: d.byTopic, Relayed: d.relayed(), Hub: d.hub != nil,
		OneVisit: d.sleeps() && !d.sleeper && !d.relayed() || d.sleeper && d.ended.how == edge.EndedByDisconnect,
		Seen:     j.seenStamp(d), Habit: d.habit, Scope: d.scope, Credential: d.credential, History: d.history,
	}
	if d.source != nil && !d.relayed() {
		h := d.source.host()
		r.Local, r.Remote, r.Forwarded = h.local, h.address, h.forwarded
		r.Interface, r.Port, r.NextHop = h.route.Interface, h.route.Port, h.route.NextHop
	}
	if d.parent != nil {
		r.Parent = d.parent.name
	}
	d.stored, d.unsaved = d.habit.Limit(d.seen), false
	j.out.Records = append(j.out.Records, Record{Key: d.name, Value: r.Encode(d.lastSeen()), Lazy: lazy})
}

// saveIfChanged stores a habit that has changed by enough to matter after a crash.
func (j *Judge) saveIfChanged(d *device, at clock.Instant) {
	limit := d.habit.Limit(at)
	if d.told != verdict.Unjudged && (limit > d.stored*5/4 || limit < d.stored/2) {
		j.save(d, d.stored != 0) // the first period is worth a write
		d.stored = limit
		j.wakeBy(at.Add(soon))
	}
}

func (j *Judge) saveIncident(inc *incident) {
	r := record.Incident{Cause: verdict.Entry{Status: inc.status, Since: inc.from, Via: inc.via, Facts: inc.facts}, Size: inc.size(), Names: inc.firstNames()}
	j.out.Records = append(j.out.Records, Record{Key: incidentKey + inc.id, Value: r.Encode()})
}

// Checkpoint returns all work that waits, with the record of every device seen
// since it was stored. Between checkpoints, a record is written only when its
// verdict, its habit or its path changes.
func (j *Judge) Checkpoint() Outcome {
	for _, d := range j.roster.all {
		if (d.unsaved || d.lastSeen() > d.seen) && d.told != verdict.Unjudged {
			j.save(d, true)
		}
	}
	return j.take()
}
