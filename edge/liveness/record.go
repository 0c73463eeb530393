package liveness

import (
	"errors"
	"maps"
	"slices"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Record is a device, or an open incident, as it is to be stored. docs/internals/roster.md has the format.
type Record struct {
	Key   string
	Value []byte // nil if it is to be deleted
	Lazy  bool   // it is not worth a write of its own
}

const (
	recordVersion = 2
	// incidentKey comes before the id. No device's name has a slash.
	incidentKey = "/incident/"
)

// The flags of a device's record.
const (
	flagBeating = 1 << iota
	flagAnnounced
	flagResident
	flagSleeper
	flagOneVisit
	// Those above are in version 1 too, where the second meant something else.
	flagByTopic
	flagRelayed
	flagForwarded
	flagHub
)

var errDamaged = errors.New("it is damaged")

func (j *Judge) save(d *device, lazy bool) {
	host := newSource(hostElement, "")
	if d.source != nil && !d.relayed() {
		host = d.source.host()
	}
	var flags int64
	oneVisit := d.sleeps() && !d.sleeper && !d.relayed() || d.sleeper && d.ended.how == edge.EndedByDisconnect
	for i, set := range []bool{d.beating, d.announced, d.resident, d.sleeper, oneVisit, d.byTopic, d.relayed(), host.forwarded, d.hub != nil} {
		if set {
			flags |= 1 << i
		}
	}
	w := make(writer, 0, 160+len(d.history))
	w.number(recordVersion)
	w.number(flags)
	w.stamp(j.seenStamp(d), clock.Stamp{})
	w.text(string(d.habit.Append(nil, d.lastSeen())))
	w.address(host.local)
	w.address(host.address)
	w.text(host.route.Interface)
	w.text(host.route.Port)
	w.address(host.route.NextHop)
	w.number(int64(d.scope))
	if d.parent != nil {
		w.text(d.parent.name)
	} else {
		w.text("")
	}
	d.stored, d.unsaved = d.habit.Limit(d.seen), false
	j.out.Records = append(j.out.Records, Record{Key: d.name, Value: append(w, d.history...), Lazy: lazy})
}

// saveIfChanged stores a habit that has changed by enough to matter after a crash.
func (j *Judge) saveIfChanged(d *device, at clock.Instant) {
	limit := d.habit.Limit(at)
	if d.told != unjudged && (limit > d.stored*5/4 || limit < d.stored/2) {
		j.save(d, d.stored != 0) // the first period is worth a write
		d.stored = limit
		j.wakeBy(at.Add(soon))
	}
}

func (j *Judge) saveIncident(inc *incident) {
	var w writer
	w.number(recordVersion)
	w.entry(entry{status: inc.status, since: inc.from, via: inc.via, facts: inc.facts})
	names := slices.Sorted(maps.Keys(inc.names))
	w.number(int64(inc.size()))
	for _, name := range names[:min(len(names), report.MaxMembers)] {
		w.text(name)
	}
	j.out.Records = append(j.out.Records, Record{Key: incidentKey + inc.id, Value: w})
}

// Checkpoint returns all work that waits, with the record of every device seen
// since it was stored. Between checkpoints, a record is written only when its
// verdict, its habit or its path changes.
func (j *Judge) Checkpoint() Outcome {
	for _, d := range j.roster.all {
		if (d.unsaved || d.lastSeen() > d.seen) && d.told != unjudged {
			j.save(d, true)
		}
	}
	return j.take()
}
