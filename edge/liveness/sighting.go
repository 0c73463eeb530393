package liveness

import (
	"time"

	"github.com/pulsegate/pulsegate/netwatch/clock"
)

const (
	// How long a link counts as lossy after it has shown loss.
	shakyFor = 10 * time.Minute
	// When a connection comes back to life, what was queued on it arrives within this.
	backlogArrives = 5 * time.Second
)

// sighted notes that the device's program is running.
func (j *Judge) sighted(d *device, sameConnection bool, at clock.Instant) {
	if c := d.conn; c != nil && c.probe != nil && !c.probe.witness {
		if p := c.probe; !p.blind && (p.regained != never || p.missing()) && d.status.well() {
			if d.story().excused < d.seen {
				d.shaky = at.Add(shakyFor)
			}
			if d.segment != nil {
				d.segment.hiccup(d, at)
			}
		}
		j.setProbing(c, 0, at)
		j.wakeBy(at.Add(soon))
	}
	if d.status != online {
		if sameConnection && d.status == silent {
			d.shaky = at.Add(shakyFor) // it was a blackout, and they come in runs
		}
		if sameConnection && d.status != hung && at.Sub(d.seen) >= max(d.conn.patience(), d.rhythm.due()+longTrouble) {
			d.trouble().resumed = at
		}
		j.welcome(d, sameConnection, at)
	}
	// What is read just after trouble is old, and may be followed by the close
	// of a client that gave up waiting.
	if e := d.episode; e != nil {
		if (e.excuse == stalled || e.excuse == throttled) && at.Sub(e.excused) < catchUp {
			e.ending, e.rejoined = 0, never
		} else if resumed := e.resumed; at.Sub(resumed) < backlogArrives {
			*e = calm
			e.resumed = resumed
		} else {
			d.episode = nil
		}
	}
	d.seen, d.unsaved = at, true
}

// welcome makes a device online, and says what its absence turned out to be.
func (j *Judge) welcome(d *device, sameConnection bool, at clock.Instant) {
	how := sayReturned.lasting(at.Sub(d.seen))
	switch {
	case (d.told == unjudged || d.told == neverSeen) && d.counted != never:
		how = sayFirstHeartbeat.plain()
	case d.told == unjudged || d.told == neverSeen:
		how = sayNoHeartbeats.plain()
	case sameConnection && d.told == hung:
		how.phrase = sayResumedHung
	case sameConnection:
		how.phrase = sayResumed
	}
	returned := !d.status.well()
	if !d.status.settled() && d.story().excused > d.seen && !sameConnection {
		j.lastReturn = at
	}
	d.seen, d.unsaved = max(d.seen, min(at, d.counted)), true
	if !d.beating || d.seen == never {
		d.seen = at
	}
	j.pronounce(d, online, at, at, how)
	if s := d.segment; returned && s != nil && s.condemned {
		j.excuseSegment(s, segmentSilent, at, j.graceAfter(at.Sub(s.darkSince), true))
	}
}
