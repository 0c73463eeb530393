package liveness

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge/liveness/verdict"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// A client with no heartbeats is watched once it has stayed this long.
	probation = 5 * time.Second
	// One that only listens is more likely a person with a tool.
	longProbation = 10 * time.Minute
	// So many names that are not in the roster are kept this long, to see a loop.
	mostStrangers, strangerKept = 256, 15 * time.Second
	// A client that left without ever sending a heartbeat was probably a tool.
	toolRemembered = time.Hour
	// One that sent too few to show a period may send one a day.
	oneOffRemembered = 50 * time.Hour
	// Devices that start with the gateway are not reported missing first.
	firstAppearance = 5 * time.Second
	// A name is copied into every report on it, so a longer one counts for more.
	usualName = 24
	// The warning about a full roster outlasts the last refusal by this.
	refusalRemembered = 10 * time.Minute
)

// roster holds every name that is enrolled or connected.
type roster struct {
	byName   map[string]*device
	all      []*device // in order of arrival, so that a sweep is repeatable
	enrolled int
	refused  clock.Instant // when there last was no room
	heaviest *source       // the host or hub with more than half of the room, if there is one
}

func newRoster() roster { return roster{byName: map[string]*device{}, refused: never} }

// Configure applies a Config that has passed Check.
func (j *Judge) Configure(config Config, now clock.Instant) {
	j.config = config.withDefaults()
	for _, d := range j.roster.all {
		j.classify(d)
	}
	for _, name := range config.Expected {
		d := j.deviceNamed(name)
		d.expected = true
		if !d.enrolled {
			j.await(d, now)
		}
	}
	for _, d := range j.roster.all {
		if d.enrolled && (d.ignored || d.status == verdict.NeverSeen && !d.expected) {
			j.forget(d, now)
		}
	}
	j.network.rebuildPaths()
	j.wakeBy(now)
}

func (j *Judge) classify(d *device) {
	// A name that cannot be a level of a topic has nowhere to put its verdict.
	d.expected, d.ignored = false, matchAny(j.config.Ignore, d.name) || checkName(d.name) != nil
	period := j.config.periodOf(d.name)
	d.away = period.Away
	d.habit.Fix(period.Every)
}

func (j *Judge) deviceNamed(name string) *device {
	d := j.roster.byName[name]
	if d == nil {
		// The name may be part of a topic or a packet, which it must not keep alive.
		d = newDevice(strings.Clone(name))
		j.classify(d)
		j.roster.byName[d.name], j.roster.all = d, append(j.roster.all, d)
	}
	return d
}

// hasRoomFor reports whether a device can be enrolled. One host or hub may fill
// the roster, but the next sweep makes it give way to the others.
func (j *Judge) hasRoomFor(from *source) bool {
	r := &j.roster
	spare := j.config.MaxDevices/20 + 1
	if from != nil && j.hasUsedItsShare(from) {
		return false
	}
	return r.enrolled < j.config.MaxDevices ||
		r.heaviest != nil && from != r.heaviest && r.enrolled < j.config.MaxDevices+spare && (from == nil || from.rows < spare)
}

// hasUsedItsShare reports whether a host or hub has too many devices that are not
// connected. Those cost memory that the broker's limits on connections do not bound.
func (j *Judge) hasUsedItsShare(s *source) bool {
	return s.absentBytes > max(j.config.MaxDevices, DefaultMaxDevices)/2*usualName
}

func (s *source) countRow(d *device) {
	s.rows++
	if d.conn == nil {
		s.absentBytes += max(len(d.name), usualName)
	}
}

// enrol puts a device in the roster, if it belongs there and there is room.
func (j *Judge) enrol(d *device, now clock.Instant) bool {
	j.wakeBy(now.Add(soon))
	if d.ignored {
		return false
	}
	if !d.expected && !j.hasRoomFor(d.source) {
		j.roster.refused = now
		return false
	}
	d.enrolled = true
	j.roster.enrolled++
	if s := d.source; s != nil {
		s.countRow(d)
	}
	return true
}

// admit starts to watch a client that sends no heartbeats, once it has stayed for a while.
func (j *Judge) admit(d *device, now clock.Instant) {
	c := d.conn
	if c == nil || c.anonymous || d.ignored || c.goodbye {
		return
	}
	wait := probation
	if c.keepalive != 0 {
		wait = min(wait, c.keepaliveTime())
	}
	// It may yet publish, and show that it is a device that is known by its topics.
	if !d.enrolled && (c.onlyListens() || c.naming == byClientID && c.mayBeAlias) && now.Sub(c.opened) < longProbation {
		j.wakeBy(now.Add(probation))
		return
	}
	j.wakeAt(c.opened.Add(wait), now)
	if now >= c.opened.Add(wait) && (d.enrolled || j.enrol(d, now)) {
		d.beating, d.sleeper = false, false
		j.sighted(d, false, c.opened)
	}
}

// await enrols an expected device that has not been seen.
func (j *Judge) await(d *device, now clock.Instant) {
	j.enrol(d, now)
	if d.conn != nil {
		j.sighted(d, false, now)
		return
	}
	d.status, d.grace = verdict.NeverSeen, grace{began: now, ended: now, until: now.Add(firstAppearance)}
}

// Forget takes a device out of the roster and clears its retained verdict. It
// reports whether there was such a device. One that is alive comes back.
func (j *Judge) Forget(name string, now clock.Instant) bool {
	d := j.roster.byName[name]
	if d == nil || !d.enrolled {
		return false
	}
	j.forget(d, now)
	return true
}

func (j *Judge) forget(d *device, now clock.Instant) {
	if d.told != verdict.Unjudged {
		j.out.Reports = append(j.out.Reports, report.Report{Forget: d.name})
		j.out.Records = append(j.out.Records, Record{Key: d.name})
	}
	d.leaveIncident(false)
	j.setProbe(d, 0, now)
	fresh := newDevice(d.name)
	j.classify(fresh)
	fresh.conn, fresh.idle, fresh.hub, fresh.expected = d.conn, d.idle, d.hub, d.expected
	if c := d.conn; c != nil {
		fresh.source = d.source
		c.opened, c.woke, c.beats, c.stayed = now, never, 0, false
	}
	*d = *fresh
	j.roster.enrolled--
	if d.expected {
		j.await(d, now)
	}
	j.wakeBy(now)
}

// expire forgets a device that has been gone for long enough.
func (j *Judge) expire(d *device, now clock.Instant) {
	if !d.enrolled || d.conn != nil || d.expected || d.status == verdict.Restarted || d.status.Well() && (d.paced() || !d.relayed() || d.announced) {
		return
	}
	keep := j.config.ForgetAfter
	switch {
	case d.status == verdict.Left && d.woke == never && !d.beating && !d.resident && !d.relayed():
		keep = min(keep, toolRemembered)
	case d.status == verdict.Left && d.paced() && !d.habit.Known():
		keep = min(keep, oneOffRemembered)
	}
	// Nothing goes in the moment of its verdict, however long the gateway was off.
	at := max(d.seen.Add(keep), d.grace.until.Add(min(keep, toolRemembered)))
	j.wakeAt(at, now)
	if now >= at {
		j.forget(d, now)
	}
}

// trimRoster drops the names that nothing holds, and makes room.
func (j *Judge) trimRoster(now clock.Instant) {
	r := &j.roster
	j.makeRoom(now)
	strangers := 0
	for _, d := range r.all {
		switch {
		case d.enrolled || d.conn != nil || len(d.idle) > 0:
		case d.hub != nil && (d.hub.hasChildren || d.hub.incident != nil):
		case d.loop != nil && now.Sub(d.ended.at) < strangerKept && strangers < mostStrangers:
			strangers++
			j.wakeBy(d.ended.at.Add(strangerKept))
		default:
			d.dropped = true
			j.wakeBy(now.Add(soon)) // for its path
			delete(r.byName, d.name)
		}
	}
	r.all = compact(r.all, func(d *device) bool { return d.dropped })
}

// makeRoom keeps a twentieth of the roster free, by forgetting the devices that
// left longest ago. An alarm is dropped only from a host or hub that has taken
// more than its share.
func (j *Judge) makeRoom(now clock.Instant) {
	r, limit := &j.roster, j.config.MaxDevices
	spare := limit / 20
	r.heaviest = nil
	for _, s := range j.network.sources {
		if j.hasUsedItsShare(s) {
			r.heaviest = s
			j.forgetOldest(s.rows/20+1, now, func(d *device) bool { return d.source == s && d.status.Gone() })
		}
	}
	if r.enrolled < limit-spare/2 {
		return
	}
	for _, s := range j.network.sources {
		if s.rows > limit/2 {
			r.heaviest = s
		}
	}
	j.forgetOldest(r.enrolled-limit+spare+1, now, func(d *device) bool { return d.status == verdict.Left && d.conn == nil })
	j.forgetOldest(r.enrolled-limit, now, func(d *device) bool { return d.source == r.heaviest && r.heaviest != nil })
}

func (j *Judge) forgetOldest(count int, now clock.Instant, may func(*device) bool) {
	if count <= 0 {
		return
	}
	var found []*device
	for _, d := range j.roster.all {
		if d.enrolled && !d.expected && may(d) {
			found = append(found, d)
		}
	}
	slices.SortFunc(found, func(a, b *device) int { return cmp.Compare(a.seen, b.seen) })
	for _, d := range found[:min(len(found), count)] {
		j.forget(d, now)
	}
}

// Warnings returns the problems that need a person.
func (j *Judge) Warnings(now clock.Instant) []report.Warning {
	if now.Sub(j.roster.refused) > refusalRemembered {
		return nil
	}
	message := fmt.Sprintf("the roster holds %d devices, and new ones get no verdict: forget some, or raise liveness.max_devices", j.roster.enrolled)
	if s := j.roster.heaviest; s != nil {
		message += fmt.Sprintf("; %d of them come from %s", s.rows, s.name)
	}
	return []report.Warning{{Code: "roster_full", Message: message}}
}
