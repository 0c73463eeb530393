package liveness

import (
	"time"

	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness/habit"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// noteWakeUp decides, at the first sign of life on a connection, whether the
// one before was a sleeper's.
func (d *device) noteWakeUp(heartbeat bool, at clock.Instant) {
	e, cycle := &d.ended, at.Sub(d.woke)
	slept, proof := e.brief && (!e.abrupt() || !e.idled || e.lasted*5 < cycle), uint8(1)
	switch {
	case d.habit.Fixed() && !d.resident:
		slept = e.brief
	case d.resident:
		// It is more likely that it keeps dying.
		slept, proof = slept && (e.how == edge.EndedByDisconnect || cycle > longestWakeUp), 3
	case !heartbeat && !d.beating && d.hub == nil:
		slept = slept && cycle >= shortestSleep
	}
	d.wakeUps++
	if !slept || d.woke == never || d.loop.Looping(at) {
		d.wakeUps = 0
	}
	if d.wakeUps >= proof && !d.sleeper {
		d.sleeper, d.resident, d.counted = true, false, d.woke
		d.habit.Reset()
	}
	d.woke, d.wakeUps = at, min(d.wakeUps, proof)
}

// noteBeatWhileAwake notices a sleeper that has taken to staying connected.
func (d *device) noteBeatWhileAwake(c *Conn, at clock.Instant) {
	if at.Sub(d.seen) >= habit.ShortestGap {
		c.beats = min(c.beats, 2) + 1
	}
	awake := at.Sub(c.woke)
	if awake > longestWakeUp || c.beats >= 2 && awake > max(shortestStay, d.habit.Period()*4/5) {
		d.stay(c)
		d.counted = at
	}
}

// noteLongStay notices a connection that is no wake-up. It has been active for too long,
// or its device used to hang up, and its host still answers when the next wake-up is due.
func (d *device) noteLongStay() {
	c := d.conn
	if c == nil || c.stayed {
		return
	}
	lingers := c.probe != nil && c.probe.answering() && d.sleeper && !d.habit.Fixed() && d.ended.byDevice()
	if lingers || c.lastHeard().Sub(c.opened) >= longestWakeUp {
		d.stay(c)
	}
}

// stay notes that a device holds its connection.
func (d *device) stay(c *Conn) {
	if d.sleeper {
		d.habit.Reset()
		d.counted = never
	}
	c.stayed, d.resident, d.sleeper, d.wakeUps = true, true, false, 0
}

// mayHaveFallenAsleep reports whether the bad ending of c may be how the device goes to sleep.
func (d *device) mayHaveFallenAsleep(c *Conn) bool {
	e := &d.ended
	switch {
	case d.resident || !e.brief:
		return false
	case d.habit.Fixed():
		previous, repeated := d.loop.Last()
		cycle, period := e.at.Sub(previous), d.habit.Period()
		return !repeated || cycle >= period*2/3 && cycle <= period*5/2
	case e.abrupt():
		// Only a sleeper that reports on change has a reason to wake as often as a loop turns.
		return !e.idled && d.sleeper && d.habit.Irregular() && d.habit.Period() >= shortestSleep
	}
	// Or it leaves a dead connection for its next to take over. A rival's library tries again after a second.
	return e.at.Sub(c.lastHeard()) >= 1500*time.Millisecond
}
