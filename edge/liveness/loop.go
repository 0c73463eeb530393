package liveness

import (
	"net/netip"
	"time"

	"github.com/pulsegate/pulsegate/edge"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// loopLimit says how many bad endings, within how long, are a loop.
type loopLimit struct {
	endings int
	within  time.Duration
}

var (
	fastLoop = loopLimit{6, time.Minute}
	// For a device that is known to stay connected.
	slowLoop = loopLimit{10, 10 * time.Minute}
	// For one that the operator says is often away.
	awayLoop = loopLimit{10, 90 * time.Second}
	// For takeovers that go back and forth between two addresses.
	fight = loopLimit{3, 3 * time.Minute}
)

// A loop is over after three of its cycles, and no sooner than this.
const shortestCalm = 20 * time.Second

// loop follows the connections of one device that ended without DISCONNECT, or were taken over.
type loop struct {
	ends      [10]clock.Instant // newest first
	count     int
	takeovers int // in a row
	swaps     int // takeovers in a row between the same two addresses
	own       netip.AddrPort
	pair      [2]netip.AddrPort // the last to be taken over, and who took it
	counts    bool              // the latest ending is not how the device goes to sleep

	status       status
	since, until clock.Instant
}

func (d *device) looping(now clock.Instant) bool { return d.loop != nil && now < d.loop.until }

// beginLoopEntry notes whether the ending of c may be part of a loop.
func (j *Judge) beginLoopEntry(d *device, c *Conn, at clock.Instant) {
	e := &d.ended
	if e.how == edge.EndedByDisconnect || c.anonymous && c.naming != byTopic || d.gaveUp() {
		if d.loop != nil {
			d.loop.counts = false
		}
		return
	}
	if d.loop == nil {
		d.loop = &loop{until: never}
	}
	// A sleeper hangs up at once, or leaves a dead connection for its next one to take over.
	mostlyAway := d.loop.count == 0 || e.lasted*2 < at.Sub(d.loop.ends[0])
	likeSleep := e.abrupt() && !e.idled && !c.hasWill && mostlyAway || !e.abrupt() && at.Sub(c.lastHeard()) >= 2*time.Second
	if d.habit.Fixed() {
		likeSleep = d.loop.count == 0 || at.Sub(d.loop.ends[0]) >= d.habit.Period()/2
	}
	d.loop.own, d.loop.counts = c.remote, d.resident || !e.brief || !likeSleep
}

// noteLoop counts an ending, which a rival caused if that is valid.
func (j *Judge) noteLoop(d *device, rival netip.AddrPort, at clock.Instant) {
	l := d.loop
	if l == nil || !l.own.IsValid() || d.dropped {
		return
	}
	own, other := l.own.Addr(), rival.Addr()
	contested := rival.IsValid() && own != other
	samePair := own == l.pair[0].Addr() && other == l.pair[1].Addr() || own == l.pair[1].Addr() && other == l.pair[0].Addr()
	l.takeovers, l.swaps = l.takeovers+1, l.swaps+1
	if !rival.IsValid() {
		l.takeovers = 0
	}
	if !contested {
		l.swaps = 0
	} else if !samePair {
		l.swaps = 1
	}
	if !l.counts && l.swaps < 2 {
		l.count = 0
	}
	copy(l.ends[1:], l.ends[:])
	l.ends[0], l.count = at, min(l.count+1, len(l.ends))
	l.pair, l.own = [2]netip.AddrPort{l.own, rival}, netip.AddrPort{}

	limit, found := fastLoop, crashLoop
	switch {
	case l.swaps >= fight.endings && l.reaches(fight):
		limit = fight
	case d.away > 0:
		limit = awayLoop
	case d.resident && !l.reaches(fastLoop):
		limit = slowLoop
	}
	if l.takeovers >= limit.endings {
		found = duplicateID
	}
	if !l.reaches(limit) || !d.enrolled && !j.enrol(d, at) {
		return
	}
	if !d.looping(at) {
		l.status, l.since = found, l.ends[limit.endings-1]
	}
	l.until = at.Add(max(shortestCalm, 3*at.Sub(l.ends[limit.endings-1])/time.Duration(limit.endings-1)))
	if d.sleeper {
		d.sleeper = false
		d.habit.Reset()
	}
	j.wakeBy(at.Add(soon))
}

func (l *loop) reaches(limit loopLimit) bool {
	return l.count >= limit.endings && l.ends[0].Sub(l.ends[limit.endings-1]) <= limit.within
}

func (l *loop) facts() []fact {
	n := 0
	for n < l.count && l.ends[n] >= l.since {
		n++
	}
	rate := fact{phrase: sayCrashLoop, figures: [2]int64{int64(n), l.ends[0].Sub(l.ends[max(n, 1)-1]).Milliseconds()}}
	if l.status == crashLoop {
		return []fact{rate}
	}
	rate.phrase = sayTakeovers
	if a, b := l.pair[0], l.pair[1]; a.Addr() == b.Addr() {
		return []fact{rate, saySameAddress.about(a.String() + " and " + b.String())}
	}
	return []fact{rate, sayTwoHosts.about(l.pair[0].Addr().String() + " and " + l.pair[1].Addr().String())}
}
