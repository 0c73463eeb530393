package liveness

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/edge/liveness/verdict"
	"github.com/pulsegate/pulsegate/edge/shrink"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Configure applies a Config that has passed Check.
func (j *Judge) Configure(config Config, now clock.Instant) {
	j.config = config.withDefaults()
	for _, d := range j.roster.all {
		j.roster.classify(d)
	}
	for _, name := range config.Expected {
		d := j.roster.named(name)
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
	if now >= c.opened.Add(wait) && (d.enrolled || j.roster.enrol(d, now)) {
		d.beating, d.sleeper = false, false
		j.sighted(d, false, c.opened)
	}
}

// await enrols an expected device that has not been seen.
func (j *Judge) await(d *device, now clock.Instant) {
	j.roster.enrol(d, now)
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
	j.roster.classify(fresh)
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
	awaitsVerdict := d.status == verdict.Restarted || d.status.Well() && (d.paced() || !d.relayed() || d.announced)
	if !d.enrolled || d.conn != nil || d.expected || awaitsVerdict {
		return
	}
	keep := j.config.ForgetAfter
	switch {
	case d.status == verdict.Left && d.woke == never && !d.beating && !d.resident && !d.relayed():
		keep = min(keep, toolRemembered)
	case d.status == verdict.Left && d.paced() && !d.habit.Known():
		keep = min(keep, oneOffRemembered)
	}
	absent := d.seen
	if absent == never {
		absent = d.listed // all that is known of it is that it has failed
	}
	// Nothing goes in the moment of its verdict, however long the gateway was off.
	at := max(absent.Add(keep), d.grace.until.Add(min(keep, toolRemembered)))
	j.wakeAt(at, now)
	if now >= at {
		j.forget(d, now)
	}
}

// trimRoster drops the names that nothing holds, and makes room.
func (j *Judge) trimRoster(now clock.Instant) {
	r := &j.roster
	j.makeRoom(now)
	unenrolled := 0
	for _, d := range r.all {
		switch {
		case d.enrolled || d.conn != nil || len(d.idle) > 0:
		case d.hub != nil && (d.hub.hasChildren || d.hub.incident != nil):
		case d.loop != nil && now.Sub(d.ended.at) < unenrolledKept && unenrolled < mostUnenrolled:
			unenrolled++
			j.wakeBy(d.ended.at.Add(unenrolledKept))
		default:
			d.dropped = true
			j.wakeBy(now.Add(soon)) // for its path
			delete(r.byName, d.name)
		}
	}
	r.all = shrink.Slice(slices.DeleteFunc(r.all, func(d *device) bool { return d.dropped }))
}

// makeRoom keeps a twentieth of the roster free, by forgetting the devices that
// left longest ago. An alarm is dropped only from a host or hub that has taken
// more than its share.
func (j *Judge) makeRoom(now clock.Instant) {
	r, limit := &j.roster, j.config.MaxDevices
	spare := limit / 20
	r.heaviest = nil
	for _, s := range j.network.sources {
		if j.roster.hasUsedItsShare(s) {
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
	if s := j.roster.bounded; s != nil && j.roster.enrolled < j.config.MaxDevices {
		kind := "host"
		if s.hub != nil {
			kind = "hub"
		}
		message = fmt.Sprintf("the %s %s has reached its own bound with %d devices, and its new ones get no verdict, though those of others do: "+
			"forget some of them, or raise liveness.max_devices, of which it may use half", kind, s.name, s.rows)
	}
	return []report.Warning{{Code: "roster_full", Message: message}}
}
