// Package loop notices a device whose connections keep ending badly: it keeps
// dying, or two hosts fight over its client id.
package loop

import (
	"net/netip"
	"time"

	"github.com/pulsegate/pulsegate/edge/liveness/evidence"
	"github.com/pulsegate/pulsegate/edge/liveness/verdict"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// limit says how many bad endings, within how long, are a loop.
type limit struct {
	endings int
	within  time.Duration
}

var (
	fast = limit{6, time.Minute}
	// For a device that is known to stay connected.
	slow = limit{10, 10 * time.Minute}
	// For one that the operator says is often away. A phone may well come and go every 3 s.
	away = limit{10, 26 * time.Second}
	// For takeovers that go back and forth between two addresses.
	fight = limit{3, 3 * time.Minute}
)

const (
	// A loop is over after three of its cycles, and no sooner than this.
	shortestCalm = 20 * time.Second
	// Endings that are further apart reach none of the limits.
	slowestCycle = 90 * time.Second
)

// Ending is the end of a connection without DISCONNECT.
type Ending struct {
	At        clock.Instant
	Remote    netip.AddrPort
	Rival     netip.AddrPort // who took it over, if anybody did
	LikeSleep bool           // it may be how the device goes to sleep

	Resident, OftenAway bool // what is known of the device
}

// Detector follows the endings of one device's connections. The zero Detector has seen none.
type Detector struct {
	// The latest loop, if there has been one.
	Status       verdict.Status
	Since, Until clock.Instant

	ends      [10]clock.Instant // newest first
	count     int
	resumed   bool              // the endings that showed the loop were before a restart
	takeovers int               // in a row
	swaps     int               // takeovers in a row between the same two addresses
	pair      [2]netip.AddrPort // the last to end, and who took it over
}

// Resume returns a detector for a loop that was going on when the gateway stopped.
// The loop is over unless a connection ends badly within some time.
func Resume(status verdict.Status, now clock.Instant, within time.Duration) *Detector {
	l := &Detector{Status: status, Since: now, Until: now.Add(max(within, shortestCalm)), resumed: true}
	l.ends[0] = now
	return l
}

// Looping reports whether a loop is going on. A nil Detector has none.
func (l *Detector) Looping(now clock.Instant) bool {
	return l != nil && l.Status != verdict.Unjudged && now < l.Until
}

// Last returns when the latest ending was, if there has been one.
func (l *Detector) Last() (at clock.Instant, ok bool) { return l.ends[0], l.count > 0 }

// Note counts an ending, and reports whether it makes or continues a loop.
func (l *Detector) Note(e Ending) bool {
	l.countTakeover(e.Remote, e.Rival)
	if e.LikeSleep && l.swaps < 2 {
		l.count = 0
	}
	copy(l.ends[1:], l.ends[:])
	l.ends[0], l.count = e.At, min(l.count+1, len(l.ends))

	applies := fast
	switch {
	case l.swaps >= fight.endings && l.reaches(fight):
		applies = fight
	case e.OftenAway:
		applies = away
	case e.Resident && !l.reaches(fast):
		applies = slow
	}
	if !l.reaches(applies) {
		if l.resumed && l.Looping(e.At) && !e.LikeSleep {
			l.Until = e.At.Add(max(shortestCalm, 3*min(e.At.Sub(l.ends[1]), slowestCycle)))
		}
		return false
	}
	l.resumed = false
	first := l.ends[applies.endings-1]
	if !l.Looping(e.At) {
		l.Status, l.Since = verdict.CrashLoop, first
		if l.takeovers >= applies.endings {
			l.Status = verdict.DuplicateID
		}
	}
	cycle := e.At.Sub(first) / time.Duration(applies.endings-1)
	l.Until = e.At.Add(max(shortestCalm, 3*cycle))
	return true
}

func (l *Detector) countTakeover(remote, rival netip.AddrPort) {
	now, before := [2]netip.Addr{remote.Addr(), rival.Addr()}, [2]netip.Addr{l.pair[0].Addr(), l.pair[1].Addr()}
	switch {
	case !rival.IsValid():
		l.takeovers, l.swaps = 0, 0
	case now[0] == now[1]:
		l.takeovers, l.swaps = l.takeovers+1, 0
	case now == before || now == [2]netip.Addr{before[1], before[0]}:
		l.takeovers, l.swaps = l.takeovers+1, l.swaps+1
	default:
		l.takeovers, l.swaps = l.takeovers+1, 1
	}
	l.pair = [2]netip.AddrPort{remote, rival}
}

func (l *Detector) reaches(limit limit) bool {
	return l.count >= limit.endings && l.ends[0].Sub(l.ends[limit.endings-1]) <= limit.within
}

// Facts gives the evidence for the latest loop.
func (l *Detector) Facts() []evidence.Fact {
	n := 1
	for n < l.count && l.ends[n] >= l.Since {
		n++
	}
	count, within := int64(n), l.ends[0].Sub(l.ends[n-1]).Milliseconds()
	if l.Status == verdict.CrashLoop {
		return []evidence.Fact{evidence.CrashLoop.Plain().With(count, within)}
	}
	a, b := l.pair[0], l.pair[1]
	who := evidence.TwoHosts.About(a.Addr().String() + " and " + b.Addr().String())
	if a.Addr() == b.Addr() {
		who = evidence.SameAddress.About(a.String() + " and " + b.String())
	}
	return []evidence.Fact{evidence.Takeovers.Plain().With(count, within), who}
}
