package liveness

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// A client that left without ever sending a heartbeat was probably a tool.
	toolRemembered = time.Hour
	// One that sent too few to show a period may send one a day.
	strangerRemembered = 50 * time.Hour
	// Devices that start with the gateway are not reported missing first.
	firstAppearance = 5 * time.Second
	// The warning about a full roster outlasts the last refusal by this.
	refusalRemembered = 10 * time.Minute
)

// Configure applies a Config that has passed Check.
func (j *Judge) Configure(config Config, now clock.Instant) {
	j.config = config.withDefaults()
	for _, d := range j.devices {
		j.classify(d)
	}
	for _, name := range config.Expected {
		d := j.deviceNamed(name)
		if d.expected = true; !d.enrolled {
			j.await(d, now)
		}
	}
	for _, d := range j.devices {
		if d.enrolled && (d.ignored || d.status == neverSeen && !d.expected) {
			j.forget(d, now)
		}
	}
	j.wakeBy(now)
}

func (j *Judge) classify(d *device) {
	// A name that cannot be a level of a topic has nowhere to put its verdict.
	d.expected, d.ignored = false, matchAny(j.config.Ignore, d.name) || checkName(d.name) != nil
	d.rhythm.fixed = toMillis(j.config.periodOf(d.name))
}

func (j *Judge) deviceNamed(name string) *device {
	d := j.devices[name]
	if d == nil {
		// The name may be part of a topic or a packet, which it must not keep alive.
		d = &device{name: strings.Clone(name), seen: never, counted: never, shaky: never}
		j.classify(d)
		j.devices[d.name] = d
	}
	return d
}

// enrol puts a device in the roster, if it belongs there and there is room.
func (j *Judge) enrol(d *device, now clock.Instant) bool {
	if d.ignored {
		return false
	}
	if j.enrolled >= j.config.MaxDevices && !d.expected {
		j.refused = now
		return false
	}
	d.enrolled = true
	j.enrolled++
	return true
}

// await enrols an expected device that has not been seen.
func (j *Judge) await(d *device, now clock.Instant) {
	j.enrol(d, now)
	if d.conn != nil {
		j.sighted(d, false, now)
		return
	}
	e := d.trouble()
	d.status, e.excused, e.grace = neverSeen, now, firstAppearance
}

// release drops a name that neither the roster nor a connection holds.
func (j *Judge) release(d *device) {
	if !d.enrolled && d.conn == nil && j.devices[d.name] == d {
		delete(j.devices, d.name)
	}
}

// Forget takes a device out of the roster and clears its retained verdict. It
// reports whether there was such a device. One that is alive comes back.
func (j *Judge) Forget(name string, now clock.Instant) bool {
	d := j.devices[name]
	if d == nil || !d.enrolled {
		return false
	}
	j.forget(d, now)
	return true
}

func (j *Judge) forget(d *device, now clock.Instant) {
	if d.told != unjudged {
		j.out.Reports = append(j.out.Reports, report.Report{Forget: d.name})
		j.out.Records = append(j.out.Records, Record{Device: d.name})
	}
	*d = device{
		name: d.name, conn: d.conn, expected: d.expected, ignored: d.ignored,
		rhythm: rhythm{fixed: d.rhythm.fixed}, seen: never, counted: never, shaky: never,
	}
	if d.conn != nil {
		d.conn.opened = now
	}
	if j.enrolled--; d.expected {
		j.await(d, now)
	}
	j.release(d)
	j.wakeBy(now)
}

// expire forgets a device that has been gone for long enough.
func (j *Judge) expire(d *device, now clock.Instant) {
	if !d.enrolled || d.expected || d.status == restarted {
		return
	}
	keep := j.config.ForgetAfter
	if d.status == left && d.visits == 0 && !d.beating && !d.resident {
		keep = min(keep, toolRemembered)
	} else if d.status == left && d.rhythm.every() == 0 {
		keep = min(keep, strangerRemembered)
	}
	// Nothing goes in the moment of its verdict, however long the gateway was off.
	if j.reached(max(d.seen.Add(keep), d.story().recovered().Add(min(keep, toolRemembered))), now) {
		j.forget(d, now)
	}
}

// makeRoom keeps a twentieth of the roster free, by forgetting the devices that
// left longest ago. An alarm is never dropped to make room.
func (j *Judge) makeRoom(now clock.Instant) {
	spare := j.config.MaxDevices / 20
	if j.enrolled < j.config.MaxDevices-spare/2 {
		return
	}
	var gone []*device
	for _, d := range j.devices {
		if d.status == left && d.conn == nil && !d.expected {
			gone = append(gone, d)
		}
	}
	slices.SortFunc(gone, func(a, b *device) int { return cmp.Compare(a.seen, b.seen) })
	for _, d := range gone[:min(len(gone), j.enrolled-j.config.MaxDevices+spare+1)] {
		j.forget(d, now)
	}
}

// Warnings returns the problems that need a person.
func (j *Judge) Warnings(now clock.Instant) []report.Warning {
	if now.Sub(j.refused) > refusalRemembered {
		return nil
	}
	return []report.Warning{{Code: "roster_full", Message: fmt.Sprintf(
		"the roster holds %d devices, and new ones get no verdict: forget some, or raise liveness.max_devices", j.enrolled)}}
}
