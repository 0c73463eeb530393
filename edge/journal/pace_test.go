package journal

import (
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer"
	"github.com/pulsegate/pulsegate/netwatch/clock"
)

// simulate runs one client for a minute, and returns its publishes and how many
// of them could not share a commit. A client with a window waits for room in it.
// An upstream, if rtt is not zero, answers what is not hurried.
func simulate(period time.Duration, window int, rtt time.Duration) (sent, hurried int) {
	const sync, step = time.Millisecond, 100 * time.Microsecond
	var p Pace
	var due []clock.Instant
	now := clock.Instant(time.Hour)
	p.Answered(now)
	for next, end := now.Add(period), now.Add(time.Minute); now < end; now = now.Add(step) {
		for len(due) > 0 && due[0] <= now {
			if len(due) == window {
				next = now.Add(period)
			}
			due = due[1:]
			p.Answered(now)
		}
		if now < next || window > 0 && len(due) == window {
			continue
		}
		within := buffer.MaxWait
		if p.held(now, len(due)) {
			within = 0
		}
		next, sent = now.Add(period), sent+1
		if within < buffer.MaxWait {
			hurried++
		}
		commit := now.Add(within + sync)
		for i := range due {
			if within < buffer.MaxWait {
				due[i] = min(due[i], commit)
			}
		}
		if rtt > 0 {
			commit = min(commit, now.Add(rtt))
		} else if len(due) > 0 {
			commit = due[0]
		}
		due = append(due, commit)
	}
	return sent, hurried
}

func TestClientOnItsOwnTimerSharesCommits(t *testing.T) {
	const ms = time.Millisecond
	for _, rtt := range []time.Duration{0, 50 * ms} {
		for _, period := range []time.Duration{12 * ms, 40 * ms, 98 * ms, 100 * ms, 500 * ms, time.Second, 5 * time.Second} {
			if sent, hurried := simulate(period, 0, rtt); hurried > sent/8+1 || rtt > 0 && hurried > 1 {
				t.Errorf("every %v, with a round trip of %v: %d of %d were hurried", period, rtt, hurried, sent)
			}
		}
	}
}

func TestClientThatWaitsIsNotSlowed(t *testing.T) {
	for _, rtt := range []time.Duration{0, 50 * time.Millisecond} {
		for _, turn := range []time.Duration{200 * time.Microsecond, 5 * time.Millisecond, 40 * time.Millisecond} {
			for _, window := range []int{1, 16} {
				if rtt > 0 && turn >= instant {
					continue // it goes at the upstream's pace
				}
				best := int(time.Minute / (turn + time.Millisecond + 100*time.Microsecond))
				if sent, _ := simulate(turn, window, rtt); sent < best*95/100 {
					t.Errorf("with %d in flight, %v away and a round trip of %v, it sent %d of %d", window, turn, rtt, sent, best)
				}
			}
		}
	}
}

func TestOneProgramWithManyConnectionsIsHeldUpOnce(t *testing.T) {
	var all Pace
	now := clock.Instant(time.Hour)
	for i, want := range []bool{false, true, true} {
		serial := all.heldInTurn(now, false)
		if serial != want {
			t.Errorf("publish %d: serial is %v", i, serial)
		}
		now = now.Add(map[bool]time.Duration{false: buffer.MaxWait, true: time.Millisecond}[serial])
		all.Answered(now)
		now = now.Add(10 * time.Millisecond)
	}
	if all.heldInTurn(now, true) {
		t.Error("publishes that overlap were taken for one program's")
	}
}

func TestPauseOfTheBoxIsNotTakenForWaitingForLong(t *testing.T) {
	var p Pace
	now := clock.Instant(time.Hour)
	p.held(now, 0)
	now = now.Add(time.Second)
	p.Answered(now)
	for end := now.Add(2 * trusted); now < end; now = now.Add(50 * time.Millisecond) {
		if held := p.held(now, 0); held && end.Sub(now) < trusted {
			t.Fatalf("it still counts as waiting after %v", 2*trusted-end.Sub(now))
		}
		p.Answered(now.Add(time.Millisecond))
	}
}

func TestClientThatWaitsIsStillHurriedAfterASlowTurn(t *testing.T) {
	var p Pace
	now := clock.Instant(time.Hour)
	for _, ms := range []time.Duration{1, 1, 1, 60, 1, 20, 20} {
		p.Answered(now)
		now = now.Add(ms * time.Millisecond)
		if !p.held(now, 0) {
			t.Errorf("not after %d ms", ms)
		}
	}
}
