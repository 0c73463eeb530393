package liveness

import (
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge/liveness/evidence"
	"github.com/pulsegate/pulsegate/edge/liveness/record"
	"github.com/pulsegate/pulsegate/edge/liveness/verdict"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// An incident that gains members is reported again, no more often than this.
const incidentUpdates = 10 * time.Second

// incident is one cause that has cut off devices.
type incident struct {
	id     string
	status verdict.Status // its members'
	via    string
	from   clock.Stamp
	facts  []evidence.Fact

	on     *element // nil for a group
	hop    *hop     // the same, if it is a hop
	source *source  // or if it is a host or hub
	path   []*hop   // of its first member or, of a group, what all its members share
	with   []*hop   // the elements that went dark with it
	onset  span

	began     clock.Instant
	confirmed clock.Instant // when the cause was last established
	lifted    clock.Instant // when it stopped holding
	holds     bool
	certain   bool // it takes in the devices behind it that have not been missed yet
	mended    bool // the element itself has shown that it works

	names    map[string]bool // of all that have been members
	unnamed  int             // members of an earlier run whose names were not kept
	members  int
	cutOff   int // members that have not been released, as of the last census
	peak     int // the most that there have been of those
	returned int

	told   int // members, when it was last reported; zero if it never was
	toldAt clock.Instant
	news   bool // its cause has changed since
}

// incidents lays silences to their causes, and follows each cause until it is over.
type incidents struct {
	*agenda
	timeline
	network *network

	open     []*incident          // oldest first
	causes   uint32               // how many have been found
	restored map[string]*incident // by id, until the first sweep
}

func (in *incidents) start(on *element, s verdict.Status, began, now clock.Instant) *incident {
	hash := fnv.New64a()
	_ = binary.Write(hash, binary.LittleEndian, [...]uint64{uint64(in.boot), uint64(now), uint64(in.causes)}) // a hash takes all
	const tenDigits = 1 << 51
	inc := &incident{
		id: strconv.FormatUint(hash.Sum64()%tenDigits|tenDigits>>1, 36), began: min(began, now), from: in.stamp(min(began, now)),
		names: map[string]bool{}, toldAt: never,
	}
	in.open = append(in.open, inc)
	in.setCause(inc, on, s, now)
	return inc
}

// setCause gives an incident its cause, or a better one.
func (in *incidents) setCause(inc *incident, on *element, s verdict.Status, now clock.Instant) {
	in.causes++
	if inc.on != nil {
		inc.on.incident = nil
	}
	via := inc.via
	if on != nil {
		on.incident, via = inc, on.name
	}
	inc.news = inc.news || s != inc.status || via != inc.via
	inc.on, inc.hop, inc.status, inc.via = on, nil, s, via
	inc.holds, inc.mended, inc.certain, inc.confirmed, inc.returned, inc.peak = true, false, s == verdict.HubDown, now, 0, 0
}

func (d *device) leaveIncident(returned bool) {
	if inc := d.incident; inc != nil {
		d.incident, d.released, d.via = nil, false, ""
		inc.members--
		if returned {
			inc.returned++
		}
	}
}

// review releases the members of the incidents whose cause no longer holds.
func (in *incidents) review(now clock.Instant) {
	for _, inc := range in.open {
		inc.cutOff = 0
	}
	for _, d := range in.network.roster.all {
		if d.isCutOff() && !d.relayed() {
			d.incident.cutOff++
		}
	}
	lifted := false
	for _, inc := range in.open {
		if inc.holds && !inc.stillHolds() {
			inc.holds, inc.lifted, lifted = false, now, true
			g := in.network.config.graceAfter(inc.status, inc.began, now)
			if inc.on != nil {
				in.network.recover(inc.on, g)
			}
			if len(inc.path) > 0 { // the cause may have lain higher up
				in.network.recoverSome(&inc.path[0].element, g, inc.onset)
			}
		}
	}
	if !lifted {
		return
	}
	for _, d := range in.network.roster.all {
		if inc := d.incident; d.isCutOff() && !inc.holds {
			if inc.status == verdict.GroupSilent && d.source != nil && !d.relayed() {
				d.source.inGroup = span{max(inc.began, d.lastSeen().Add(d.habit.Due())), now}
			}
			in.network.release(d, in.network.config.graceAfter(inc.status, inc.began, now), now)
		}
	}
}

// report reports what has become of the incidents. An incident comes
// before the verdicts that this sweep has made on its members, and its end after them.
func (in *incidents) report(sweepStart int, now clock.Instant) {
	var news []report.Report
	in.open = slices.DeleteFunc(in.open, func(inc *incident) bool {
		over := inc.members == 0 || inc.isOver()
		switch next := inc.toldAt.Add(incidentUpdates); {
		case over:
			in.end(inc, now)
		case inc.news || inc.told != inc.size() && now >= next:
			inc.news, inc.told, inc.toldAt = false, inc.size(), now
			news = append(news, report.Report{Event: new(in.event(inc, now))})
			in.save(inc)
		case inc.told != inc.size():
			in.wakeBy(next)
		}
		return over
	})
	in.out.Reports = slices.Insert(in.out.Reports, sweepStart, news...)
}

func (in *incidents) end(inc *incident, now clock.Instant) {
	if inc.on != nil {
		inc.on.incident = nil
	}
	if inc.holds || inc.lifted == never {
		inc.lifted = now
	}
	inc.on, inc.holds = nil, false
	if inc.told == 0 {
		return
	}
	event := in.event(inc, now)
	event.To = in.stamp(inc.lifted)
	event.Message = "Over: " + event.Message
	in.out.Reports = append(in.out.Reports, report.Report{Event: &event})
	in.out.Records = append(in.out.Records, Record{Key: incidentKey + inc.id})
}

// isOver reports whether something has shown that the cause is gone.
func (inc *incident) isOver() bool { return !inc.holds && (inc.mended || inc.returned > 0) }

// recheckEvery returns how often to look for the end of an incident.
func (inc *incident) recheckEvery(now clock.Instant) time.Duration {
	if now.Sub(inc.confirmed) > longestBackoff {
		return slowProbe
	}
	return recheck
}

func (inc *incident) size() int { return len(inc.names) + inc.unnamed }

// firstNames returns as many of its members as an event names.
func (inc *incident) firstNames() []string {
	names := slices.Sorted(maps.Keys(inc.names))
	return slices.Clone(names[:min(len(names), report.MaxMembers)])
}

var headlines = map[verdict.Status]string{
	verdict.LANDown:       "%s has no link",
	verdict.SegmentSilent: "Nothing is heard through %s",
	verdict.GroupSilent:   "Several hosts on %s fell silent together",
	verdict.RouterDown:    "The router %s is down",
	verdict.EquipmentDown: "%s is down",
	verdict.HostDown:      "The host or proxy %s is down",
	verdict.HubDown:       "The hub %s is down",
}

func (in *incidents) event(inc *incident, now clock.Instant) report.Event[clock.Stamp] {
	devices := "devices"
	if inc.size() == 1 {
		devices = "device"
	}
	return report.Event[clock.Stamp]{
		Type: report.Incident, Incident: inc.id, Time: in.stamp(now), From: inc.from,
		Cause: string(inc.status.Cause()), Via: inc.via, Count: int64(inc.size()),
		Members: inc.firstNames(), Evidence: evidence.Sentences(inc.facts),
		Message: fmt.Sprintf(headlines[inc.status]+", which cuts off %d %s.", inc.via, inc.size(), devices),
	}
}

// Incidents returns those that are open, oldest first.
func (j *Judge) Incidents() []report.Event[clock.Stamp] {
	var events []report.Event[clock.Stamp]
	for _, inc := range j.incidents.open {
		if inc.told > 0 {
			events = append(events, j.incidents.event(inc, inc.toldAt))
		}
	}
	return events
}

func (in *incidents) save(inc *incident) {
	r := record.Incident{Cause: verdict.Entry{Status: inc.status, Since: inc.from, Via: inc.via, Facts: inc.facts}, Size: inc.size(), Names: inc.firstNames()}
	in.out.Records = append(in.out.Records, Record{Key: incidentKey + inc.id, Value: r.Encode()})
}
