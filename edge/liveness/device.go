package liveness

import (
	"time"

	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/edge/liveness/habit"
	"github.com/pulsegate/pulsegate/edge/liveness/loop"
	"github.com/pulsegate/pulsegate/edge/liveness/record"
	"github.com/pulsegate/pulsegate/edge/liveness/verdict"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// device is what is kept for every name.
type device struct {
	name string
	conn *Conn   // the connection that speaks for it
	idle []*Conn // its latest other connections

	source *source // its host, or the hub that publishes for it
	parent *device // that hub's own device, or one that a rule names
	hub    *hub    // what stands for it on the paths of the devices behind it

	habit   habit.Habit
	away    time.Duration // how long the operator says that it may be away
	seen    clock.Instant // its last heartbeat or, if it sends none, its last packet
	counted clock.Instant // the start of the gap being measured
	woke    clock.Instant // the first sign of life on its latest connection

	ended        ending        // of its last connection
	rejoined     clock.Instant // its first reconnect since it was seen, which restarts its timer
	resumed      clock.Instant // when its connection last came back to life after a long gap
	resumedAfter time.Duration // the silence before that
	lossyUntil   clock.Instant
	grace        grace
	loop         *loop.Detector
	listed       clock.Instant // when it was put in the roster
	restored     clock.Stamp   // when an earlier run last saw it

	finding     finding // the latest sweep's
	incident    *incident
	credential  *string          // the key or user that it last connected with, if that is not its name
	certificate edge.Fingerprint // that it last connected with
	via         string           // what it was last said to be cut off by
	history     record.History
	stored      time.Duration // the limit in its stored record

	scope      uint32         // tells it from a device of the same name in another group
	status     verdict.Status // what it shows now
	told       verdict.Status // what the upstream was last told
	reported   verdict.Status // a status that was observed, for the next sweep to pronounce
	recoveries uint8          // that it has been given since it was seen
	excused    uint8          // gaps in a row that were not its own doing
	wakeUps    uint8          // brief connections in a row

	enrolled  bool // it is in the roster, and not just connected
	expected  bool
	ignored   bool
	beating   bool // it sends heartbeats
	resident  bool // it has stayed connected between heartbeats
	sleeper   bool // it connects for each
	announced bool // a message has said that it is online, so another will say when it is not
	byTopic   bool // its topics name it, and its client id does not
	unsaved   bool // it was seen since its record was stored
	released  bool // what its incident blames may work again, and it has yet to show itself
	dropped   bool
}

func newDevice(name string) *device {
	return &device{
		name: name, seen: never, counted: never, woke: never, rejoined: never, resumed: never, lossyUntil: never,
		ended: ending{at: never}, grace: noGrace,
	}
}

// ending is how a connection ended.
type ending struct {
	how     edge.Ending // zero if this run has seen none
	brief   bool        // the device had shown itself on it, and was active only for moments
	goodbye bool        // the device had said in a message that it was going
	idled   bool        // the device was quiet for a while before the end
	at      clock.Instant
	lasted  time.Duration
	probe   *probe // what probes of the connection had found
}

// abrupt reports whether the device's side ended the connection without DISCONNECT.
func (e *ending) abrupt() bool { return e.how == edge.EndedByEOF || e.how == edge.EndedByReset }

func (e *ending) byDevice() bool { return e.abrupt() || e.how == edge.EndedByDisconnect }

// relayed reports whether the device is only heard of through a hub.
func (d *device) relayed() bool { return d.source != nil && d.source.hub != nil }

// sleeps reports whether it is normal for the device to have no working connection.
func (d *device) sleeps() bool {
	if d.sleeper || d.relayed() {
		return true
	}
	// Before a second connection shows a habit, the operator's word or the manner of the first will do.
	const oneVisit = 2 * time.Second
	e := &d.ended
	if d.conn != nil || d.resident || !e.brief {
		return false
	}
	leftAtOnce := e.how == edge.EndedByDisconnect && e.lasted < oneVisit
	return d.habit.Fixed() || leftAtOnce && !d.habit.Known() && (d.beating || d.hub != nil)
}

// mayBeAsleep reports whether an open connection could be one that the device has abandoned until its next wake-up.
func (d *device) mayBeAsleep() bool { return d.sleeper || d.habit.Fixed() && d.beating && !d.resident }

// paced reports whether the device is expected to show itself from time to time.
func (d *device) paced() bool { return d.beating || !d.relayed() && d.sleeps() }

// lastSeen returns the last sign of the device's own program.
func (d *device) lastSeen() clock.Instant {
	if !d.beating && !d.sleeper && d.conn != nil && !d.status.Gone() {
		return max(d.seen, d.conn.lastHeard())
	}
	return d.seen
}

// lastHeard returns when the device last sent anything.
func (d *device) lastHeard() clock.Instant {
	heard := d.seen
	if d.conn != nil {
		heard = max(heard, d.conn.lastHeard())
	}
	if d.ended.byDevice() {
		heard = max(heard, d.ended.at)
	}
	return heard
}

// probe returns what the probes of its open connection are finding.
func (d *device) probe() *probe {
	if d.conn == nil {
		return nil
	}
	return d.conn.probe
}

// lastProbe is probe, or else what was found before the connection ended.
func (d *device) lastProbe() *probe {
	if d.conn == nil {
		return d.ended.probe
	}
	return d.conn.probe
}

// blocked reports whether the gateway is holding up the device's messages.
func (d *device) blocked() bool {
	if d.relayed() {
		return d.parent != nil && d.parent.blocked()
	}
	return d.conn != nil && d.conn.blockedSince() != Forever
}

// hasClosed reports whether the device is missed because it closed its connection.
func (d *device) hasClosed() bool {
	return d.conn == nil && !d.sleeps() && d.finding.status == verdict.Crashed
}

// isCutOff reports whether an incident accounts for the device's silence.
func (d *device) isCutOff() bool { return d.incident != nil && !d.released }

// lossy reports whether packets to or from the device are being lost.
func (d *device) lossy(now clock.Instant) bool {
	p := d.lastProbe()
	return now < d.lossyUntil || p != nil && p.lossy || d.source != nil && d.source.lossy(now)
}

// resendWait returns how long what the device sends may be waiting for TCP's timer.
func (d *device) resendWait(now clock.Instant) time.Duration {
	if d.lossy(now) {
		return slowestResend
	}
	return d.waitAfterOutage()
}

// waitAfterOutage is zero unless nothing has come since its connection came back to life.
// One more lost packet can then silence it for as long again, probes included.
func (d *device) waitAfterOutage() time.Duration {
	if !d.justResumed(d.lastSeen()) {
		return 0
	}
	return min(d.resumedAfter, slowestResend)
}

// justResumed reports whether its connection had only just come back to life at some moment.
func (d *device) justResumed(at clock.Instant) bool {
	return d.resumed != never && at.Sub(d.resumed) < backlogArrives
}

// lastContact returns the last sign of the device's host.
func (d *device) lastContact() clock.Instant {
	if d.conn != nil {
		return max(d.lastHeard(), d.conn.answered)
	}
	return d.lastHeard()
}
