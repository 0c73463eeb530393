package liveness

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness/habit"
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
	r := &reader{rest: value}
	version := r.number()
	id, isIncident := strings.CutPrefix(key, incidentKey)
	switch {
	case version != recordVersion && (version != 1 || isIncident):
		return errors.New("its format is unknown")
	case isIncident:
		return j.restoreIncident(id, r, down)
	}
	s := storedDevice{flags: r.number(), seen: r.stamp(clock.Stamp{})}
	seen := j.instant(s.seen, down)
	if version == 1 {
		s.readVersion1(r, seen)
	} else {
		s.read(r, seen)
	}
	entries, ok := history(r.rest).entries()
	if r.bad || !ok || len(entries) == 0 || entries[0].status == unjudged || entries[0].status == late {
		return errDamaged
	}
	j.restoreDevice(j.deviceNamed(key), &s, entries[0], slices.Clone(r.rest), down)
	return nil
}

// instant places a stamp of an earlier run before this one's start.
func (j *Judge) instant(s clock.Stamp, down Downtime) clock.Instant {
	const longAgo = 20 * 365 * 24 * time.Hour
	if s.IsZero() {
		return never
	}
	return j.started.Add(-min(max(down.Age(s), 1), longAgo))
}

type storedDevice struct {
	flags     int64
	seen      clock.Stamp
	habit     habit.Habit
	endpoints Endpoints
	route     Route
	scope     uint32
	parent    string
}

func (s *storedDevice) has(flag int64) bool { return s.flags&flag != 0 }

func (s *storedDevice) read(r *reader, seen clock.Instant) {
	learned, err := habit.Decode([]byte(r.text()), seen)
	if err != nil {
		r.fail()
	}
	s.habit, s.endpoints = learned, Endpoints{r.address(), r.address()}
	s.route = Route{r.text(), r.text(), r.address()}
	s.scope, s.parent = uint32(r.below(math.MaxUint32+1)), r.text()
}

func (s *storedDevice) readVersion1(r *reader, seen clock.Instant) {
	s.flags &= flagBeating | flagResident | flagSleeper | flagOneVisit
	reconnect, period := r.duration(), r.duration()
	r.duration() // the widest gap and the losses follow from the gaps
	r.number()
	gaps := make([]time.Duration, 8)
	for i := range gaps {
		gaps[i] = r.duration()
	}
	s.habit, s.endpoints.Local = habit.FromGaps(gaps, period, seen, s.has(flagSleeper)), r.address()
	if reconnect != 0 {
		s.habit.Remember(habit.Absence, reconnect, seen)
	}
}

func (j *Judge) restoreDevice(d *device, s *storedDevice, latest entry, past history, down Downtime) {
	if !d.enrolled {
		d.enrolled = true
		j.roster.enrolled++
	}
	d.habit, d.history, d.scope, d.told, d.status = s.habit, past, s.scope, latest.status, latest.status
	d.habit.Fix(j.config.periodOf(d.name).Every)
	d.beating, d.announced, d.byTopic = s.has(flagBeating), s.has(flagAnnounced), s.has(flagByTopic)
	d.sleeper, d.resident = s.has(flagSleeper), s.has(flagResident) && !s.has(flagSleeper)
	if s.has(flagHub) {
		j.makeHub(d)
	}
	switch parented := s.parent != "" && j.setParent(d, j.deviceNamed(s.parent)); {
	case parented && s.has(flagRelayed):
		d.source = d.parent.hub
	case s.endpoints.Local.IsValid():
		h := j.network.hostAt(s.endpoints.Remote, s.endpoints.Local)
		h.route, h.forwarded, d.source = s.route, s.has(flagForwarded), h
	}

	d.restored = s.seen
	if d.told == online && !down.Crash.IsZero() {
		// Heartbeats are not stored, but it would not have been online without them.
		last := down.Crash
		last.At = last.At.Add(-cmp.Or(d.habit.Due(), withoutPeriod))
		if down.Age(last) < down.Age(s.seen) {
			d.restored = last
		}
	}
	d.seen = j.instant(d.restored, down)
	d.stored, d.grace, d.woke = d.habit.Limit(d.seen), noGrace, never
	if d.beating || d.announced {
		d.woke = d.seen
	}
	if s.has(flagOneVisit) {
		d.ended = ending{how: edge.EndedByDisconnect, at: d.seen, brief: true}
	}
	if d.told.gone() {
		return
	}
	d.status = restarted
	d.grace = grace{why: restarted, began: j.started.Add(-down.Length), ended: j.started, until: j.started.Add(j.recoveryTime(down.Length))}
	if latest.incident != "" && d.told.unreachable() {
		inc := j.restoredIncident(latest.incident)
		d.incident, d.via, d.status, d.released = inc, latest.via, d.told, d.told != groupSilent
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

func (j *Judge) restoreIncident(id string, r *reader, down Downtime) error {
	e, size, names := r.entry(), int(r.below(math.MaxInt32)), map[string]bool{}
	for len(r.rest) > 0 {
		names[r.text()] = true
	}
	if r.bad || !e.status.unreachable() || size < max(len(names), 1) || e.since.IsZero() {
		return errDamaged
	}
	inc := j.restoredIncident(id)
	inc.status, inc.via, inc.from, inc.facts, inc.began = e.status, e.via, e.since, e.facts, j.instant(e.since, down)
	inc.names, inc.unnamed, inc.told = names, size-len(names), size
	// Any other cause will be found again if it is still there. A group's moment has passed.
	if e.status == groupSilent {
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
		if d.isCutOff() && inc.status == groupSilent && inc.path == nil && d.source.top() != nil {
			path := d.source.path
			nearest := max(slices.IndexFunc(path, func(e *hop) bool { return e.name == inc.via }), 0)
			inc.path = path[:nearest+1]
		}
	}
}
