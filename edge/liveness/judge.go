// Package liveness tells a device's failure from a network's. Observations go
// in; verdicts, and orders to probe, come out. It does no I/O and reads no
// clock. docs/verdicts.md describes the rules for operators.
package liveness

import (
	"net/netip"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// Judge keeps the roster. It is not safe for concurrent use.
//
// An observation can only clear a device. Blame is laid by Advance alone, after
// the caller has said whether the gateway itself was stalled.
type Judge struct {
	config   Config
	boot     clock.BootID
	devices  map[string]*device
	segments map[netip.Addr]*segment
	// knocks follows the addresses of devices that may be reconnecting.
	knocks map[netip.Addr]*knock

	enrolled int
	refused  clock.Instant // when the roster last had no room
	started  clock.Instant
	// When a device last reconnected after trouble that was not its fault.
	lastReturn clock.Instant
	stall      struct {
		end   clock.Instant
		grace time.Duration
	}

	next clock.Instant
	out  Outcome
}

// Outcome is the work that a judge leaves to its caller.
type Outcome struct {
	Reports []report.Report
	// Local holds changes that the upstream need not hear of, because they end
	// a doubt that it was never told about.
	Local   []report.Report
	Orders  []Order
	Records []Record
}

// New returns a judge with an empty roster. The caller restores what was
// stored, and then calls Configure.
func New(boot clock.BootID, now clock.Instant) *Judge {
	j := &Judge{
		config: Config{}.withDefaults(), boot: boot, refused: never, lastReturn: never, started: now, next: now,
		devices: map[string]*device{}, segments: map[netip.Addr]*segment{}, knocks: map[netip.Addr]*knock{},
	}
	j.stall.end = never
	return j
}

// Next returns when Advance is next needed. An observation may bring it forward.
func (j *Judge) Next() clock.Instant { return j.next }

func (j *Judge) wakeBy(at clock.Instant) { j.next = min(j.next, at) }

// reached reports whether a moment has come. If not, it asks to be woken then.
func (j *Judge) reached(moment, now clock.Instant) bool {
	if now < moment {
		j.wakeBy(moment)
	}
	return now >= moment
}

// Advance judges every device. One pass over the roster costs less than moving
// a timer at each heartbeat, and while all is well it is needed at most about
// once a second.
func (j *Judge) Advance(links Links, now clock.Instant) Outcome {
	j.next = Forever
	j.readLinks(links, now)
	j.takeCensus(now)
	for _, s := range j.segments {
		s.used = false
	}
	for _, d := range j.devices {
		j.assess(d, now)
	}
	for address, s := range j.segments {
		if !s.used {
			delete(j.segments, address)
		}
	}
	for address, k := range j.knocks {
		if now.Sub(k.closed) > slowestHandshake {
			delete(j.knocks, address)
		}
	}
	j.makeRoom(now)
	return j.take()
}

func (j *Judge) take() Outcome {
	out := j.out
	j.out = Outcome{}
	return out
}

// Stalled notes that the gateway did not run for some time, which has just ended.
func (j *Judge) Stalled(length time.Duration, now clock.Instant) {
	j.stall.end, j.stall.grace = now, j.graceAfter(length, length >= longTrouble)
	for _, s := range j.segments {
		s.survey = nil
	}
	for _, d := range j.devices {
		j.excuse(d, stalled, now, j.stall.grace)
	}
	j.wakeBy(now)
}

const (
	// No client gives up on a connection over shorter trouble than this.
	longTrouble = 3 * time.Second
	// The gateway reads what waited in its sockets within this time.
	catchUp = 2 * time.Second
	// Common clients back off no further than this.
	longestBackoff = 10 * time.Minute
)

// graceAfter returns how long devices need to recover from some trouble. TCP
// and MQTT clients both double their waits, so the next try can be as far off
// as the trouble was long.
func (j *Judge) graceAfter(trouble time.Duration, mayReconnect bool) time.Duration {
	grace := min(trouble, longestBackoff)
	if mayReconnect {
		return max(grace, j.config.ReconnectWithin)
	}
	return grace
}

// excuse starts a device's clock afresh after trouble that was not its fault.
func (j *Judge) excuse(d *device, why status, now clock.Instant, grace time.Duration) {
	if d.status.settled() {
		return
	}
	e := d.trouble()
	grace = max(grace, e.recovered().Sub(now))
	e.excuse, e.excused, e.grace, e.rejoined, e.probe = why, now, grace, never, nil
	if d.conn != nil {
		j.setProbing(d.conn, 0, now)
	}
}

func (j *Judge) stamp(at clock.Instant) clock.Stamp {
	if at <= never {
		return clock.Stamp{}
	}
	return clock.Stamp{Boot: j.boot, At: at}
}

func (j *Judge) seenStamp(d *device) clock.Stamp {
	if restored := d.story().restored; !restored.IsZero() && d.lastSeen() < j.started {
		return restored
	}
	return j.stamp(d.lastSeen())
}

func (j *Judge) entry(d *device, s status, since, now clock.Instant, facts []fact) entry {
	return entry{
		status: s, since: j.stamp(min(since, now)), decided: j.stamp(now), seen: j.seenStamp(d),
		period: toMillis(d.rhythm.every()), facts: facts,
	}
}

// pronounce gives a device a status, and reports it if that is news.
func (j *Judge) pronounce(d *device, s status, since, now clock.Instant, facts ...fact) {
	was := d.status
	if d.status = s; s == d.told {
		if was == restarted {
			j.out.Local = append(j.out.Local, report.Report{Verdict: new(j.verdict(d, now))})
			j.wakeBy(now)
		}
		return
	}
	e := j.entry(d, s, since, now, facts)
	if since < j.started && since == d.seen {
		e.since = e.seen // it may belong to another boot
	}
	d.told, d.history = s, d.history.with(e)
	j.out.Reports = append(j.out.Reports, report.Report{Verdict: new(e.verdict(d.name))})
	j.save(d, false)
	j.wakeBy(now)
}
