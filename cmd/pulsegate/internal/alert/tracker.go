package alert

import (
	"maps"
	"slices"
	"time"
)

// Notice is what one call tells a receiver.
type Notice struct {
	Began []Problem `json:"began"`
	Ended []Problem `json:"ended"`
	// Open is all that the receiver has been told of and that goes on, with Began.
	Open []Problem `json:"-"`
}

func (n Notice) isEmpty() bool { return len(n.Began)+len(n.Ended) == 0 }

// tracked is a problem that is open, or that ended a moment ago.
type tracked struct {
	Problem
	Told bool `json:"told"`
	// Missed says that it was due while calls failed. Its end is told, even if its start never is.
	Missed bool `json:"missed,omitempty"`
	// Repeat says that it was silenced after it was told, and is to be told again afterwards.
	Repeat bool `json:"repeat,omitempty"`
}

// endMatters is true of one that the receiver knows of, or should.
func (p *tracked) endMatters() bool { return p.Told || p.Missed }

// A receiver may be down for months. Past this many problems, it is told only of those that last until it is back.
const maxMissed = 10_000

// tracker decides what one receiver is told, and when. It reads no clock.
type tracker struct {
	after    time.Duration // how long a problem must last
	problems map[ID]*tracked
	dueSince time.Time // when the oldest news that is still untold came up
	lastCall time.Time
}

// The other waits follow from the one that the operator sets.

// A problem that is back within this time is the same one, so flapping is one alert.
func (t *tracker) settle() time.Duration { return t.after / 4 }

// News waits this long for more. A backlog's stale verdicts are overtaken meanwhile.
func (t *tracker) gather() time.Duration { return t.after / 12 }

// However much happens, calls are this far apart.
func (t *tracker) spacing() time.Duration { return t.after / 2 }

// observe takes all that is wrong now.
func (t *tracker) observe(problems []Problem, now time.Time) {
	open := make(map[ID]bool, len(t.problems))
	for _, p := range problems {
		known := t.problems[p.ID]
		switch {
		case p.Hidden && (known == nil || !known.endMatters()):
			continue
		case p.Hidden:
			known.Ended, known.Silenced = time.Time{}, p.Silenced
		case known == nil:
			known = &tracked{Problem: p}
			t.problems[p.ID] = known
		case !known.Told && known.Since.After(now): // the clock has been set back
			known.Problem = p
		default:
			p.Since = known.Since
			known.Problem = p
		}
		open[p.ID], known.Repeat = true, known.Repeat || known.Told && p.Silenced
	}
	for id, known := range t.problems {
		switch {
		case open[id]:
		case known.Ended.IsZero():
			known.Ended = now
		case !known.endMatters() && t.isOver(known, now):
			delete(t.problems, id)
		}
	}
}

func (t *tracker) isOver(p *tracked, now time.Time) bool {
	return !p.Ended.IsZero() && now.Sub(p.Ended) >= t.settle()
}

// notice returns what the receiver does not know yet, and whether it is time to call.
func (t *tracker) notice(now time.Time) (n Notice, due bool) {
	for _, p := range t.problems {
		matters := p.Ended.IsZero() && !p.Silenced && now.Sub(p.Since) >= t.after
		switch {
		case p.endMatters() && t.isOver(p, now):
			n.Ended = append(n.Ended, p.Problem)
		case matters && (!p.Told || p.Repeat):
			n.Began, n.Open = append(n.Began, p.Problem), append(n.Open, p.Problem)
		case p.Told:
			n.Open = append(n.Open, p.Problem)
		}
	}
	if n.isEmpty() {
		t.dueSince = time.Time{}
		return n, false
	}
	if t.dueSince.IsZero() {
		t.dueSince = now
	}
	for _, list := range [][]Problem{n.Began, n.Ended} {
		slices.SortFunc(list, func(a, b Problem) int { return a.compare(b.ID) })
	}
	return n, now.Sub(t.dueSince) >= t.gather() && now.Sub(t.lastCall) >= t.spacing()
}

// delivered notes that the receiver has taken n.
func (t *tracker) delivered(n Notice, now time.Time) {
	for _, p := range n.Began {
		t.problems[p.ID].Told, t.problems[p.ID].Repeat = true, false
	}
	for _, p := range n.Ended {
		delete(t.problems, p.ID)
	}
	t.dueSince, t.lastCall = time.Time{}, now
}

// missed notes that the receiver may not have taken n, and reports whether that is news.
func (t *tracker) missed(n Notice) (news bool) {
	for _, p := range n.Began {
		if known := t.problems[p.ID]; !known.endMatters() && len(t.problems) <= maxMissed {
			known.Missed, news = true, true
		}
	}
	return news
}

// lasting returns what must outlast a restart.
func (t *tracker) lasting() []*tracked {
	return slices.DeleteFunc(slices.Collect(maps.Values(t.problems)), func(p *tracked) bool { return !p.endMatters() })
}
